//! The old form, of little-endian 32-bit words: the number of entries, then for each its name, its chunks, and its
//! mean squares times its chunks. The chunks in all and the text's name may follow. Names and lists start with their
//! length.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use brisq_formats::{Error, Output, Result};

use super::{Entry, Imatrix, USUAL_CHUNK_LEN, damaged};

/// The largest mixtures of experts have files of about 1.5 GB.
const MAX_BYTES: u64 = 8 << 30;
const MAX_ENTRIES: u32 = 1 << 20;
const MAX_NAME: u32 = 1 << 12;

/// Whether the file starts like this form, which has no mark of its own. No text and no GGUF file does.
pub(super) fn starts(path: &Path) -> bool {
    let mut start = [0; 8];
    let is_read = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    let mut words = Words(&start);
    is_read && [MAX_ENTRIES, MAX_NAME].iter().all(|&most| words.word().is_some_and(|word| (1..=most).contains(&word)))
}

pub(super) fn read(path: &Path) -> Result<Imatrix> {
    let unreadable = |error| Error::new(format!("cannot read it: {error}"));
    if path.metadata().map_err(unreadable)?.len() > MAX_BYTES {
        return Err(Error::new(format!("it is over the limit of {} GiB; check the path", MAX_BYTES >> 30)));
    }
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let mut words = Words(&bytes);
    let mut imatrix = Imatrix::new("", USUAL_CHUNK_LEN);
    let count = words.word().unwrap_or(0);
    for number in 1..=count {
        let (name, entry) =
            words.entry().ok_or_else(|| damaged(format_args!("it ends in entry {number} of {count}")))?;
        imatrix.entries.insert(name, entry);
    }
    imatrix.datasets = words.word().and_then(|_| words.text()).into_iter().filter(|name| !name.is_empty()).collect();
    Ok(Imatrix { is_chunk_len_assumed: true, ..imatrix })
}

struct Words<'a>(&'a [u8]);

impl<'a> Words<'a> {
    fn word(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn list(&mut self, item_bytes: usize) -> Option<&'a [u8]> {
        let len = (self.word()? as usize).checked_mul(item_bytes)?;
        self.0.split_off(..len)
    }

    fn text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.list(1)?).into())
    }

    fn entry(&mut self) -> Option<(String, Entry)> {
        let name = self.text()?;
        let chunks = self.word()?.max(1);
        let values = self.list(4)?.as_chunks().0;
        let sums: Vec<f32> = values.iter().map(|&value| f32::from_le_bytes(value) * USUAL_CHUNK_LEN as f32).collect();
        let counts = vec![u64::from(chunks) * USUAL_CHUNK_LEN as u64];
        (!sums.is_empty()).then_some((name, Entry { sums, counts }))
    }
}

pub(super) fn write(imatrix: &Imatrix, path: &Path) -> Result<()> {
    let word = |number: usize| (number.min(i32::MAX as usize) as u32).to_le_bytes();
    let text = |text: &str| [&word(text.len()), text.as_bytes()].concat();
    let mut output = Output::create(path, &imatrix.paths)?;
    output.write(&word(imatrix.entries.len()))?;
    for (name, tokens, means) in imatrix.entries() {
        let chunks = tokens.div_ceil(imatrix.chunk_len as u64).clamp(1, i32::MAX as u64);
        let values: Vec<u8> = means.iter().flat_map(|mean| (mean * chunks as f32).to_le_bytes()).collect();
        output.write(&[text(name), word(chunks as usize).into(), word(means.len()).into(), values].concat())?;
    }
    output.write(&word(imatrix.chunks()))?;
    output.write(&text(imatrix.datasets.last().map_or("", String::as_str)))?;
    output.finish()
}
