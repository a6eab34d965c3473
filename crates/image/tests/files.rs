//! Image files as people have them, and their pixels at other sizes.

use std::io::Cursor;

use brisq_image::{Filter, Image, Pixels, Size};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, Rgb, Rgba};

fn file(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn decode(bytes: Vec<u8>) -> brisq_image::Result<Pixels> {
    Pixels::decode(&Image::from_bytes(bytes)?)
}

fn pattern(width: u32, height: u32) -> image::RgbImage {
    ImageBuffer::from_fn(width, height, |x, y| Rgb([0, 1, 2].map(|c| ((x * 37 + y * 91 + c * 53) * (x + y + 1)) as u8)))
}

#[test]
fn every_kind_of_pixel_becomes_the_colour_that_a_viewer_shows() {
    let (red, veil) = (Rgb([200_u8, 0, 0]), Rgba([0_u8, 100, 255, 51]));
    for (bytes, expected) in [
        (file(ImageBuffer::from_pixel(9, 9, red), ImageFormat::Gif), red.0),
        (file(ImageBuffer::from_pixel(9, 9, red), ImageFormat::WebP), red.0),
        (file(ImageBuffer::from_pixel(9, 9, Luma([128_u8])), ImageFormat::Jpeg), [128; 3]),
        (file(ImageBuffer::from_pixel(9, 9, Luma([0x4040_u16])), ImageFormat::Png), [0x40; 3]),
        (file(ImageBuffer::from_pixel(9, 9, veil), ImageFormat::Png), [204, 224, 255]),
        (file(ImageBuffer::from_pixel(9, 9, Rgba([0_u16; 4])), ImageFormat::Png), [255; 3]),
    ] {
        assert_eq!(decode(bytes).unwrap().rgb(), expected.repeat(81));
    }
}

#[test]
fn a_photo_is_turned_upright() {
    // One tag, which says that the stored left side is the top.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let (stored, mut bytes) = (ImageBuffer::from_fn(16, 8, |x, _| Luma([if x < 8 { 0_u8 } else { 255 }])), Vec::new());
    let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 100);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    encoder.encode_image(&stored).unwrap();

    let image = Image::from_bytes(bytes).unwrap();
    assert_eq!((image.width(), image.height()), (8, 16));
    assert_eq!(Pixels::decode(&image).unwrap().rgb(), [[0; 192], [255; 192]].concat());
}

#[test]
fn what_is_no_usable_image_is_refused_from_its_header() {
    let mut huge = file(pattern(4, 4), ImageFormat::Gif);
    huge[6..10].copy_from_slice(&[0x20, 0x4E, 0x10, 0x27]);
    for (bytes, cause) in [
        (&huge[..], "20000 x 10000 pixels, and the limit is 134217728"),
        (b"", "empty"),
        (b"<html>", "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC"),
        (b"\x89PNG\r\n\x1a\n", "damaged"),
    ] {
        let error = Image::from_bytes(bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(Image::open("missing.png").unwrap_err().to_string().starts_with("missing.png: no such file"));
    assert!(Image::open(".").unwrap_err().to_string().contains("a folder"));
}

#[test]
fn a_damaged_file_never_panics_and_half_of_one_is_refused() {
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif] {
        let bytes = file(pattern(24, 24), format);
        assert!(decode(bytes[..bytes.len() * 3 / 4].to_vec()).is_err(), "{format:?}");
        for place in (0..bytes.len()).step_by(13) {
            let mut changed = bytes.clone();
            changed[place] ^= 1 << (place % 3);
            if let Ok(image) = Image::from_bytes(changed) {
                let size = Size::new(image.width(), image.height());
                assert!(Pixels::decode(&image).map_or(true, |pixels| pixels.size() == size));
            }
        }
    }
}

/// The sums are those of Pillow 12's `Image.resize`.
#[test]
fn resizing_gives_pillows_bytes() {
    let source = decode(file(pattern(23, 17), ImageFormat::Png)).unwrap();
    let checksum =
        |pixels: Pixels| (1..).zip(pixels.rgb()).map(|(place, &value)| place * u64::from(value)).sum::<u64>();
    for (filter, expected) in [
        (Filter::Bilinear, [44998941, 12816781, 294848]),
        (Filter::Bicubic, [44985813, 12827235, 294972]),
        (Filter::Lanczos, [44973082, 12810953, 295276]),
    ] {
        let sizes = [Size::new(7, 40), Size::new(50, 3), Size::new(23, 1)];
        assert_eq!(sizes.map(|size| checksum(source.resized(size, filter))), expected, "{filter:?}");
    }
}
