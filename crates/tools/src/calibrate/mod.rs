//! Rounding of a model so that it behaves most as before, on some text.

mod mix;
mod own_text;
mod text;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use brisq::{LoadOptions, Tokenizer};
use brisq_calibrate::{Calibration, Choices, Folding, Types};
use brisq_formats::{Output, Source};
use brisq_models::{CalibrationRecord, Hadamard};
use tensor_ir::DType;

use crate::error::{Error, Result};
use crate::event::{Event, Notice, Summary, Task};
use crate::file_type::FileType;
use crate::plan::{Plan, Step};
use crate::quantize::{QuantizeOptions, quantize};
use crate::recode::{check_tensor, check_weights_while};
use crate::role::Role;
use crate::{choice, low_bit};

const LONGEST_SEQUENCE: usize = 512;

/// How [`calibrate`] works.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CalibrateOptions {
    /// Text like that which the model will meet. With none, the model writes its own.
    pub text: Option<String>,
    /// The most tokens of it to use. More give a better model, in proportionally more time. Default 24,576.
    pub tokens: usize,
    /// By default, rotations are folded into the weights wherever that is exact, and any reader runs the file.
    /// `Some(true)` rotates each matrix's input instead, which is better at few bits, and which a reader that doesn't
    /// know `prism.hadamard.*` misreads. `Some(false)` rotates nothing.
    pub rotate: Option<bool>,
    /// Chooses the rotation, the parts of the text, and what the model writes.
    pub seed: u64,
    /// The most tokens to tune scales and norms on, besides `tokens`. By default it is half as many.
    pub tuning_tokens: Option<usize>,
    /// Whether a part of the tokens is what the model writes itself, which keeps it general. Default true.
    pub adds_own_text: bool,
}

impl Default for CalibrateOptions {
    fn default() -> Self {
        Self { text: None, tokens: 24_576, rotate: None, seed: 0, tuning_tokens: None, adds_own_text: true }
    }
}

/// Like [`quantize`], but each matrix is rounded so that the model's outputs on some text change least.
///
/// Finished layers are kept in the folder `OUTPUT.resume` until the output is written, and the same call goes on from
/// them. A call with other settings fails, and leaves them as they are. A model whose weights `file_type` holds exactly
/// is just stored. An importance matrix is not used.
pub fn calibrate(
    source: &Source,
    output: impl AsRef<Path>,
    file_type: FileType,
    options: &QuantizeOptions,
    calibration: &CalibrateOptions,
    mut on_event: impl FnMut(Event<'_>) -> ControlFlow<()>,
) -> Result<Summary> {
    let output = output.as_ref();
    Output::check(
        output,
        source.paths().chain(options.imatrix.iter().flat_map(|imatrix| imatrix.paths()).map(PathBuf::as_path)),
    )?;
    if !loses_in_rounding(source, file_type, options, || on_event(Event::Working))? {
        log::warn!("{file_type} needs no calibration for this model, whose weights it keeps");
        return quantize(source, output, file_type, options, on_event);
    }
    if options.imatrix.is_some() {
        log::warn!("calibration measures more than an importance matrix holds, so that is not used");
    }
    let mut folder = output.as_os_str().to_owned();
    folder.push(".resume");
    let folder = Path::new(&folder);
    let is_first_version = brisq_calibrate::is_first_version(folder);
    let calibration = &if is_first_version { as_begun(source, calibration, folder)? } else { calibration.clone() };
    let mut recorded = source.clone();
    CalibrationRecord::infer_in(&mut recorded)?;
    let source = &recorded;
    let folding = folding(source, file_type, options, calibration)?;
    warn_about_rotation(source, folding.as_ref(), file_type, calibration)?;

    let unfolded = folding.as_ref().map_or(source, Folding::unfolded);
    let mut widened = mix::calibrated_options(source, unfolded, file_type, options)?;
    // The types are part of what identifies saved work.
    if !is_first_version {
        mix::widen_prediction_layers(source, file_type, &mut widened, options.tensor_types.len());
    }
    let mut plan = choice::plan(unfolded, file_type, &widened, || on_event(Event::Working))?;
    if let Some(notice @ Notice::TrainedFor { .. }) = low_bit::advice(plan.steps(), file_type.dtype)? {
        plan.note(notice);
    }
    plan.announce(&mut on_event)?;
    let is_table = |step: &&Step<'_>| Role::of(step.name, step.tensor, unfolded) == Role::Embedding;
    warn_about_ruin(low_bit::quantized(plan.steps()).filter(is_table))?;
    let types: Types = low_bit::quantized(plan.steps()).map(|step| (step.name.to_owned(), step.to)).collect();

    let folded = folding.as_ref().map(Folding::folded).transpose()?;
    let choices = if is_first_version { Choices::new() } else { mix::choices(unfolded, file_type, options, &types)? };
    let model = folded.as_ref().unwrap_or(source);
    let calibrated = run(model, &types, &choices, folder, options.threads, calibration, &mut on_event)?;
    let write = || {
        let wanted = |name: &str| plan.steps().iter().find(|step| step.name == name).map(|step| step.to);
        let finished = Plan::new(&calibrated, |name, tensor| {
            let is_chosen = choices.get(name).is_some_and(|dtypes| dtypes.contains(&tensor.dtype()));
            Ok(wanted(name).filter(|_| !is_chosen).unwrap_or(tensor.dtype()))
        })?;
        warn_about_ruin(low_bit::quantized(finished.steps()).filter(|step| !is_table(step)))?;
        finished.write(output, file_type.written_id(), options.threads, on_event)
    };
    let summary = write().inspect_err(|_| mention_saved_layers(folder))?;
    // Windows can't remove the folder while its files are mapped.
    drop(calibrated);
    brisq_calibrate::discard(folder);
    Ok(Summary { input_bytes: source.tensors().map(|(_, tensor)| tensor.byte_len() as u64).sum(), ..summary })
}

/// The options with which work goes on that version 0.1.0 began: no mixed text, no tuning, and that version's rotation.
fn as_begun(source: &Source, calibration: &CalibrateOptions, folder: &Path) -> Result<CalibrateOptions> {
    let rotate = calibration.rotate.unwrap_or(brisq_models::describe(source)?.llama_cpp_opens_rotated);
    if rotate && calibration.rotate.is_none() {
        log::warn!(
            "brisq 0.1.0 began the work in {}, so it goes on as with --rotate; \
             for a file that every program runs, delete that folder and start again",
            folder.display()
        );
    }
    Ok(CalibrateOptions {
        rotate: Some(rotate),
        tuning_tokens: Some(0),
        adds_own_text: calibration.text.is_none(),
        ..calibration.clone()
    })
}

/// Rotating each matrix's input does all that folding does, and needs no second copy of a tied embedding.
fn folding(
    source: &Source,
    file_type: FileType,
    options: &QuantizeOptions,
    calibration: &CalibrateOptions,
) -> Result<Option<Folding>> {
    if calibration.rotate.is_some() {
        return Ok(None);
    }
    // The copy that tokens are looked up in is rounded plainly, which it doesn't survive in one or two bits.
    let ruins_copy = options.pure && low_bit::is_low_bit(options.token_embedding_type.unwrap_or(file_type.dtype));
    Ok(Folding::find(source, calibration.seed, !ruins_copy)?)
}

/// Tells the user if the file won't be rotated as they would expect.
fn warn_about_rotation(
    source: &Source,
    folding: Option<&Folding>,
    file_type: FileType,
    calibration: &CalibrateOptions,
) -> Result<()> {
    if Hadamard::is_described_in(&source.metadata) {
        if calibration.rotate != Some(true) {
            log::warn!("this model is rotated already and stays so; a program must know prism.hadamard.* to run it");
        }
        return Ok(());
    }
    let was_folded = CalibrationRecord::read(source)?.is_some_and(|record| record.rotates_stream());
    let is_folded = was_folded || folding.is_some_and(Folding::rotates_stream);
    if calibration.rotate.is_none() && low_bit::is_low_bit(file_type.dtype) && !is_folded {
        log::warn!(
            "this file's residual stream can't be rotated within its weights, which costs quality in {file_type}; \
             --rotate makes a better file, which fewer programs can run"
        );
    }
    Ok(())
}

/// These steps are rounded plainly, as is a table that is only looked up in.
fn warn_about_ruin<'a>(steps: impl Iterator<Item = &'a Step<'a>>) -> Result<()> {
    if let Some(Notice::Ruinous { tensor, dtype, .. }) = low_bit::first_ruined(steps)? {
        log::warn!("{tensor} can't be calibrated, and plain rounding to {dtype} ruins it; give it a wider type");
    }
    Ok(())
}

fn mention_saved_layers(folder: &Path) {
    if folder.exists() {
        log::warn!("the finished layers are in {}; the same command goes on from them", folder.display());
    }
}

/// Like [`tensor_types`](crate::tensor_types), for what [`calibrate`] would write with the default [`CalibrateOptions`].
///
/// With a 1-bit or 2-bit type, the wider ones among the layers' matrices are a guess. Calibration moves those bits to
/// where it measures them to help most, and the file grows no larger.
pub fn calibrated_types(
    source: &Source,
    file_type: FileType,
    options: &QuantizeOptions,
) -> Result<Vec<(String, DType)>> {
    calibrated_types_with(source, file_type, options, &CalibrateOptions::default())
}

/// Like [`calibrated_types`], with these options. If a tied embedding is stored twice, `output.weight` follows the
/// model's own tensors.
pub fn calibrated_types_with(
    source: &Source,
    file_type: FileType,
    options: &QuantizeOptions,
    calibration: &CalibrateOptions,
) -> Result<Vec<(String, DType)>> {
    if !loses_in_rounding(source, file_type, options, || ControlFlow::Continue(()))? {
        return choice::tensor_types(source, file_type, options);
    }
    let folding = folding(source, file_type, options, calibration)?;
    let unfolded = folding.as_ref().map_or(source, Folding::unfolded);
    let mut widened = mix::calibrated_options(source, unfolded, file_type, options)?;
    mix::widen_prediction_layers(source, file_type, &mut widened, options.tensor_types.len());
    choice::tensor_types(unfolded, file_type, &widened)
}

/// Whether there is a loss to calibrate away.
fn loses_in_rounding(
    source: &Source,
    file_type: FileType,
    options: &QuantizeOptions,
    proceed: impl FnMut() -> ControlFlow<()>,
) -> Result<bool> {
    low_bit::loses_in_rounding(choice::quiet_plan(source, file_type, options, proceed)?.steps())
}

fn run(
    source: &Source,
    types: &Types,
    choices: &Choices,
    folder: &Path,
    threads: usize,
    given_options: &CalibrateOptions,
    on_event: &mut impl FnMut(Event<'_>) -> ControlFlow<()>,
) -> Result<Source> {
    let description = brisq_models::describe(source)?;
    if brisq_models::EmbeddingConfig::of(source)?.pooling.is_some() {
        let message = "only a model that generates text can be calibrated; quantize this one without --calibrate";
        return Err(brisq_formats::Error::new(message).in_file(source.path()).into());
    }
    let tokenizer = Tokenizer::open(source.path(), &LoadOptions::default())?;
    let sequence_len = description.trained_context.min(LONGEST_SEQUENCE);
    let corpus = text::Corpus::new(&tokenizer, given_options, sequence_len, description.width)?;

    let mut options = brisq_calibrate::Options::default();
    options.sequence_len = sequence_len;
    options.seed = given_options.seed;
    options.choices = choices.clone();
    options.tuning_sequences = corpus.tuning;
    options.text_identity = corpus.identity();
    options.rotate = given_options.rotate == Some(true);
    if options.rotate && !description.llama_cpp_opens_rotated {
        log::warn!("llama.cpp opens no rotated {} model, so this file is for brisq alone", description.architecture);
    }
    let calibration = prepare(source, types, &options, folder, || on_event(Event::Working))?;
    let mut report = |task, done, total| on_event(Event::Task { task, done, total });
    let sequences = if let Some(resumed) = calibration.resumed_sequences() {
        log::warn!("resuming from {}", folder.display());
        resumed.to_vec()
    } else {
        let writing = own_text::Writing { model: source.path(), folder, sequence_len, seed: options.seed, threads };
        corpus.sequences(writing.write(corpus.own, |done, total| report(Task::WritingText, done, total))?)
    };
    let calibrated = calibration.run(&sequences, threads, |done, total| report(Task::Calibrating, done, total));
    Ok(calibrated.inspect_err(|_| mention_saved_layers(folder))?)
}

/// Plans the calibration and checks every tensor, in one reading of the model that can be stopped.
fn prepare<'a>(
    source: &Source,
    types: &'a Types,
    options: &brisq_calibrate::Options,
    folder: &Path,
    mut proceed: impl FnMut() -> ControlFlow<()>,
) -> Result<Calibration<'a>> {
    let mut unchecked = source.clone();
    let calibration = Calibration::inspecting(source, types, options, folder, |name, tensor| {
        if unchecked.remove(name).is_some() {
            check_tensor(name, tensor).map_err(|error| error.in_file(source.path()))?;
        }
        proceed().continue_value().ok_or(brisq_calibrate::Error::Cancelled)
    })?;
    // What the graph leaves out is written too, and must not fail after all the work.
    check_weights_while(&unchecked, proceed)?;
    Ok(calibration)
}

impl From<brisq_calibrate::Error> for Error {
    fn from(error: brisq_calibrate::Error) -> Self {
        match error {
            brisq_calibrate::Error::Cancelled => Self::Cancelled,
            brisq_calibrate::Error::File(error) => error.into(),
            other => Self::Calibration(other.to_string()),
        }
    }
}
