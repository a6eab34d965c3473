//! The folder of entries, which several processes may share, and the bound on its size.
//!
//! An entry's modification time says when it was last used. Writers take turns by a lock on a file that
//! holds the entries' total size. Readers need no lock, because an entry appears whole, by a rename.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use fs4::{FileExt, TryLockError};

use super::{Key, entry, file_size};

/// Inside the folder that the user names, which may hold anything and keeps its permissions.
const NAME: &str = "brisq-prompts";
const SIZE_FILE: &str = "ledger";
const UNFINISHED: &str = "unfinished";
const EXTENSION: &str = ".kv";
/// A file takes whole blocks of its disk.
const BLOCK: u64 = 4096;
/// A process that holds the lock for longer has been suspended.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Folder {
    pub(super) path: PathBuf,
    limit: u64,
}

impl Folder {
    pub(super) fn open(parent: &Path, limit: u64) -> io::Result<Self> {
        let folder = Self { path: std::path::absolute(parent)?.join(NAME), limit };
        match folder.create() {
            // Writing will say so, and there may be room later.
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
            outcome => outcome?,
        }
        Ok(folder)
    }

    pub(super) fn path_of(&self, key: Key) -> PathBuf {
        self.path.join(format!("{key}{EXTENSION}"))
    }

    /// Only a regular file counts: opening a pipe would wait for ever.
    pub(super) fn contains(&self, key: Key) -> bool {
        fs::symlink_metadata(self.path_of(key)).is_ok_and(|metadata| metadata.is_file())
    }

    pub(super) fn read(&self, key: Key, row: &mut [u8]) -> io::Result<()> {
        entry::read(File::open(self.path_of(key))?, key, row)
    }

    /// Notes a use. It doesn't matter if the entry has gone.
    pub(super) fn touch(&self, key: Key, used: SystemTime) {
        let path = self.path_of(key);
        let is_older = |metadata: fs::Metadata| metadata.is_file() && metadata.modified().is_ok_and(|old| old < used);
        if fs::symlink_metadata(&path).is_ok_and(is_older) {
            let _ = OpenOptions::new().write(true).open(path).and_then(|file| file.set_modified(used));
        }
    }

    /// Adds or replaces an entry, unless entries that were used later leave no room for it.
    pub(super) fn write(&self, key: Key, row: &[u8], used: SystemTime) -> io::Result<()> {
        file_size::check(entry::file_len(row.len()))?;
        let size = entry::file_len(row.len()).next_multiple_of(BLOCK);
        let too_small = || io::Error::other(format!("one entry takes {size} bytes, more than the folder's limit"));
        let room = self.limit.checked_sub(size).ok_or_else(too_small)?;
        let mut size_file = self.lock()?;
        let total = match size_file.total() {
            Some(total) if total <= room => total,
            _ => self.evict(room, Some(used))?,
        };
        if total > room {
            return size_file.set(total);
        }
        // Counted first, so that a crash leaves the total too high. That only brings the next listing forward.
        size_file.set(total + size)?;
        let unfinished = self.path.join(UNFINISHED);
        let write = || {
            let file = private_file().truncate(true).open(&unfinished)?;
            entry::write(&file, key, row)?;
            file.set_modified(used)?;
            drop(file);
            fs::rename(&unfinished, self.path_of(key))
        };
        write().inspect_err(|_| drop(fs::remove_file(&unfinished)))
    }

    /// Counts the entries afresh, and brings them within the limit, which may be lower than the last process's.
    pub(super) fn tidy(&self) -> io::Result<()> {
        let mut size_file = self.lock()?;
        let _ = fs::remove_file(self.path.join(UNFINISHED));
        size_file.set(self.evict(self.limit, None)?)
    }

    /// If the entries take more than `room`, deletes the least recently used, though none that was used after `spare`.
    /// Gives the total that is left.
    fn evict(&self, room: u64, spare: Option<SystemTime>) -> io::Result<u64> {
        let describe = |item: fs::DirEntry| {
            let metadata = item.metadata().ok().filter(fs::Metadata::is_file)?;
            if !is_entry_name(item.file_name().to_str()?) {
                return None;
            }
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK), item.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.path)?.filter_map(|item| describe(item.ok()?)).collect();
        let mut total = entries.iter().map(|(_, size, _)| size).sum();
        // Some extra room saves a listing for each of the next entries.
        let goal = if total > room { room - room / 16 } else { room };
        // A time in the future comes from a wrong clock, and would keep its entry for good.
        let tomorrow = SystemTime::now() + Duration::from_secs(24 * 60 * 60);
        for (used, _, _) in &mut entries {
            if *used > tomorrow {
                *used = SystemTime::UNIX_EPOCH;
            }
        }
        entries.sort();
        for (used, size, path) in entries {
            if total <= goal || spare.is_some_and(|spare| used > spare) {
                break;
            }
            if fs::remove_file(path).is_ok() {
                total -= size;
            }
        }
        Ok(total)
    }

    fn lock(&self) -> io::Result<SizeFile> {
        // The folder may be deleted at any time.
        self.create()?;
        let file = private_file().read(true).open(self.path.join(SIZE_FILE))?;
        let start = Instant::now();
        loop {
            match FileExt::try_lock(&file) {
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err(TryLockError::WouldBlock) => return Err(io::Error::other("another process keeps it locked")),
                outcome => return Ok(outcome.map(|()| SizeFile(file))?),
            }
        }
    }

    /// Entries reveal their prompts, and whoever can write one can steer replies.
    fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            // This fails on a folder that another user has opened to all.
            if fs::metadata(&self.path)?.permissions().mode() & 0o077 != 0 {
                fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700))?;
            }
        }
        Ok(())
    }
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}

fn is_entry_name(name: &str) -> bool {
    let is_key = |stem: &str| stem.len() == 2 * size_of::<Key>() && stem.bytes().all(|digit| digit.is_ascii_hexdigit());
    name.strip_suffix(EXTENSION).is_some_and(is_key)
}

/// The file that holds the entries' total size. It is locked until this is dropped.
struct SizeFile(File);

impl SizeFile {
    fn total(&mut self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }

    fn set(&mut self, total: u64) -> io::Result<()> {
        file_size::check(size_of_val(&total) as u64)?;
        self.0.rewind()?;
        self.0.write_all(&total.to_le_bytes())
    }
}

impl Drop for SizeFile {
    fn drop(&mut self) {
        // Closing isn't enough while a child process, between fork and exec, has the file open too.
        let _ = FileExt::unlock(&self.0);
    }
}
