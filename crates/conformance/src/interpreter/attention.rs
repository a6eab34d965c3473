//! Storing keys and values in paged pools, and attending to them.

use std::collections::HashSet;

use tensor_ir::{Error, PAGE_TOKENS, Result, op};

use super::matrix::{Floats, Ids, Matrix, part};
use super::tensor::Tensor;
use super::{checked, dot, softmax};

pub(super) fn store(pool: &Tensor, tokens: &Floats, slots: &Ids) -> Result<()> {
    let mut taken = HashSet::new();
    for (token, &slot) in slots.values().iter().enumerate() {
        if !taken.insert(slot) {
            return Err(Error::invalid(format!("two tokens go to slot {slot}")));
        }
        pool.set_part(checked(slot, pool.rows() * PAGE_TOKENS, "slot")?, tokens.row(token));
    }
    Ok(())
}

pub(super) fn attend(
    op: op::Attention,
    queries: &Floats,
    pools: [&Tensor; 2],
    pages: &Ids,
    spans: &Ids,
    sinks: Option<&Floats>,
) -> Result<Floats> {
    let [key_dim, value_dim] = pools.map(|pool| pool.cols() / PAGE_TOKENS / op.kv_heads);
    let softcap = f64::from(op.softcap);
    let mut result = Vec::new();
    for token in 0..queries.rows() {
        let slots = slots_of(spans.row(token), pages.values(), pools[0].rows())?;
        let [keys, values] =
            pools.map(|pool| slots.iter().map(|&slot| pool.part(slot, pool.cols() / PAGE_TOKENS)).collect::<Vec<_>>());
        for (head, query) in queries.row(token).chunks(key_dim).enumerate() {
            let kv_head = head / (op.heads / op.kv_heads);
            let scores = keys.iter().map(|key| f64::from(op.scale) * dot(query, part(key, kv_head, key_dim)));
            let scores = scores.map(|score| if softcap == 0.0 { score } else { softcap * (score / softcap).tanh() });
            let scores: Vec<f64> = scores.chain(sinks.map(|sinks| sinks[(0, head)].into())).collect();
            let mut sums = vec![0.0; value_dim];
            for (weight, value) in softmax(&scores).into_iter().zip(&values) {
                for (sum, &value) in sums.iter_mut().zip(part(value, kv_head, value_dim)) {
                    *sum += weight * f64::from(value);
                }
            }
            result.extend(sums.into_iter().map(|sum| sum as f32));
        }
    }
    Ok(Matrix::new(op.heads * value_dim, result))
}

/// Where each entry of a span lies in the pools.
fn slots_of(span: &[u32], pages: &[u32], pool_pages: usize) -> Result<Vec<usize>> {
    let &[list, start, end] = span else { unreachable!("the graph checked that a span has three ids") };
    if start >= end {
        return Err(Error::invalid(format!("the span {start}..{end} is empty")));
    }
    let slot = |entry: u32| {
        let listed = checked(list.saturating_add(entry / PAGE_TOKENS as u32), pages.len(), "listed page")?;
        Ok(checked(pages[listed], pool_pages, "page")? * PAGE_TOKENS + entry as usize % PAGE_TOKENS)
    };
    (start..end).map(slot).collect()
}
