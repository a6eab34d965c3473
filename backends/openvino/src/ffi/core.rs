//! OpenVINO's `Core`, which lists devices, holds their properties and compiles for them.

use std::ffi::c_char;
use std::ptr::null;
use std::sync::Arc;

use tensor_ir::Result;

use super::api::{Api, Handle, Names, Release, Shape, c_text, copy};
use super::model::code_of;
use super::{Mapping, Memory, Model, View};
use crate::ir::Element;

pub(crate) struct Core {
    api: &'static Api,
    handle: Handle,
    version: (String, Release),
}

impl Core {
    pub(crate) fn new() -> Result<Self> {
        let api = Api::get()?;
        // SAFETY: the two functions are a pair.
        let handle = unsafe { api.make(api.core_free, |core| (api.core_create)(core)) }?;
        Ok(Self { api, handle, version: api.version()? })
    }

    pub(crate) fn build(&self) -> &str {
        &self.version.0
    }

    pub(crate) fn release(&self) -> Release {
        self.version.1
    }

    pub(crate) fn devices(&self) -> Result<Vec<String>> {
        let mut list = Names { names: null(), len: 0 };
        // SAFETY: the call fills the list with `len` texts, which are copied before it is freed.
        unsafe {
            self.api.check((self.api.core_get_available_devices)(self.handle.raw, &mut list))?;
            let names = (0..list.len).map(|index| copy(*list.names.add(index))).collect();
            (self.api.available_devices_free)(&mut list);
            Ok(names)
        }
    }

    pub(crate) fn property(&self, device: &str, name: &str) -> Result<String> {
        let (api, device, name) = (self.api, c_text(device)?, c_text(name)?);
        // SAFETY: it takes C strings, and gives one for us to free.
        unsafe { api.text(|value| (api.core_get_property)(self.handle.raw, device.as_ptr(), name.as_ptr(), value)) }
    }

    pub(crate) fn set_property(&self, device: &str, name: &str, value: &str) -> Result<()> {
        // OpenVINO would take this one's text for a table of functions.
        if name == "CACHE_ENCRYPTION_CALLBACKS" {
            return Err(tensor_ir::Error::invalid("its value is no text"));
        }
        let (device, name, value) = (c_text(device)?, c_text(name)?, c_text(value)?);
        let (set, end) = (self.api.core_set_property, null::<c_char>());
        // SAFETY: it takes a name and a value as C strings.
        self.api.check(unsafe { set(self.handle.raw, device.as_ptr(), name.as_ptr(), value.as_ptr(), end) })
    }

    pub(crate) fn compile(&self, device: &str, xml: &str, weights: &Arc<Mapping>) -> Result<Model> {
        let (api, core, device) = (self.api, self.handle.raw, c_text(device)?);
        let view = View { element: Element::U8, shape: &[weights.len()], bytes: weights };
        // SAFETY: each function is paired with the one that frees its result. The compiled model refers to the weights
        // and never writes them, and `Model` keeps them mapped for longer.
        let compiled = unsafe {
            let tensor = view.tensor(api)?;
            let model = api.make(api.model_free, |model| {
                (api.core_read_model_from_memory_buffer)(core, xml.as_ptr().cast(), xml.len(), tensor.raw, model)
            })?;
            api.make(api.compiled_model_free, |out| (api.core_compile_model)(core, model.raw, device.as_ptr(), 0, out))?
        };
        Model::new(api, compiled, Arc::clone(weights))
    }

    /// Zeros in the host's memory, which the device can read where they are.
    pub(crate) fn shared_memory(&self, device: &str, bytes: usize) -> Result<Memory> {
        let (api, device) = (self.api, c_text(device)?);
        let get = api.core_get_default_context;
        // SAFETY: the two functions are a pair.
        let context = unsafe { api.make(api.remote_context_free, |out| get(self.handle.raw, device.as_ptr(), out)) };
        // The CPU device has no context, and reads any memory.
        let Ok(context) = context else { return Memory::ordinary(bytes) };
        let (dims, create) = ([bytes as i64], api.remote_context_create_host_tensor);
        let (element, shape) = (code_of(Element::U8)?, Shape { rank: 1, dims: dims.as_ptr() });
        // SAFETY: the shape is copied. The result is a tensor in the host's memory, which nothing else has.
        unsafe { Memory::of_tensor(api, api.make(api.tensor_free, |out| create(context.raw, element, shape, out))?) }
    }
}
