//! llama-perplexity's file of a base model's predictions.
//!
//! After `_logits_` come the chunk's length, the vocabulary's size, the number of chunks and all their tokens, as
//! little-endian 32-bit integers. Then each scored position has two f32s, a step and a floor, and for each token a u16
//! of steps: its log-probability above the floor. An odd vocabulary is padded by one.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::commands::chunks::{Prediction, SHORTEST_CHUNK, scored};

pub(super) const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: usize = 20;

/// How far below the likeliest token the floor may be. Less likely tokens don't count.
pub(super) const DEPTH: f32 = 16.0;

const SAVE_AGAIN: &str = "save it again, with --kl-divergence-base and without --kl-divergence";

pub(super) fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
}

pub(super) fn header(chunk_len: usize, vocab_size: usize, tokens: &[u32]) -> Vec<u8> {
    let sizes = [chunk_len, vocab_size, tokens.len() / chunk_len].map(|size| size as u32);
    MAGIC.iter().copied().chain(sizes.iter().chain(tokens).flat_map(|word| word.to_le_bytes())).collect()
}

/// What the base model expected at one position.
pub(super) struct Expectation {
    /// As in the file.
    pub(super) bytes: Vec<u8>,
    /// At the token that followed. From a file, it is at most that of the floor.
    pub(super) surprise: f64,
}

impl Expectation {
    pub(super) fn of(prediction: &Prediction<'_>, next: u32) -> Self {
        let Prediction { logits, highest, normalizer } = *prediction;
        let lowest = logits.iter().copied().fold(highest, f32::min).max(highest - DEPTH);
        let step = (highest - lowest) / f32::from(u16::MAX);
        let mut bytes = [step, (f64::from(lowest) - normalizer) as f32].map(f32::to_le_bytes).concat();
        // The cast takes what is below the floor to zero, and so it does a NaN from a step of zero.
        bytes.extend(logits.iter().flat_map(|logit| (((logit - lowest) / step + 0.5) as u16).to_le_bytes()));
        bytes.resize(row_bytes(logits.len()), 0);
        Self { bytes, surprise: prediction.surprise(next) }
    }

    /// Each token's, and perhaps one more.
    pub(super) fn log_probabilities(&self) -> impl Iterator<Item = f32> {
        let (head, steps) = self.bytes.split_at(8);
        let [step, floor] = [0, 1].map(|index| f32::from_le_bytes(head.as_chunks().0[index]));
        steps.as_chunks().0.iter().map(move |&steps| step * f32::from(u16::from_le_bytes(steps)) + floor)
    }
}

fn row_bytes(vocab_size: usize) -> usize {
    8 + 2 * vocab_size.next_multiple_of(2)
}

pub(super) struct Reader {
    pub(super) chunk_len: usize,
    pub(super) vocab_size: usize,
    file: BufReader<File>,
    path: PathBuf,
}

impl Reader {
    /// Also gives the text's tokens. The file's size is checked first, so that no work ends at a missing part.
    pub(super) fn open(path: &Path) -> Result<(Self, Vec<u32>)> {
        let open = || {
            let size = path.metadata().map_err(|error| anyhow!("cannot read it: {error}; check the path"))?.len();
            ensure!(starts_with(path, MAGIC), "it is neither a model nor a file of logits; {SAVE_AGAIN}");
            let mut file = BufReader::new(File::open(path)?);
            let header = words(&mut file, HEADER_BYTES / 4).map_err(|_| anyhow!("it is truncated; {SAVE_AGAIN}"))?;
            let [chunk_len, vocab_size, chunks] = [2, 3, 4].map(|index| header[index] as usize);
            ensure!(chunk_len >= SHORTEST_CHUNK && chunks > 0, "it is damaged; {SAVE_AGAIN}");
            let chunk_bytes = 4 * chunk_len as u128 + scored(chunk_len).len() as u128 * row_bytes(vocab_size) as u128;
            let needed = HEADER_BYTES as u128 + chunks as u128 * chunk_bytes;
            ensure!(needed == size.into(), "it has {size} bytes, and its {chunks} chunks take {needed}; {SAVE_AGAIN}");
            let tokens = words(&mut file, chunks * chunk_len)?;
            ensure!(tokens.iter().all(|&token| (token as usize) < vocab_size), "its tokens are damaged; {SAVE_AGAIN}");
            Ok((Self { chunk_len, vocab_size, file, path: path.into() }, tokens))
        };
        open().with_context(|| path.display().to_string())
    }

    /// The next position's expectation, given the token that followed.
    pub(super) fn next(&mut self, token: u32) -> Result<Expectation> {
        let path = self.path.display();
        let mut bytes = vec![0; row_bytes(self.vocab_size)];
        self.file.read_exact(&mut bytes).with_context(|| format!("{path}: cannot read it"))?;
        let row = Expectation { bytes, surprise: 0.0 };
        let surprise = -row.log_probabilities().nth(token as usize).unwrap_or(f32::NAN);
        ensure!(surprise.is_finite(), "{path}: it holds logits that are not numbers; {SAVE_AGAIN}");
        Ok(Expectation { surprise: surprise.into(), ..row })
    }
}

fn words(file: &mut impl Read, count: usize) -> std::io::Result<Vec<u32>> {
    let mut bytes = vec![0; 4 * count];
    file.read_exact(&mut bytes)?;
    Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}
