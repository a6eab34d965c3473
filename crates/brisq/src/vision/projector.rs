//! Which projector a model gets. Only headers are read here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use brisq_formats::Source;
use brisq_models::ImageLimits;

use crate::{Error, Remedy, Result};

/// A model's projector, or the error that an image gets.
pub(crate) type MaybeProjector = Result<Arc<brisq_models::Projector>>;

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

impl Projector {
    /// It fails only if `File` names a wrong file. A kind of projector that isn't supported never fails the load.
    pub(crate) fn open(&self, model: &Source, limits: ImageLimits) -> Result<MaybeProjector> {
        let path = match self {
            Self::Own if model.path().is_dir() => model.path(),
            Self::Own => {
                let error = no_images(model, "; if it is a vision model, give its projector");
                return Ok(Err(error.with_remedies(&[Remedy::Projector])));
            }
            Self::Off => return Ok(Err(no_images(model, ", as it was loaded without a projector"))),
            Self::File(path) => return open_file(path, model, limits),
            Self::Optional(path) => path,
        };
        Ok(open_file(path, model, limits).flatten().map_err(Error::invalid))
    }
}

/// The outer error is that of a wrong file, and the inner that of one which brisq can't run.
fn open_file(path: &Path, model: &Source, limits: ImageLimits) -> Result<MaybeProjector> {
    let Some(source) = brisq_models::open_projector(path)? else {
        return Err(Error::invalid("this model takes no images; use a vision model").in_file(path));
    };
    let projector = check_projector(source, limits);
    if let Ok(projector) = &projector {
        projector.check_fit(model)?;
    }
    Ok(projector)
}

pub(crate) fn check_projector(source: Source, limits: ImageLimits) -> MaybeProjector {
    brisq_models::Projector::new(source, limits).map(Arc::new).map_err(Error::invalid)
}

fn no_images(model: &Source, reason: &str) -> Error {
    Error::invalid(format_args!("this model takes no images{reason}")).in_file(model.path())
}
