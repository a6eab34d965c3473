//! What a probe shows of a run.

/// One probed value for the tokens of one run. See `LoadOptions::probe`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reading<'a> {
    /// As the [`Probe`](brisq_models::Probe) says.
    pub name: &'a str,
    /// The values in one vector.
    pub width: usize,
    /// A vector for each token in order, or for each of its experts if they don't share one. The output matrix sees
    /// only the tokens that get logits.
    pub values: &'a [f32],
    /// For experts' matrices: how many there are, and those that each token chose.
    pub experts: Option<(usize, &'a [u32])>,
}
