//! The flags of `quantize --calibrate`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brisq_tools::CalibrateOptions;

use crate::text;

#[derive(clap::Args)]
#[command(next_help_heading = "Calibration")]
pub(crate) struct CalibrationArgs {
    /// Round so that the model's outputs on this text change least, which Q2_0 needs and other types gain from. With
    /// no file, the model writes its own text
    #[arg(long, value_name = "TEXTFILE")]
    calibrate: Option<Option<PathBuf>>,
    /// The most tokens to calibrate on; more are better and take longer
    #[arg(long, value_name = "N", requires = "calibrate", default_value_t = CalibrateOptions::default().tokens)]
    calibration_tokens: usize,
    /// Further tokens to tune scales and norms on; 0 leaves tuning out [default: half of --calibration-tokens]
    #[arg(long, value_name = "N", requires = "calibrate")]
    tuning_tokens: Option<usize>,
    /// Use the text alone, with none that the model writes: better on text like it, and worse on any other
    #[arg(long, requires = "calibrate")]
    no_own_text: bool,
    /// Don't fold rotations into the weights, so that the original's adapters fit the file in any program
    #[arg(long, requires = "calibrate")]
    no_rotate: bool,
    /// Rotate each matrix's input: a better model, from which readers older than prism.hadamard print nonsense
    #[arg(long, requires = "calibrate", conflicts_with = "no_rotate")]
    rotate: bool,
    /// The same seed gives the same file
    #[arg(short, long, value_name = "N", requires = "calibrate", default_value_t = 0)]
    seed: u64,
}

/// In `--calibrate MODEL OUT TYPE` the flag would take the model for its text, so it is moved to the end.
pub(super) fn keep_flag_off_model(mut args: Vec<OsString>) -> Vec<OsString> {
    let is_gguf = |path: &Path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf"));
    let is_model = |path: &Path| is_gguf(path) || path.join("config.json").exists();
    if let Some(at) = args.windows(2).position(|pair| pair[0] == "--calibrate" && is_model(pair[1].as_ref())) {
        args[at..].rotate_left(1);
    }
    args
}

impl CalibrationArgs {
    pub(crate) fn text_file(&self) -> Option<&PathBuf> {
        self.calibrate.as_ref()?.as_ref()
    }

    /// Nothing, unless calibration was asked for.
    pub(crate) fn options(&self) -> Result<Option<CalibrateOptions>> {
        let mut options = CalibrateOptions::default();
        options.text = self.text_file().map(|file| text::read(file, text::CORPUS_LIMIT)).transpose()?;
        options.tokens = self.calibration_tokens;
        options.tuning_tokens = self.tuning_tokens;
        options.adds_own_text = !self.no_own_text;
        options.seed = self.seed;
        options.rotate = (self.rotate || self.no_rotate).then_some(self.rotate);
        Ok(self.calibrate.is_some().then_some(options))
    }
}
