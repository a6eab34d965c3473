//! What GGUF's names for tensors say.

/// The `N` of a model's `blk.N.…`, or of a projector's `v.blk.N.…`.
///
/// ```
/// let names = ["blk.12.attn_q.weight", "v.blk.3.ffn_up.bias", "blk.x.attn_q.weight", "output.weight"];
/// assert_eq!(names.map(brisq_formats::layer_of), [Some(12), Some(3), None, None]);
/// ```
pub fn layer_of(name: &str) -> Option<usize> {
    name.split_once("blk.")?.1.split_once('.')?.0.parse().ok()
}
