//! The command line, in llama.cpp's spellings.
//!
//! clap knows no long flag with a single dash. So each is declared as a hidden `alias`, and [`spellings`] gives it a
//! second dash before clap sees it. Synonyms with two dashes are `visible_alias`es.

mod adapters;
#[cfg(feature = "cpu")]
mod calibration;
#[cfg(not(feature = "cpu"))]
mod cpu_only;
mod device;
mod disk;
mod environment;
mod form;
mod go_template;
mod inert;
mod load_mode;
mod messages;
mod modelfile;
mod overrides;
mod pooling;
#[cfg(feature = "server")]
mod preset;
mod projector;
#[cfg(test)]
mod released;
mod sampling;
mod shorthands;
mod source;
mod speculation;
mod spellings;
mod suggestions;
mod template;
mod tuning;
mod unmet;
pub(crate) mod values;
mod warmup;

use std::ffi::OsString;
use std::fmt;

use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

#[cfg(feature = "cpu")]
pub(crate) use adapters::LoraArgs;
#[cfg(feature = "cpu")]
pub(crate) use calibration::CalibrationArgs;
pub(crate) use device::{DeviceArgs, EngineArgs, batch_size, setting};
pub(crate) use disk::DiskArgs;
pub(crate) use form::FormArgs;
pub(crate) use load_mode::LoadMode;
use messages::MessageArgs;
pub(crate) use modelfile::{apply_files, apply_parameters, opening_messages, system_message};
pub(crate) use overrides::KeyArgs;
pub(crate) use pooling::{PoolingArgs, normalization};
#[cfg(feature = "server")]
pub(crate) use preset::PresetFlags;
pub(crate) use projector::{ProjectorArgs, ProjectorChoice};
pub(crate) use sampling::SamplingArgs;
#[cfg(feature = "server")]
pub(crate) use source::no_model;
pub(crate) use source::{HubArgs, SourceArgs, names_of};
pub(crate) use speculation::SpeculationArgs;
pub(crate) use template::TemplateArgs;
pub(crate) use warmup::WarmupArgs;

use crate::commands::{Bench, Convert, Devices, Embed, Inspect, Perplexity, Pull, Quantize, Run, Tokenize};

const BENCH: &str = "bench";
const SERVE: &str = "serve";

/// Runs GGUF and safetensors language models.
#[derive(Parser)]
#[command(name = "brisq", bin_name = "brisq", version, propagate_version = true, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) messages: MessageArgs,
    /// What to say of flags and variables that have no effect.
    #[arg(skip)]
    pub(crate) notices: Vec<String>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Answer a prompt, or chat
    Run(Box<Run>),
    /// Turn texts into vectors, or rank them for a query
    Embed(Box<Embed>),
    /// Answer over HTTP, as llama-server and Ollama do
    #[cfg(feature = "server")]
    Serve(Box<crate::commands::Serve>),
    /// Answer a JSON Lines file of requests
    #[cfg(feature = "server")]
    Batch(Box<crate::commands::Batch>),
    /// Download a model from Hugging Face, and print its path
    Pull(Pull),
    /// List the downloaded models, Ollama's among them
    #[command(visible_alias = "ls")]
    List(crate::commands::List),
    /// Delete downloaded models
    Rm(crate::commands::Remove),
    /// Print a text's tokens
    Tokenize(Tokenize),
    /// Score a model on a text, as llama-perplexity does
    Perplexity(Perplexity),
    /// Measure speed, as llama-bench does
    Bench(Bench),
    /// Describe a model, and the memory that it needs
    Inspect(Box<Inspect>),
    /// List the devices that can run models
    Devices(Devices),
    /// Write a Hugging Face model as a GGUF file
    Convert(Convert),
    /// Round a model's weights to a smaller type
    Quantize(Quantize),
    /// Measure on a text how much each column of each matrix matters, for quantize
    Imatrix(Box<crate::commands::Imatrix>),
    /// Merge LoRA adapters into a model
    #[cfg(feature = "cpu")]
    ExportLora(crate::commands::ExportLora),
    /// Make a control vector from pairs of opposite prompts
    #[cfg(feature = "cpu")]
    CvectorGenerator(Box<crate::commands::CvectorGenerator>),
    /// Print a script that completes commands, flags and models in a shell
    Completions(crate::commands::Completions),
}

impl Cli {
    /// Every command with all of its flags.
    fn grammar() -> clap::Command {
        let root = Self::command().mut_args(adapt);
        let global: Vec<Arg> = root.get_arguments().cloned().collect();
        let mut command = root.mut_subcommands(|command| {
            let command = inert::add_to(command).mut_args(adapt);
            // clap would hand the global flags down only later, too late for them to get their variables.
            if command.get_name() == SERVE { environment::add_to(command.args(&global)) } else { command }
        });
        command.build();
        command
    }

    /// The commands with the flags that do something here, which are all that a shell should offer.
    pub(crate) fn for_completions() -> clap::Command {
        Self::command()
    }

    pub(crate) fn from_args(args: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut command = Self::grammar();
        let args = spellings::for_clap(&command, args)?;
        #[cfg(feature = "cpu")]
        let args = calibration::keep_flag_off_model(args);
        let named = args.iter().skip(1).find_map(|word| command.find_subcommand(word)).map(|c| c.get_name().to_owned());
        let matches = command.try_get_matches_from_mut(args).map_err(|error| {
            let subcommand = named.and_then(|name| command.find_subcommand(name));
            suggestions::correct(error, &command, subcommand.unwrap_or(&command))
        });
        #[cfg(not(feature = "cpu"))]
        let matches = matches.map_err(cpu_only::explain);
        let matches = matches?;
        let (name, flags) = matches.subcommand().expect("clap requires a command");
        let subcommand = command.find_subcommand_mut(name).expect("clap has matched it");
        let mut notices = unmet::in_flags(flags);
        if let (BENCH, Some(notice)) = (name, notices.first()) {
            return Err(subcommand.error(ErrorKind::InvalidValue, format!("{notice}; leave it out")));
        }
        let unheeded = environment::unheeded(subcommand);
        notices.extend(unheeded.map_err(|refusal| subcommand.error(ErrorKind::InvalidValue, refusal))?);
        Ok(Self { notices, ..Self::from_arg_matches(&matches)? })
    }
}

/// Lets a flag's value start with a dash, as `-1` or a prompt may, and shows its single-dash spellings in the help.
fn adapt(arg: Arg) -> Arg {
    let needs_value = arg.get_action().takes_values() && arg.get_num_args().is_none_or(|n| n.min_values() > 0);
    let allows_dash = needs_value && !arg.is_positional();
    let spellings: Vec<String> = arg.get_aliases().into_iter().flatten().map(|alias| format!("-{alias}")).collect();
    let help =
        arg.get_help().filter(|_| !spellings.is_empty()).map(|help| format!("{help} [also {}]", spellings.join(", ")));
    let arg = arg.allow_hyphen_values(allows_dash);
    if let Some(help) = help { arg.help(help) } else { arg }
}

/// A mistake on the command line that only shows after parsing.
#[derive(Debug)]
pub(crate) struct WrongUsage(pub(crate) String);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}
