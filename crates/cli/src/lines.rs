//! A file or a pipe of any length, read line by line as its bytes arrive.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::stdin::Waiting;
use crate::text::{self, PROMPT_LIMIT};

const READ_BYTES: usize = 64 << 10;

/// Reads UTF-8, or UTF-16 with a byte-order mark, with LF, CRLF or CR between lines.
pub(crate) struct Lines {
    source: Box<dyn Read>,
    name: String,
    /// Only until the first line has arrived. Pauses after that are part of a stream.
    unread_path: Option<PathBuf>,
    /// Bytes that are read, and are in no finished line yet.
    pending: Vec<u8>,
    /// How many of them are known to hold no line break.
    searched: usize,
    encoding: Option<Encoding>,
    finished_lines: usize,
    follows_cr: bool,
    has_ended: bool,
}

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

pub(crate) struct Line {
    /// From one.
    pub(crate) number: usize,
    pub(crate) text: String,
}

impl Lines {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (source, name) = text::open(path)?;
        Ok(Self { unread_path: Some(path.into()), ..Self::new(source, name) })
    }

    fn new(source: Box<dyn Read>, name: String) -> Self {
        Self {
            source,
            name,
            unread_path: None,
            pending: Vec::new(),
            searched: 0,
            encoding: None,
            finished_lines: 0,
            follows_cr: false,
            has_ended: false,
        }
    }

    /// The file's name, for messages.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The lines that have arrived, waiting only while there is none. At the end there are none.
    pub(crate) fn next_lines(&mut self) -> Result<Vec<Line>> {
        let _waiting = self.unread_path.take().and_then(|path| Waiting::on(&path));
        let mut lines = Vec::new();
        while lines.is_empty() && !self.has_ended {
            self.read().with_context(|| self.name.clone())?;
            self.cut(&mut lines).with_context(|| format!("{}, line {}", self.name, self.finished_lines + 1))?;
        }
        Ok(lines)
    }

    fn read(&mut self) -> Result<()> {
        let mut buffer = [0; READ_BYTES];
        match self.source.read(&mut buffer) {
            Ok(0) => self.has_ended = true,
            Ok(count) => self.pending.extend(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(text::unreadable(error)),
        }
        self.encoding = self.encoding.or(match self.pending[..] {
            [] | [0xFE | 0xFF] if !self.has_ended => None,
            _ => Some(text::utf16_order(&self.pending).map_or(Encoding::Utf8, Encoding::Utf16)),
        });
        Ok(())
    }

    fn cut(&mut self, lines: &mut Vec<Line>) -> Result<()> {
        let Some(encoding) = self.encoding else { return Ok(()) };
        let (pending, width, mut start) = (std::mem::take(&mut self.pending), encoding.unit_bytes(), 0);
        while let Some(unit) = pending.get(self.searched..self.searched + width).map(|bytes| encoding.unit(bytes)) {
            let [is_cr, is_lf] = [b'\r', b'\n'].map(|byte| unit == u16::from(byte));
            ensure!(unit != 0, "it holds zero bytes, which text doesn't; save it as UTF-8 text");
            if is_cr || is_lf && !self.follows_cr {
                lines.push(self.finish_line(encoding, &pending[start..self.searched])?);
            }
            (self.searched, self.follows_cr) = (self.searched + width, is_cr);
            if is_cr || is_lf {
                start = self.searched;
            }
        }
        if self.has_ended && start < pending.len() {
            lines.push(self.finish_line(encoding, &pending[start..])?);
        }
        (self.pending, self.searched) = (pending, self.searched - start);
        self.pending.drain(..start);
        ensure!(
            self.pending.len() as u64 <= PROMPT_LIMIT,
            "it is over the limit of {} MiB; split it",
            PROMPT_LIMIT >> 20
        );
        Ok(())
    }

    fn finish_line(&mut self, encoding: Encoding, bytes: &[u8]) -> Result<Line> {
        let text = match encoding {
            Encoding::Utf8 => str::from_utf8(bytes).ok().context("it is not UTF-8; save it as UTF-8 text")?.to_owned(),
            Encoding::Utf16(unit) => brisq_formats::decode_utf16(bytes, unit)?,
        };
        self.finished_lines += 1;
        // Files that were joined have a mark at the start of each.
        Ok(Line { number: self.finished_lines, text: text.trim_start_matches('\u{FEFF}').to_owned() })
    }
}

impl Encoding {
    fn unit_bytes(self) -> usize {
        if matches!(self, Self::Utf8) { 1 } else { 2 }
    }

    fn unit(self, bytes: &[u8]) -> u16 {
        if let Self::Utf16(unit) = self { unit([bytes[0], bytes[1]]) } else { bytes[0].into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives at most this many bytes at a time, as a pipe may.
    struct Drip(io::Cursor<Vec<u8>>, usize);

    impl Read for Drip {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..self.1])
        }
    }

    fn read_all(bytes: &[u8], step: usize) -> Result<Vec<(usize, String)>> {
        let (mut lines, mut all) =
            (Lines::new(Box::new(Drip(io::Cursor::new(bytes.into()), step)), "f".into()), Vec::new());
        loop {
            match lines.next_lines()? {
                more if more.is_empty() => return Ok(all),
                more => all.extend(more.into_iter().map(|line| (line.number, line.text))),
            }
        }
    }

    #[test]
    fn lines_are_the_same_however_they_were_saved_and_arrive() {
        // In UTF-16, the last character has the bytes of CR and LF.
        let expected = [(1, "é🙂".to_owned()), (2, String::new()), (3, "\u{D0A}".into())];
        for (line_break, end) in [("\n", "\n"), ("\r\n", "\r\n"), ("\r", "\r"), ("\r\n", "")] {
            let text = format!("\u{FEFF}é🙂{line_break}{line_break}\u{D0A}{end}");
            let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
            for saved in [Vec::from(&*text), text[3..].into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                (1..20).for_each(|step| assert_eq!(read_all(&saved, step).unwrap(), expected, "{saved:?} by {step}"));
            }
        }
    }

    #[test]
    fn damage_is_reported_with_its_line() {
        for (damaged, cause) in
            [(&b"a\nb\xE9"[..], "line 2: it is not UTF-8"), (b"a\0", "zero"), (b"\xFF\xFEa", "UTF-16")]
        {
            assert!(format!("{:#}", read_all(damaged, 3).unwrap_err()).contains(cause), "{cause}");
        }
    }
}
