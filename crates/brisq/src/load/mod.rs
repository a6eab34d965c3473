//! From a path to an engine or an embedder.

mod adapter;
mod draft;
mod embedder;
mod estimate;
mod identity;
mod options;
mod origin;
mod overrides;
mod progress;

use std::sync::OnceLock;

use brisq_runtime::{Devices, UnplacedModel};

pub use adapter::Adapter;
use brisq_formats::Source;
pub(crate) use embedder::load_embedder;
pub use estimate::{MemoryEstimate, ProjectorEstimate};
pub use options::{KvType, LoadOptions, TemplateProbes};
pub use origin::ModelFile;
pub use overrides::{RopeOptions, RopeScaling};
pub use progress::LoadProgress;

use crate::disk::DiskCache;
use crate::engine::{Engine, ModelInfo};
use crate::sampling::Settings;
use crate::speculation::{Drafter, Guesser, Predictor, Speculator};
use crate::vision::{ImageCache, Vision};
use crate::{Projector, Result, Speculation, Tokenizer};

/// A model that is being loaded. Its tokenizer is built and its chat template is probed on another thread, while its
/// weights are uploaded.
struct Loader<'a> {
    source: Source,
    options: &'a LoadOptions,
    tokenizer: OnceLock<Result<Tokenizer>>,
}

pub(crate) fn load_engine(file: &ModelFile, options: &LoadOptions) -> Result<Engine> {
    Loader::open(file, options)?.load(Loader::engine, options.template_probes)
}

impl<'a> Loader<'a> {
    fn open(file: &ModelFile, options: &'a LoadOptions) -> Result<Self> {
        options.check()?;
        Ok(Self { source: overrides::open(file, options)?, options, tokenizer: OnceLock::new() })
    }

    /// Calls `assemble` with the chosen devices, and perhaps once more with the CPU alone.
    fn load<T>(&self, assemble: fn(&Self, Devices) -> Result<T>, probes: TemplateProbes) -> Result<T> {
        std::thread::scope(|scope| {
            // If no thread can be started, that work is done when it is first needed.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || self.prepare_text(probes));
            Devices::load_on(&self.options.for_devices(), |devices| assemble(self, devices))
        })
    }

    /// A failure is kept, and reported by whatever needs the tokenizer or the template.
    fn prepare_text(&self, probes: TemplateProbes) {
        if let Ok(tokenizer) = self.tokenizer()
            && probes != TemplateProbes::Deferred
            && let Ok(template) = tokenizer.template()
        {
            template.probe(probes == TemplateProbes::All);
        }
    }

    fn tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer.get_or_init(|| Tokenizer::new(&self.source, self.options.chat_template.clone())).clone()
    }

    /// Comes before each weight. It fails once building the tokenizer has failed, so that no more are uploaded in vain.
    fn proceed(&self, done_bytes: u64, total_bytes: u64) -> Result<()> {
        if let Some(Err(error)) = self.tokenizer.get() {
            return Err(error.clone());
        }
        // The total leaves out tables that grow with the context, and only the end of loading may reach it.
        self.report(done_bytes.min(total_bytes.saturating_sub(1)), total_bytes)
    }

    fn report(&self, done_bytes: u64, total_bytes: u64) -> Result<()> {
        self.options.progress.as_ref().map_or(Ok(()), |progress| progress.report(done_bytes, total_bytes))
    }

    fn engine(&self, mut devices: Devices) -> Result<Engine> {
        let Self { source, options, .. } = self;
        embedder::require_generator(source, options.pooling)?;
        let model_options = options.for_model(devices.batch_size_for(source));
        let sources = draft::Sources::open(source, options)?;
        let projector = options.projector.open(source, options.image_limits())?;
        if let (Err(error), Projector::File(_)) = (&projector, &options.projector) {
            log::warn!("only text will work: {error}");
        }
        if let Some(source) = &sources.draft {
            draft::check(source, &self.tokenizer()?)?;
        }
        let (main, draft) = sources.measure(options, model_options, projector.as_deref().ok())?;

        let fit = brisq_runtime::fit(&main, draft.as_ref(), &mut devices)?;
        let context = fit.main.context();
        let trained = main.description().trained_context;
        if options.longest_sequence.unwrap_or(context) > trained && main.description().has_learned_positions {
            log::warn!("the model has positions for only {trained} tokens, so no sequence can be longer");
        } else if options.longest_sequence.unwrap_or(context) > trained {
            log::warn!("the model was trained for {trained} tokens, and its answers get worse beyond them");
        }
        let total_bytes = main.weight_bytes() + draft.as_ref().map_or(0, UnplacedModel::weight_bytes);
        let network = main.place(fit.main, &devices, &|done| self.proceed(done, total_bytes))?;
        let mut guessers = Vec::new();
        if options.speculation == Speculation::Lookup
            || (options.lookup_first && options.speculation != Speculation::Off)
        {
            guessers.push(Guesser::Lookup);
        }
        let cost = |bytes: u64| bytes as f32 / main.weight_bytes() as f32;
        if let Some((draft, placement)) = draft.zip(fit.draft) {
            let network =
                draft.place(placement, &devices, &|done| self.proceed(main.weight_bytes() + done, total_bytes))?;
            guessers.push(Guesser::Model(Box::new(Drafter::new(network, cost(draft.weight_bytes())))));
        }
        if sources.predicts {
            guessers.push(Guesser::Layer(Predictor::new(cost(main.prediction_bytes()))));
        }
        let speculator =
            (!guessers.is_empty()).then_some(Speculator { guessers, max_tokens: options.max_draft_tokens });
        let vocab_size = network.vocab_size();
        log::info!("{}", network.capacity);

        let info = ModelInfo {
            tokenizer: self.tokenizer()?.with_image_tokens(crate::vision::placeholder_tokens(&projector)),
            projector,
            sampling: Settings::of_model(&source.metadata),
            context: network.longest_sequence(),
            vocab_size,
            needs_checkpoints: network.cache.memory().needs_checkpoints() && options.prefix_cache_bytes > 0,
            images: ImageCache::new(options.memory_limit.is_some()),
            #[cfg(feature = "grammar")]
            vocabulary: Default::default(),
        };
        let quantize = options.quantizes_projector(network.device().kind);
        let vision = Vision::new(info.projector.as_deref().ok(), devices, quantize);
        let mut engine = Engine::new(info, network, speculator, vision);
        if let Some(folder) = &options.cache_dir {
            let model = identity::identify(&main, options, &mut engine.network)?;
            engine.disk =
                Some(DiskCache::open(folder, options.cache_dir_bytes, model, options.memory_limit.is_some())?);
        }
        self.report(total_bytes, total_bytes)?;
        Ok(engine)
    }
}
