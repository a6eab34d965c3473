//! Running whole texts for their last states. Nothing of them is kept.

use std::ops::Range;

use brisq_models::Inputs;
use tensor_ir::PAGE_TOKENS;

use super::Network;
use super::inputs::fill;
use super::long_rope::position_row;
use crate::{Evaluator, Input, Result};

/// A text, or a pair of them as one sequence.
pub(crate) struct Text<'t> {
    pub(crate) tokens: &'t [u32],
    /// Where the tokens of the second type start.
    pub(crate) second: usize,
    /// The tokens whose states are wanted.
    pub(crate) wanted: Range<usize>,
}

/// Gets each wanted state in order, with its text's index.
type Visit<'v> = &'v mut dyn FnMut(usize, &[f32]);

impl Network {
    /// Runs a decoder on texts that together fit its context and its sequences.
    pub(crate) fn read_forwards(&mut self, texts: &[Text<'_>], visit: Visit<'_>) -> Result<()> {
        let inputs =
            (0..).zip(texts).map(|(index, text)| Input::new(index, text.tokens).with_logits(text.wanted.clone()));
        Evaluator::new(self)?.evaluate(&Vec::from_iter(inputs), |text, _, state| visit(text, state))
    }

    /// Runs an encoder on texts that together fit one run. They lie end to end, with no padding.
    pub(crate) fn read_both_ways(&mut self, texts: &[Text<'_>], visit: Visit<'_>) -> Result<()> {
        self.write_texts(texts)?;
        self.program.run()?;
        let owners = texts.iter().enumerate().flat_map(|(index, text)| text.wanted.clone().map(move |_| index));
        for (row, text) in owners.enumerate() {
            visit(text, self.logits(row)?);
        }
        Ok(())
    }

    fn write_texts(&mut self, texts: &[Text<'_>]) -> tensor_ir::Result<()> {
        let Self { model, program, .. } = self;
        // Each text starts a page, so that its attention sums in the same order beside any others.
        let (mut places, mut pages) = (Vec::new(), 0);
        for text in texts {
            places.extend((0..text.tokens.len()).map(|position| (text, pages, position)));
            pages += text.tokens.len().div_ceil(PAGE_TOKENS);
        }
        let places = || places.iter().copied();
        let wanted = places().enumerate().filter(|(_, (text, _, at))| text.wanted.contains(at)).map(|(row, _)| row);
        program.set(model.tokens, places().len())?;
        program.set(model.outputs, wanted.clone().count())?;
        fill(program.input(model.output_rows)?, wanted);
        fill(program.input(model.token_ids)?, places().map(|(text, _, at)| text.tokens[at] as usize));
        let is_long = |text: &Text<'_>| model.long_rope_after.is_some_and(|most| text.tokens.len() > most);
        let positions = places().flat_map(|(text, _, at)| position_row(model, [at; 3], is_long(text)));
        fill(program.input(model.positions)?, positions);
        if let Some(types) = model.token_types {
            fill(program.input(types)?, places().map(|(text, _, at)| usize::from(at >= text.second)));
        }
        for group in &model.kv_groups {
            let reach = group.window.map_or(usize::MAX / 2, |window| window / 2);
            let span = |(text, page, at): (&Text<'_>, usize, usize)| {
                [page, at.saturating_sub(reach), text.tokens.len().min(at + reach + 1)]
            };
            program.set(group.page_list, pages)?;
            fill(program.input(group.pages)?, 0..pages);
            fill(program.input(group.slots)?, places().map(|(_, page, at)| page * PAGE_TOKENS + at));
            fill(program.input(group.spans)?, places().flat_map(span));
        }
        Ok(())
    }
}
