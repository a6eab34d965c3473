//! An image as its file holds it, with its header checked.

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use image::metadata::Orientation;
use image::{ImageDecoder, ImageFormat, ImageReader};

use crate::{Error, Result};

const FORMATS: &str = "PNG, JPEG, WebP or GIF";
/// Enough of a file to tell its format.
const SIGNATURE_BYTES: u64 = 32;

/// A PNG, JPEG, WebP or GIF image. It is decoded only when a model needs it, and clones share its bytes.
#[derive(Clone)]
pub struct Image(Arc<Inner>);

struct Inner {
    bytes: Vec<u8>,
    path: Option<PathBuf>,
    width: usize,
    height: usize,
}

impl Image {
    /// The most pixels of an image: those of 16,384 × 8,192.
    pub const MAX_PIXELS: usize = 1 << 27;
    /// The most pixels along either side.
    pub const MAX_SIDE: usize = 65_535;
    /// The most bytes of its file: 256 MiB.
    pub const MAX_BYTES: usize = 1 << 28;

    /// Reads a file, and checks its header and the limits.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        read(path).and_then(|bytes| Self::new(bytes, Some(path))).map_err(|error| error.in_file(Some(path)))
    }

    /// Takes a file's content, and checks its header and the limits.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new(bytes.into(), None)
    }

    fn new(bytes: Vec<u8>, path: Option<&Path>) -> Result<Self> {
        check_len(bytes.len() as u64)?;
        let (width, height) = upright_size(&mut decoder(&bytes)?);
        if width == 0 || height == 0 {
            return Err(Error::damaged("it has no pixels"));
        }
        if width.saturating_mul(height) > Self::MAX_PIXELS || width.max(height) > Self::MAX_SIDE {
            let (all, side) = (Self::MAX_PIXELS, Self::MAX_SIDE);
            return Err(Error::new(format!(
                "the image has {width} x {height} pixels, and the limit is {all} in all and {side} a side; \
                 scale it down"
            )));
        }
        Ok(Self(Arc::new(Inner { bytes, path: path.map(Path::to_owned), width, height })))
    }

    /// The file's content.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// The pixels across, once the image is turned as its EXIF data says.
    pub fn width(&self) -> usize {
        self.0.width
    }

    /// The pixels down, likewise.
    pub fn height(&self) -> usize {
        self.0.height
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }
}

/// Images are equal if their bytes are.
impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.bytes() == other.bytes()
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Image");
        fields.field("path", &self.path()).field("width", &self.width()).field("height", &self.height());
        fields.finish_non_exhaustive()
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Error::new("no such file; check the path"),
        _ if path.is_dir() => Error::new(format!("this is a folder; name a {FORMATS} file")),
        _ => Error::new(format!("cannot read it: {error}")),
    };
    let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&file).take(SIGNATURE_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    format_of(&bytes)?;
    check_len(file.metadata().map_err(unreadable)?.len())?;
    // A pipe tells no length.
    file.take(Image::MAX_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

fn check_len(len: u64) -> Result<()> {
    if len > Image::MAX_BYTES as u64 {
        return Err(Error::new(format!("the image takes over {} MiB; scale it down", Image::MAX_BYTES >> 20)));
    }
    Ok(())
}

pub(crate) fn format_of(bytes: &[u8]) -> Result<ImageFormat> {
    let other = |name: &str| format!("the image format {name} is not supported; save it as {FORMATS}");
    Err(Error::new(match (image::guess_format(bytes), bytes.get(4..12)) {
        (Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP | ImageFormat::Gif)), _) => {
            return Ok(format);
        }
        (Ok(format @ (ImageFormat::Avif | ImageFormat::Bmp | ImageFormat::Tiff)), _) => {
            other(&format!("{format:?}").to_uppercase())
        }
        (_, Some(b"ftypheic" | b"ftypheix" | b"ftypmif1")) => other("HEIC"),
        _ if bytes.is_empty() => format!("the image is empty; give a {FORMATS} file"),
        _ => format!("this is not an image; give a {FORMATS} file"),
    }))
}

/// A decoder that has read the header.
pub(crate) fn decoder(bytes: &[u8]) -> Result<impl ImageDecoder> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format_of(bytes)?);
    let mut limits = image::Limits::default();
    // Four channels of 16 bits.
    limits.max_alloc = Some(Image::MAX_PIXELS as u64 * 8);
    reader.limits(limits);
    reader.into_decoder().map_err(Error::damaged)
}

/// Damaged EXIF data is common, and counts as none.
pub(crate) fn orientation(decoder: &mut impl ImageDecoder) -> Orientation {
    decoder.orientation().unwrap_or(Orientation::NoTransforms)
}

fn upright_size(decoder: &mut impl ImageDecoder) -> (usize, usize) {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let (width, height) = decoder.dimensions();
    match orientation(decoder) {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => (height as usize, width as usize),
        _ => (width as usize, height as usize),
    }
}
