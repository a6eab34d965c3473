//! The sequences that a model is calibrated on: samples of a text, or what the model itself writes.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::Path;

use brisq::{ChatOptions, EncodeOptions, Event, LoadOptions, Message, Model, Prompt, Request, Tokenizer};

use crate::error::{Error, Result};

/// Below this, or twice a model's width, the inputs of its matrices are mostly guessed.
const FEWEST_TOKENS: usize = 1024;
/// Each token takes some tens of kilobytes, in a small model.
const MOST_TOKENS: usize = 1 << 22;

/// The sequences that are written side by side.
const WRITERS: usize = 16;

/// Sequences take turns in going on from an opening and in answering a question, so that they cover many kinds of text.
const OPENINGS: &[&str] = &[
    "The history of",
    "Researchers have found that",
    "Chapter 1\n\n",
    "import",
    "On Tuesday, the",
    "Born in",
    "Theorem.",
    "The city",
    "Die",
    "How to",
    "The film",
];
const QUESTIONS: &[&str] = &[
    "Choose a topic in science and explain it at length.",
    "Write a useful program, and explain how it works.",
    "Tell me a long story.",
    "Make up a word problem in mathematics, and solve it step by step.",
    "Describe an important event in history in detail.",
    "Give me detailed advice on something that many people find hard.",
    "Write a letter in a language other than English, and translate it.",
];

#[derive(Clone, Copy)]
pub(super) struct Amount {
    pub(super) sequences: usize,
    pub(super) sequence_len: usize,
    fewest_tokens: usize,
}

impl Amount {
    pub(super) fn new(tokens: usize, sequence_len: usize, width: usize) -> Result<Self> {
        let fewest_tokens = FEWEST_TOKENS.max(2 * width).next_multiple_of(sequence_len);
        if !(fewest_tokens..=MOST_TOKENS).contains(&tokens) {
            return Err(Error::Calibration(format!(
                "cannot calibrate this model on {tokens} tokens; ask for {fewest_tokens} to {MOST_TOKENS}"
            )));
        }
        Ok(Self { sequences: tokens / sequence_len, sequence_len, fewest_tokens })
    }
}

/// Stretches from all over `text`, none twice.
pub(super) fn sample(tokenizer: &Tokenizer, text: &str, amount: Amount, seed: u64) -> Result<Vec<Vec<u32>>> {
    let Amount { sequences, sequence_len, fewest_tokens } = amount;
    let tokens = tokenizer.encode(&text.replace("\r\n", "\n"), EncodeOptions::PLAIN);
    if tokens.len() < fewest_tokens {
        let found = tokens.len();
        let kilobytes = (5 * fewest_tokens).div_ceil(1000);
        return Err(Error::TooLittleText { tokens: found, needed: fewest_tokens, kilobytes });
    }
    let count = sequences.min(tokens.len() / sequence_len);
    if count < sequences {
        log::warn!("the text has {} tokens; {} would give a better model", tokens.len(), sequences * sequence_len);
    }
    let opening =
        tokenizer.encode("", EncodeOptions::RAW_PROMPT).first().copied().filter(|&id| tokenizer.bos() == Some(id));
    let mut random = fastrand::Rng::with_seed(seed);
    let stretch = |share: &[u32]| {
        let start = random.u64(..=(share.len() - sequence_len) as u64) as usize;
        opening.iter().chain(&share[start..]).take(sequence_len).copied().collect()
    };
    Ok(tokens.chunks_exact(tokens.len() / count).take(count).map(stretch).collect())
}

/// Has the model write. `listen` hears how many tokens there are, and how many there will be.
pub(super) fn write(
    model: &Path,
    amount: Amount,
    seed: u64,
    threads: usize,
    mut listen: impl FnMut(u64, u64) -> ControlFlow<()>,
) -> Result<Vec<Vec<u32>>> {
    let mut options = LoadOptions::default();
    options.device = Some("cpu".into());
    options.threads = Some(threads).filter(|&threads| threads > 0);
    options.sequences = WRITERS;
    options.context = Some(WRITERS * amount.sequence_len);
    options.longest_sequence = Some(amount.sequence_len);
    let mut model = Model::load_with(model, &options)?;

    let mut sequences = Vec::new();
    let mut places = HashMap::new();
    let mut random = fastrand::Rng::with_seed(seed);
    for place in 0..amount.sequences {
        let mut prompt = prompt(model.tokenizer(), place);
        prompt.truncate(amount.sequence_len / 2);
        let mut request = Request::new(Prompt::Tokens(prompt.clone()));
        request.max_tokens = Some(amount.sequence_len - prompt.len());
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
        let done = sequences.iter().map(Vec::len).sum::<usize>();
        if listen(done as u64, (amount.sequences * amount.sequence_len) as u64).is_break() {
            return Err(Error::Cancelled);
        }
    }
    Ok(sequences)
}

fn prompt(tokenizer: &Tokenizer, place: usize) -> Vec<u32> {
    let question = [Message::user(QUESTIONS[place / 2 % QUESTIONS.len()])];
    let chat = (place % 2 == 1 && tokenizer.has_chat_template())
        .then(|| tokenizer.encode_chat(&question, &ChatOptions::default()).ok());
    chat.flatten().unwrap_or_else(|| tokenizer.encode(OPENINGS[place % OPENINGS.len()], EncodeOptions::RAW_PROMPT))
}
