//! Text that the model writes itself, which covers kinds that a given text lacks.

use std::collections::HashMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use brisq::{ChatOptions, EncodeOptions, Event, LoadOptions, Message, Model, Prompt, Request, Tokenizer};

use crate::error::{Error, Result};
use crate::file_type::FileType;
use crate::quantize::{QuantizeOptions, quantize};

/// The sequences that are written side by side.
const WRITERS: usize = 16;

/// Sequences take turns in going on from an opening and in answering a question. A given text is most often prose, so
/// the other kinds come first.
const OPENINGS: &[&str] = &[
    "import",
    "# Installation\n\n",
    "#include <",
    "## Configuration\n\nThe",
    "class",
    "Theorem.",
    "Die",
    "Researchers have found that",
    "Chapter 1\n\n",
    "On Tuesday, the",
    "The history of",
    "Born in",
    "The city",
    "How to",
    "The film",
];
const QUESTIONS: &[&str] = &[
    "Write a useful program, and explain how it works.",
    "Give me detailed advice on something that many people find hard.",
    "Make up a word problem in mathematics, and solve it step by step.",
    "Write the manual of a software library.",
    "Tell me a long story.",
    "Write a letter in a language other than English, and translate it.",
    "Choose a topic in science and explain it at length.",
    "Describe an important event in history in detail.",
];

pub(super) struct Writing<'a> {
    pub(super) model: &'a Path,
    /// Where the calibration keeps its work.
    pub(super) folder: &'a Path,
    pub(super) sequence_len: usize,
    pub(super) seed: u64,
    pub(super) threads: usize,
}

impl Writing<'_> {
    /// Has the model write `count` sequences. `listen` hears how many tokens there are, and how many there will be.
    ///
    /// A copy in four bits writes them, which takes less than half the time, and a third of the memory.
    pub(super) fn write(
        &self,
        count: usize,
        mut listen: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> Result<Vec<Vec<u32>>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let total = (count * self.sequence_len) as u64;
        brisq_calibrate::create_folder(self.folder)?;
        let copy = self.folder.join(brisq_calibrate::SCRATCH_FILE);
        let options = QuantizeOptions { allow_requantize: true, threads: self.threads, ..QuantizeOptions::default() };
        let copied = quantize(&brisq_models::open(self.model)?, &copy, FileType::Q4_0, &options, |_| listen(0, total));
        let sequences = copied.and_then(|_| self.generate(&copy, count, |done| listen(done, total)));
        // What can't be deleted is only clutter.
        let _ = fs::remove_file(copy);
        let _ = fs::remove_dir(self.folder);
        sequences
    }

    fn generate(
        &self,
        model: &Path,
        count: usize,
        mut listen: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Vec<Vec<u32>>> {
        let writers = WRITERS.min(count);
        let mut options = LoadOptions::default();
        options.device = Some("cpu".into());
        options.threads = Some(self.threads).filter(|&threads| threads > 0);
        options.sequences = writers;
        options.context = Some(writers * self.sequence_len);
        options.longest_sequence = Some(self.sequence_len);
        let mut model = Model::load_with(model, &options)?;

        let mut sequences = Vec::new();
        let mut places = HashMap::new();
        let mut random = fastrand::Rng::with_seed(self.seed);
        for place in 0..count {
            let mut prompt = prompt(model.tokenizer(), place);
            prompt.truncate(self.sequence_len / 2);
            let mut request = Request::new(Prompt::Tokens(prompt.clone()));
            request.max_tokens = Some(self.sequence_len - prompt.len());
            request.cache_namespace = None;
            let sampling = &mut request.sampling;
            sampling.temperature = Some(1.0);
            sampling.top_k = Some(0);
            sampling.top_p = Some(1.0);
            sampling.min_p = Some(0.005);
            sampling.seed = Some(random.u64(..));
            sampling.ignore_eos = true;
            places.insert(model.submit(&request)?, place);
            sequences.push(prompt);
        }
        while !model.is_idle() {
            for (id, event) in model.step() {
                if let Event::Token(token) = event? {
                    sequences[places[&id]].push(token.id);
                }
            }
            if listen(sequences.iter().map(Vec::len).sum::<usize>() as u64).is_break() {
                return Err(Error::Cancelled);
            }
        }
        Ok(sequences)
    }
}

fn prompt(tokenizer: &Tokenizer, place: usize) -> Vec<u32> {
    if place % 2 == 1 && tokenizer.has_chat_template() {
        let question = [Message::user(QUESTIONS[place / 2 % QUESTIONS.len()])];
        if let Ok(chat) = tokenizer.encode_chat(&question, &ChatOptions::default()) {
            return chat;
        }
    }
    let turn = if tokenizer.has_chat_template() { place / 2 } else { place };
    tokenizer.encode(OPENINGS[turn % OPENINGS.len()], EncodeOptions::RAW_PROMPT)
}
