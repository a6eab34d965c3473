//! A file that appears only when it is complete, and never in the place of an input.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, ErrorKind, Result};
use crate::partial;

/// A file in the making, beside its final place. Dropping it unfinished leaves nothing. What a killed
/// process leaves is removed when the next output is started in that folder.
#[derive(Debug)]
pub struct Output {
    partial: BufWriter<NamedTempFile>,
    path: PathBuf,
}

impl Output {
    /// Starts the file that will be `path`. That may exist, unless it is one of `inputs` by any name, or a file of a
    /// folder among them.
    pub fn create(path: impl AsRef<Path>, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let path = path.as_ref();
        check_target(path, inputs).map_err(|error| error.in_file(path))?;
        let partial = create_partial(path).map_err(|error| unwritable(error, path))?;
        Ok(Self { partial: BufWriter::new(partial), path: path.into() })
    }

    /// Fails if [`create`](Self::create) would, so that long work needn't end in that failure.
    pub fn check(path: impl AsRef<Path>, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        Self::create(path, inputs).map(drop)
    }

    /// Appends bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.partial.write_all(bytes).map_err(|error| unwritable(error, &self.path))
    }

    /// Gives the file its name.
    pub fn finish(self) -> Result<()> {
        let persist = || {
            let partial = self.partial.into_inner()?;
            // Without the sync, a crash could leave the final name on a file with holes.
            partial.as_file().sync_all()?;
            partial.persist(&self.path).map(drop).map_err(|failure| failure.error)
        };
        persist().map_err(|error| unwritable(error, &self.path))
    }
}

fn check_target(path: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    // Otherwise only the rename would find these names wrong, after all the work.
    let ends_in_name = |name: &OsStr| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
    match fs::metadata(path) {
        Ok(existing) if existing.is_file() => {}
        Ok(_) => return Err(Error::new("this is a folder or a device, not a regular file; name a file to write")),
        Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return Err(unwritable(error, path)),
        Err(_) if path.file_name().is_some_and(ends_in_name) => return Ok(()),
        Err(_) => return Err(Error::new("there is no such folder; create it first, or name a file to write")),
    }
    // A second hard link needs no care: the rename leaves the input's own name with its bytes.
    let Ok(target) = path.canonicalize() else { return Ok(()) };
    if inputs.into_iter().any(|input| holds(input.as_ref(), &target, FOLDER_DEPTH)) {
        return Err(Error::new("writing here would overwrite the model or another input; choose another output file"));
    }
    Ok(())
}

/// A model's files lie in its folder, and those of its pooling and dense layers one level down.
const FOLDER_DEPTH: usize = 2;

/// Whether `input` is `target`, or a folder with a file that is. Files there are often links into a cache.
fn holds(input: &Path, target: &Path, depth: usize) -> bool {
    let may_be_read = |path: &PathBuf| match path.extension() {
        // An earlier conversion is surely no input.
        Some(extension) if depth == FOLDER_DEPTH => extension != "gguf",
        Some(extension) => extension == "json" || extension == "safetensors",
        None => depth == FOLDER_DEPTH,
    };
    match input.read_dir() {
        Ok(_) if depth == 0 => false,
        Ok(entries) => {
            entries.flatten().map(|entry| entry.path()).filter(may_be_read).any(|path| holds(&path, target, depth - 1))
        }
        Err(_) => input.canonicalize().is_ok_and(|input| input == target),
    }
}

/// A file beside `path`, which is deleted on drop.
fn create_partial(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Reports a missing folder without the random name that nobody asked for.
    fs::metadata(folder)?;
    partial::remove_abandoned(folder);
    let file = partial::create(folder)?;
    #[cfg(unix)]
    if let Ok(existing) = fs::metadata(path) {
        use std::os::unix::fs::PermissionsExt;
        // A private file stays private when it is written again. Some file systems have no permissions to set.
        let mode = existing.permissions().mode() & 0o777 | 0o600;
        let _ = file.as_file().set_permissions(fs::Permissions::from_mode(mode));
    }
    Ok(file)
}

fn unwritable(error: io::Error, path: &Path) -> Error {
    let next_step = match error.kind() {
        io::ErrorKind::NotFound => "create its folder first",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or write to another disk",
        io::ErrorKind::FileTooLarge => "raise the limit on file sizes (ulimit -f), or write to another disk",
        _ => "choose another output file",
    };
    Error::of_kind(ErrorKind::Io, format!("cannot write it: {error}; {next_step}")).in_file(path)
}
