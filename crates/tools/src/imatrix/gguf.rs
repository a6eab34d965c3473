//! The GGUF form: for each matrix, the F32 tensors `NAME.in_sum2` of `[columns, experts]` and `NAME.counts` of
//! `[1, experts]`. Other tensors hold statistics that rounding has no use for.

use std::ops::ControlFlow;
use std::path::Path;

use brisq_formats::{Error, Result, Source, Strings, Tensor, open_gguf, write_gguf};
use tensor_ir::DType;

use super::{Entry, Imatrix, USUAL_CHUNK_LEN, damaged};
use crate::recode::decode;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS: &str = "imatrix.datasets";
const CHUNK_LEN: &str = "imatrix.chunk_size";

pub(super) fn read(path: &Path) -> Result<Imatrix> {
    let source = open_gguf(path)?;
    let mut imatrix = Imatrix::new("", source.metadata.get(CHUNK_LEN)?.unwrap_or(USUAL_CHUNK_LEN));
    imatrix.datasets = source.metadata.get(DATASETS)?.unwrap_or_default();
    for (name, sums) in source.tensors().filter_map(|(name, sums)| Some((name.strip_suffix(SUMS)?, sums))) {
        let fits = |counts: &&Tensor| {
            [sums, counts].iter().all(|tensor| tensor.dtype() == DType::F32)
                && sums.value_count().is_multiple_of(counts.value_count())
        };
        let counts = source.get(&format!("{name}{COUNTS}")).filter(fits).map(decode).transpose()?;
        let counts = counts.filter(|counts| counts.iter().all(|count| (0.0..f32::INFINITY).contains(count)));
        let counts = counts.ok_or_else(|| damaged(format_args!("the counts for {name:?} don't go with its sums")))?;
        let counts = counts.iter().map(|count| count.round() as u64).collect();
        imatrix.entries.insert(name.into(), Entry { sums: decode(sums)?, counts });
    }
    source.files.check()?;
    if imatrix.entries.is_empty() {
        return Err(Error::new("this is no importance matrix; make one with `brisq imatrix`"));
    }
    Ok(imatrix)
}

pub(super) fn write(imatrix: &Imatrix, path: &Path) -> Result<()> {
    let mut source = Source::new("");
    source.metadata.set("general.type", "imatrix");
    source.metadata.set(DATASETS, imatrix.datasets.iter().collect::<Strings>());
    source.metadata.set("imatrix.chunk_count", imatrix.chunks());
    source.metadata.set(CHUNK_LEN, imatrix.chunk_len);
    for (name, Entry { sums, counts }) in &imatrix.entries {
        let experts = counts.len();
        let counts: Vec<f32> = counts.iter().map(|&count| count as f32).collect();
        source.insert(format!("{name}{SUMS}"), Tensor::from_f32(sums).reshape(&[sums.len() / experts, experts])?);
        source.insert(format!("{name}{COUNTS}"), Tensor::from_f32(&counts).reshape(&[1, experts])?);
    }
    write_gguf(&source, path, |_| ControlFlow::Continue(())).map(drop)
}
