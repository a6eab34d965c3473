//! From a path to an engine.

mod adapter;
mod blueprint;
mod budget;
mod embedder;
mod estimate;
mod identity;
mod options;
mod place;
mod projector;

use std::path::Path;
use std::sync::OnceLock;

pub use adapter::Adapter;
use blueprint::Blueprint;
use brisq_formats::Source;
pub(crate) use embedder::load_embedder;
pub use estimate::MemoryEstimate;
pub use options::{KvType, LoadOptions};
use place::place;
pub(crate) use place::place_encoder;
pub use projector::{Projector, ProjectorEstimate};

use crate::disk::Disk;
use crate::engine::{Engine, Profile};
use crate::placement::Devices;
use crate::sampling::Settings;
use crate::speculation::{Drafter, Speculator};
use crate::vision::{self, Vision};
use crate::{Device, Error, ErrorKind, Result, Speculation, Tokenizer};

/// Makes a `T` of a model. It is given the tokenizer, and a check that fails once building that has.
type Assemble<T> =
    fn(&Source, &LoadOptions, Devices, &dyn Fn() -> Result<Tokenizer>, &dyn Fn() -> Result<()>) -> Result<T>;

pub(crate) fn load(path: &Path, options: &LoadOptions) -> Result<(Engine, Device)> {
    with_tokenizer(path, options, assemble)
}

fn with_tokenizer<T>(path: &Path, options: &LoadOptions, assemble: Assemble<T>) -> Result<T> {
    options.check()?;
    let source = options.open(path)?;
    let tokenizer = OnceLock::new();
    let build_tokenizer = || tokenizer.get_or_init(|| Tokenizer::new(&source, options)).clone();
    // The tokenizer is built while the weights are uploaded. Without a second thread it is built after them.
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, build_tokenizer);
        let tokenizer_failure = || tokenizer.get().and_then(|built| built.as_ref().err()).cloned();
        let proceed = || tokenizer_failure().map_or(Ok(()), Err);
        on_devices(options, |devices| assemble(&source, options, devices, &build_tokenizer, &proceed))
    })
}

/// A GPU that nobody asked for must not keep a model from loading.
fn on_devices<T>(options: &LoadOptions, load: impl Fn(Devices) -> Result<T>) -> Result<T> {
    let devices = Devices::choose(options)?;
    let last_resort = devices.last_resort(options);
    match (load(devices), last_resort) {
        (Err(error), Some(cpu)) if matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory) => {
            log::warn!("trying the CPU alone, after this: {error}");
            load(cpu)
        }
        (outcome, _) => outcome,
    }
}

fn assemble(
    source: &Source,
    options: &LoadOptions,
    mut devices: Devices,
    tokenizer: &dyn Fn() -> Result<Tokenizer>,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<(Engine, Device)> {
    embedder::require_generator(source, options)?;
    let batch = devices.info(0).batch_rows;

    let main = Blueprint::new(source, &options.adapters, options, batch)?;
    let sight = projector::choose(source, options)?;
    if let (Err(error), Projector::File(_)) = (&sight, &options.projector) {
        log::warn!("only text will work: {error}");
    }
    let mut blueprints = vec![main.with_sight(&sight)?];
    let speculates = options.speculation != Speculation::Off && can_take_back(&blueprints[0]);
    let draft = match &options.speculation {
        Speculation::Draft(path) if speculates => Some(open_draft(path, &tokenizer()?, options)?),
        _ => None,
    };
    let draft = draft.as_ref().map(|source| Blueprint::new(source, &[], options, batch)).transpose()?;
    let speculates = speculates && draft.as_ref().is_none_or(can_take_back);
    blueprints.extend(draft.filter(|_| speculates));

    let budget::Fit { context, plans } = budget::fit(&blueprints, &mut devices)?;
    let main = &blueprints[0];
    let trained = main.description.trained_context;
    if options.longest_sequence.unwrap_or(context) > trained {
        log::warn!("the model was trained for {trained} tokens, and its answers get worse beyond them");
    }
    let chosen = plans[0].main_device(&devices);
    let network = place(main, context, &plans[0], &devices, proceed)?;
    let drafter = blueprints.get(1).map(|draft| {
        let cost = draft.weight_bytes as f32 / main.weight_bytes as f32;
        place(draft, context, &plans[1], &devices, proceed).map(|network| Drafter::new(network, cost))
    });
    let (drafter, vocab_size) = (drafter.transpose()?, network.vocab_size);
    let speculator = speculates.then_some(Speculator { drafter, max_tokens: options.max_draft_tokens, vocab_size });
    log::info!("{:?}", network.limits);

    let profile = Profile {
        tokenizer: tokenizer()?.with_sight(sight.clone()),
        sampling: Settings::of_model(&source.metadata),
        context,
        vocab_size,
        needs_checkpoints: network.cache.memory().forgets() && options.prefix_cache_bytes > 0,
        encodings: Default::default(),
        #[cfg(feature = "grammar")]
        vocabulary: Default::default(),
    };
    let residency = devices.residency;
    let mut vision = Vision::new(sight, devices, vision::is_rounded(chosen.kind, options));
    if residency.is_eager() {
        vision.preload();
    }
    let mut engine = Engine::new(profile, network, speculator, vision);
    if let Some(folder) = &options.cache_dir {
        let model = identity::identify(main, &chosen, &mut engine.network)?;
        engine.disk = Some(Disk::open(folder, options.cache_dir_bytes, model)?);
    }
    Ok((engine, chosen))
}

/// Whether wrong guesses can be taken out of this model's memory. It says so if they can't.
fn can_take_back(blueprint: &Blueprint<'_>) -> bool {
    let is_recurrent = blueprint.description.recurrent_bytes > 0;
    if is_recurrent {
        log::warn!("speculation is off, because {} has recurrent layers", blueprint.source.path().display());
    }
    !is_recurrent
}

/// Opens a draft model, if its tokens mean what the main model's do.
fn open_draft(path: &Path, main: &Tokenizer, options: &LoadOptions) -> Result<Source> {
    /// Models of one family pad their vocabularies differently, and some fill the padding with markup.
    const SPARE_TOKENS: usize = 256;
    let source = options.open(path)?;
    embedder::require_generator(&source, options)?;
    let draft = Tokenizer::new(&source, options)?;
    let differs = |&token: &u32| {
        let (ours, theirs) = (main.token_bytes(token), draft.token_bytes(token));
        ours != theirs && !ours.is_empty() && !theirs.is_empty()
    };
    let sizes = (draft.vocab_size(), main.vocab_size());
    let mismatch = match (0..sizes.0.min(sizes.1) as u32).find(differs) {
        Some(token) => format!("its token {token} differs from the main model's"),
        None if sizes.0.abs_diff(sizes.1) > SPARE_TOKENS => format!("it has {} tokens, not {}", sizes.0, sizes.1),
        None => return Ok(source),
    };
    Err(Error::model(format!("it can't be the draft model: {mismatch}; use one of the same family")).in_file(path))
}
