//! KV pages. They stay in the host's memory, where a model reads them, and the host adds each run's tokens.
//!
//! A page is `[heads][PAGE_TOKENS][head]`, so one head's part of it is one row to gather.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use half::f16;
use half::slice::HalfFloatSliceExt;
use tensor_ir::{DType, Error, PAGE_TOKENS, Result, Type};

use crate::compiler::Compiler;
use crate::ffi::Memory;
use crate::ir::Element;

/// The values that share a scale in a Q8_0 pool.
pub(crate) const GROUP_LEN: usize = DType::Q8_0.block_len();

pub(crate) struct Pool {
    dtype: DType,
    /// Floats; or else codes, and then their scales.
    pub(crate) planes: Vec<Plane>,
}

pub(crate) struct Plane {
    /// F32 stands for F16.
    pub(crate) element: Element,
    /// The values for which it has one element.
    pub(crate) group_len: usize,
    page_len: usize,
    pages: usize,
    /// It grows with the pages in use, since a device's memory is committed whole.
    memory: RwLock<Memory>,
    compiler: Arc<Compiler>,
}

impl Pool {
    /// Floats are held as the device computes, since OpenVINO would convert all of any other input in every run.
    pub(crate) fn new(ty: Type, compiler: &Arc<Compiler>) -> Result<Self> {
        let planes = match ty.dtype {
            DType::F16 => vec![(compiler.floats, 1)],
            DType::Q8_0 => vec![(Element::I8, 1), (compiler.floats, GROUP_LEN)],
            _ => return Err(Error::unsupported(format!("{ty} is no pool of keys or values"))),
        };
        let plane = |(element, group_len): (Element, usize)| {
            let (page_len, compiler) = (ty.cols / group_len, Arc::clone(compiler));
            let memory = RwLock::new(compiler.shared_memory(element.bytes(page_len))?);
            Ok(Plane { element, group_len, page_len, pages: ty.rows.bound(), memory, compiler })
        };
        Ok(Self { dtype: ty.dtype, planes: planes.into_iter().map(plane).collect::<Result<_>>()? })
    }

    pub(crate) fn read_page(&self, page: usize, bytes: &mut [u8]) -> Result<()> {
        let part = |plane: &Plane| Ok(plane.narrow(&plane.with_room(page + 1)?[plane.bytes_of(page..page + 1)]));
        bytes.copy_from_slice(&self.planes.iter().map(part).collect::<Result<Vec<_>>>()?.concat());
        Ok(())
    }

    pub(crate) fn write_page(&self, page: usize, mut bytes: &[u8]) -> Result<()> {
        for plane in &self.planes {
            let (part, rest) = bytes.split_at(plane.page_len * if plane.element == Element::I8 { 1 } else { 2 });
            plane.with_room(page + 1)?[plane.bytes_of(page..page + 1)].copy_from_slice(&plane.widen(part));
            bytes = rest;
        }
        Ok(())
    }

    /// Puts each row of `tokens` in its slot. They hold no NaN.
    pub(crate) fn store(&self, heads: usize, slots: &[u32], tokens: &mut [f32]) -> Result<()> {
        // Attention gives what is masked a weight of zero, which would not cancel a number that isn't finite.
        let most = f16::MAX.to_f32();
        tokens.iter_mut().for_each(|value| *value = value.clamp(-most, most));
        let encoded =
            brisq_quant::encode_to_vec(self.dtype, tokens).map_err(|error| Error::invalid(error.to_string()))?;
        let planes = if self.dtype == DType::F16 {
            vec![encoded]
        } else {
            let blocks = encoded.chunks(self.dtype.block_bytes()).map(|block| block.split_at(size_of::<f16>()));
            let (scales, codes): (Vec<_>, Vec<_>) = blocks.unzip();
            vec![codes.concat(), scales.concat()]
        };
        let pages = slots.iter().max().map_or(0, |&slot| slot as usize / PAGE_TOKENS + 1);
        for (plane, bytes) in self.planes.iter().zip(planes) {
            let head_bytes = plane.element.bytes(plane.page_len / PAGE_TOKENS / heads);
            let mut memory = plane.with_room(pages)?;
            for (index, head) in plane.widen(&bytes).chunks(head_bytes).enumerate() {
                let slot = slots[index / heads] as usize;
                let place = (slot / PAGE_TOKENS * heads + index % heads) * PAGE_TOKENS + slot % PAGE_TOKENS;
                memory[place * head_bytes..][..head_bytes].copy_from_slice(head);
            }
        }
        Ok(())
    }
}

impl Plane {
    pub(crate) fn bytes_of(&self, pages: Range<usize>) -> Range<usize> {
        self.element.bytes(pages.start * self.page_len)..self.element.bytes(pages.end * self.page_len)
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Memory> {
        self.memory.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its memory, with at least this many pages.
    pub(crate) fn with_room(&self, pages: usize) -> Result<RwLockWriteGuard<'_, Memory>> {
        let mut memory = self.memory.write().unwrap_or_else(PoisonError::into_inner);
        if memory.len() < self.bytes_of(0..pages).end {
            let mut larger =
                self.compiler.shared_memory(self.bytes_of(0..pages.next_power_of_two().min(self.pages)).end)?;
            larger[..memory.len()].copy_from_slice(&memory);
            *memory = larger;
        }
        Ok(memory)
    }

    /// From the pool's type to the plane's.
    fn widen<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.element != Element::F32 {
            return bytes.into();
        }
        bytemuck::cast_slice(&bytemuck::pod_collect_to_vec::<u8, f16>(bytes).to_f32_vec()).to_vec().into()
    }

    fn narrow(&self, bytes: &[u8]) -> Vec<u8> {
        if self.element != Element::F32 {
            return bytes.to_vec();
        }
        bytes.as_chunks().0.iter().flat_map(|&float| f16::from_f32(f32::from_ne_bytes(float)).to_le_bytes()).collect()
    }
}
