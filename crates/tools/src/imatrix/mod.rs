//! Importance matrices, as llama.cpp defines them: the mean square of each input of each matrix, over some text.

mod gguf;
mod legacy;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use brisq::Reading;
use brisq_formats::{Error, Metadata, Tensor};

use crate::error::Result;

/// llama.cpp's default context, which its old format doesn't record.
const USUAL_CHUNK_LEN: usize = 512;

/// Sums of the squares of matrices' inputs, by the matrices' names.
#[derive(Clone, Debug)]
pub struct Imatrix {
    entries: BTreeMap<String, Entry>,
    datasets: Vec<String>,
    chunk_len: usize,
    /// The old format counts chunks and not tokens.
    is_chunk_len_assumed: bool,
    paths: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
struct Entry {
    /// One for each column, of each expert in turn.
    sums: Vec<f32>,
    /// The tokens that each expert has seen. The old format has one count for all of them.
    counts: Vec<u64>,
}

/// The two forms of llama.cpp's files. It parses from `gguf` or `dat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImatrixFormat {
    /// Today's, with a count for each expert.
    #[default]
    Gguf,
    /// The one from before July 2025.
    Dat,
}

impl FromStr for ImatrixFormat {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "gguf" => Ok(Self::Gguf),
            "dat" => Ok(Self::Dat),
            _ => Err(crate::file_type::unsupported(text, ["gguf", "dat"])),
        }
    }
}

impl Imatrix {
    /// An empty one, for the text of this name in chunks of `chunk_len` tokens.
    pub fn new(dataset: &str, chunk_len: usize) -> Self {
        Self {
            entries: BTreeMap::new(),
            datasets: vec![dataset.into()],
            chunk_len: chunk_len.max(1),
            is_chunk_len_assumed: false,
            paths: vec![],
        }
    }

    /// Reads a file of either format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = if legacy::starts(path) { legacy::read(path) } else { gguf::read(path) };
        let imatrix =
            read.and_then(|imatrix| imatrix.check().map(|()| imatrix)).map_err(|error| error.in_file(path))?;
        Ok(Self { paths: vec![path.into()], ..imatrix })
    }

    /// Writes a file, which appears only when it is complete and is none of those that this was read from.
    pub fn save(&self, path: impl AsRef<Path>, format: ImatrixFormat) -> Result<()> {
        let path = path.as_ref();
        self.check().map_err(|error| error.in_file(path))?;
        brisq_formats::Output::check(path, &self.paths)?;
        Ok(match format {
            ImatrixFormat::Gguf => gguf::write(self, path),
            ImatrixFormat::Dat => legacy::write(self, path),
        }?)
    }

    /// Adds what [`Probe::MatrixInputs`](brisq::Probe::MatrixInputs) has shown.
    pub fn add(&mut self, reading: Reading<'_>) -> Result<()> {
        let Reading { name, width, values, experts, .. } = reading;
        let vectors = values.len() / width;
        let (count, choices) = experts.unwrap_or((1, &[]));
        let entry = self.entry(name, width * count, count)?;
        // A token's experts share its one vector, or each has its own.
        let uses = choices.len().max(vectors);
        for index in 0..uses {
            let expert = choices.get(index).map_or(0, |&expert| expert as usize).min(count - 1);
            let vector = &values[index / (uses / vectors) * width..][..width];
            for (sum, value) in entry.sums[expert * width..].iter_mut().zip(vector) {
                *sum += value * value;
            }
            entry.counts[expert] += 1;
        }
        Ok(())
    }

    /// Adds another's sums, as if the two texts were one. A file of the old format counts as having the other's
    /// length of chunks.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        other.assume_chunks_of(self);
        self.assume_chunks_of(&other);
        for (name, more) in &other.entries {
            let entry = self.entry(name, more.sums.len(), more.counts.len());
            let entry = entry.map_err(|error| other.paths.iter().fold(error, Error::in_file))?;
            for (sum, more) in entry.sums.iter_mut().zip(&more.sums) {
                *sum += more;
            }
            for (n, more) in entry.counts.iter_mut().zip(more.counts.iter().cycle()) {
                *n = n.saturating_add(*more);
            }
        }
        self.datasets.extend(other.datasets);
        self.paths.extend(other.paths);
        Ok(())
    }

    /// Drops the entries of the matrices whose names fail the test.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.entries.retain(|name, _| keep(name));
    }

    /// Each matrix's name, the most tokens that it or one of its experts has seen, and its columns' mean squares.
    /// Those of an expert that was never chosen are ones.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&str, u64, Vec<f32>)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry.tokens(), entry.means()))
    }

    /// How many chunks of text the sums are over.
    pub fn chunks(&self) -> usize {
        let tokens = self.entries.values().map(Entry::tokens).max().unwrap_or(0);
        usize::try_from(tokens.div_ceil(self.chunk_len as u64)).unwrap_or(usize::MAX)
    }

    fn assume_chunks_of(&mut self, other: &Self) {
        if self.is_chunk_len_assumed {
            let old = self.chunk_len as u64;
            let new = other.chunk_len as u64;
            for Entry { sums, counts } in self.entries.values_mut() {
                for sum in sums.iter_mut() {
                    *sum *= new as f32 / old as f32;
                }
                for count in counts.iter_mut() {
                    *count = (*count / old).saturating_mul(new);
                }
            }
            self.chunk_len = other.chunk_len;
            self.is_chunk_len_assumed = other.is_chunk_len_assumed;
        }
    }

    /// The entry of this shape, which is new or has been that of the same matrix.
    fn entry(&mut self, name: &str, len: usize, counts: usize) -> Result<&mut Entry, Error> {
        let new = || Entry { sums: vec![0.0; len], counts: vec![0; counts] };
        let entry = self.entries.entry(name.into()).or_insert_with(new);
        if let [shared] = entry.counts[..] {
            entry.counts = vec![shared; counts];
        }
        if entry.sums.len() != len || ![1, entry.counts.len()].contains(&counts) {
            return Err(other_model(name, len, entry.sums.len()));
        }
        Ok(entry)
    }

    fn check(&self) -> Result<(), Error> {
        let is_sound = |entry: &Entry| entry.sums.iter().all(|sum| (0.0..f32::INFINITY).contains(sum));
        match self.entries.iter().find(|(_, entry)| !is_sound(entry)) {
            _ if self.entries.is_empty() => Err(Error::new("the importance matrix has no entries; make it again")),
            Some((name, _)) => Err(Error::new(format!(
                "the entry for {name:?} holds NaN, infinite or negative sums; make it again, from a sound model"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The importance of each column of `tensor`, for each of its experts in turn.
    pub(crate) fn importance(&self, name: &str, tensor: &Tensor) -> Result<Option<Vec<f32>>, Error> {
        let Some(entry) = self.entries.get(name) else { return Ok(None) };
        let len = tensor.value_count() / tensor.dims().get(1).unwrap_or(&1);
        if entry.sums.len() != len {
            return Err(self.paths.iter().fold(other_model(name, entry.sums.len(), len), Error::in_file));
        }
        Ok(Some(entry.means()))
    }

    /// Sets the keys by which llama.cpp records an importance matrix in a model.
    pub(crate) fn describe_in(&self, metadata: &mut Metadata) {
        let names =
            [("file", self.paths.first().map(PathBuf::as_path)), ("dataset", self.datasets.first().map(Path::new))];
        for (key, path) in names {
            let key = format!("quantize.imatrix.{key}");
            // A model gets published, and the folders of its maker are nobody's business.
            match path.and_then(Path::file_name) {
                Some(name) => metadata.set(key, name.to_string_lossy().as_ref()),
                None => drop(metadata.remove(&key)),
            }
        }
        metadata.set("quantize.imatrix.entries_count", self.entries.len());
        metadata.set("quantize.imatrix.chunks_count", self.chunks());
    }
}

impl Entry {
    fn tokens(&self) -> u64 {
        self.counts.iter().copied().max().unwrap_or(0)
    }

    fn means(&self) -> Vec<f32> {
        let experts = self.sums.chunks(self.sums.len() / self.counts.len()).zip(&self.counts);
        let mean = |sum: &f32, count| if count == 0 { 1.0 } else { sum / count as f32 };
        experts.flat_map(|(sums, &count)| sums.iter().map(move |sum| mean(sum, count))).collect()
    }
}

fn other_model(name: &str, has: usize, needs: usize) -> Error {
    Error::new(format!(
        "the importance matrix is for another model: it has {has} values for {name:?}, not {needs}; \
         make one with `brisq imatrix`"
    ))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("the importance matrix is damaged: {cause}; download or make it again"))
}
