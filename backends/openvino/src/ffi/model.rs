//! A compiled model, and running it.

use std::ffi::c_int;
use std::sync::Arc;

use tensor_ir::{Error, ErrorKind, Result};

use super::Mapping;
use super::api::{Api, Handle, Shape};
use super::memory::contents;
use crate::ir::Element;

/// Bytes of the host's, as a tensor.
pub(crate) struct View<'a> {
    pub(crate) element: Element,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

impl View<'_> {
    /// # Safety
    /// OpenVINO must only read the tensor, and only while the bytes are borrowed.
    pub(super) unsafe fn tensor(&self, api: &Api) -> Result<Handle> {
        if self.element.bytes(self.shape.iter().product()) != self.bytes.len() {
            return Err(Error::invalid(format!("{} bytes are no tensor of {:?}", self.bytes.len(), self.shape)));
        }
        let dims: Vec<i64> = self.shape.iter().map(|&dim| dim as i64).collect();
        let (element, shape) = (code_of(self.element)?, Shape { rank: dims.len() as i64, dims: dims.as_ptr() });
        let data = self.bytes.as_ptr().cast_mut().cast();
        // SAFETY: the bytes fill the shape, which is copied.
        unsafe { api.make(api.tensor_free, |tensor| (api.tensor_create_from_host_ptr)(element, shape, data, tensor)) }
    }
}

/// Its `ov_element_type_e`.
pub(super) fn code_of(element: Element) -> Result<c_int> {
    Ok(match element {
        Element::F16 => 3,
        Element::F32 => 4,
        Element::I8 => 7,
        Element::I32 => 9,
        Element::U8 => 16,
        _ => return Err(Error::invalid(format!("no input is of {element:?}"))),
    })
}

/// The fields are dropped in this order.
pub(crate) struct Model {
    api: &'static Api,
    request: Handle,
    compiled: Handle,
    _weights: Arc<Mapping>,
    inputs: usize,
    outputs: usize,
}

impl Model {
    pub(super) fn new(api: &'static Api, compiled: Handle, weights: Arc<Mapping>) -> Result<Self> {
        let (mut inputs, mut outputs) = (0, 0);
        // SAFETY: each takes a compiled model, and the last is paired with the function that frees its result.
        let request = unsafe {
            api.check((api.compiled_model_inputs_size)(compiled.raw, &mut inputs))?;
            api.check((api.compiled_model_outputs_size)(compiled.raw, &mut outputs))?;
            api.make(api.infer_request_free, |out| (api.compiled_model_create_infer_request)(compiled.raw, out))?
        };
        Ok(Self { api, request, compiled, _weights: weights, inputs, outputs })
    }

    pub(crate) fn is_from_cache(&self) -> bool {
        let (get, name) = (self.api.compiled_model_get_property, c"LOADED_FROM_CACHE");
        // SAFETY: it takes a C string, and gives one for us to free.
        unsafe { self.api.text(|value| get(self.compiled.raw, name.as_ptr(), value)) }.is_ok_and(|value| value == "YES")
    }

    /// Runs it, and shows `take` each output in turn.
    pub(crate) fn infer(
        &mut self,
        inputs: &[View<'_>],
        mut take: impl FnMut(usize, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let (api, request) = (self.api, self.request.raw);
        if inputs.len() != self.inputs {
            return Err(Error::new(ErrorKind::Failed, format!("OpenVINO's model takes {} inputs", self.inputs)));
        }
        // SAFETY: a request reads its inputs only during `infer`, and every one is set anew before that. An output's
        // memory is the request's or an input's, and neither changes while it is borrowed.
        unsafe {
            for (index, input) in inputs.iter().enumerate() {
                api.check((api.infer_request_set_input_tensor_by_index)(request, index, input.tensor(api)?.raw))?;
            }
            api.check((api.infer_request_infer)(request))?;
            for index in 0..self.outputs {
                let get = api.infer_request_get_output_tensor_by_index;
                let tensor = api.make(api.tensor_free, |tensor| get(request, index, tensor))?;
                take(index, bytemuck::cast_slice(contents(api, &tensor)?.as_ref()))?;
            }
        }
        Ok(())
    }
}
