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

/// An `aclTensorList` of one tensor.
#[derive(Debug)]
pub(crate) struct List(pub(crate) View);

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
        self.made.push((non_null(handle)?, destroy));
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
        let buffer = (descriptors.buffers)(self.place);
        match buffer.descriptor_of(self) {
            Some(kept) => Ok(kept),
            None => descriptors.own(describe(descriptors.runtime, buffer, self)?, Runtime::aclDestroyTensor),
        }
    }
}

/// A new `aclTensor`, which the caller destroys.
pub(super) fn describe(runtime: &Runtime, buffer: &Buffer, view: &View) -> Result<Handle> {
    // An offset goes into the address where that stays aligned.
    let skipped = view.element.bytes(view.offset);
    let (start, offset) =
        if skipped.is_multiple_of(ALIGNMENT) { (view.start + skipped, 0) } else { (view.start, view.offset) };
    let stored = offset + view.span();
    let data = buffer.address(start, view.element.bytes(stored));
    let wide = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|&number| number as i64));
    let (format, storage) = match view.tiles {
        Some(tiles) => (ACL_FORMAT_FRACTAL_NZ, wide(&tiles)),
        None if offset == 0 && view.is_dense() => (ACL_FORMAT_ND, wide(&view.dims)),
        None => (ACL_FORMAT_ND, wide(&[stored])),
    };
    let (dims, strides, element) = (wide(&view.dims), wide(&view.strides), view.element as c_int);
    let (rank, storage_rank, create) = (dims.len() as u64, storage.len() as u64, runtime.aclCreateTensor);
    let (dims, strides, storage) = (dims.as_ptr(), strides.as_ptr(), storage.as_ptr());
    // SAFETY: the arrays have these lengths and are copied, and the buffer holds every element.
    non_null(unsafe { create(dims, rank, element, strides, offset as i64, format, storage, storage_rank, data) })
}

fn non_null(handle: Handle) -> Result<Handle> {
    if handle.is_null() {
        return Err(Error::new(ErrorKind::Failed, "CANN can't describe an operator's argument"));
    }
    Ok(handle)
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
        let (runtime, buffer) = (descriptors.runtime, (descriptors.buffers)(self.0.place));
        let tensor = describe(runtime, buffer, &self.0)?;
        // SAFETY: the tensor is alive. The list takes it over, and if there is no list nothing else has it.
        let list = unsafe {
            non_null((runtime.aclCreateTensorList)(&tensor, 1)).inspect_err(|_| _ = runtime.aclDestroyTensor(tensor))
        };
        descriptors.own(list?, Runtime::aclDestroyTensorList)
    }
}
