//! Chooses the matrices that get more bits, by what their errors cost.

use std::collections::{HashMap, hash_map};

use brisq_formats::Source;
use tensor_ir::DType;

use super::Sensitivities;
use crate::error::Result;
use crate::rows::{rounding_noise, row_bytes};
use crate::{Choices, Types};

/// One matrix's move to a wider type.
struct Upgrade<'a> {
    name: &'a String,
    from: DType,
    to: DType,
    bytes: usize,
    gain_per_byte: f32,
}

/// `types`, with each matrix that has `choices` given one of them. Together they take no more bytes than before.
pub(crate) fn allocate(source: &Source, types: &Types, choices: &Choices, costs: &Sensitivities) -> Result<Types> {
    let mut noises = HashMap::new();
    for &dtype in choices.values().flatten() {
        if let hash_map::Entry::Vacant(entry) = noises.entry(dtype) {
            entry.insert(rounding_noise(dtype)?);
        }
    }
    let mut chosen = types.clone();
    let mut spare_bytes = 0;
    let mut upgrades = Vec::new();
    for (name, ladder) in choices {
        // Without a measurement, the guess stands.
        let Some(sensitivity) = costs.get(name).filter(|sensitivity| sensitivity.cost.is_finite()) else { continue };
        let count = source.tensor(name)?.value_count();
        let size = |dtype| row_bytes(dtype, count);
        let Some(mut from) = ladder.iter().copied().min_by_key(|&dtype| size(dtype)) else { continue };
        spare_bytes += size(types[name]).saturating_sub(size(from));
        chosen.insert(name.clone(), from);
        loop {
            let upgrade = |&to: &DType| {
                let bytes = size(to).checked_sub(size(from)).filter(|&bytes| bytes > 0)?;
                let gain = sensitivity.cost * (noises[&from] - noises[&to]);
                Some(Upgrade { name, from, to, bytes, gain_per_byte: gain / bytes as f32 })
            };
            // The best step may leave a type out.
            let best = ladder.iter().filter_map(upgrade).max_by(|a, b| a.gain_per_byte.total_cmp(&b.gain_per_byte));
            let Some(best) = best else { break };
            from = best.to;
            upgrades.push(best);
        }
    }
    // Each further bit gains less than the one before, so a matrix's own upgrades stay in their order.
    upgrades.sort_by(|a, b| b.gain_per_byte.total_cmp(&a.gain_per_byte));
    for Upgrade { name, from, to, bytes, .. } in upgrades {
        if chosen[name] == from && bytes <= spare_bytes {
            spare_bytes -= bytes;
            chosen.insert(name.clone(), to);
        }
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use brisq_formats::Tensor;
    use tensor_ir::DType::{Q2_0, Q3_K, Q4_K};

    use super::*;
    use crate::sensitivity::Sensitivity;

    #[test]
    fn bits_go_where_errors_cost_most_and_the_size_holds() {
        let mut source = Source::new("");
        let mut costs = Sensitivities::new();
        let mut choices = Choices::new();
        let mut types = Types::new();
        for (name, cost, guess) in
            [("a", 1.0, Q3_K), ("b", 1.0, Q3_K), ("c", 2.0, Q3_K), ("d", 50.0, Q2_0), ("e", 3.0, Q2_0)]
        {
            source.insert(name, Tensor::from_f32(&[0.0; 256]));
            costs.insert(name.into(), Sensitivity { cost, gradient_moments: Vec::new() });
            choices.insert(name.into(), vec![Q2_0, Q3_K, Q4_K]);
            types.insert(name.into(), guess);
        }
        // The guess has 3 × 38 bytes to spare, and the step from Q3_K to Q4_K takes 34.
        let chosen = allocate(&source, &types, &choices, &costs).unwrap();
        assert_eq!(Vec::from_iter(chosen.into_values()), [Q2_0, Q2_0, Q2_0, Q4_K, Q3_K]);
    }
}
