//! GGUF files put together from the specification, with no check and no help from the writer under test.

use brisq_formats::{Result, Source, open_gguf};

#[derive(Clone, Default)]
pub(crate) struct RawGguf {
    big_endian: bool,
    keys: Vec<Vec<u8>>,
    entries: Vec<Vec<u8>>,
    data: Vec<u8>,
}

impl RawGguf {
    pub(crate) fn big_endian() -> Self {
        Self { big_endian: true, ..Self::default() }
    }

    fn number(&self, value: u64, width: usize) -> Vec<u8> {
        if self.big_endian { value.to_be_bytes()[8 - width..].to_vec() } else { value.to_le_bytes()[..width].to_vec() }
    }

    fn string(&self, text: &[u8]) -> Vec<u8> {
        [&self.number(text.len() as u64, 8), text].concat()
    }

    pub(crate) fn key(mut self, key: &str, value_type: u64, value: &[u8]) -> Self {
        self.keys.push([&self.string(key.as_bytes()), &self.number(value_type, 4), value].concat());
        self
    }

    pub(crate) fn u32(self, key: &str, value: u64) -> Self {
        let value = self.number(value, 4);
        self.key(key, 4, &value)
    }

    pub(crate) fn array(self, key: &str, item_type: u64, count: u64, items: &[u8]) -> Self {
        let value = [&self.number(item_type, 4), &self.number(count, 8), items].concat();
        self.key(key, 9, &value)
    }

    pub(crate) fn strings(self, key: &str, items: &[&[u8]]) -> Self {
        let bytes: Vec<u8> = items.iter().flat_map(|item| self.string(item)).collect();
        self.array(key, 8, items.len() as u64, &bytes)
    }

    /// Describes a tensor, and adds no data.
    pub(crate) fn entry(mut self, name: &str, dims: &[u64], type_id: u64, offset: u64) -> Self {
        let mut entry = [self.string(name.as_bytes()), self.number(dims.len() as u64, 4)].concat();
        entry.extend(dims.iter().flat_map(|&dim| self.number(dim, 8)));
        entry.extend([self.number(type_id, 4), self.number(offset, 8)].concat());
        self.entries.push(entry);
        self
    }

    pub(crate) fn tensor(mut self, name: &str, dims: &[u64], type_id: u64, data: &[u8]) -> Self {
        let offset = self.data.len() as u64;
        self.data.extend(data);
        pad(&mut self.data);
        self.entry(name, dims, type_id, offset)
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let counts = [self.entries.len(), self.keys.len()].map(|count| self.number(count as u64, 8)).concat();
        let mut file =
            [b"GGUF".to_vec(), self.number(3, 4), counts, self.keys.concat(), self.entries.concat()].concat();
        if !self.entries.is_empty() {
            pad(&mut file);
        }
        file.extend(&self.data);
        file
    }

    pub(crate) fn open(&self) -> Result<Source> {
        open_bytes(&self.bytes())
    }
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(32), 0);
}

/// Opens `bytes` as a file named `model.gguf`.
pub(crate) fn open_bytes(bytes: &[u8]) -> Result<Source> {
    open_gguf(crate::files(&[("model.gguf", bytes)]).path().join("model.gguf"))
}
