//! Experts as gpt-oss stores them: gate and up rows alternate, and a matrix is either transposed or packed as MXFP4.

use brisq_formats::Tensor;
use tensor_ir::DType;

use super::Importer;
use super::layout::{RowSelection, expert_dims, transposed};
use crate::Result;
use crate::refusal::damaged;

const BLOCK_LEN: usize = DType::MXFP4.block_len();
/// The bytes of a block's four-bit codes.
const CODE_BYTES: usize = BLOCK_LEN / 2;

const GATE_ROWS: RowSelection = RowSelection { first: 0, step: 2 };
const UP_ROWS: RowSelection = RowSelection { first: 1, step: 2 };

impl Importer {
    /// Gives the gate, up and down experts a GGUF tensor each.
    pub(crate) fn interleaved_experts(&mut self) -> Result<()> {
        self.edit(".ffn_down_exps.weight", |name, tensor| transposed(name, tensor, RowSelection::ALL))?;
        self.split_experts("weight", |name, tensor| {
            Ok([transposed(name, tensor, GATE_ROWS)?, transposed(name, tensor, UP_ROWS)?])
        })?;
        self.split_experts("bias", |name, biases| {
            let experts = biases.dims().get(1).copied().unwrap_or(1);
            let rows = biases.reshape(&[biases.row_len(), 1, experts]).map_err(|_| misshapen(name, biases))?;
            let half = |chosen| transposed(name, &rows, chosen)?.reshape(&[biases.row_len() / 2, experts]);
            Ok([half(GATE_ROWS)?, half(UP_ROWS)?])
        })?;

        for name in self.names_ending(".blocks") {
            let module = name.trim_end_matches(".blocks");
            let scales_name = format!("{module}.scales");
            let blocks = self.out.tensor(&name)?.clone();
            let scales = self.out.tensor(&scales_name)?.clone();
            self.out.remove(&name);
            self.out.remove(&scales_name);
            let parts = if module.contains("gate_up") {
                &[("gate", GATE_ROWS), ("up", UP_ROWS)][..]
            } else {
                &[("", RowSelection::ALL)]
            };
            for &(part, rows) in parts {
                let packed = repack(&name, &blocks, &scales, rows)?;
                self.out.insert(format!("{}.weight", module.replace("gate_up", part)), packed);
            }
        }
        Ok(())
    }
}

fn misshapen(name: &str, tensor: &Tensor) -> crate::Error {
    damaged(format_args!("the tensor {name} is {tensor:?}, which doesn't fit the experts"))
}

/// Safetensors has the scales apart, and neighbours in a byte. A GGUF block starts with its scale, and has value `i`
/// and value `i + 16` in a byte. The codes are the same.
fn repack(name: &str, blocks: &Tensor, scales: &Tensor, rows: RowSelection) -> Result<Tensor> {
    let [row_blocks, all_rows, experts] = expert_dims(name, scales)?;
    let are_bytes = [blocks, scales].iter().all(|tensor| tensor.foreign_type() == Some("U8"));
    if !are_bytes || blocks.dims() != [CODE_BYTES, row_blocks, all_rows, experts] || !all_rows.is_multiple_of(rows.step)
    {
        return Err(misshapen(name, blocks));
    }
    let blocks = blocks.clone();
    let scales = scales.clone();
    Tensor::lazy(DType::MXFP4, &[row_blocks * BLOCK_LEN, all_rows / rows.step, experts], move || {
        let blocks = blocks.raw_data()?;
        let scales = scales.raw_data()?;
        let mut packed = Vec::with_capacity((blocks.len() + scales.len()) / rows.step);
        let all = blocks.as_chunks::<CODE_BYTES>().0.chunks_exact(row_blocks).zip(scales.chunks_exact(row_blocks));
        for (blocks, scales) in all.skip(rows.first).step_by(rows.step) {
            for (codes, &scale) in blocks.iter().zip(scales) {
                let code = |index: usize| codes[index / 2] >> (index % 2 * 4) & 0xF;
                packed.push(scale);
                packed.extend((0..CODE_BYTES).map(|index| code(index) | code(index + CODE_BYTES) << 4));
            }
        }
        Ok(packed.into())
    })
}
