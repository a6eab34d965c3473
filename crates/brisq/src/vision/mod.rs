//! Images: their place in a prompt, and their encoding, a tile at a time.

mod encodings;
mod shown;
mod tile;

use std::sync::Arc;

use brisq_image::{Pixels, Size};
use brisq_models::{EncoderGraph, Projector};
use tensor_ir::DeviceKind;

use self::encodings::Encoding;
pub(crate) use self::encodings::{Encodings, is_image};
pub(crate) use self::shown::Shown;
pub(crate) use self::tile::{Tile, Tiles};
use crate::placement::{Devices, Pipeline};
use crate::{Error, Image, Result};

/// A model's projector, or why it takes no images.
pub(crate) type Sight = Result<Arc<Projector>>;

pub(crate) struct Vision {
    sight: Sight,
    devices: Devices,
    is_rounded: bool,
    /// It is put on the device for the first image.
    encoder: Option<(EncoderGraph, Pipeline)>,
}

/// The resized tiles of the image that is being encoded.
pub(crate) struct Cut {
    encoding: Arc<Encoding>,
    tiles: Vec<Pixels>,
}

pub(crate) fn size_of(image: &Image) -> Size {
    Size::new(image.width(), image.height())
}

/// Whether the encoder's matrices become Q8_0. Even on request only a processor gains from that.
pub(crate) fn is_rounded(device: DeviceKind, options: &crate::LoadOptions) -> bool {
    device == DeviceKind::Cpu && !options.exact_projector
}

impl Vision {
    pub(crate) fn new(sight: Sight, devices: Devices, is_rounded: bool) -> Self {
        Self { sight, devices, is_rounded, encoder: None }
    }

    /// Puts the encoder on its device before any image arrives. A failure is left for the first image to report.
    pub(crate) fn preload(&mut self) {
        if let Ok(projector) = &self.sight {
            self.encoder = crate::load::place_encoder(projector, self.is_rounded, &self.devices).ok();
        }
    }

    /// Does the next piece of work for a tile, and says whether that encoded it. The first piece for an image leaves
    /// its tiles in `cut`.
    pub(crate) fn advance(&mut self, tile: &Tile, cut: &mut Option<Cut>) -> Result<bool> {
        let projector = self.sight.clone()?;
        let Some(Cut { tiles, .. }) = cut.as_ref().filter(|cut| Arc::ptr_eq(&cut.encoding, &tile.encoding)) else {
            *cut =
                Some(Cut { encoding: Arc::clone(&tile.encoding), tiles: projector.cut(&Pixels::decode(&tile.image)?) });
            return Ok(false);
        };
        let (graph, program) = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(crate::load::place_encoder(&projector, self.is_rounded, &self.devices)?),
        };
        graph.feed(program, &tiles[tile.index])?;
        program.run()?;
        let rows: &[f32] = program.output(graph.rows)?;
        if !rows.iter().all(|value| value.is_finite()) {
            return Err(
                Error::model("it gives values that are not numbers; download it again").in_file(projector.path())
            );
        }
        tile.encoding.tiles[tile.index].get_or_init(|| rows.to_vec());
        Ok(true)
    }
}
