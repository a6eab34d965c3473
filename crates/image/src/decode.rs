//! From a file's bytes to the pixels that a viewer shows.

use image::{DynamicImage, ImageFormat};

use crate::file::{decoder, format_of, orientation};
use crate::{Error, Image, Pixels, Result, Size};

impl Pixels {
    /// An image's first frame in 8-bit RGB, turned upright, with white behind whatever is transparent.
    pub fn decode(image: &Image) -> Result<Self> {
        decode(image.bytes()).map_err(|error| error.in_file(image.path()))
    }
}

fn decode(bytes: &[u8]) -> Result<Pixels> {
    if format_of(bytes)? == ImageFormat::Jpeg && !jpeg_is_whole(bytes) {
        return Err(Error::damaged("it ends early"));
    }
    let mut decoder = decoder(bytes)?;
    let orientation = orientation(&mut decoder);
    let mut image = DynamicImage::from_decoder(decoder).map_err(Error::damaged)?;
    image.apply_orientation(orientation);
    let size = Size::new(image.width() as usize, image.height() as usize);
    let rgb = if image.color().has_alpha() {
        image.into_rgba8().as_chunks().0.iter().flat_map(|&pixel| over_white(pixel)).collect()
    } else {
        image.into_rgb8().into_raw()
    };
    Ok(Pixels::new(size, rgb))
}

fn over_white([red, green, blue, alpha]: [u8; 4]) -> [u8; 3] {
    [red, green, blue].map(|value| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8)
}

/// The decoder would make up the missing part. A thumbnail has an end marker of its own, so the search starts at the
/// image's first scan.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
    let mut rest = &bytes[2..];
    while let &[0xFF, marker, high, low, ..] = rest {
        let skipped = match marker {
            START_OF_SCAN => break,
            0xFF => 1,
            _ => 2 + usize::from(u16::from_be_bytes([high, low])),
        };
        rest = rest.get(skipped..).unwrap_or_default();
    }
    rest.windows(2).rev().any(|pair| pair == END_OF_IMAGE)
}
