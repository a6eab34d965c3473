//! Memory for weights, states and working values. It comes straight from the system, so it starts as zeros and is
//! committed only as it is touched.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};
use tensor_ir::{Error, ErrorKind, Result};

/// A cache line, and the alignment of every region.
pub(crate) const LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// The start of a [growing](Region::growing) region, which gets huge pages only once they are full.
const SMALL_PART: usize = 4 * HUGE_PAGE;

/// Bytes that many threads use at once. Their owner decides who may touch which.
pub(crate) struct Region {
    mapping: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl Region {
    /// In ordinary pages, for memory of which runs may touch little.
    pub(crate) fn sparse(len: usize) -> Result<Self> {
        let mapping = MmapOptions::new().len(len.max(1)).no_reserve_swap().map_anon().map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format!("can't get {} MB of memory: {error}", len.div_ceil(1_000_000)))
        })?;
        Ok(Self { mapping: Arc::new(mapping.into()), offset: 0, len })
    }

    /// In huge pages where the system has them, which spares streaming reads most of their page walks.
    pub(crate) fn dense(len: usize) -> Result<Self> {
        if len < HUGE_PAGE {
            return Self::sparse(len);
        }
        let region = Self::aligned(len)?;
        region.advise_huge_pages(0);
        Ok(region)
    }

    /// `count` regions of `len` bytes, which share huge pages unless they are small. Scattered small pages would crowd
    /// some sets of the second-level cache.
    pub(crate) fn several(count: usize, len: usize) -> Result<Vec<Self>> {
        let stride = len.next_multiple_of(LINE);
        let total = stride.saturating_mul(count);
        let whole =
            if len < HUGE_PAGE / 8 { Self::sparse(total)? } else { Self::dense(total.next_multiple_of(HUGE_PAGE))? };
        let part =
            |index: usize| Self { mapping: Arc::clone(&whole.mapping), offset: whole.offset + index * stride, len };
        Ok((0..count).map(part).collect())
    }

    /// For memory that fills row by row from its start, as a KV pool does. Only its later pages are huge from the first,
    /// so that what is committed and not yet used stays under a quarter of what is used. Rows of whole huge pages waste
    /// nothing.
    pub(crate) fn growing(len: usize, row_bytes: usize) -> Result<Self> {
        if len < HUGE_PAGE || row_bytes.is_multiple_of(HUGE_PAGE) {
            return Self::dense(len);
        }
        let region = Self::aligned(len)?;
        if len >= SMALL_PART + HUGE_PAGE {
            region.advise_huge_pages(SMALL_PART);
        } else {
            region.keep_tail_small();
        }
        Ok(region)
    }

    /// Says that a row of a [growing](Region::growing) region is full. Those before it are then nearly always in use
    /// too, since the lowest rows go first. So if it completes a huge page's worth of small ones, the system is asked to
    /// join them.
    pub(crate) fn filled(&self, row: Range<usize>) {
        assert!(row.end <= self.len);
        #[cfg(target_os = "linux")]
        for page in row.start / HUGE_PAGE..row.end.min(SMALL_PART) / HUGE_PAGE {
            // Linux has had it since 6.1, but libc names it only for glibc.
            const MADV_COLLAPSE: libc::c_int = 25;
            let start = self.start().wrapping_add(page * HUGE_PAGE);
            // SAFETY: the range is inside the mapping, and its contents don't change.
            if unsafe { libc::madvise(start.cast(), HUGE_PAGE, MADV_COLLAPSE) } != 0 {
                log::trace!("no huge page: {}", std::io::Error::last_os_error());
            }
        }
    }

    fn aligned(len: usize) -> Result<Self> {
        let mut region = Self::sparse(len.saturating_add(HUGE_PAGE))?;
        region.offset = region.start().align_offset(HUGE_PAGE);
        region.len = len;
        Ok(region)
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn advise_huge_pages(&self, from: usize) {
        #[cfg(target_os = "linux")]
        if let Err(error) = self.mapping.advise_range(memmap2::Advice::HugePage, self.offset + from, self.len - from) {
            log::trace!("no huge pages: {error}");
        }
    }

    /// A system that uses huge pages everywhere would commit a whole one for the region's last bytes.
    fn keep_tail_small(&self) {
        #[cfg(target_os = "linux")]
        {
            let tail = self.offset + self.len / HUGE_PAGE * HUGE_PAGE;
            if let Err(error) = self.mapping.advise_range(memmap2::Advice::NoHugePage, tail, self.mapping.len() - tail)
            {
                log::trace!("no advice against huge pages: {error}");
            }
        }
    }

    /// Gives the pages within `range` back to the system, where it lets us. Any of those bytes may then be zero.
    ///
    /// # Safety
    /// Nothing uses these bytes during the call.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub(crate) unsafe fn discard(&self, range: Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.len);
        #[cfg(unix)]
        {
            #[cfg(not(target_vendor = "apple"))]
            use memmap2::UncheckedAdvice::DontNeed as Discard;
            #[cfg(target_vendor = "apple")]
            use memmap2::UncheckedAdvice::Free as Discard;

            // The system would widen the range to whole pages, and none has larger ordinary ones than this.
            const PAGE: usize = 64 << 10;
            let base = self.mapping.as_ptr().addr();
            let start = (base + self.offset + range.start).next_multiple_of(PAGE);
            let end = (base + self.offset + range.end) / PAGE * PAGE;
            if start >= end {
                return;
            }
            // SAFETY: these whole pages are within the range, which the caller has to itself.
            if let Err(error) = unsafe { self.mapping.unchecked_advise_range(Discard, start - base, end - start) } {
                log::debug!("memory wasn't given back: {error}");
            }
        }
    }

    /// [`Region::discard`] for all of it.
    pub(crate) fn discard_all(&mut self) {
        // SAFETY: regions never overlap, and this one is borrowed exclusively.
        unsafe { self.discard(0..self.len) };
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.offset)
    }

    /// # Safety
    /// Nothing writes these bytes while the slice lives.
    pub(crate) unsafe fn part(&self, start: usize, len: usize) -> &[u8] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the mapping, and the caller excludes writers.
        unsafe { std::slice::from_raw_parts(self.start().add(start), len) }
    }

    /// # Safety
    /// Nothing else uses these bytes while the slice lives.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn part_mut(&self, start: usize, len: usize) -> &mut [u8] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the mapping, and the caller excludes other users.
        unsafe { std::slice::from_raw_parts_mut(self.start().add(start), len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: regions never overlap, and this one is borrowed exclusively.
        unsafe { self.part_mut(0, self.len) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

/// Hands out weights' memory from large slabs, so that small matrices get huge pages too.
#[derive(Default)]
pub(crate) struct Slabs {
    rest: Option<Region>,
}

impl Slabs {
    const SLAB: usize = 256 << 20;

    pub(crate) fn take(&mut self, len: usize) -> Result<Region> {
        let padded = len.next_multiple_of(LINE);
        if padded > Self::SLAB / 4 {
            return Region::dense(len);
        }
        let rest = match &mut self.rest {
            Some(rest) if rest.len >= padded => rest,
            slot => slot.insert(Region::dense(Self::SLAB)?),
        };
        let region = Region { mapping: Arc::clone(&rest.mapping), offset: rest.offset, len };
        rest.offset += padded;
        rest.len -= padded;
        Ok(region)
    }
}

/// One thread's working memory for one task. It holds leftovers of earlier tasks.
pub(crate) struct Scratch<'a>(&'a mut [u8]);

impl<'a> Scratch<'a> {
    pub(crate) fn new(region: &'a mut Region) -> Self {
        Self(region.bytes_mut())
    }

    /// What is left, until the borrow ends.
    pub(crate) fn lend(&mut self) -> Scratch<'_> {
        Scratch(self.0)
    }

    #[inline(always)]
    pub(crate) fn take_slice<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let bytes = len * size_of::<T>();
        let (taken, rest) = std::mem::take(&mut self.0).split_at_mut(bytes.next_multiple_of(LINE));
        self.0 = rest;
        bytemuck::cast_slice_mut(&mut taken[..bytes])
    }

    #[inline(always)]
    pub(crate) fn take<T: Pod>(&mut self) -> &'a mut T {
        &mut self.take_slice(1)[0]
    }
}
