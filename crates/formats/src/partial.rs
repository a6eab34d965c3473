//! The file that holds an output until it is complete, and the removal of those whose writers were killed.
//!
//! A writer keeps its file locked, and the system drops that lock however the writer ends. So a file that can be locked
//! has no writer.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use fs4::{FileExt, TryLockError};
use tempfile::NamedTempFile;

const PREFIX: &str = "brisq-";
const SUFFIX: &str = ".partial";
/// The random part of a name. Version 0.1.0 took no lock, and its names are told apart by having only six characters.
const RANDOM_LEN: usize = 12;
/// Where no lock tells, a file counts as abandoned once it has not been written for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

/// Makes a locked file in `folder` that is deleted on drop. It has the permissions of any new file.
pub(crate) fn create(folder: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).rand_bytes(RANDOM_LEN).suffix(SUFFIX);
    loop {
        let partial = builder.make_in(folder, |path| File::create_new(path))?;
        // Some file systems have no locks. Writing goes on there, and nobody else gets the lock either.
        let _ = FileExt::lock(partial.as_file());
        // Another writer may have taken the file for abandoned in the moment before it was locked.
        if partial.path().try_exists()? {
            return Ok(partial);
        }
    }
}

/// Removes the partial files in `folder` that have no writer. Failing to is no reason to stop.
pub(crate) fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Err(error) = remove_if_abandoned(&entry) {
            log::debug!("{} is left in place: {error}", entry.path().display());
        }
    }
}

fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    let name = entry.file_name();
    let Some(random) = name.to_str().and_then(random_part) else { return Ok(()) };
    let metadata = entry.metadata()?;
    if !metadata.is_file() {
        return Ok(());
    }
    let is_idle = metadata.modified()?.elapsed().is_ok_and(|pause| pause > LONGEST_PAUSE);
    let file = File::options().write(true).open(entry.path())?;
    let is_abandoned = match FileExt::try_lock(&file) {
        Ok(()) => random.len() == RANDOM_LEN || is_idle,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => is_idle,
    };
    if is_abandoned {
        fs::remove_file(entry.path())?;
        log::info!("removed {}, which an interrupted run had left", entry.path().display());
    }
    Ok(())
}

/// The middle of a partial file's name, or `None` for any other name.
fn random_part(name: &str) -> Option<&str> {
    let random = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?;
    let is_ours = matches!(random.len(), 6 | RANDOM_LEN) && random.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_ours.then_some(random)
}
