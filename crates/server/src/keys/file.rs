//! A file of keys, which is read again when it changes. A pipe, as from a secrets manager, is read once.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brisq_formats::{Error, Result, decode_text};

use super::{Digest, digest_of, syntax};

/// File systems round their times by up to this much, so a file that is younger can change without a new time.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Room for 100,000 keys with comments.
const MAX_BYTES: u64 = 16 << 20;

pub(super) struct KeyFile {
    path: PathBuf,
    keys: Vec<Digest>,
    /// Opening a pipe again would wait for a writer.
    is_pipe: bool,
    /// The file as it was last read, if a change is sure to alter its stamp.
    stamp: Option<Stamp>,
    /// It is closed just before the next reading, which thus has a descriptor even if connections hold all the others.
    spare: Option<File>,
    /// Why the last reload failed. Each reason is logged once.
    failure: Option<String>,
}

impl KeyFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let is_pipe = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
        let stamp = Stamp::of(path);
        let mut file = Self { path: path.into(), keys: Vec::new(), is_pipe, stamp, spare: None, failure: None };
        file.keys = file.read()?;
        Ok(file)
    }

    /// The keys that are valid now. The file is checked on each request, so that a removed key stops working at once.
    pub(super) fn current(&mut self) -> &[Digest] {
        let stamp = Stamp::of(&self.path);
        if !self.is_pipe && (stamp.is_none() || stamp != self.stamp) {
            self.reload(stamp);
        }
        &self.keys
    }

    fn reload(&mut self, stamp: Option<Stamp>) {
        let outcome = if fs::metadata(&self.path).is_ok_and(|metadata| !metadata.is_file()) {
            Err(Error::new("it is no longer a regular file; put the keys back").in_file(&self.path))
        } else {
            self.read()
        };
        match outcome {
            Ok(keys) => {
                if self.failure.take().is_some() || keys != self.keys {
                    log::info!("{}: reloaded; API keys in it: {}", self.path.display(), keys.len());
                }
                self.keys = keys;
                self.stamp = stamp;
            }
            // The change may have been meant to revoke any of the keys, so none stays valid.
            Err(error) => {
                let reason = error.to_string();
                if self.failure.as_ref() != Some(&reason) {
                    log::warn!("{reason}. Until then, no API key from it is valid");
                }
                self.failure = Some(reason);
                self.keys.clear();
                // The next request tries again, as the cause may pass.
                self.stamp = None;
            }
        }
    }

    fn read(&mut self) -> Result<Vec<Digest>> {
        let text = self.read_text().map_err(|error| error.in_file(&self.path))?;
        let keys = syntax::parse_file(&text).map_err(|error| error.in_file(&self.path))?;
        Ok(keys.into_iter().map(digest_of).collect())
    }

    fn read_text(&mut self) -> Result<String> {
        let unreadable = |error| Error::new(format!("cannot read it: {error}; check the path"));
        self.spare = None;
        let file = File::open(&self.path).map_err(unreadable)?;
        let mut bytes = Vec::new();
        (&file).take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        // Windows has no shortage of handles, and there an open file can keep an editor from saving it.
        self.spare = cfg!(unix).then_some(file);
        if bytes.len() as u64 > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(Error::new(format!("it is over the limit of {limit} MiB for API keys; check the path")));
        }
        decode_text(bytes)
    }
}

/// What differs after a file was written, or replaced by a rename or through a link.
#[derive(PartialEq)]
struct Stamp {
    len: u64,
    modified: SystemTime,
    /// The device, the inode and the time of its last change, which no copying tool can preserve.
    #[cfg(unix)]
    inode: (u64, u64, i64, i64),
}

impl Stamp {
    /// `None` if the file is missing, or is younger than [`SETTLING_TIME`].
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        let metadata = fs::metadata(path).ok()?;
        let modified = metadata.modified().ok()?;
        let age = modified.elapsed().unwrap_or_else(|ahead| ahead.duration());
        (age > SETTLING_TIME).then(|| Self {
            len: metadata.len(),
            modified,
            #[cfg(unix)]
            inode: (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
