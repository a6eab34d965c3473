//! NVRTC and hiprtc, whose functions differ only in their prefix.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use tensor_ir::{Error, ErrorKind, Result};

use crate::{Library, Source};

type Program = *mut c_void;
type Text = *const c_char;
type Create = unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;

/// A run-time compiler.
#[derive(Clone, Debug)]
pub struct Compiler {
    library: Library,
    prefix: &'static str,
    version: (i32, i32),
}

/// What a [`Compiler`] made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// What a driver loads. If it is text, it ends with a NUL.
    pub code: Vec<u8>,
    /// The compiler's remarks.
    pub log: String,
}

impl Compiler {
    /// The compiler in a library whose functions start with `nvrtc` or `hiprtc`.
    pub fn new(library: Library, prefix: &'static str) -> Result<Self> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: this is the function's type in both libraries.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int =
                library.function(&format!("{prefix}Version"))?;
            version(&mut major, &mut minor);
        }
        Ok(Self { library, prefix, version: (major, minor) })
    }

    /// Its major and minor version.
    pub fn version(&self) -> (i32, i32) {
        self.version
    }

    /// Compiles a kernel. `product` ends the name of the function that gets the code: `PTX`, `CUBIN` or `Code`.
    pub fn compile(&self, source: &Source, options: &[&str], product: &str) -> Result<Compiled> {
        let text = |text: &str| CString::new(text).map_err(|_| Error::invalid("a compiler's input holds a NUL"));
        let (name, content) = (text(&source.name)?, text(&source.text)?);
        let options = ["-std=c++17"].iter().chain(options).map(|option| text(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();

        // SAFETY: these are the functions' types in both libraries, and the texts outlive the program.
        let (status, log, code) = unsafe {
            let create: Create = self.function("CreateProgram")?;
            let compile: unsafe extern "C" fn(Program, c_int, *const Text) -> c_int =
                self.function("CompileProgram")?;
            let destroy: unsafe extern "C" fn(*mut Program) -> c_int = self.function("DestroyProgram")?;
            let mut program = null_mut();
            self.check(create(&mut program, content.as_ptr(), name.as_ptr(), 0, null(), null()), "CreateProgram")?;
            let status = self.check(compile(program, options.len() as c_int, options.as_ptr()), "CompileProgram");
            let log = self.fetch(program, "ProgramLog").unwrap_or_default();
            let code = if status.is_ok() { self.fetch(program, product) } else { Ok(Vec::new()) };
            destroy(&mut program);
            (status, log, code)
        };
        let log = CStr::from_bytes_until_nul(&log).map_or(&log[..], CStr::to_bytes);
        let log = String::from_utf8_lossy(log).trim().to_owned();
        status.map_err(|error| Error::new(error.kind(), format!("{} can't be built: {error}\n{log}", source.name)))?;
        Ok(Compiled { code: code?, log })
    }

    /// # Safety
    /// As for [`Library::function`].
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller knows the type.
        unsafe { self.library.function(&format!("{}{name}", self.prefix)) }
    }

    /// # Safety
    /// `program` has been through the compiler.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        let (get_size, get) = (format!("Get{what}Size"), format!("Get{what}"));
        // SAFETY: every such pair has these types, and the second writes no more than the first says and a NUL.
        unsafe {
            let size: unsafe extern "C" fn(Program, *mut usize) -> c_int = self.function(&get_size)?;
            let copy: unsafe extern "C" fn(Program, *mut u8) -> c_int = self.function(&get)?;
            let mut len = 0;
            self.check(size(program, &mut len), &get_size)?;
            let mut bytes = vec![0; len + 1];
            self.check(copy(program, bytes.as_mut_ptr()), &get)?;
            bytes.truncate(len);
            Ok(bytes)
        }
    }

    fn check(&self, status: c_int, name: &str) -> Result<()> {
        if status == 0 {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Failed, format!("{}{name} gave error {status}", self.prefix)))
        }
    }
}
