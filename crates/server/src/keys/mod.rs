//! The API keys that are valid now, and checking a request's key against them.

mod file;
mod syntax;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use brisq_formats::Result;
use ring::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use self::file::KeyFile;

/// Only digests are kept. They all have one length, so the time of a comparison reveals nothing of a key.
type Digest = [u8; 32];

/// The keys from flags and from files. It has no `Debug`, so that it can't be logged.
pub(crate) struct Keys {
    inline: Vec<Digest>,
    files: Vec<Mutex<KeyFile>>,
}

impl Keys {
    /// Each of `inline` is a comma-separated list. A list or a file that holds no key is an error: leaving it out would
    /// open a server that its operator meant to close.
    pub(crate) fn new(inline: &[String], files: &[PathBuf]) -> Result<Self> {
        let lists = inline.iter().map(|list| syntax::parse_list(list)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            inline: lists.iter().flatten().map(|key| digest_of(key)).collect(),
            files: files.iter().map(|path| KeyFile::open(path).map(Mutex::new)).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn is_required(&self) -> bool {
        !self.inline.is_empty() || !self.files.is_empty()
    }

    /// A name for `presented` if it is a valid key. The name is the same after a restart, and doesn't reveal the key.
    pub(crate) fn identify(&self, presented: &str) -> Option<String> {
        let presented = digest_of(presented);
        let among = |keys: &[Digest]| keys.iter().fold(Choice::from(0), |found, key| found | key.ct_eq(&presented));
        let mut found = among(&self.inline);
        for file in &self.files {
            found |= among(file.lock().unwrap_or_else(PoisonError::into_inner).current());
        }
        bool::from(found).then(|| presented[..16].iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

fn digest_of(key: &str) -> Digest {
    // The label keeps a name from matching a hash of the same key that is stored elsewhere.
    let digest = digest(&SHA256, format!("brisq API key\n{key}").as_bytes());
    std::array::from_fn(|index| digest.as_ref()[index])
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn from_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<Keys> {
        fs::write(path, bytes).unwrap();
        Keys::new(&[], &[path.into()])
    }

    fn valid<const N: usize>(keys: &Keys, presented: [&str; N]) -> [bool; N] {
        presented.map(|key| keys.identify(key).is_some())
    }

    #[test]
    fn only_a_whole_key_is_valid() {
        let keys = Keys::new(&["one,two".into(), "three".into()], &[]).unwrap();
        assert!(keys.is_required());
        assert_eq!(valid(&keys, ["one", "two", "three"]), [true; 3]);
        assert_eq!(valid(&keys, ["", "on", "onee", "One", "one,two"]), [false; 5]);
        assert!(!Keys::new(&[], &[]).unwrap().is_required());
    }

    #[test]
    fn a_name_depends_on_its_key_alone() {
        let keys = Keys::new(&["two,one".into()], &[]).unwrap();
        // printf 'brisq API key\none' | sha256sum
        assert_eq!(keys.identify("one").unwrap(), "b51a4dc077c315ac04971698dc8f420a");
        assert_ne!(keys.identify("one"), keys.identify("two"));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let text = "\u{FEFF}# Zoë's\r\n one \r\ntwo";
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        for saved in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let keys = from_file(&folder.path().join("keys"), saved).unwrap();
            assert_eq!(valid(&keys, ["one", "two", "# Zoë's", ""]), [true, true, false, false]);
        }
    }

    #[test]
    fn a_file_without_a_key_stops_the_start_even_beside_other_keys() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("keys");
        let refusal = || Keys::new(&["one".into()], std::slice::from_ref(&path)).err().unwrap().to_string();
        assert!(refusal().contains("cannot read it"));
        for text in ["", "\u{FEFF}\r\n", "# one\n  # two\n"] {
            fs::write(&path, text).unwrap();
            assert!(refusal().starts_with(&format!("{}: it holds no API key", path.display())));
        }
    }

    #[test]
    fn a_change_counts_at_once_and_a_bad_one_revokes_every_key() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("keys");
        let keys = from_file(&path, "one").unwrap();
        fs::write(&path, "two").unwrap();
        assert_eq!(valid(&keys, ["one", "two"]), [false, true]);
        for bad in [&b""[..], b"# one", b"one\n\xFF", b"one\na\0b", b"<html>\none"] {
            fs::write(&path, bad).unwrap();
            assert_eq!(valid(&keys, ["one", "two", ""]), [false; 3]);
            assert!(keys.is_required());
        }
        fs::write(&path, "two").unwrap();
        assert_eq!(valid(&keys, ["one", "two"]), [false, true]);
        fs::remove_file(&path).unwrap();
        assert_eq!(valid(&keys, ["one", "two"]), [false, false]);
        fs::write(folder.path().join("new"), "one").unwrap();
        fs::rename(folder.path().join("new"), &path).unwrap();
        assert_eq!(valid(&keys, ["one", "two"]), [true, false]);
    }

    #[cfg(unix)]
    #[test]
    fn a_pipe_is_read_once_and_an_endless_file_is_refused() {
        use std::io::Write;
        use std::os::fd::AsRawFd;
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"one\n").unwrap();
        drop(writer);
        let keys = Keys::new(&[], &[format!("/dev/fd/{}", reader.as_raw_fd()).into()]).unwrap();
        assert_eq!(valid(&keys, ["one", "two", "one"]), [true, false, true]);
        assert!(Keys::new(&[], &["/dev/zero".into()]).err().unwrap().to_string().contains("16 MiB"));
    }

    /// As Kubernetes updates a secret. The two files have the same length and the same old date.
    #[cfg(unix)]
    #[test]
    fn a_swapped_link_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        for key in ["one", "two"] {
            fs::write(at(key), key).unwrap();
            fs::File::open(at(key)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            std::os::unix::fs::symlink(at(key), at(&format!("to-{key}"))).unwrap();
        }
        let keys = Keys::new(&[], &[at("to-one")]).unwrap();
        fs::rename(at("to-two"), at("to-one")).unwrap();
        assert_eq!(valid(&keys, ["one", "two"]), [false, true]);
    }
}
