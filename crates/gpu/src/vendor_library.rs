//! Finding a vendor's library.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::path::{Path, PathBuf};

use tensor_ir::{Error, Result};

/// A library that stays loaded for good.
#[derive(Clone, Debug)]
pub struct Library {
    loaded: &'static libloading::Library,
    path: PathBuf,
}

impl Library {
    /// Loads a file, or a bare name from the system's folders. This runs the library's code.
    pub fn load(path: &Path) -> Result<Self> {
        let loaded = open(path).map_err(|error| {
            let cause = error.source().map_or(error.to_string(), ToString::to_string);
            Error::unsupported(format!("{} can't be loaded ({cause})", path.display()))
        })?;
        Ok(Self { loaded: Box::leak(Box::new(loaded)), path: path.into() })
    }

    /// Loads the first of `names` that the system finds, or that is in an SDK. An SDK is a folder that one of
    /// `variables` names, or one of `usual`.
    pub fn find(names: &[String], variables: &[&str], usual: &[&str]) -> Result<Self> {
        let named = variables.iter().filter_map(std::env::var_os).map(PathBuf::from);
        let sdks = named.chain(usual.iter().map(PathBuf::from)).filter(|sdk| sdk.is_absolute());
        let within: &[&str] = if cfg!(windows) { &["bin", r"bin\x64"] } else { &["lib64", "lib"] };
        let folders: Vec<PathBuf> = sdks.flat_map(|sdk| within.iter().map(move |folder| sdk.join(folder))).collect();

        let mut broken = None;
        for name in names {
            let files = folders.iter().map(|folder| folder.join(name)).filter(|file| file.exists());
            for path in [PathBuf::from(name)].into_iter().chain(files) {
                match Self::load(&path) {
                    Ok(library) => return Ok(library),
                    Err(error) if path.is_absolute() => broken = broken.or(Some(error)),
                    Err(_) => {}
                }
            }
        }
        Err(broken.unwrap_or_else(|| Error::unsupported(format!("there is no {}", names.join(" or ")))))
    }

    /// Loads a file in its folder, unless it was found by its bare name.
    pub fn load_beside(&self, name: &str) -> Result<()> {
        let Some(folder) = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()) else { return Ok(()) };
        Self::load(&folder.join(name)).map(drop)
    }

    /// One of its functions.
    ///
    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller knows the type, and the library is never unloaded.
        let symbol = unsafe { self.loaded.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| Error::unsupported(format!("{} has no {name}", self.path.display())))
    }
}

#[cfg(not(windows))]
fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: it is a library that the user installed, and it is never unloaded.
    unsafe { libloading::Library::new(path) }
}

/// Windows would otherwise search the current folder too.
#[cfg(windows)]
fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::windows::{LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, Library};
    let beside = if path.is_absolute() { LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR } else { 0 };
    // SAFETY: it is a library that the user installed, and it is never unloaded.
    unsafe { Library::load_with_flags(path, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside) }.map(Into::into)
}
