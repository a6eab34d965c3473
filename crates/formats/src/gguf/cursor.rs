//! Bounds-checked reading of a header's numbers and strings.

use crate::error::{Error, FETCH_AGAIN};

/// Bounds what a damaged count can make a reader allocate. The largest vocabularies take about 16 MiB.
const MAX_HEADER_BYTES: usize = 256 << 20;

/// A read went past the end of the file, or past the limit on headers.
pub(super) struct Overrun;

/// A number as GGUF stores it.
pub(super) trait Scalar: Copy {
    fn read(bytes: &[u8], big_endian: bool) -> Self;
    fn write(self, out: &mut Vec<u8>);
}

macro_rules! scalars {
    ($($type:ty),*) => {
        $(impl Scalar for $type {
            #[inline]
            fn read(bytes: &[u8], big_endian: bool) -> Self {
                let mut array = [0; size_of::<Self>()];
                array.copy_from_slice(bytes);
                if big_endian { Self::from_be_bytes(array) } else { Self::from_le_bytes(array) }
            }

            fn write(self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
        })*
    };
}

scalars!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Scalar for bool {
    fn read(bytes: &[u8], _big_endian: bool) -> Self {
        bytes[0] != 0
    }

    fn write(self, out: &mut Vec<u8>) {
        out.push(self.into());
    }
}

#[derive(Clone)]
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
    file_len: usize,
    pub(super) big_endian: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(file: &'a [u8]) -> Self {
        Self { rest: &file[..file.len().min(MAX_HEADER_BYTES)], file_len: file.len(), big_endian: false }
    }

    pub(super) fn position(&self) -> usize {
        self.file_len.min(MAX_HEADER_BYTES) - self.rest.len()
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], Overrun> {
        self.rest.split_off(..len).ok_or(Overrun)
    }

    #[inline]
    pub(super) fn scalar<T: Scalar>(&mut self) -> Result<T, Overrun> {
        Ok(T::read(self.take(size_of::<T>())?, self.big_endian))
    }

    /// A 64-bit count, size or offset. One that the host cannot address is too large for any later check.
    #[inline]
    pub(super) fn size(&mut self) -> Result<usize, Overrun> {
        Ok(self.scalar::<u64>()?.try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn scalars<T: Scalar>(&mut self, count: usize) -> Result<Vec<T>, Overrun> {
        let bytes = self.take(count.checked_mul(size_of::<T>()).ok_or(Overrun)?)?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(|bytes| T::read(bytes, self.big_endian)).collect())
    }

    #[inline]
    pub(super) fn string(&mut self) -> Result<&'a [u8], Overrun> {
        let len = self.size()?;
        self.take(len)
    }

    /// The message for an [`Overrun`] while reading `what`.
    pub(super) fn overrun(&self, what: impl std::fmt::Display) -> Error {
        if self.file_len > MAX_HEADER_BYTES {
            return Error::damaged(format_args!("{what} takes the header past {} MiB", MAX_HEADER_BYTES >> 20));
        }
        let len = self.file_len;
        Error::new(format!("the file is truncated or damaged: {what} runs past its end at byte {len}; {FETCH_AGAIN}"))
    }
}
