//! A batch as the graph's inputs: ids, positions, and where each token stores and attends.

use std::ops::Range;

use brisq_models::Inputs;
use tensor_ir::{PAGE_TOKENS, Result};

use super::long_rope::position_row;
use super::{Network, Part};
use crate::cache::PageTable;

impl Network {
    pub(super) fn write_inputs(&mut self) -> Result<()> {
        self.program.set(self.model.tokens, self.batch.tokens.len())?;
        self.write_images()?;
        let Self { model, program, batch, cache, .. } = self;
        program.set(model.outputs, batch.outputs.len())?;
        program.input(model.token_ids)?.copy_from_slice(&batch.tokens);
        program.input(model.output_rows)?.copy_from_slice(&batch.outputs);
        let places = batch.parts.iter().flat_map(|part| part.positions().map(move |at| (part, at)));
        let positions = places
            .flat_map(|(part, at)| position_row(model, part.tiles.position(at), cache.sequence(part.sequence).is_long));
        fill(program.input(model.positions)?, positions);
        if let Some(recurrent) = &model.recurrent {
            let rows = |part: &Part| std::iter::repeat_n(cache.sequence(part.sequence).state, part.positions.len());
            fill(program.input(recurrent.rows)?, batch.parts.iter().flat_map(rows).flatten().map(|row| row as usize));
        }
        for (index, (inputs, group)) in model.kv_groups.iter().zip(&cache.memory().groups).enumerate() {
            let tables = || batch.parts.iter().map(|part| (part, &cache.sequence(part.sequence).tables[index]));
            let slots = tables().flat_map(|(part, table)| part.positions().map(|position| slot(table, position)));
            fill(program.input(inputs.slots)?, slots);

            program.set(inputs.page_list, tables().map(|(_, table)| table.pages.len()).sum())?;
            fill(program.input(inputs.pages)?, tables().flat_map(|(_, table)| &table.pages).map(|&page| page as usize));

            // Entries count from the table's first page. That is a whole number of pages into the sequence, so each
            // token sees the same page boundaries however far the window has slid.
            let spans = || {
                let lists = tables().scan(0, |end, (_, table)| Some(std::mem::replace(end, *end + table.pages.len())));
                tables().zip(lists).flat_map(|((part, table), list)| {
                    let visible =
                        |at| (group.first_visible(at) - table.start, part.tiles.visible_end(at) - table.start);
                    part.positions().map(visible).map(move |(start, end)| [list, start, end])
                })
            };
            fill(program.input(inputs.spans)?, spans().flatten());
            if let Some(output_spans) = inputs.output_spans {
                let wanted = (0..).zip(spans()).filter(|(row, _)| batch.outputs.binary_search(row).is_ok());
                fill(program.input(output_spans)?, wanted.flat_map(|(_, span)| span));
            }
        }
        Ok(())
    }

    /// Text takes the first row, which stays zero. An image's tokens take the others, and have no ids of their own.
    fn write_images(&mut self) -> Result<()> {
        let Self { model, program, batch, .. } = self;
        let Some(inputs) = model.images else { return Ok(()) };
        let rows = || batch.parts.iter().flat_map(|part| part.positions().map(|at| part.tiles.row(at)));
        program.set(inputs.count, 1 + rows().flatten().count())?;
        let places = program.input::<f32>(inputs.rows)?.chunks_exact_mut(model.description.width).skip(1);
        places.zip(rows().flatten()).for_each(|(place, row)| place.copy_from_slice(row));

        let mut numbers = 1..;
        fill(program.input(inputs.sources)?, rows().map(|row| row.and_then(|_| numbers.next()).unwrap_or(0)));
        for ((factor, token), row) in program.input(inputs.is_text)?.iter_mut().zip(&mut batch.tokens).zip(rows()) {
            (*factor, *token) = if row.is_some() { (0.0_f32, 0) } else { (1.0, *token) };
        }
        Ok(())
    }
}

impl Part {
    fn positions(&self) -> Range<usize> {
        self.positions.clone()
    }
}

fn slot(table: &PageTable, position: usize) -> usize {
    table.pages[(position - table.start) / PAGE_TOKENS] as usize * PAGE_TOKENS + position % PAGE_TOKENS
}

pub(super) fn fill(input: &mut [u32], values: impl Iterator<Item = usize>) {
    input.iter_mut().zip(values).for_each(|(word, value)| *word = value as u32);
}
