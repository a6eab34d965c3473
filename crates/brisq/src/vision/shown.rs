//! The images of a prompt, from the request to their places among its tokens.

use std::sync::Arc;

use brisq_image::Size;
use brisq_models::{ImageAttention, Projector};
use brisq_text::ImageTokens;

use super::{Encoding, Encodings, Tile, Tiles, is_image, size_of};
use crate::cache::Scope;
use crate::{Image, Result};

pub(crate) struct Shown {
    pub(crate) tokens: ImageTokens,
    image: Image,
    encoding: Arc<Encoding>,
    grids: Vec<Size>,
    attention: ImageAttention,
}

impl Shown {
    /// Recognises an image, or gives it a token that no other has had.
    pub(crate) fn new(image: &Image, projector: &Projector, known: &Encodings, scope: &Scope) -> Result<Self> {
        let grids = projector.tiles(size_of(image));
        let encoding = known.find(image, scope, grids.len())?;
        let tokens = projector.tokens(size_of(image), encoding.token);
        Ok(Self { tokens, image: image.clone(), encoding, grids, attention: projector.attention() })
    }

    /// Finds the tiles of `images` in a prompt that was made with their tokens.
    pub(crate) fn locate(images: &[Self], prompt: &[u32]) -> Tiles {
        let next_row = |from: usize| (from..prompt.len()).find(|&place| is_image(prompt[place]));
        let owner = |place: usize| images.iter().find(|shown| shown.encoding.token == prompt[place]);
        let (mut tiles, mut end) = (Vec::new(), 0);
        while let Some(&Self { ref image, ref encoding, ref grids, attention, .. }) = next_row(end).and_then(owner) {
            for (index, &grid) in grids.iter().enumerate() {
                let start = next_row(end).expect("the prompt has all of an image's rows");
                end = start + grid.area();
                let (image, encoding) = (image.clone(), Arc::clone(encoding));
                tiles.push(Tile { tokens: start..end, grid, attention, image, encoding, index });
            }
        }
        Tiles::new(tiles)
    }
}
