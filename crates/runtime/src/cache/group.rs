//! The pages of layers that attend alike, and each sequence's table of them.

use tensor_ir::PAGE_TOKENS;

use super::Pool;
use crate::Result;

/// Layers that share their page tables.
pub struct Group {
    pub(crate) pool: Pool,
    /// How many tokens a token attends to, itself included.
    pub window: Option<usize>,
}

/// A sequence's pages in one group, in order.
#[derive(Clone, Default)]
pub struct PageTable {
    /// The position at which the first page starts. A sliding window has let the earlier ones go.
    pub start: usize,
    /// The pages' rows in the pool.
    pub pages: Vec<u32>,
}

impl PageTable {
    /// The pages that it takes to reach the position `end`.
    fn pages_until(&self, end: usize) -> usize {
        (end - self.start).div_ceil(PAGE_TOKENS)
    }
}

impl Group {
    /// The first position that the token at `position` attends to.
    pub fn first_visible(&self, position: usize) -> usize {
        first_visible(self.window, position)
    }

    /// The pages that a sequence of `len` tokens holds between runs, at most.
    pub(super) fn pages_held(&self, len: usize) -> usize {
        len.div_ceil(PAGE_TOKENS).min(self.window.map_or(usize::MAX, |window| window.div_ceil(PAGE_TOKENS) + 1))
    }

    /// The whole pages of `table` that a sequence needs to go on from `len` tokens.
    pub(super) fn whole_pages<'t>(&self, table: &'t PageTable, len: usize) -> &'t [u32] {
        &table.pages[self.pages_behind(table, len)..(len - table.start) / PAGE_TOKENS]
    }

    /// A table that shares what it takes to go on from `len` tokens.
    pub(super) fn fork(&mut self, table: &PageTable, len: usize) -> PageTable {
        let behind = self.pages_behind(table, len);
        let pages = table.pages[behind..table.pages_until(len)].to_vec();
        pages.iter().for_each(|&page| self.pool.share(page));
        PageTable { start: table.start + behind * PAGE_TOKENS, pages }
    }

    /// Makes the positions `len..end` writable, unless the pool runs out. It can be called again after that.
    pub(super) fn grow(&mut self, table: &mut PageTable, len: usize, end: usize) -> Result<bool> {
        let (first, needed) = ((len - table.start) / PAGE_TOKENS, table.pages_until(end));
        if let Some(last) = table.pages.get_mut(first).filter(|last| !self.pool.is_writable(**last, len % PAGE_TOKENS))
        {
            let Some(copy) = self.pool.take() else { return Ok(false) };
            let shared = std::mem::replace(last, copy);
            self.pool.release(shared);
            // The copied tokens count even if the pool runs out below.
            self.pool.claim(copy, len % PAGE_TOKENS);
            self.pool.fill(copy, Some(shared))?;
        }
        while table.pages.len() < needed {
            let Some(page) = self.pool.take() else { return Ok(false) };
            table.pages.push(page);
        }
        for index in first..needed {
            self.pool.claim(table.pages[index], PAGE_TOKENS.min(end - table.start - index * PAGE_TOKENS));
        }
        Ok(true)
    }

    /// Lets the pages go that no token from position `len` on attends to.
    pub(super) fn slide(&mut self, table: &mut PageTable, len: usize) {
        let behind = self.pages_behind(table, len);
        table.pages.drain(..behind).for_each(|page| self.pool.release(page));
        table.start += behind * PAGE_TOKENS;
    }

    /// Lets the pages after `len` tokens go.
    pub(super) fn cut(&mut self, table: &mut PageTable, len: usize) {
        table.start = table.start.min(len);
        table.pages.drain(table.pages_until(len)..).for_each(|page| self.pool.release(page));
    }

    fn pages_behind(&self, table: &PageTable, len: usize) -> usize {
        (self.first_visible(len) - table.start) / PAGE_TOKENS
    }
}

/// The first position that the token at `position` attends to, in layers with this sliding window.
pub(crate) fn first_visible(window: Option<usize>, position: usize) -> usize {
    window.map_or(0, |window| (position + 1).saturating_sub(window))
}
