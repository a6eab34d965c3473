//! A file of keys, which is read again when it changes. A pipe, as from a secrets manager, is read once.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brisq_formats::{Error, Result, decode_text};

use super::{Digest, digest_of, syntax};

/// File systems round their times by up to this much, so a younger file can change again under the same stamp.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Room for 100,000 keys with comments.
const MAX_BYTES: u64 = 16 << 20;

pub(super) struct KeyFile {
    path: PathBuf,
    keys: Vec<Digest>,
    /// The file as it was last read, if a change is sure to alter its stamp.
    stamp: Option<Stamp>,
    /// Why the last reload failed. Each reason is logged once.
    failure: Option<String>,
}

impl KeyFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let stamp = Stamp::of(path);
        Ok(Self { path: path.into(), keys: read(path)?, stamp, failure: None })
    }

    /// Looking at the file for each request costs one system call, and a removed key never works once more.
    pub(super) fn current(&mut self) -> &[Digest] {
        let stamp = Stamp::of(&self.path);
        if stamp.is_none() || stamp != self.stamp {
            self.reload(stamp);
        }
        &self.keys
    }

    fn reload(&mut self, stamp: Option<Stamp>) {
        // Opening a pipe would wait for a writer.
        if fs::metadata(&self.path).is_ok_and(|metadata| !metadata.is_file()) {
            return;
        }
        match read(&self.path) {
            Ok(keys) => {
                if self.failure.take().is_some() || keys != self.keys {
                    log::info!("{}: reloaded; API keys in it: {}", self.path.display(), keys.len());
                }
                (self.keys, self.stamp) = (keys, stamp);
            }
            // The stamp stays, so the next request tries again: the cause may pass, as a lack of descriptors does.
            Err(error) => {
                let reason = error.to_string();
                if self.failure.as_ref() != Some(&reason) {
                    log::warn!("{reason}. The API keys that it held before stay valid");
                }
                self.failure = Some(reason);
            }
        }
    }
}

fn read(path: &Path) -> Result<Vec<Digest>> {
    let mut bytes = Vec::new();
    let text = match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) => Err(Error::new(format!("cannot read it: {error}; check the path"))),
        Ok(len) if len as u64 > MAX_BYTES => {
            Err(Error::new(format!("it is over the limit of {} MiB for API keys; check the path", MAX_BYTES >> 20)))
        }
        Ok(_) => decode_text(bytes),
    };
    let keys = text.and_then(|text| Ok(syntax::parse_file(&text)?.into_iter().map(digest_of).collect()));
    keys.map_err(|error| error.in_file(path))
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
    /// `None` if the file is missing or hasn't settled.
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
