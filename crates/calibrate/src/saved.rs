//! Finished work, kept in a folder so that an interrupted calibration can go on. docs/quantization.md has the format.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use brisq_formats::{Source, Tensor, open_gguf, write_gguf};
use tensor_ir::{Bytes, DType, Value};

use crate::error::Result;
use crate::job::Job;
use crate::stream::{self, Stream, Streams};

const VERSION: u32 = 2;
const FIRST_VERSION: u32 = 1;
const STATE: &str = "state.gguf";
const TOKENS: &str = "tokens";
const VERSION_KEY: &str = "calibration.version";
const FINGERPRINT_KEY: &str = "calibration.fingerprint";
const STAGES_KEY: &str = "calibration.stages";
const FITTED_KEY: &str = "calibration.fitted";
const TYPES_KEY: &str = "calibration.types";
const PARTS_KEY: &str = "calibration.parts";

/// The folder of one calibration.
pub(crate) struct Saved {
    folder: PathBuf,
    /// Work that an earlier run began keeps its version.
    version: u32,
    fingerprint: u32,
    /// How many tensors get a type.
    type_count: usize,
    parts: usize,
}

/// Where an earlier run stopped.
pub(crate) struct Resumed {
    pub(crate) stages_done: usize,
    pub(crate) sequences: Vec<Vec<u32>>,
    /// How many of the sequences go through the rounded model too.
    pub(crate) fitted: usize,
    pub(crate) streams: Vec<Streams>,
    pub(crate) parts: Vec<Source>,
    /// The types that it chose, in the order of the tensors' names. The first version chose none.
    pub(crate) types: Option<Vec<DType>>,
}

impl Saved {
    /// `fingerprint` sums up all that the result depends on.
    pub(crate) fn new(folder: &Path, fingerprint: u32, type_count: usize) -> Self {
        let version = if is_first_version(folder) { FIRST_VERSION } else { VERSION };
        Self { folder: folder.to_owned(), version, fingerprint, type_count, parts: 0 }
    }

    /// The folder's work, if it is whole. `kept` gives the values that outlast some stages.
    pub(crate) fn resume(&mut self, kept: impl Fn(usize) -> Option<Vec<Value>>) -> Result<Option<Resumed>> {
        if !self.folder.join(STATE).exists() {
            return Ok(None);
        }
        self.refuse_other_work()?;
        let resumed = self.read(kept);
        match &resumed {
            Some(resumed) => self.parts = resumed.parts.len(),
            None => log::warn!("{} is damaged: starting again", self.folder.display()),
        }
        Ok(resumed)
    }

    /// Starting again would overwrite another calibration's layers, which may have taken hours.
    fn refuse_other_work(&self) -> Result<()> {
        let Ok(state) = open_gguf(self.folder.join(STATE)) else { return Ok(()) };
        let differs = |key, own: u32| state.metadata.require::<u32>(key).is_ok_and(|saved| saved != own);
        if differs(VERSION_KEY, self.version) || differs(FINGERPRINT_KEY, self.fingerprint) {
            let message = "it holds an unfinished calibration with another model, text or setting; \
                           repeat that one to finish it, choose another output file, or delete this folder";
            return Err(brisq_formats::Error::new(message).in_file(&self.folder).into());
        }
        Ok(())
    }

    fn read(&self, kept: impl Fn(usize) -> Option<Vec<Value>>) -> Option<Resumed> {
        let state = self.open(&self.folder.join(STATE))?;
        let [stages_done, parts] = [STAGES_KEY, PARTS_KEY].map(|key| state.metadata.require::<usize>(key).ok());
        let sequences: Vec<_> = rows(state.get(TOKENS)?)?.iter().map(|row| stream::unpack_ids(row)).collect();
        let mut streams = vec![Streams::default(); sequences.len()];
        let fitted = state.metadata.get(FITTED_KEY).ok()?.unwrap_or(sequences.len());
        if !(1..=sequences.len()).contains(&fitted) {
            return None;
        }
        for value in kept(stages_done?)? {
            let [float, rounded] = names(value).map(|name| rows(state.get(&name)?));
            for (streams, float) in streams.iter_mut().zip(float.filter(|rows| rows.len() == sequences.len())?) {
                streams.float.insert(value, float);
            }
            for (streams, rounded) in streams.iter_mut().zip(rounded.filter(|rows| rows.len() == fitted)?) {
                streams.rounded.insert(value, rounded);
            }
        }
        let parts = (0..parts?).map(|index| self.open(&part_path(&self.folder, index))).collect::<Option<_>>()?;
        let types = match state.metadata.get::<Vec<u32>>(TYPES_KEY).ok()? {
            Some(ids) if ids.len() != self.type_count => return None,
            Some(ids) => Some(ids.into_iter().map(DType::from_id).collect::<Option<_>>()?),
            None => None,
        };
        Some(Resumed { stages_done: stages_done?, sequences, fitted, streams, parts, types })
    }

    fn open(&self, path: &Path) -> Option<Source> {
        let file = open_gguf(path).ok()?;
        let marks = self.marks(&file).ok()?;
        marks.into_iter().all(|(key, mark)| file.metadata.require(key).ok() == Some(mark)).then_some(file)
    }

    /// The keys that show a file to be of this calibration, and whole.
    fn marks(&self, file: &Source) -> Result<[(&'static str, u32); 3]> {
        let mut checksum = crc32fast::Hasher::new();
        file.tensors().try_for_each(|(_, tensor)| tensor.data().map(|bytes| checksum.update(&bytes)))?;
        Ok([
            (VERSION_KEY, self.version),
            (FINGERPRINT_KEY, self.fingerprint),
            ("calibration.checksum", checksum.finalize()),
        ])
    }

    /// Adds the newly `finished` tensors, and gives them back mapped from their file, so that they take no memory.
    pub(crate) fn save(
        &mut self,
        finished: Source,
        stages_done: usize,
        job: &Job<'_>,
        streams: &[Streams],
    ) -> Result<Source> {
        create_folder(&self.folder)?;
        let part = part_path(&self.folder, self.parts);
        self.write(finished, &part)?;
        self.parts += 1;

        let mut state = Source::new("");
        state.metadata.set(STAGES_KEY, stages_done);
        state.metadata.set(PARTS_KEY, self.parts);
        state.metadata.set(FITTED_KEY, job.fitted);
        state.metadata.set(TYPES_KEY, Vec::from_iter(job.types.values().map(|dtype| dtype.id())));
        state
            .insert(TOKENS, joined(DType::I32, job.sequences.iter().map(|tokens| stream::pack_ids(tokens)).collect())?);
        for &value in streams[0].float.keys() {
            let [float, rounded] = names(value);
            let all = |of: fn(&Streams) -> &Stream| {
                joined(DType::F16, streams.iter().filter_map(|both| of(both).get(&value).cloned()).collect())
            };
            state.insert(float, all(|both| &both.float)?);
            state.insert(rounded, all(|both| &both.rounded)?);
        }
        self.write(state, &self.folder.join(STATE))?;
        Ok(open_gguf(part)?)
    }

    pub(crate) fn discard_unless_resumable(&self) {
        if !self.folder.join(STATE).exists() {
            discard(&self.folder);
        }
    }

    fn write(&self, mut file: Source, path: &Path) -> Result<()> {
        for (key, mark) in self.marks(&file)? {
            file.metadata.set(key, mark);
        }
        write_gguf(&file, path, |_| ControlFlow::Continue(()))?;
        Ok(())
    }
}

/// Makes the folder in which a calibration keeps its work, unless it exists.
pub fn create_folder(folder: &Path) -> Result<()> {
    let failed = |error| format!("cannot create this folder: {error}; choose another output file");
    Ok(fs::create_dir_all(folder).map_err(|error| brisq_formats::Error::new(failed(error)).in_file(folder))?)
}

/// Whether `folder` holds work in the first version of its format. That dates from before
/// [`Folding`](crate::Folding), [`Choices`](crate::Choices) and tuning.
pub fn is_first_version(folder: &Path) -> bool {
    open_gguf(folder.join(STATE)).is_ok_and(|state| state.metadata.require(VERSION_KEY).ok() == Some(FIRST_VERSION))
}

/// Deletes the work that a calibration saved in `folder`, and the folder if nothing else is in it.
pub fn discard(folder: &Path) {
    crate::scratch::discard(folder);
    // What can't be deleted is only clutter.
    let _ = fs::remove_file(folder.join(STATE));
    let _ = (0..).try_for_each(|index| fs::remove_file(part_path(folder, index)));
    let _ = fs::remove_dir(folder);
}

fn part_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("part-{index}.gguf"))
}

fn names(value: Value) -> [String; 2] {
    ["float", "rounded"].map(|model| format!("{model}.{}", value.index()))
}

/// A tensor with a row for each sequence.
fn joined(dtype: DType, rows: Vec<Bytes>) -> Result<Tensor> {
    let dims = [rows[0].len() / dtype.block_bytes(), rows.len()];
    Ok(Tensor::lazy(dtype, &dims, move || Ok(Vec::from_iter(rows.iter().map(|row| &row[..])).concat().into()))?)
}

fn rows(tensor: &Tensor) -> Option<Vec<Bytes>> {
    let len = tensor.dtype().bytes_for(tensor.row_len()).filter(|&len| len > 0)?;
    // Copied, since the file is replaced at the next save.
    Some(tensor.data().ok()?.chunks_exact(len).map(|row| row.to_vec().into()).collect())
}
