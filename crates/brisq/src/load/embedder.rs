//! From a path to an embedder. A generator's options are reshaped for many short texts, and the rest is the same.

use std::path::Path;

use brisq_formats::Source;
use brisq_models::{Head, Recipe};

use super::blueprint::MAX_BATCH;
use super::{Blueprint, LoadOptions, budget, place, with_tokenizer};
use crate::embed::{Encoding, Reader};
use crate::error::ensure;
use crate::placement::Devices;
use crate::{Embedder, Error, ModelKind, Pooling, Result, Tokenizer};

/// The most texts in one run. More would only be for texts of a word or two.
const TEXTS: usize = 64;

pub(crate) fn load_embedder(path: &Path, options: &LoadOptions) -> Result<Embedder> {
    with_tokenizer(path, options, assemble)
}

fn assemble(
    source: &Source,
    options: &LoadOptions,
    mut devices: Devices,
    tokenizer: &dyn Fn() -> Result<Tokenizer>,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Embedder> {
    let batch = devices.info(0).batch_rows;
    let recipe = Recipe::of(source).map_err(Error::model)?;
    let Sizes { options, pooling, window, positions, run } = Sizes::new(source, &recipe, options, batch)?;
    let head = Head::load(source, pooling).map_err(Error::model)?;
    let path = source.path().display();
    if recipe.pooling.is_none() && pooling != Pooling::Rank {
        log::warn!("{path} is made to generate text; a model that is made for embeddings gives better ones");
    }
    if pooling == Pooling::Rank && recipe.is_bidirectional && head.depth() == 1 {
        let message = "it lacks the layer before its classifier, so its scores would be wrong; \
                       use its Hugging Face folder, or convert that with brisq";
        return Err(Error::model(message).in_file(source.path()));
    }

    let blueprints = [Blueprint::new(source, &options.adapters, &options, batch)?];
    let budget::Fit { context, plans } = budget::fit(&blueprints, &mut devices)?;
    let network = place(&blueprints[0], context, &plans[0], &devices, proceed)?;
    log::info!("{} pooling, {:?}", pooling.name(), network.limits);

    let reader = Reader { network, pooling, is_bidirectional: recipe.is_bidirectional, run };
    let encoding =
        Encoding { tokenizer: tokenizer()?, recipe, window: window.min(context), wanted_window: window, positions };
    encoding.check(pooling).map_err(|error| error.in_file(source.path()))?;
    Ok(Embedder::new(encoding, reader, head, plans[0].main_device(&devices)))
}

pub(super) struct Sizes {
    pub(super) options: LoadOptions,
    pooling: Pooling,
    pub(super) window: usize,
    /// The longest window that could be asked for.
    positions: usize,
    /// The tokens that make a run worth starting.
    run: usize,
}

impl Sizes {
    pub(super) fn new(source: &Source, recipe: &Recipe, given: &LoadOptions, device_batch: usize) -> Result<Self> {
        let description = brisq_models::describe(source).map_err(Error::model)?;
        let pooling = given.pooling.or(recipe.pooling).unwrap_or(Pooling::Last);
        let positions = description.trained_context.min(if recipe.is_bidirectional { MAX_BATCH } else { usize::MAX });
        let chosen = given.context.or(recipe.window).map(|window| window.min(positions));
        let (window, run) = (chosen.unwrap_or(positions), given.batch.unwrap_or(device_batch).min(MAX_BATCH));

        let mut options = LoadOptions { pooling: Some(pooling), prefix_cache_bytes: 0, ..given.clone() };
        if description.recurrent_bytes == 0 {
            options.sequences = TEXTS;
        }
        if recipe.is_bidirectional {
            // An encoder can't cut a text in parts, so a run that is nearly full must have room for any other.
            options.batch = Some(window + run);
            options.context = options.batch;
        } else {
            options.context = chosen.filter(|&window| window < positions);
        }
        Ok(Self { options, pooling, window, positions, run })
    }
}

/// Says what to do with a model that can't generate text.
pub(super) fn require_generator(source: &Source, options: &LoadOptions) -> Result<()> {
    let (kind, command) = match ModelKind::of_source(source)? {
        ModelKind::Generator => {
            ensure!(options.pooling.is_none(), "pooling is for embeddings; leave it out, or load an Embedder");
            return Ok(());
        }
        ModelKind::Embedder => ("an embedding model", "brisq embed"),
        ModelKind::Reranker => ("a reranking model", "brisq embed --query"),
    };
    let message = format!("this is {kind}, which generates no text; use `{command}`, or the library's Embedder");
    Err(Error::model(message).in_file(source.path()))
}
