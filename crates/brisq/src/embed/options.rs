//! What may differ from one call of an embedder to the next.

use brisq_runtime::ensure;

use crate::{Error, Result};

/// How texts are embedded. Start from the default, then set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// Cuts the end off a text that is longer than the window. Otherwise that is an error. Of a query and a
    /// document, the longer one is cut first.
    pub truncate: bool,
    /// How vectors are scaled.
    pub normalization: Normalization,
    /// Keeps only the first numbers of each vector, before it is scaled. Matryoshka models are trained for that.
    pub dimensions: Option<usize>,
    /// Which of the model's own prompts goes before each text, such as `query`. The default is the model's.
    pub prompt_name: Option<String>,
}

impl EmbedOptions {
    pub(super) fn check(&self, most: usize) -> Result<()> {
        let dimensions = self.dimensions.unwrap_or(most);
        ensure!((1..=most).contains(&dimensions), "this model gives 1 to {most} dimensions, not {dimensions}");
        if let Normalization::Norm(p) = self.normalization {
            ensure!(p >= 1.0, "a norm's exponent must be 1 or more, not {p}");
        }
        Ok(())
    }
}

/// How a vector is scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Normalization {
    /// To a length of one, unless the model's sentence-transformers settings leave that out.
    #[default]
    Model,
    /// Not at all.
    None,
    /// So that its p-norm is one, for this p: 2 is the usual length, and 1 the sum of magnitudes.
    Norm(f32),
    /// So that its largest magnitude is 32,760, which fits a 16-bit integer.
    Int16,
}

impl Normalization {
    /// The meaning of a value of llama.cpp's `--embd-normalize`.
    pub fn from_llama_cpp(code: i32) -> Result<Self> {
        match code {
            -1 => Ok(Self::None),
            0 => Ok(Self::Int16),
            1.. => Ok(Self::Norm(code as f32)),
            _ => {
                Err(Error::invalid(format!("there is no normalisation {code}; use -1 for none, or 2 for unit length")))
            }
        }
    }

    pub(super) fn apply(self, values: &mut [f32], model_normalizes: bool) {
        let magnitudes = || values.iter().map(|&value| f64::from(value.abs()));
        let largest = magnitudes().fold(0.0, f64::max);
        // The values are divided by the largest first, so that their powers can't overflow.
        let norm = |p: f64| largest * magnitudes().map(|value| (value / largest).powf(p)).sum::<f64>().powf(p.recip());
        let divisor = match self {
            _ if largest == 0.0 => return,
            Self::Model if model_normalizes => norm(2.0),
            Self::Model | Self::None => return,
            Self::Norm(p) => norm(p.into()),
            Self::Int16 => largest / 32_760.0,
        };
        for value in values {
            *value = (f64::from(*value) / divisor) as f32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_llama_cpps_codes_scales_as_it_says() {
        let cases = [(-1, [3.0, -4.0]), (0, [24_570.0, -32_760.0]), (1, [3.0 / 7.0, -4.0 / 7.0]), (2, [0.6, -0.8])];
        for (code, expected) in cases.into_iter().chain([(i32::MAX, [0.75, -1.0])]) {
            let mut values = [3.0, -4.0];
            let mut zeros = [0.0; 2];
            Normalization::from_llama_cpp(code).unwrap().apply(&mut values, false);
            Normalization::from_llama_cpp(code).unwrap().apply(&mut zeros, false);
            assert_eq!((values, zeros), (expected, [0.0; 2]), "{code}");
        }
        assert!(Normalization::from_llama_cpp(-2).is_err());
    }
}
