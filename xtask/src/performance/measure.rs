//! Runs a section's models. The programs and the ceilings take turns, since a machine's speed drifts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brisq_formats::open_gguf;
use tensor_ir::DType;

use super::ceilings::{Ceilings, Meter};
use super::options::Options;
use super::programs::{Peer, Programs, Test};
use super::work::Work;
use crate::bench::{Rates, Report};
use crate::shape_model::{self, Shape};

/// What a section measures.
pub(super) struct Plan {
    pub(super) models: Vec<(Shape, DType)>,
    pub(super) test: Test,
    pub(super) peers: Vec<Peer>,
    pub(super) peer_test: Test,
    pub(super) has_ceilings: bool,
}

/// The results for one model.
pub(super) struct Measured {
    pub(super) shape: Shape,
    pub(super) dtype: DType,
    pub(super) file_bytes: f64,
    pub(super) rounds: Vec<Round>,
}

pub(super) struct Round {
    pub(super) brisq: Report,
    /// The machine's ceilings, and the rates that they allow this model.
    pub(super) ceilings: Option<(Ceilings, Rates)>,
    /// The peers that opened the model.
    pub(super) peers: Vec<(Peer, Report)>,
}

impl Round {
    pub(super) fn report_of(&self, peer: Peer) -> Option<&Report> {
        self.peers.iter().find(|(ran, _)| *ran == peer).map(|(_, report)| report)
    }
}

pub(super) fn all(plan: &Plan, programs: &Programs, options: &Options) -> Result<Vec<Measured>> {
    let meter = plan.has_ceilings.then(|| Meter::new(options.threads)).transpose()?;
    // Every file is written before the first is timed.
    let mut files = Vec::new();
    let mut results = Vec::new();
    for &(shape, dtype) in &plan.models {
        let file = model_file(&options.folder, shape, dtype)?;
        results.push(Measured { shape, dtype, file_bytes: fs::metadata(&file)?.len() as f64, rounds: Vec::new() });
        files.push(file);
    }
    for round in 1..=options.rounds {
        for (file, measured) in files.iter().zip(&mut results) {
            eprintln!("round {round} of {}: {}", options.rounds, file.display());
            measured.rounds.push(one_round(file, plan, programs, meter.as_ref())?);
        }
    }
    Ok(results)
}

fn one_round(file: &Path, plan: &Plan, programs: &Programs, meter: Option<&Meter>) -> Result<Round> {
    let work = Work::of(&open_gguf(file)?)?;
    let brisq = programs.run_brisq(file, plan.test)?;
    let ceilings = meter.map(Meter::measure).map(|ceilings| (ceilings, work.most_rates(ceilings, plan.test)));
    let mut peers = Vec::new();
    for &peer in &plan.peers {
        peers.extend(programs.run_peer(peer, file, plan.peer_test)?.map(|report| (peer, report)));
    }
    Ok(Round { brisq, ceilings, peers })
}

/// The model's file in `folder`, which is written if it is missing.
fn model_file(folder: &Path, shape: Shape, dtype: DType) -> Result<PathBuf> {
    let file = folder.join(format!("{}-{dtype}.gguf", shape.stem));
    if !file.exists() {
        eprintln!("writing {}", file.display());
        fs::create_dir_all(folder).with_context(|| format!("can't make the folder {}", folder.display()))?;
        shape_model::write(shape, dtype, &file)?;
    }
    Ok(file)
}
