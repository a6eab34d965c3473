//! Loading libraries whose own dependencies the system can't find.

use std::error::Error as _;
use std::path::{Path, PathBuf};

use libloading::Library;
use tensor_ir::{Error, Result};

/// Libraries that stay loaded for good.
pub(super) struct Libraries {
    /// Where dependencies are sought, in place of `LD_LIBRARY_PATH`.
    folders: Vec<PathBuf>,
    loaded: Vec<&'static Library>,
    /// The files that were loaded as dependencies, or tried.
    tried: Vec<PathBuf>,
}

impl Libraries {
    pub(super) fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, loaded: Vec::new(), tried: Vec::new() }
    }

    /// The system's message starts with the name of the first dependency that it misses. Once that has been loaded by
    /// its path, the name finds it.
    pub(super) fn load(&mut self, path: &Path) -> Result<()> {
        loop {
            let cause = match open(path) {
                Ok(library) => {
                    self.loaded.insert(0, Box::leak(Box::new(library)));
                    return Ok(());
                }
                Err(error) => error.source().map_or(error.to_string(), ToString::to_string),
            };
            let missing = cause.split(':').next().filter(|name| !name.contains('/')).unwrap_or_default();
            match self.folders.iter().map(|folder| folder.join(missing)).find(|file| file.is_file()) {
                Some(file) if !self.tried.contains(&file) => {
                    self.tried.push(file.clone());
                    self.load(&file)?;
                }
                _ => return Err(Error::unsupported(format!("{} can't be loaded ({cause})", path.display()))),
            }
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub(super) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller knows the type, and no library is unloaded.
        let found = self.loaded.iter().find_map(|library| unsafe { library.get::<F>(name) }.ok());
        found.map(|symbol| *symbol).ok_or_else(|| Error::unsupported(format!("CANN has no {name}")))
    }
}

/// Symbols are global, as they are when a program is linked with CANN.
#[cfg(unix)]
fn open(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
    // SAFETY: it is a library that the user installed, and it is never unloaded.
    unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) }.map(Into::into)
}

#[cfg(not(unix))]
fn open(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: it is a library that the user installed, and it is never unloaded.
    unsafe { Library::new(path) }
}
