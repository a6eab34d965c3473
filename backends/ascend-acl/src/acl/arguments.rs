//! An operator's arguments as C takes them.

use std::ffi::{CStr, c_char, c_int};

use tensor_ir::{Error, ErrorKind, Result};

use super::runtime::{ACL_FORMAT_FRACTAL_NZ, ACL_FORMAT_ND, Runtime};
use super::{Buffer, Handle};
use crate::view::{Element, Place, View};

/// That of every address from `aclrtMalloc`.
const ALIGNMENT: usize = 64;

/// An `aclScalar`.
#[derive(Debug)]
pub(crate) struct Scalar(pub(crate) f32);

/// An `aclIntArray`.
#[derive(Debug)]
pub(crate) struct Ints(pub(crate) Vec<i64>);

/// An `aclTensorList`.
#[derive(Debug)]
pub(crate) struct List(pub(crate) Vec<View>);

/// The buffer in each place.
pub(crate) type Buffers<'a, 'b> = &'a dyn Fn(Place) -> &'b Buffer;

type Destroy = unsafe fn(&Runtime, Handle) -> Result<()>;

/// Owns what is made for one call.
pub(super) struct Descriptors<'a, 'b> {
    runtime: &'a Runtime,
    buffers: Buffers<'a, 'b>,
    made: Vec<(Handle, Destroy)>,
}

impl<'a, 'b> Descriptors<'a, 'b> {
    pub(super) fn new(runtime: &'a Runtime, buffers: Buffers<'a, 'b>) -> Self {
        Self { runtime, buffers, made: Vec::new() }
    }

    fn own(&mut self, handle: Handle, destroy: Destroy) -> Result<Handle> {
        if handle.is_null() {
            return Err(Error::new(ErrorKind::Failed, "CANN can't describe an operator's argument"));
        }
        self.made.push((handle, destroy));
        Ok(handle)
    }
}

impl Drop for Descriptors<'_, '_> {
    fn drop(&mut self) {
        for &(handle, destroy) in &self.made {
            // SAFETY: it is destroyed once, and a launched operator no longer needs it.
            _ = unsafe { destroy(self.runtime, handle) };
        }
    }
}

pub(super) trait Argument {
    type C;

    fn to_c(&self, descriptors: &mut Descriptors<'_, '_>) -> Result<Self::C>;
}

macro_rules! by_value {
    ($($ty:ty => $c:ty, $convert:expr;)*) => {$(
        impl Argument for $ty {
            type C = $c;

            fn to_c(&self, _: &mut Descriptors<'_, '_>) -> Result<$c> {
                Ok($convert(*self))
            }
        }
    )*};
}

by_value! {
    bool => bool, bool::from;
    i8 => i8, i8::from;
    c_int => c_int, c_int::from;
    i64 => i64, i64::from;
    f64 => f64, f64::from;
    Element => c_int, |element| element as c_int;
    &'static CStr => *const c_char, CStr::as_ptr;
}

impl<T: Argument<C = Handle>> Argument for Option<T> {
    type C = Handle;

    fn to_c(&self, descriptors: &mut Descriptors<'_, '_>) -> Result<Handle> {
        self.as_ref().map_or(Ok(std::ptr::null_mut()), |argument| argument.to_c(descriptors))
    }
}

impl Argument for View {
    type C = Handle;

    fn to_c(&self, descriptors: &mut Descriptors<'_, '_>) -> Result<Handle> {
        // An offset goes into the address where that stays aligned.
        let skipped = self.element.bytes(self.offset);
        let (start, offset) =
            if skipped.is_multiple_of(ALIGNMENT) { (self.start + skipped, 0) } else { (self.start, self.offset) };
        let stored = offset + self.span();
        let data = (descriptors.buffers)(self.place).address(start, self.element.bytes(stored));
        let wide = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|&number| number as i64));
        let (format, storage) = match self.tiles {
            Some(tiles) => (ACL_FORMAT_FRACTAL_NZ, wide(&tiles)),
            None if offset == 0 && self.is_dense() => (ACL_FORMAT_ND, wide(&self.dims)),
            None => (ACL_FORMAT_ND, wide(&[stored])),
        };
        let (dims, strides, element) = (wide(&self.dims), wide(&self.strides), self.element as c_int);
        let (rank, storage_rank) = (dims.len() as u64, storage.len() as u64);
        let create = descriptors.runtime.aclCreateTensor;
        // SAFETY: the arrays have these lengths and are copied, and the buffer holds every element.
        let tensor = unsafe {
            create(
                dims.as_ptr(),
                rank,
                element,
                strides.as_ptr(),
                offset as i64,
                format,
                storage.as_ptr(),
                storage_rank,
                data,
            )
        };
        descriptors.own(tensor, Runtime::aclDestroyTensor)
    }
}

impl Argument for Scalar {
    type C = Handle;

    fn to_c(&self, descriptors: &mut Descriptors<'_, '_>) -> Result<Handle> {
        let mut value = self.0;
        // SAFETY: the value has this type, and is copied.
        let scalar = unsafe { (descriptors.runtime.aclCreateScalar)((&raw mut value).cast(), Element::F32 as c_int) };
        descriptors.own(scalar, Runtime::aclDestroyScalar)
    }
}

impl Argument for Ints {
    type C = Handle;

    fn to_c(&self, descriptors: &mut Descriptors<'_, '_>) -> Result<Handle> {
        // SAFETY: the array has this length, and is copied.
        let array = unsafe { (descriptors.runtime.aclCreateIntArray)(self.0.as_ptr(), self.0.len() as u64) };
        descriptors.own(array, Runtime::aclDestroyIntArray)
    }
}

impl Argument for List {
    type C = Handle;

    fn to_c(&self, descriptors: &mut Descriptors<'_, '_>) -> Result<Handle> {
        let first = descriptors.made.len();
        let tensors = self.0.iter().map(|view| view.to_c(descriptors)).collect::<Result<Vec<_>>>()?;
        // SAFETY: the array has this length, and holds live tensors.
        let list = unsafe { (descriptors.runtime.aclCreateTensorList)(tensors.as_ptr(), tensors.len() as u64) };
        descriptors.own(list, Runtime::aclDestroyTensorList)?;
        // The list has taken them over.
        descriptors.made.drain(first..first + tensors.len());
        Ok(list)
    }
}
