//! Weights that are stored rotated, as the keys `prism.hadamard.*` describe.
//!
//! A rotated matrix is `W·D·H`, with `D` a diagonal of signs and `H` the Hadamard matrix in blocks. Its input becomes
//! `H·(D·x)`, and a row looked up in a rotated table becomes `D·(H·z)`.

use std::collections::{BTreeMap, HashMap};

use brisq_formats::{Metadata, Source, Strings, Tensor};
use tensor_ir::{Value, op};

use super::Builder;
use crate::refusal::{damaged, unsupported};
use crate::settings::Settings;
use crate::{Result, values};

const PREFIX: &str = "prism.hadamard.";
const KEYS: &[&str] = &[
    "version",
    "tied_output",
    "block_size",
    "transform",
    "axis",
    "sign_mode",
    "sign_widths",
    "sign_values",
    "weight_names",
    "inverse_weight_names",
    "gdn_v_grouped",
];
const EMBEDDING: &str = "token_embd.weight";

pub(crate) struct Rotation {
    block: usize,
    /// By width. With none at all, there are no signs.
    signs: HashMap<usize, Vec<f32>>,
    /// The rotated matrices and tables, and whether the graph has made up for each.
    matrices: BTreeMap<String, bool>,
    tables: BTreeMap<String, bool>,
    groups_value_heads: bool,
    /// The inputs that are rotated already.
    inputs: HashMap<Value, Value>,
}

fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

fn one_of<'a>(metadata: &'a Metadata, name: &str, known: &[&str]) -> Result<&'a str> {
    let value = metadata.require(&key(name))?;
    if known.contains(&value) { Ok(value) } else { Err(unsupported(format_args!("{PREFIX}{name} = {value:?}"))) }
}

impl Rotation {
    pub(crate) fn read(source: &Source) -> Result<Option<Self>> {
        let metadata = &source.metadata;
        let names = || metadata.iter().filter_map(|(key, _)| key.strip_prefix(PREFIX));
        if names().next().is_none() {
            return Ok(None);
        }
        let version: u32 = metadata.require(&key("version"))?;
        if !(1..=2).contains(&version) {
            return Err(unsupported(format_args!("{PREFIX}version {version}")));
        }
        if let Some(name) = names().find(|name| !KEYS.contains(name)) {
            return Err(unsupported(format_args!("the key {PREFIX}{name}")));
        }
        one_of(metadata, "transform", &["normalized-sylvester-walsh-hadamard"])?;
        one_of(metadata, "axis", &["input-last-dimension"])?;
        let has_signs = one_of(metadata, "sign_mode", &["identity", "explicit"])? == "explicit";
        let block: usize = metadata.require(&key("block_size"))?;
        if !block.is_power_of_two() {
            return Err(damaged(format_args!("{PREFIX}block_size is {block}, which is no power of two")));
        }

        let unvisited = |names: Vec<String>| names.into_iter().map(|name| (name, false)).collect::<BTreeMap<_, _>>();
        let mut matrices = unvisited(metadata.require(&key("weight_names"))?);
        let tables = unvisited(metadata.get(&key("inverse_weight_names"))?.unwrap_or_default());
        let tied = tables.contains_key(EMBEDDING) && source.get("output.weight").is_none();
        if metadata.get(&key("tied_output"))?.unwrap_or(false) != tied || (version == 2) != tied {
            return Err(damaged(format_args!(
                "{PREFIX}tied_output and version 2 must be set just when a rotated {EMBEDDING} is also the output"
            )));
        }
        if matrices.contains_key(EMBEDDING) {
            return Err(damaged(format_args!("{PREFIX}weight_names lists the table {EMBEDDING}")));
        }
        if tied {
            matrices.insert(EMBEDDING.into(), false);
        }
        Ok(Some(Self {
            block,
            signs: if has_signs { read_signs(metadata)? } else { HashMap::new() },
            matrices,
            tables,
            groups_value_heads: metadata.get(&key("gdn_v_grouped"))?.unwrap_or(false),
            inputs: HashMap::new(),
        }))
    }

    /// Rewrites the keys of a model whose embedding has just been copied to `output.weight`.
    pub(crate) fn untie(metadata: &mut Metadata) -> Result<()> {
        if metadata.get(&key("tied_output"))? == Some(true) {
            let names: Vec<String> = metadata.require(&key("weight_names"))?;
            metadata.set(
                key("weight_names"),
                names.iter().map(String::as_str).chain(["output.weight"]).collect::<Strings>(),
            );
            metadata.set(key("version"), 1_u32);
            metadata.remove(&key("tied_output"));
        }
        Ok(())
    }

    /// What was done to each row of the matrix or table of this name, if it is rotated.
    pub(crate) fn turn(&self, settings: Settings, name: &str, width: usize) -> Result<Option<Turn>> {
        if !self.matrices.contains_key(name) && !self.tables.contains_key(name) {
            return Ok(None);
        }
        let signs = self.signs(name, width, width)?.as_ref().map_or(Ok(vec![1.0; width]), values::decode)?;
        Ok(Some(Turn { regrouping: self.regrouping(settings, name, width)?, signs, block: self.block }))
    }

    /// How the inputs of the matrix of this name are reordered before they are rotated.
    fn regrouping(&self, settings: Settings, name: &str, width: usize) -> Result<Option<op::Transpose>> {
        if !self.groups_value_heads || !name.ends_with(".ssm_out.weight") {
            return Ok(None);
        }
        let value_heads = settings.count("ssm.time_step_rank")?;
        Ok(Some(op::Transpose::new(value_heads / settings.count("ssm.group_count")?, width / value_heads)))
    }

    pub(super) fn refuse_unused(&self) -> Result<()> {
        match self.matrices.iter().chain(&self.tables).find(|&(_, &visited)| !visited) {
            Some((name, _)) => Err(unsupported(format_args!("the rotation of {name} that {PREFIX}* asks for"))),
            None => Ok(()),
        }
    }

    /// The signs for the rows of a tensor, repeated to fill `cols`.
    fn signs(&self, name: &str, width: usize, cols: usize) -> Result<Option<Tensor>> {
        if !width.is_multiple_of(self.block) {
            let block = self.block;
            return Err(damaged(format_args!(
                "{PREFIX}block_size {block} doesn't divide the rows of {width} in {name}"
            )));
        }
        match self.signs.get(&width) {
            Some(signs) => Ok(Some(Tensor::from_f32(&signs.repeat(cols / width)))),
            None if self.signs.is_empty() => Ok(None),
            None => Err(damaged(format_args!("{PREFIX}sign_widths lacks {width}, which {name} needs"))),
        }
    }
}

/// The rotation of one matrix's rows, which is the same as that of its inputs.
pub(crate) struct Turn {
    regrouping: Option<op::Transpose>,
    signs: Vec<f32>,
    block: usize,
}

impl Turn {
    pub(crate) fn apply(&self, row: &mut [f32]) {
        if let Some(op::Transpose { outer, width, .. }) = self.regrouping {
            let (plain, inner) = (row.to_vec(), row.len() / outer / width);
            for (head, values) in row.chunks_mut(width).enumerate() {
                values.copy_from_slice(&plain[(head % outer * inner + head / outer) * width..][..width]);
            }
        }
        let norm = (self.block as f32).sqrt().recip();
        row.iter_mut().zip(&self.signs).for_each(|(value, sign)| *value *= sign * norm);
        for half in (0..self.block.ilog2()).map(|stage| 1 << stage) {
            for (first, second) in row.chunks_mut(2 * half).map(|run| run.split_at_mut(half)) {
                first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
            }
        }
    }
}

fn read_signs(metadata: &Metadata) -> Result<HashMap<usize, Vec<f32>>> {
    let widths: Vec<usize> = metadata.require(&key("sign_widths"))?;
    let values: Vec<f32> = metadata.require(&key("sign_values"))?;
    let mismatch = || damaged(format_args!("{PREFIX}sign_values should hold one run of ±1 for each of sign_widths"));
    let (mut signs, mut rest) = (HashMap::new(), values.as_slice());
    for &width in &widths {
        let (run, after) = rest.split_at_checked(width).ok_or_else(mismatch)?;
        signs.insert(width, run.to_vec());
        rest = after;
    }
    let is_sound = rest.is_empty() && signs.len() == widths.len() && values.iter().all(|value| value.abs() == 1.0);
    if is_sound && !signs.is_empty() { Ok(signs) } else { Err(mismatch()) }
}

/// Whether `name` is listed, which is noted.
fn visit(names: &mut BTreeMap<String, bool>, name: &str) -> bool {
    names.get_mut(name).map(|visited| *visited = true).is_some()
}

impl Builder<'_> {
    /// `x` as the matrix of this name, with rows of `width`, must see it.
    pub(super) fn rotate_input(&mut self, x: Value, name: &str, width: usize) -> Result<Value> {
        let (name, cols) = (self.full_name(name), self.cols(x));
        let Some(rotation) = &mut self.rotation else { return Ok(x) };
        if !visit(&mut rotation.matrices, &name) {
            return Ok(x);
        }
        if let Some(&rotated) = rotation.inputs.get(&x) {
            return Ok(rotated);
        }
        let (block, signs) = (rotation.block, rotation.signs(&name, width, cols)?);
        let mut y = x;
        if let Some(regrouping) = rotation.regrouping(self.settings, &name, width)? {
            y = self.op(regrouping, &[y])?;
        }
        y = self.flip_signs(y, signs, width)?;
        y = self.op(op::Hadamard::new(block), &[y])?;
        if let Some(rotation) = &mut self.rotation {
            rotation.inputs.insert(x, y);
        }
        Ok(y)
    }

    /// What rows of the table of this name stand for.
    pub(super) fn unrotate(&mut self, rows: Value, name: &str) -> Result<Value> {
        let width = self.cols(rows);
        let Some(rotation) = &mut self.rotation else { return Ok(rows) };
        if !visit(&mut rotation.tables, name) {
            return Ok(rows);
        }
        let (block, signs) = (rotation.block, rotation.signs(name, width, width)?);
        let rows = self.op(op::Hadamard::new(block), &[rows])?;
        self.flip_signs(rows, signs, width)
    }

    fn flip_signs(&mut self, x: Value, signs: Option<Tensor>, width: usize) -> Result<Value> {
        let Some(signs) = signs else { return Ok(x) };
        let cols = self.cols(x);
        let signs = self.weight(format!("{PREFIX}signs.{width}x{}", cols / width), signs, cols)?;
        self.mul(x, signs)
    }
}
