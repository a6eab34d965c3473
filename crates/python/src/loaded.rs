//! What both kinds of model tell of themselves.

use brisq::{EncodeOptions, Tokenizer};
use pyo3::prelude::*;

use crate::errors::invalid;

#[pyclass(frozen, subclass)]
pub(crate) struct Loaded {
    #[pyo3(get)]
    pub(crate) device: String,
    #[pyo3(get)]
    pub(crate) context: usize,
    pub(crate) tokenizer: Tokenizer,
}

#[pymethods]
impl Loaded {
    fn tokenize(&self, py: Python<'_>, text: &str, add_special: bool, parse_special: bool) -> Vec<u32> {
        py.detach(|| self.tokenizer.encode(text, EncodeOptions::new(add_special, parse_special)))
    }

    fn detokenize(&self, tokens: Vec<i64>) -> PyResult<String> {
        let size = self.tokenizer.vocab_size();
        let check = |token: i64| {
            let known = u32::try_from(token).ok().filter(|&token| (token as usize) < size);
            known.ok_or_else(|| invalid(format_args!("there is no token {token}; the model has {size}")))
        };
        Ok(self.tokenizer.decode(&tokens.into_iter().map(check).collect::<PyResult<Vec<_>>>()?))
    }
}
