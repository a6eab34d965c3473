//! Compiled kernels on disk.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fs4::FileExt;
use tensor_ir::{Error, ErrorKind, Result};

/// A file is this, a checksum of its key and its content, and the content. The last byte is the version.
const MAGIC: &[u8; 8] = b"brisqkc\x01";
/// A failed attempt's file is this and the reason. Any other counts for nothing.
const FAILURE: &str = "brisq failure 1: ";
const FAILURE_LIFE: Duration = Duration::from_secs(24 * 3600);

/// One backend's folder of compiled kernels. It is only an aid: what is missing, damaged or of another version is built
/// again, and what can't be written is left out.
///
/// The folders are in `BRISQ_KERNEL_CACHE`, or else in `brisq/kernels` under the user's cache folder. An empty variable
/// turns the cache off.
#[derive(Clone, Debug)]
pub struct KernelCache {
    folder: Option<PathBuf>,
}

impl KernelCache {
    /// The cache of the backend with this name.
    pub fn new(backend: &str) -> Self {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let in_home = if cfg!(target_vendor = "apple") { "Library/Caches" } else { ".cache" };
        let root = match std::env::var_os("BRISQ_KERNEL_CACHE") {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => absolute(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" })
                .or_else(|| Some(absolute("HOME")?.join(in_home)))
                .map(|caches| caches.join("brisq/kernels")),
        };
        Self { folder: root.map(|root| root.join(backend)) }
    }

    /// The folder, which may not exist yet, for a library that keeps files of its own.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// What was stored for `key`, which should hold the device's identity, the source and the compiler's options.
    pub fn get(&self, key: &[&str]) -> Option<Vec<u8>> {
        let file = std::fs::read(self.path(key)?).ok()?;
        let (sum, content) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
        (u64::from_le_bytes(*sum) == hash((key, content))).then(|| content.to_vec())
    }

    /// Stores `content` for `key`.
    pub fn put(&self, key: &[&str], content: &[u8]) {
        let (Some(folder), Some(path)) = (&self.folder, self.path(key)) else { return };
        let write = || {
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&[MAGIC, &hash((key, content)).to_le_bytes(), content].concat())?;
            file.persist(&path).map_err(|error| error.error)
        };
        if let Err(error) = write() {
            log::debug!("{} can't be written: {error}", path.display());
        }
    }

    /// Forgets what was stored for `key`.
    pub(crate) fn remove(&self, key: &[&str]) {
        if let Some(path) = self.path(key) {
            let _ = std::fs::remove_file(path);
        }
    }

    /// What was stored for `key`, or else what `build` makes, which is then stored.
    pub fn get_or_build(&self, key: &[&str], build: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        self.get(key).map_or_else(|| build().inspect(|content| self.put(key, content)), Ok)
    }

    /// Runs `work`, unless it failed for this `key` within the last day. A process that ends within it has failed too,
    /// so a driver that crashes or hangs does so once, and not at every start. `what` is the subject of that error.
    /// Lack of memory isn't remembered, since it passes.
    pub fn attempt<T>(&self, key: &[&str], what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = self.path(key).map(|path| path.with_extension("failure"));
        // If another process has the lock, it is making the same attempt, and keeps the record.
        let Some((mut file, path)) = path.and_then(|path| Some((locked(&path)?, path))) else { return work() };
        let age = file.metadata().and_then(|about| about.modified()).ok().and_then(|time| time.elapsed().ok());
        let mut record = String::new();
        let _ = file.read_to_string(&mut record);
        if let Some(reason) = record.strip_prefix(FAILURE).filter(|_| age.is_some_and(|age| age < FAILURE_LIFE)) {
            return Err(Error::unsupported(format!("{reason}; to try again within a day, delete {}", path.display())));
        }
        let mut write = |record: &str| {
            let _ = file.set_len(0).and(file.rewind()).and(file.write_all(record.as_bytes()));
        };
        write(&format!("{FAILURE}{what} crashed or was stopped, in an earlier run"));
        let outcome = work();
        let lasting = outcome.as_ref().err().filter(|error| error.kind() != ErrorKind::OutOfMemory);
        write(&lasting.map_or(String::new(), |error| format!("{FAILURE}{error}")));
        outcome
    }

    fn path(&self, key: &[&str]) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{:016x}", hash((env!("CARGO_PKG_VERSION"), key)))))
    }
}

fn locked(path: &Path) -> Option<File> {
    std::fs::create_dir_all(path.parent()?).ok()?;
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path).ok()?;
    FileExt::try_lock(&file).ok().map(|()| file)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_file_of_this_version_and_key_is_believed() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KernelCache { folder: Some(folder.path().join("new")) };
        cache.put(&["a", "b"], b"code");
        assert_eq!(cache.get_or_build(&["a", "b"], || unreachable!()).unwrap(), b"code");
        assert_eq!(cache.get(&["ab"]), None);

        let path = cache.path(&["a", "b"]).unwrap();
        let whole = std::fs::read(&path).unwrap();
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 2;
            for damaged in [&changed, &whole[..index]] {
                std::fs::write(&path, damaged).unwrap();
                assert_eq!(cache.get(&["a", "b"]), None, "at {index}");
            }
        }
    }

    #[test]
    fn a_failed_or_unfinished_attempt_is_not_made_again_for_a_day() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KernelCache { folder: Some(folder.path().join("new")) };
        let attempt = |key, outcome: Result<u8>| cache.attempt(&[key], "the work", || outcome);
        let at_once = cache.attempt(&["good"], "the work", || attempt("good", Ok(1)));
        assert_eq!((at_once.unwrap(), attempt("good", Ok(2)).unwrap()), (1, 2));

        attempt("wrong", Err(Error::invalid("it is wrong"))).unwrap_err();
        std::panic::catch_unwind(|| cache.attempt::<()>(&["fatal"], "the work", || panic!("it crashes"))).unwrap_err();
        for (key, reason) in [("wrong", "it is wrong; "), ("fatal", "the work crashed")] {
            let message = attempt(key, Ok(3)).unwrap_err().to_string();
            assert!(message.starts_with(reason), "{message}");
            let record = File::options().write(true).open(message.split_once("delete ").unwrap().1).unwrap();
            record.set_modified(std::time::SystemTime::now() - FAILURE_LIFE).unwrap();
            assert_eq!(attempt(key, Ok(4)).unwrap(), 4);
        }
    }

    #[test]
    fn an_attempt_that_lacked_memory_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KernelCache { folder: Some(folder.path().into()) };
        let attempt = |outcome: Result<u8>| cache.attempt(&["key"], "the work", || outcome);
        attempt(Err(Error::new(ErrorKind::OutOfMemory, "it is full"))).unwrap_err();
        assert_eq!(attempt(Ok(1)).unwrap(), 1);
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_no_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = KernelCache { folder: Some(file.path().join("below")) };
        assert_eq!(cache.get_or_build(&["a"], || Ok(vec![1])).unwrap(), [1]);
    }
}
