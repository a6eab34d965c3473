//! Image files, and their pixels at the sizes that vision models take.

mod decode;
mod error;
mod file;
mod pixels;
mod resize;

pub use error::{Error, Result};
pub use file::Image;
pub use pixels::{Pixels, Size};
pub use resize::Filter;
