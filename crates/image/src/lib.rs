//! Image files, and their pixels at the sizes that vision models take.

mod error;
mod file;

pub use error::{Error, Result};
pub use file::Image;
