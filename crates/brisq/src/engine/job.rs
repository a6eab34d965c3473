//! One request, from its prompt to its last event.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use brisq_text::{EncodeOptions, Encoded, ImageTokens};

#[cfg(feature = "grammar")]
use super::constraint::{Constraint, LazyVocabulary};
use super::transcript::Transcript;
use crate::disk::Trail;
use crate::sampling::{Sampler, Scratch, Settings};
use crate::speculation::Pace;
use crate::vision::{ImageCache, MaybeProjector, PromptImage, PromptTiles, ResizedImage};
use crate::{Error, Event, Finish, Prompt, Request, RequestId, Result, Token, Tokenizer, Usage};
use brisq_runtime::ensure;
use brisq_runtime::{Namespace, common_prefix};

/// The tokens at a text's end that may change when the text is continued.
const UNSETTLED_TOKENS: usize = 4;
/// A conversation of up to this many messages is rendered even if it can't fit, so that its length can be reported.
const ALWAYS_RENDERED_MESSAGES: usize = 16 << 10;

pub(crate) type Events = VecDeque<(RequestId, Result<Event>)>;

/// What a request is checked against and built from. Only its record of images changes after loading.
pub(crate) struct ModelInfo {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) projector: MaybeProjector,
    pub(crate) sampling: Settings,
    pub(crate) context: usize,
    pub(crate) vocab_size: usize,
    /// Whether prefixes can be reused only where a checkpoint was taken.
    pub(crate) needs_checkpoints: bool,
    pub(crate) images: ImageCache,
    #[cfg(feature = "grammar")]
    pub(crate) vocabulary: LazyVocabulary,
}

pub(crate) struct Job {
    pub(super) id: RequestId,
    /// The prompt, and the reply so far.
    pub(super) tokens: Vec<u32>,
    /// Where the prompt has images.
    pub(super) images: PromptTiles,
    pub(super) resized: Option<ResizedImage>,
    pub(super) namespace: Namespace,
    /// The lengths at which a later request is likely to go another way.
    pub(super) checkpoints: Vec<usize>,
    pub(super) pace: Pace,
    pub(super) trail: Trail,
    /// How many later jobs have started while this one waited for memory.
    pub(super) overtaken: usize,
    pub(crate) usage: Usage,
    /// The most tokens to generate, and why there can't be more.
    limit: (usize, Finish),
    logprobs: Option<usize>,
    sampler: Sampler,
    #[cfg(feature = "grammar")]
    constraint: Option<Constraint>,
    transcript: Transcript,
    tokenizer: Tokenizer,
    phase: Phase,
    phase_start: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queue,
    Prompt,
    Generation,
}

impl Job {
    pub(crate) fn new(id: RequestId, request: &Request, info: &ModelInfo) -> Result<Self> {
        let tokenizer = &info.tokenizer;
        let endings = tokenizer.text().end_of_generation();
        let sampler = Sampler::new(info.sampling, &request.sampling, info.vocab_size, endings)?;
        let sampler = sampler.without(tokenizer.text().suppressed());
        let namespace = request.cache_namespace.as_deref().map(Arc::from);
        let mut prompt_images = Vec::new();
        for image in request.prompt.images() {
            let projector = info.projector.as_ref().map_err(Error::clone)?;
            prompt_images.push(PromptImage::new(image, projector, &info.images, &namespace)?);
        }
        let images: Vec<ImageTokens> = prompt_images.iter().map(|image| image.tokens.clone()).collect();
        let tokens = encode(request, &images, info)?;
        ensure!(!tokens.is_empty(), "the prompt is empty; give the model something to continue");
        let room = info.context.checked_sub(tokens.len());
        let room = room.ok_or_else(|| Error::context_exceeded(tokens.len(), info.context))?;
        let wants_checkpoint = info.needs_checkpoints && request.cache_namespace.is_some();
        Ok(Self {
            id,
            images: PromptTiles::locate(&prompt_images, &tokens),
            resized: None,
            namespace,
            checkpoints: Vec::from_iter(wants_checkpoint.then(|| settled_len(request, &tokens, &images, tokenizer))),
            pace: Pace::default(),
            trail: Trail::default(),
            overtaken: 0,
            usage: Usage { prompt_tokens: tokens.len(), ..Usage::default() },
            limit: match request.max_tokens {
                Some(most) if most <= room => (most, Finish::MaxTokens),
                _ => (room, Finish::ContextFull),
            },
            logprobs: request.logprobs,
            sampler,
            #[cfg(feature = "grammar")]
            constraint: Constraint::of(request, &tokens, tokenizer, &info.vocabulary)?,
            transcript: Transcript::new(request, &tokens, tokenizer)?,
            tokenizer: tokenizer.clone(),
            tokens,
            phase: Phase::Queue,
            phase_start: Instant::now(),
        })
    }

    /// An estimate of the memory that the job holds while it waits, without its images.
    pub(crate) fn memory_bytes(&self) -> usize {
        let tokens = size_of_val(&self.tokens[..]);
        #[cfg(feature = "grammar")]
        if let Some(constraint) = &self.constraint {
            return tokens + constraint.memory_bytes();
        }
        tokens
    }

    /// All but the last token, which has to be computed for its logits.
    pub(super) fn reusable(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    /// The tokens that may still be generated.
    pub(super) fn remaining(&self) -> usize {
        self.limit.0 - self.usage.generated_tokens
    }

    /// Notes that the job runs, for the first time or after a pause.
    pub(super) fn start(&mut self, cached_tokens: usize) {
        if self.phase == Phase::Queue {
            self.usage.cached_tokens = cached_tokens;
            self.enter(Phase::Prompt);
        }
    }

    /// Chooses the next token from its logits, and says whether that ends the reply.
    pub(super) fn advance(
        &mut self,
        logits: &[f32],
        scratch: &mut Scratch,
        events: &mut Events,
    ) -> Result<Option<Finish>> {
        if self.remaining() == 0 {
            return Ok(Some(self.limit.1.clone()));
        }
        if self.phase == Phase::Prompt {
            self.enter(Phase::Generation);
        }
        let (id, completes_grammar) = self.choose(logits, scratch)?;
        self.tokens.push(id);
        self.usage.generated_tokens += 1;
        let (logprob, alternatives) =
            self.logprobs.map(|count| scratch.logprobs(logits, id, count)).transpose()?.unzip();
        let mut emit = |event| {
            if let Event::Reasoning(_) = event {
                self.usage.reasoning_tokens = self.usage.generated_tokens;
            }
            events.push_back((self.id, Ok(event)));
        };
        emit(Event::Token(Token { id, logprob, alternatives: alternatives.unwrap_or_default() }));
        if self.tokenizer.text().is_end_of_generation(id) {
            return Ok(Some(Finish::End));
        }
        let stop = self.transcript.push(id, &mut emit).map(|stop| Finish::Stop(stop.to_owned()));
        let ending = stop.or((completes_grammar || self.transcript.is_over()).then_some(Finish::End));
        Ok(ending.or_else(|| (self.remaining() == 0).then(|| self.limit.1.clone())))
    }

    /// Gives out the last events.
    pub(super) fn finish(mut self, outcome: Result<Finish>, events: &mut Events) {
        self.enter(self.phase);
        if outcome.is_ok() {
            self.transcript.finish(&mut |event| events.push_back((self.id, Ok(event))));
        }
        events.push_back((self.id, outcome.map(|finish| Event::Done(finish, self.usage))));
    }

    /// The next token, and whether a grammar allows none after it.
    fn choose(&mut self, logits: &[f32], scratch: &mut Scratch) -> Result<(u32, bool)> {
        #[cfg(feature = "grammar")]
        if let Some(constraint) = &mut self.constraint {
            let mut mask = |logits: &mut [f32]| constraint.mask(logits, &self.transcript);
            let token = self.sampler.sample(logits, &self.tokens, Some(&mut mask), scratch)?;
            return Ok((token, constraint.accept(token)?));
        }
        Ok((self.sampler.sample(logits, &self.tokens, None, scratch)?, false))
    }

    fn enter(&mut self, next: Phase) {
        let now = Instant::now();
        *match std::mem::replace(&mut self.phase, next) {
            Phase::Queue => &mut self.usage.queue_time,
            Phase::Prompt => &mut self.usage.prompt_time,
            Phase::Generation => &mut self.usage.generation_time,
        } = now - std::mem::replace(&mut self.phase_start, now);
    }
}

fn encode(request: &Request, images: &[ImageTokens], info: &ModelInfo) -> Result<Vec<u32>> {
    let tokenizer = &info.tokenizer;
    let context = info.context;
    let encoded = match &request.prompt {
        // Rendering these would take long, and each has a token at least.
        Prompt::Chat(messages) if messages.len() > context.max(ALWAYS_RENDERED_MESSAGES) => {
            return Err(Error::context_exceeded_by_start(messages.len(), context));
        }
        Prompt::Chat(messages) => tokenizer.template()?.encode_up_to(messages, &request.chat, images, context),
        Prompt::Text(text) => Ok(tokenizer.encode_up_to(text, EncodeOptions::RAW_PROMPT, context)),
        Prompt::TextWithImages(text, _) => tokenizer.text().encode_with_images_up_to(text, images, context),
        Prompt::Tokens(tokens) => Ok(tokens.clone().into()),
    };
    let Encoded { tokens, is_whole, .. } = encoded.map_err(crate::tokenizer::request_error)?;
    if !is_whole {
        return Err(Error::context_exceeded_by_start(tokens.len(), context));
    }
    let is_text = |token: &&u32| images.is_empty() || !crate::vision::is_image_token(**token);
    brisq_runtime::check_tokens(tokens.iter().filter(is_text).max().copied().as_slice(), info.vocab_size)?;
    Ok(tokens)
}

/// How much of a prompt the next turn will repeat. Templates rewrite the model's own turn, its opening included.
fn settled_len(request: &Request, tokens: &[u32], images: &[ImageTokens], tokenizer: &Tokenizer) -> usize {
    let Prompt::Chat(messages) = &request.prompt else { return tokens.len().saturating_sub(UNSETTLED_TOKENS) };
    let mut options = request.chat.clone();
    options.add_generation_prompt = false;
    let history =
        tokenizer.template().ok().and_then(|template| template.encode_with_images(messages, &options, images).ok());
    history.map_or(usize::MAX, |history| common_prefix(&history, tokens)).min(tokens.len() - 1)
}
