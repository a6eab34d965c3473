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
mod inert;
mod load_mode;
mod pooling;
mod projector;
#[cfg(test)]
mod released;
mod sampling;
mod source;
mod speculation;
mod spellings;
mod template;
pub(crate) mod values;

use std::ffi::OsString;
use std::fmt;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use log::LevelFilter;

#[cfg(feature = "cpu")]
pub(crate) use adapters::LoraArgs;
#[cfg(feature = "cpu")]
pub(crate) use calibration::CalibrationArgs;
pub(crate) use device::{DeviceArgs, EngineArgs, batch_size, setting};
pub(crate) use disk::DiskArgs;
pub(crate) use form::FormArgs;
pub(crate) use load_mode::LoadMode;
pub(crate) use pooling::{PoolingArgs, normalization};
pub(crate) use projector::{ProjectorArgs, ProjectorChoice};
pub(crate) use sampling::SamplingArgs;
pub(crate) use source::{HubArgs, SourceArgs};
pub(crate) use speculation::SpeculationArgs;
pub(crate) use template::TemplateArgs;

use crate::commands::{Bench, Convert, Devices, Embed, Inspect, Perplexity, Pull, Quantize, Run, Tokenize};

const SERVE: &str = "serve";

/// Runs GGUF and safetensors language models.
#[derive(Parser)]
#[command(name = "brisq", bin_name = "brisq", version, propagate_version = true, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Say what is going on, and how fast
    #[arg(short, long, global = true, visible_alias = "log-verbose", help_heading = "Messages")]
    verbose: bool,
    /// Print no notices, only errors
    #[arg(long, global = true, overrides_with = "verbose", help_heading = "Messages")]
    log_disable: bool,
    /// llama-server's variables that are set and have no meaning here.
    #[arg(skip)]
    pub(crate) unread_variables: Vec<String>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Answer a prompt, or chat
    Run(Box<Run>),
    /// Turn texts into vectors, or rank them for a query
    Embed(Box<Embed>),
    /// Answer over HTTP, as llama-server does
    #[cfg(feature = "server")]
    Serve(Box<crate::commands::Serve>),
    /// Download a model from Hugging Face, and print its path
    Pull(Pull),
    /// Print a text's tokens
    Tokenize(Tokenize),
    /// Score a model on a text, as llama-perplexity does
    Perplexity(Perplexity),
    /// Measure speed, as llama-bench does
    Bench(Bench),
    /// Describe a model, and the memory that it needs
    Inspect(Inspect),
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
}

impl Cli {
    /// Every command with all of its flags.
    fn grammar() -> clap::Command {
        let mut command = Self::command().mut_subcommands(|command| {
            let command = inert::add_to(command).mut_args(adapt);
            if command.get_name() == SERVE { environment::add_to(command) } else { command }
        });
        command.build();
        command
    }

    pub(crate) fn from_args(args: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut command = Self::grammar();
        let args = spellings::for_clap(&command, args)?;
        #[cfg(feature = "cpu")]
        let args = calibration::keep_flag_off_model(args);
        let matches = command.try_get_matches_from_mut(args);
        #[cfg(not(feature = "cpu"))]
        let matches = matches.map_err(cpu_only::explain);
        let matches = matches?;
        let serve = command.find_subcommand(SERVE).filter(|_| matches.subcommand_name() == Some(SERVE));
        let unread_variables = serve.map(environment::unread).unwrap_or_default();
        Ok(Self { unread_variables, ..Self::from_arg_matches(&matches)? })
    }

    pub(crate) fn log_level(&self) -> LevelFilter {
        match (self.verbose, self.log_disable) {
            (_, true) => LevelFilter::Off,
            (true, _) => LevelFilter::Debug,
            _ => LevelFilter::Warn,
        }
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
