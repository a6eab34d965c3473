//! Which projector a model gets. Only headers are read here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use brisq_formats::Source;
use brisq_models::{EncoderGraph, ImageLimits};
use tensor_ir::Op;

use super::LoadOptions;
use super::blueprint::{weight_bytes, working_bytes};
use crate::placement::Devices;
use crate::vision::{Sight, is_rounded};
use crate::{Error, Result};

/// Where the encoder for images comes from. It takes memory only once an image arrives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Projector {
    /// The one in a Hugging Face folder. A GGUF model has none of its own.
    #[default]
    Own,
    /// None.
    Off,
    /// An mmproj file, or a folder that has an encoder. Loading fails if it is none, or is for another model.
    File(PathBuf),
    /// The same, but any fault in it shows only when an image arrives.
    Optional(PathBuf),
}

/// What a projector takes once an image has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectorEstimate {
    /// GGUF's name for its kind, such as `idefics3`.
    pub kind: &'static str,
    /// The most tokens of one tile.
    pub tile_tokens: usize,
    /// The bytes of its weights.
    pub weights: u64,
    /// The bytes that encoding the largest tile takes besides.
    pub working: u64,
}

impl ProjectorEstimate {
    /// Sums up an mmproj file, or the projector that a model would be loaded with, without reading its weights. For
    /// a model that would take no images, the error says why.
    pub fn of(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let source = options.open(path)?;
        let projector =
            if brisq_models::is_projector(&source) { check(source, options) } else { choose(&source, options)? }?;
        let is_rounded = Devices::first(options).is_ok_and(|device| is_rounded(device.kind, options));
        let EncoderGraph { graph, weights, rows, .. } = projector.build(is_rounded).map_err(Error::model)?;
        let held = graph.nodes().filter(|(_, node)| matches!(node.op, Op::Input | Op::State));
        let working = working_bytes(&graph, rows) + held.map(|(_, node)| node.ty.bytes() as u64).sum::<u64>();
        Ok(Self {
            kind: projector.kind(),
            tile_tokens: projector.tile_rows(),
            weights: weight_bytes(&weights),
            working,
        })
    }
}

/// A kind of projector that isn't supported never fails the load.
pub(super) fn choose(model: &Source, options: &LoadOptions) -> Result<Sight> {
    let path = match &options.projector {
        Projector::Own if model.path().is_dir() => model.path(),
        Projector::Own => return Ok(Err(none(model, "; if it is a vision model, give its projector with --mmproj"))),
        Projector::Off => return Ok(Err(none(model, ", as it was loaded without a projector"))),
        Projector::File(path) | Projector::Optional(path) => path,
    };
    let opened = open(path, model, options);
    if matches!(options.projector, Projector::File(_)) { opened } else { Ok(opened.flatten().map_err(Error::invalid)) }
}

/// The outer error is that of a wrong file, and the inner that of one which brisq can't run.
fn open(path: &Path, model: &Source, options: &LoadOptions) -> Result<Sight> {
    let source = brisq_models::open_projector(path).map_err(Error::model)?;
    let source =
        source.ok_or_else(|| Error::invalid("this model takes no images; use a vision model").in_file(path))?;
    let sight = check(source, options);
    sight.iter().try_for_each(|projector| projector.check_fit(model)).map_err(Error::model)?;
    Ok(sight)
}

fn check(source: Source, options: &LoadOptions) -> Sight {
    let mut limits = ImageLimits::default();
    (limits.min_rows, limits.max_rows) = (options.image_min_tokens, options.image_max_tokens);
    brisq_models::Projector::new(source, limits).map(Arc::new).map_err(Error::invalid)
}

fn none(model: &Source, reason: &str) -> Error {
    Error::invalid(format_args!("this model takes no images{reason}")).in_file(model.path())
}
