//! Removes unfinished files that no later download would go on with.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use fs4::{FileExt, TryLockError};

use crate::cache::{INCOMPLETE, files_under};

/// A file that was written more recently may be another revision's, or have a writer that holds no lock.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

/// Removes the `NAME.incomplete` files under `folder` that are idle, unless `is_resumable` says so of the name or its
/// lock in `locks` is held. Failing to is no reason to stop.
pub(crate) fn remove(folder: &Path, locks: &Path, is_resumable: impl Fn(&str) -> bool) {
    for relative in files_under(folder) {
        let path = folder.join(relative);
        let Some(name) = path.file_stem().and_then(|name| name.to_str()) else { continue };
        if path.extension().is_none_or(|extension| extension != INCOMPLETE) || is_resumable(name) {
            continue;
        }
        if let Err(error) = remove_if_idle(&path, &locks.join(format!("{name}.lock"))) {
            log::debug!("{} is left in place: {error}", path.display());
        }
    }
}

fn remove_if_idle(path: &Path, lock: &Path) -> io::Result<()> {
    let lock = File::options().write(true).open(lock).ok();
    let has_writer = lock.as_ref().is_some_and(|lock| matches!(FileExt::try_lock(lock), Err(TryLockError::WouldBlock)));
    let is_idle = fs::symlink_metadata(path)?.modified()?.elapsed().is_ok_and(|pause| pause > LONGEST_PAUSE);
    if is_idle && !has_writer {
        fs::remove_file(path)?;
        log::info!("removed {}, which an interrupted download had left", path.display());
    }
    Ok(())
}
