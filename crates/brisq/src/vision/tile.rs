//! Where a sequence holds images, and what that means for its positions and its attention.

use std::ops::Range;
use std::sync::Arc;

use brisq_image::Size;
use brisq_models::ImageAttention;

use super::Encoding;
use crate::Image;

/// A part of an image that is encoded in one run.
pub(crate) struct Tile {
    /// Its rows' places in the sequence.
    pub(super) tokens: Range<usize>,
    /// Its rows across and down.
    pub(super) grid: Size,
    pub(super) attention: ImageAttention,
    pub(super) image: Image,
    pub(super) encoding: Arc<Encoding>,
    /// Its place among the image's tiles.
    pub(super) index: usize,
}

impl Tile {
    fn rows(&self) -> Option<&[f32]> {
        self.encoding.tiles[self.index].get().map(Vec::as_slice)
    }
}

/// A sequence's tiles, in order. Clones are cheap.
#[derive(Clone, Default)]
pub(crate) struct Tiles(Arc<[Tile]>);

impl Tiles {
    pub(super) fn new(tiles: Vec<Tile>) -> Self {
        Self(tiles.into())
    }

    /// The tiles that have to be encoded before the sequence can go on from `len` tokens.
    pub(crate) fn unencoded(&self, len: usize) -> impl Iterator<Item = &Tile> {
        self.from(len).iter().filter(|tile| tile.rows().is_none())
    }

    /// The values of the token at `place`, if it is a row of an encoded tile.
    pub(crate) fn row(&self, place: usize) -> Option<&[f32]> {
        let tile = self.at(place)?;
        let rows = tile.rows()?;
        rows.chunks_exact(rows.len() / tile.tokens.len()).nth(place - tile.tokens.start)
    }

    /// The end of what the token at `place` attends to. All of that must be stored by its run.
    pub(crate) fn visible_end(&self, place: usize) -> usize {
        let tile = self.at(place).filter(|tile| tile.attention == ImageAttention::Bidirectional);
        tile.map_or(place + 1, |tile| tile.tokens.end)
    }

    /// The position of the token at `place`: in time, down and across.
    pub(crate) fn position(&self, place: usize) -> [usize; 3] {
        let is_grid = |tile: &&Tile| tile.attention == ImageAttention::Grid;
        let earlier = self.0.iter().take_while(|tile| tile.tokens.end <= place).filter(is_grid);
        let saved: usize = earlier.map(|tile| tile.grid.area() - tile.grid.width.max(tile.grid.height)).sum();
        let Some(tile) = self.at(place).filter(is_grid) else { return [place - saved; 3] };
        let (start, index) = (tile.tokens.start - saved, place - tile.tokens.start);
        [start, start + index / tile.grid.width, start + index % tile.grid.width]
    }

    fn at(&self, place: usize) -> Option<&Tile> {
        self.from(place).first().filter(|tile| tile.tokens.start <= place)
    }

    fn from(&self, place: usize) -> &[Tile] {
        &self.0[self.0.partition_point(|tile| tile.tokens.end <= place)..]
    }
}
