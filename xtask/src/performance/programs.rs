//! Runs `brisq bench` and its peers on the processor, once each and with no warm-up.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::options::Options;
use crate::bench::{self, Report};
use crate::shell::{Run, command};

/// The tokens that the context holds, those of a prompt, and those that are generated.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub(super) depth: usize,
    pub(super) prompt: usize,
    pub(super) generated: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Peer {
    LlamaCpp,
    IkLlamaCpp,
}

impl Peer {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::LlamaCpp => "llama.cpp",
            Self::IkLlamaCpp => "ik_llama.cpp",
        }
    }

    /// llama.cpp repacks its weights by default, and ik_llama.cpp when it is asked to.
    fn flags(self) -> &'static str {
        match self {
            Self::LlamaCpp => "-ngl 0 --no-warmup",
            Self::IkLlamaCpp => "-ngl 0 -w 0 -rtr 1",
        }
    }
}

pub(super) struct Programs {
    brisq: PathBuf,
    peers: Vec<(Peer, PathBuf)>,
    threads: usize,
}

impl Programs {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let brisq = options.brisq.clone().map_or_else(bench::brisq, Ok)?;
        Ok(Self { brisq, peers: options.peers.clone(), threads: options.threads })
    }

    pub(super) fn path_of(&self, peer: Peer) -> Option<&Path> {
        self.peers.iter().rfind(|(given, _)| *given == peer).map(|(_, path)| path.as_path())
    }

    pub(super) fn run_brisq(&self, model: &Path, test: Test) -> Result<Report> {
        let mut bench = command(&self.brisq);
        bench.args(["bench", "-dev", "cpu", "--no-warmup", "-d", &test.depth.to_string()]);
        Report::parse(&self.with_test(&mut bench, model, test).read()?)
    }

    /// Nothing if the peer can't open the model. Its context starts empty.
    pub(super) fn run_peer(&self, peer: Peer, model: &Path, test: Test) -> Result<Option<Report>> {
        let path = self.path_of(peer).with_context(|| format!("{} was not given", peer.name()))?;
        let mut bench = command(path);
        bench.args(peer.flags().split(' '));
        let output = self.with_test(&mut bench, model, test).output();
        let output = output.with_context(|| format!("can't start {}", path.display()))?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            let report = Report::parse(&String::from_utf8_lossy(&output.stdout));
            report.map(Some).with_context(|| format!("can't read the results of {}", path.display()))
        } else if log.contains("failed to load model") || peer == Peer::IkLlamaCpp && output.status.code().is_none() {
            // ik_llama.cpp has other types under some of these numbers, and may abort on such a file.
            eprintln!("{} can't open {}: {}", peer.name(), model.display(), log.lines().last().unwrap_or_default());
            Ok(None)
        } else {
            bail!("{} ended with {} on {}:\n{log}", path.display(), output.status, model.display())
        }
    }

    fn with_test<'a>(&self, bench: &'a mut Command, model: &Path, test: Test) -> &'a mut Command {
        for (flag, count) in [("-p", test.prompt), ("-n", test.generated), ("-t", self.threads)] {
            bench.arg(flag).arg(count.to_string());
        }
        bench.args(["-r", "1", "-o", "json", "-m"]).arg(model)
    }
}
