//! A file or a pipe of any length, read line by line as its bytes arrive.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brisq_formats::TextDecoder;

use crate::stdin::Waiting;
use crate::text::{self, PROMPT_LIMIT};

const READ_BYTES: usize = 64 << 10;

/// Reads UTF-8, or UTF-16 with a byte-order mark, with LF, CRLF or CR between lines.
pub(crate) struct Lines {
    source: Box<dyn Read>,
    name: String,
    /// Only until the first line has arrived. Pauses after that are part of a stream.
    unread_path: Option<PathBuf>,
    decoder: TextDecoder,
    /// The start of a line whose end hasn't arrived.
    partial: String,
    finished_lines: usize,
    /// Whether the last character was CR, so that an LF after it ends no line.
    follows_cr: bool,
    has_ended: bool,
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
            decoder: TextDecoder::default(),
            partial: String::new(),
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
        let mut buffer = [0; READ_BYTES];
        while lines.is_empty() && !self.has_ended {
            let count = match self.source.read(&mut buffer) {
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(text::unreadable(error).context(self.name.clone())),
            };
            self.has_ended = count == 0;
            self.split(&buffer[..count], &mut lines)
                .with_context(|| format!("{}, line {}", self.name, self.finished_lines + 1))?;
        }
        Ok(lines)
    }

    /// Adds the lines that `bytes` finish to `lines`.
    fn split(&mut self, bytes: &[u8], lines: &mut Vec<Line>) -> Result<()> {
        let mut text = String::new();
        let decoded = self.decoder.push(bytes, self.has_ended, &mut text);
        for character in text.chars() {
            match character {
                '\n' if self.follows_cr => {}
                '\n' | '\r' => lines.push(self.finish_line()),
                _ => self.partial.push(character),
            }
            self.follows_cr = character == '\r';
        }
        // The lines before a fault are counted first, so that the error names the right one.
        decoded?;
        let limit = PROMPT_LIMIT >> 20;
        ensure!(self.partial.len() as u64 <= PROMPT_LIMIT, "it is over the limit of {limit} MiB; split it");
        if self.has_ended && !self.partial.is_empty() {
            lines.push(self.finish_line());
        }
        Ok(())
    }

    fn finish_line(&mut self) -> Line {
        self.finished_lines += 1;
        // Files that were joined have a byte-order mark at the start of each.
        let text = self.partial.trim_start_matches('\u{FEFF}').to_owned();
        self.partial.clear();
        Line { number: self.finished_lines, text }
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
        let mut lines = Lines::new(Box::new(Drip(io::Cursor::new(bytes.into()), step)), "f".into());
        let mut all = Vec::new();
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
                for step in 1..20 {
                    assert_eq!(read_all(&saved, step).unwrap(), expected, "{saved:?} by {step}");
                }
            }
        }
    }

    #[test]
    fn a_short_first_line_is_given_before_more_arrives() {
        let (reader, mut writer) = io::pipe().unwrap();
        io::Write::write_all(&mut writer, b"a\n").unwrap();
        assert_eq!(Lines::new(Box::new(reader), "f".into()).next_lines().unwrap()[0].text, "a");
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
