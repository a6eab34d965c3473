//! How weights are held in memory: llama.cpp's `--load-mode`, and the older flags that it stands for.

use brisq::LoadOptions;
use clap::ArgAction;
use clap::builder::BoolishValueParser;

/// A pair of [`LoadOptions::mmap`] and [`LoadOptions::mlock`].
#[derive(Clone, Copy)]
pub(crate) struct LoadMode {
    mmap: bool,
    mlock: bool,
}

impl LoadMode {
    const MAPPED: Self = Self { mmap: true, mlock: false };

    fn parse(name: &str) -> Result<Self, &'static str> {
        match name {
            "auto" | "mmap" => Ok(Self::MAPPED),
            // Where llama.cpp has no direct I/O, it reads the file too.
            "none" | "dio" => Ok(Self { mmap: false, mlock: false }),
            "mlock" => Ok(Self { mmap: false, mlock: true }),
            "mmap+mlock" => Ok(Self { mmap: true, mlock: true }),
            _ => Err("it must be auto, mmap, none, mlock, mmap+mlock or dio"),
        }
    }

    /// The name of the mode that `options` have.
    pub(crate) fn name(options: &LoadOptions) -> &'static str {
        match (options.mmap, options.mlock) {
            (true, false) => "mmap",
            (false, false) => "none",
            (false, true) => "mlock",
            (true, true) => "mmap+mlock",
        }
    }

    pub(crate) fn apply(self, options: &mut LoadOptions) {
        options.mmap = self.mmap;
        options.mlock = self.mlock;
    }
}

#[derive(clap::Args)]
pub(crate) struct LoadModeArgs {
    /// Read all weights into memory, so that the model no longer needs its file
    #[arg(long, overrides_with = "mmap")]
    no_mmap: bool,
    #[arg(long, alias = "mmp", hide = true, action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, value_delimiter = ',', default_missing_value = "1", hide_possible_values = true)]
    mmap: Vec<bool>,
    /// Lock the weights in memory, so that the system never pages them out
    #[arg(long)]
    mlock: bool,
    /// The same in one word: mmap (the default), none, mmap+mlock, or mlock, which doesn't map
    #[arg(long, alias = "lm", value_name = "MODE", action = ArgAction::Set)]
    #[arg(value_delimiter = ',', value_parser = LoadMode::parse)]
    load_mode: Vec<LoadMode>,
}

impl LoadModeArgs {
    /// At least one mode. `bench` measures each, and other commands take the last.
    pub(crate) fn modes(&self) -> Vec<LoadMode> {
        let named = if self.load_mode.is_empty() { &[LoadMode::MAPPED][..] } else { &self.load_mode };
        let switches = if self.mmap.is_empty() { &[true][..] } else { &self.mmap };
        let mut modes = Vec::new();
        for mode in named {
            for &mmap in switches {
                modes.push(LoadMode { mmap: mode.mmap && mmap && !self.no_mmap, mlock: mode.mlock || self.mlock });
            }
        }
        modes
    }
}
