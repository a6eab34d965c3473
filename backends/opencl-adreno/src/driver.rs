//! The driver's library, and every call into it that can touch memory.
#![allow(unsafe_code)]

use std::ptr::{null, null_mut};
use std::sync::Once;

use cl3::OpenClRuntime;
use opencl3::command_queue::{CommandQueue, enqueue_fill_buffer, enqueue_write_buffer};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event::Event;
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{self, ClMem, Image};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_event, cl_image_desc, cl_image_format};
use tensor_ir::{Error, ErrorKind, Result};

/// The bytes in an image's texel: four words.
pub(crate) const TEXEL_BYTES: usize = 16;

/// Loads the library, once.
pub(crate) fn library() -> Result<&'static OpenClRuntime> {
    if cfg!(any(target_os = "android", target_env = "ohos")) {
        static NAMED: Once = Once::new();
        NAMED.call_once(name_phone_libraries);
    }
    cl3::load_library().as_ref().map_err(|error| {
        let advice = "install the GPU's OpenCL driver, or name its library in OPENCL_DYLIB_PATH";
        Error::unsupported(format!("there is no OpenCL library ({error}); {advice}"))
    })
}

/// A phone has no `libOpenCL.so.1`, and a variable is the only way to make opencl3 try another name.
fn name_phone_libraries() {
    const VARIABLE: &str = "OPENCL_DYLIB_PATH";
    if std::env::var_os(VARIABLE).is_none() {
        // SAFETY: Rust's own readers of the environment take a lock. An app in which C code may read it meanwhile is
        // told by docs/opencl.md to set the variable itself.
        unsafe { std::env::set_var(VARIABLE, phone_libraries()) };
    }
}

/// An app may only open a library by its bare name, while a shell's program needs the whole path. Anything between the
/// two would be sought in the current folder.
fn phone_libraries() -> String {
    let lib = if cfg!(target_pointer_width = "64") { "lib64" } else { "lib" };
    let files = [("", "libOpenCL.so"), ("", "libOpenCL-pixel.so"), ("egl/", "libGLES_mali.so")];
    let places = |(folder, file)| format!("{file};/vendor/{lib}/{folder}{file};/system/vendor/{lib}/{folder}{file}");
    files.map(places).join(";")
}

/// Turns the driver's status into an error.
pub(crate) trait Status<T> {
    /// `action` ends the words "OpenCL couldn't".
    fn or_fail(self, action: &str) -> Result<T>;
}

impl<T, E: Into<ClError>> Status<T> for Result<T, E> {
    fn or_fail(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let kind = match error.0 {
                codes::CL_MEM_OBJECT_ALLOCATION_FAILURE | codes::CL_OUT_OF_HOST_MEMORY => ErrorKind::OutOfMemory,
                _ => ErrorKind::Failed,
            };
            Error::new(kind, format!("OpenCL couldn't {action}: {error} ({})", error.0))
        })
    }
}

/// Memory on the device.
pub(crate) struct Buffer {
    /// The same memory as texels. It is released first.
    image: Option<Image>,
    bytes: memory::Buffer<u8>,
}

// SAFETY: the image is only a handle, and OpenCL's calls on memory objects are thread-safe.
unsafe impl Sync for Buffer {}

/// A kernel object of its own with all arguments set, so that launching it is one call.
pub(crate) struct Call {
    kernel: Kernel,
    threads: [usize; 3],
    workgroup: [usize; 3],
}

/// The arguments of a kernel, in this order.
pub(crate) struct Arguments<'a> {
    pub(crate) buffers: &'a [&'a Buffer],
    /// A struct, unless it is empty.
    pub(crate) parameters: &'a [u32],
    pub(crate) images: &'a [&'a Buffer],
}

impl Call {
    /// The buffers must outlive the call's launches, and hold all that the parameters and the grid make it reach.
    pub(crate) fn new(kernel: Kernel, arguments: &Arguments<'_>, workgroup: u32, grid: [u32; 3]) -> Result<Self> {
        let mut index = 0;
        let mut set = |value: &[u8]| {
            index += 1;
            // SAFETY: the driver copies the bytes, which are a live memory object's handle or plain words.
            unsafe { set_kernel_arg(kernel.get(), index - 1, value.len(), value.as_ptr().cast()) }
                .or_fail("set a kernel's argument")
        };
        let handle = |memory: &dyn ClMem| memory.get().expose_provenance().to_ne_bytes();
        arguments.buffers.iter().try_for_each(|buffer| set(&handle(&buffer.bytes)))?;
        if !arguments.parameters.is_empty() {
            set(bytemuck::cast_slice(arguments.parameters))?;
        }
        for buffer in arguments.images {
            set(&handle(buffer.image.as_ref().ok_or(codes::CL_INVALID_MEM_OBJECT).or_fail("find a buffer's image")?))?;
        }
        let workgroup = [workgroup as usize, 1, 1];
        Ok(Self { kernel, threads: std::array::from_fn(|axis| grid[axis] as usize * workgroup[axis]), workgroup })
    }
}

/// A device's context, with one queue that runs commands in order.
pub(crate) struct Queue {
    commands: CommandQueue,
    pub(crate) context: Context,
    pub(crate) device: Device,
    library: &'static OpenClRuntime,
    /// The last launch of each batch that hasn't been waited for.
    started: Vec<Event>,
    /// Set once kernels have failed on the device, after which no buffer can be trusted.
    lost: Option<Error>,
}

impl Queue {
    pub(crate) fn new(device: Device) -> Result<Self> {
        let context = Context::from_device(&device).or_fail("open the device")?;
        // The newer function for this is missing from OpenCL 1.2.
        let commands = CommandQueue::create_default(&context, 0).or_fail("make a queue")?;
        Ok(Self { commands, context, device, library: library()?, started: Vec::new(), lost: None })
    }

    /// A buffer that kernels may write starts as zeros. That also makes drivers commit its memory now, not in a run.
    pub(crate) fn allocate(&self, len: usize, is_written: bool, has_image: bool) -> Result<Buffer> {
        let flags = if is_written { memory::CL_MEM_READ_WRITE } else { memory::CL_MEM_READ_ONLY };
        let allocate = || {
            // SAFETY: no host memory is given.
            let bytes = unsafe { memory::Buffer::create(&self.context, flags, len, null_mut()) }?;
            if is_written {
                let (queue, zero) = (self.commands.get(), [0_u32; 4]);
                // SAFETY: the driver copies the pattern before it returns, and checks the range.
                let fill =
                    unsafe { enqueue_fill_buffer(queue, bytes.get(), zero.as_ptr().cast(), 16, 0, len, 0, null()) };
                Event::new(fill?).wait()?;
            }
            Ok(Buffer { image: has_image.then(|| self.image_of(&bytes, len)).transpose()?, bytes })
        };
        let lacks_memory = |error: ClError| match error.0 {
            codes::CL_OUT_OF_RESOURCES | codes::CL_INVALID_BUFFER_SIZE => codes::CL_MEM_OBJECT_ALLOCATION_FAILURE,
            code => code,
        };
        allocate().map_err(lacks_memory).or_fail(&format!("allocate {} MiB", len.div_ceil(1 << 20)))
    }

    fn image_of(&self, bytes: &memory::Buffer<u8>, len: usize) -> Result<Image, ClError> {
        let format = cl_image_format {
            image_channel_order: memory::CL_RGBA,
            image_channel_data_type: memory::CL_UNSIGNED_INT32,
        };
        // SAFETY: the description is numbers and a pointer, for which zero means that they don't apply.
        let mut description: cl_image_desc = unsafe { std::mem::zeroed() };
        description.image_type = memory::CL_MEM_OBJECT_IMAGE1D_BUFFER;
        description.image_width = len / TEXEL_BYTES;
        description.buffer = bytes.get();
        // SAFETY: both structs outlive the call, and the buffer outlives the image.
        unsafe { Image::create(&self.context, memory::CL_MEM_READ_ONLY, &format, &description, null_mut()) }
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (queue, target, source) = (self.commands.get(), buffer.bytes.get(), bytes.as_ptr().cast());
        // SAFETY: the call blocks until it is done with `bytes`, and the driver checks the range.
        let write = unsafe { enqueue_write_buffer(queue, target, CL_BLOCKING, offset, bytes.len(), source, 0, null()) };
        write.map(|event| drop(Event::new(event))).or_fail("write to the device")
    }

    pub(crate) fn read(&mut self, buffer: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return self.finish();
        }
        // SAFETY: the call blocks until it has filled `bytes`, and the driver checks the range.
        let read = unsafe { self.commands.enqueue_read_buffer(&buffer.bytes, CL_BLOCKING, offset, bytes, &[]) };
        // Some drivers tell of a lost device only in the event.
        let read = read.and_then(|event| event.wait());
        self.settle(read)
    }

    /// Hands a batch of launches to the device.
    pub(crate) fn start(&mut self, calls: &[Call]) -> Result<()> {
        if let Some(error) = &self.lost {
            return Err(error.clone());
        }
        let Some((last, others)) = calls.split_last() else { return Ok(()) };
        others.iter().try_for_each(|call| self.launch(call, None))?;
        let mut event = null_mut();
        self.launch(last, Some(&mut event))?;
        self.started.push(Event::new(event));
        self.commands.flush().or_fail("start its kernels")
    }

    /// opencl3's own function would have the driver allocate an event for each of a token's hundreds of launches.
    fn launch(&self, call: &Call, event: Option<&mut cl_event>) -> Result<()> {
        let (queue, kernel) = (self.commands.get(), call.kernel.get());
        let (threads, workgroup) = (call.threads.as_ptr(), call.workgroup.as_ptr());
        let event = event.map_or(null_mut(), std::ptr::from_mut);
        match self.library.clEnqueueNDRangeKernel(queue, kernel, 3, null(), threads, workgroup, 0, null(), event) {
            Some(codes::CL_SUCCESS) => Ok(()),
            status => Err(status.unwrap_or(codes::DLOPEN_FUNCTION_NOT_AVAILABLE))
                .or_fail(&format!("launch {}", call.kernel.function_name().unwrap_or_default())),
        }
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        let finished = self.commands.finish();
        self.settle(finished)
    }

    /// Ends a wait for the queue. After a reset of the GPU, the wait and a read may succeed, and only the launches' own
    /// events then tell that they never finished.
    fn settle(&mut self, waited: Result<(), ClError>) -> Result<()> {
        let ended = |event: &Event| match event.command_execution_status()?.0 {
            status if status < 0 => Err(ClError(status)),
            _ => Ok(()),
        };
        let outcome = waited.and_then(|()| self.started.iter().try_for_each(ended));
        self.started.clear();
        match outcome.or_fail("finish its kernels") {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => {
                let advice = "the device is lost, perhaps because its driver reset it; load the model again";
                Err(self.lost.get_or_insert(Error::new(ErrorKind::Failed, format!("{error}; {advice}"))).clone())
            }
            outcome => self.lost.clone().map_or(outcome, Err),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Drivers may crash if the process ends while kernels run.
        drop(self.finish());
    }
}

/// A built program's kernel, as an object that has no arguments yet.
pub(crate) fn kernel_of(program: &Program, name: &str) -> Result<Kernel> {
    Kernel::create(program, name).or_fail(&format!("load {name}"))
}

#[cfg(test)]
mod tests {
    use super::phone_libraries;

    #[test]
    fn no_library_is_sought_in_a_phones_current_folder() {
        let paths = phone_libraries();
        assert!(paths.split(';').all(|path| path.starts_with('/') || !path.contains('/')), "{paths}");
        assert!(paths.contains(";libGLES_mali.so;") && paths.ends_with("/egl/libGLES_mali.so"), "{paths}");
    }
}
