//! An entry's file: a header, one row of a pool, and a checksum.

use std::io::{self, Read, Write};

use super::Key;

const MAGIC: &[u8; 8] = b"BRISQKV\n";
/// It also goes into every key, so that versions never meet under one name.
pub(super) const VERSION: u32 = 1;

fn header(key: Key, row_bytes: usize) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &key.0, &(row_bytes as u64).to_le_bytes()].concat()
}

pub(super) fn file_len(row_bytes: usize) -> u64 {
    (header(Key::default(), 0).len() + row_bytes + size_of::<u32>()) as u64
}

pub(super) fn write(mut file: impl Write, key: Key, row: &[u8]) -> io::Result<()> {
    file.write_all(&header(key, row.len()))?;
    file.write_all(row)?;
    file.write_all(&crc32fast::hash(row).to_le_bytes())
}

/// Fills `row`, whose length the model decides. No size in the file is trusted.
pub(super) fn read(mut file: impl Read, key: Key, row: &mut [u8]) -> io::Result<()> {
    let invalid = |reason| io::Error::new(io::ErrorKind::InvalidData, reason);
    let expected = header(key, row.len());
    let mut fill = |bytes: &mut [u8]| {
        let is_end = |error: &io::Error| error.kind() == io::ErrorKind::UnexpectedEof;
        file.read_exact(bytes).map_err(|error| if is_end(&error) { invalid("it is truncated") } else { error })
    };
    let mut found = vec![0; expected.len()];
    let mut checksum = [0; 4];
    fill(&mut found)?;
    if found != expected {
        return Err(invalid("its header is damaged, or is of another prompt, model or version"));
    }
    fill(row)?;
    fill(&mut checksum)?;
    if u32::from_le_bytes(checksum) == crc32fast::hash(row) { Ok(()) } else { Err(invalid("its checksum is wrong")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key([7; 32]);

    /// Laid out as the documentation says. The checksum is CRC-32's published check value.
    fn sample() -> Vec<u8> {
        [&b"BRISQKV\n\x01\0\0\0"[..], &[7; 32], b"\x09\0\0\0\0\0\0\0", b"123456789", b"\x26\x39\xF4\xCB"].concat()
    }

    #[test]
    fn the_layout_is_that_of_version_1() {
        let mut file = Vec::new();
        let mut row = [0; 9];
        write(&mut file, KEY, b"123456789").unwrap();
        assert_eq!((file.len() as u64, file), (file_len(9), sample()));
        read(&sample()[..], KEY, &mut row).unwrap();
        assert_eq!(&row, b"123456789");
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        for bit in 0..sample().len() * 8 {
            let mut file = sample();
            assert!(read(&file[..bit / 8], KEY, &mut [0; 9]).is_err());
            file[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&file[..], KEY, &mut [0; 9]).is_err());
        }
    }
}
