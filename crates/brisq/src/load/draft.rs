//! Opening what guesses come from: a draft model, or a prediction layer.

use brisq_formats::Source;
use brisq_runtime::{ModelOptions, UnplacedModel};

use super::embedder::require_generator;
use crate::disk::DiskCache;
use crate::vision::ImageCache;
use crate::{Error, LoadOptions, Result, Speculation, Tokenizer};

/// Models of one family pad their vocabularies differently, and some fill the padding with markup.
const MAX_PADDING_TOKENS: usize = 256;

/// A model as it is to run, and what guesses for it besides lookup.
pub(super) struct Sources {
    /// It has the prediction layer, if that is to run.
    pub(super) main: Source,
    pub(super) predicts: bool,
    pub(super) draft: Option<Source>,
}

impl Sources {
    pub(super) fn open(main: &Source, options: &LoadOptions) -> Result<Self> {
        let mut sources = Self { main: main.clone(), predicts: false, draft: None };
        let layer_path = match &options.speculation {
            Speculation::Off | Speculation::Lookup => return Ok(sources),
            Speculation::Draft(path) => {
                let draft = options.open(path)?;
                if !brisq_models::is_prediction_file(&draft) {
                    return Ok(Self { draft: Some(draft), ..sources });
                }
                Some(path)
            }
            Speculation::Mtp(path) => path.as_ref(),
        };
        match layer_path {
            Some(path) => brisq_models::add_prediction_layer(&mut sources.main, path)?,
            None => brisq_models::add_own_prediction_layer(&mut sources.main)?,
        }
        if !brisq_models::has_prediction_layer(&sources.main) {
            let path = main.path().display();
            log::warn!(
                "{path} has no prediction layer that can run, so none guesses; give its mtp file, if it has one"
            );
            return Ok(sources);
        }
        // A probe shows the values of the model alone.
        Ok(Self { predicts: options.probe.is_none(), ..sources })
    }

    /// Checks and measures the main model and the draft model.
    pub(super) fn measure(
        &self,
        options: &LoadOptions,
        model_options: ModelOptions,
        projector: Option<&brisq_models::Projector>,
    ) -> Result<(UnplacedModel<'_>, Option<UnplacedModel<'_>>)> {
        let main_options = ModelOptions { prediction: self.predicts, ..model_options.clone() };
        let mut main = UnplacedModel::new(&self.main, main_options)?;
        if let Some(projector) = projector {
            main = main.with_images(projector)?;
            main.reserve(ImageCache::LIMITED_ROW_BYTES as u64);
        }
        if options.cache_dir.is_some() {
            main.reserve(DiskCache::limited_bytes(main.description().recurrent_bytes));
        }
        // Adapters are made for the main model.
        let draft_options = ModelOptions { adapters: Vec::new(), ..model_options };
        let draft = self.draft.as_ref().map(|source| UnplacedModel::new(source, draft_options)).transpose()?;
        Ok((main, draft))
    }
}

/// Fails unless a draft model's tokens mean what the main model's do.
pub(super) fn check(source: &Source, main: &Tokenizer) -> Result<()> {
    require_generator(source, None)?;
    let draft = Tokenizer::new(source, None)?;
    let differs = |&token: &u32| {
        let ours = main.token_bytes(token);
        let theirs = draft.token_bytes(token);
        ours != theirs && !ours.is_empty() && !theirs.is_empty()
    };
    let common_size = draft.vocab_size().min(main.vocab_size());
    let mismatch = if let Some(token) = (0..common_size as u32).find(differs) {
        format!("its token {token} differs from the main model's")
    } else if draft.vocab_size().abs_diff(main.vocab_size()) > MAX_PADDING_TOKENS {
        format!("it has {} tokens, not {}", draft.vocab_size(), main.vocab_size())
    } else {
        return Ok(());
    };
    let message = format!("it can't be the draft model: {mismatch}; use one of the same family");
    Err(Error::model(message).in_file(source.path()))
}
