//! Sharing the host's memory out among a model's KV cache and its weights.
//!
//! When not everything fits, the KV cache comes first, since it can't be read again. Then come the matrices that each
//! token needs, and the experts get what is left.

use tensor_ir::PAGE_TOKENS;

use super::budget::{MAX_CONTEXT, USEFUL_CONTEXT, longest_context, usable_context};
use super::{ModelOptions, UnplacedModel};
use crate::DeviceOptions;
use crate::cache::{ALWAYS_KEPT, SPARE_CHECKPOINTS};
use crate::placement::{PROCESS_BYTES, Residency, WeightSizes};

/// The tokenizer, the sampler and a grammar's view of the vocabulary take about this for each token.
const BYTES_PER_TOKEN: u64 = 256;
/// The least and the most memory for weights that are read and not kept.
const LEAST_TRANSIT: u64 = 16 << 20;
const MOST_TRANSIT: u64 = 256 << 20;
/// A default context shrinks as far as this, if that keeps the matrices that each token needs in memory.
const SHORT_CONTEXT: usize = 1024;

/// What the host's memory has to hold, beside a KV cache.
#[derive(Clone, Copy)]
pub(super) struct HostBudget {
    pub(super) free: u64,
    /// Whether `free` is what a memory limit leaves. Otherwise other programs want some of it too.
    pub(super) is_limit: bool,
    /// All that can't stay in a file.
    pub(super) fixed: u64,
    /// The weights that can.
    pub(super) pageable: WeightSizes,
}

/// How a model would use the host's memory, if all of it ran on the CPU.
#[derive(Clone, Copy, Debug)]
pub struct HostEstimate {
    /// The tokens that it is for.
    pub context: usize,
    /// The weights.
    pub weights: u64,
    /// The KV cache and the recurrent states, once the context is full.
    pub cache: u64,
    /// The values within a run.
    pub working: u64,
    /// The weights that are experts in the model's file.
    pub experts: u64,
    /// What a memory limit counts besides the weights, the KV cache and the working memory.
    pub overhead: u64,
    /// The weights that the memory limit leaves in their file.
    pub on_disk: u64,
    /// The lowest memory limit at which it loads.
    pub least_limit: u64,
}

impl HostBudget {
    /// The memory with which all matrices are kept.
    pub(super) fn whole(&self) -> u64 {
        self.fixed + self.pageable.shared + self.pageable.experts
    }

    /// The least memory with which the model runs.
    pub(super) fn least(&self) -> u64 {
        self.whole().min(self.fixed + LEAST_TRANSIT)
    }

    /// The most that a KV cache may take. `useful` is the size of one that is worth slow weights.
    pub(super) fn cache_room(&self, useful: u64) -> u64 {
        // A dense model is many times slower from its file, so that takes a limit, or too little memory for any use.
        let stays_whole =
            !self.is_limit && self.pageable.experts == 0 && self.whole().saturating_add(useful) <= self.free;
        self.free.saturating_sub(if stays_whole { self.whole() } else { self.least() })
    }

    /// The context for a user who has given none.
    pub(super) fn default_context(&self, wanted: usize, cache_bytes: &dyn Fn(usize) -> u64) -> usize {
        let longest = |bytes| longest_context(wanted, bytes, cache_bytes);
        let useful = wanted.min(USEFUL_CONTEXT);
        let beside_all = self.free.saturating_sub(self.whole());
        if longest(beside_all) >= useful {
            return longest(beside_all / 8 * 7).max(useful);
        }
        let beside_shared = self.free.saturating_sub(self.whole().min(self.least() + self.pageable.shared));
        if longest(beside_shared) >= wanted.min(SHORT_CONTEXT) {
            return longest(beside_shared / 8).max(longest(beside_shared).min(useful));
        }
        longest(self.free.saturating_sub(self.least()) / 2).min(useful)
    }

    /// What the weights get beside a KV cache of this size, or nothing if they all fit.
    pub(super) fn shortage(&self, cache_bytes: u64) -> Option<Residency> {
        let WeightSizes { shared, experts, .. } = self.pageable;
        let spare = self.free.saturating_sub(self.fixed).saturating_sub(cache_bytes);
        if spare >= shared + experts {
            return None;
        }
        let transit_bytes = (spare / 32).clamp(LEAST_TRANSIT, MOST_TRANSIT);
        let for_weights = spare.saturating_sub(transit_bytes);
        // Under a limit, this only covers the ends of the backend's blocks of memory.
        let headroom = if self.is_limit { spare / 128 } else { self.free / 8 };
        let shared_bytes = if for_weights >= shared { shared } else { for_weights.saturating_sub(headroom) };
        let expert_bytes = for_weights.saturating_sub(shared).saturating_sub(headroom);
        let expert_share = expert_bytes as f64 / experts.max(1) as f64;
        Some(Residency { shared_bytes, expert_share, transit_bytes, avoids_mapping: true })
    }
}

impl UnplacedModel<'_> {
    /// Tells how the model and its draft model would use the host's memory, without reading their weights. With no
    /// context in its options, that is for the one which the memory limit would give it, or else for its full one.
    pub fn estimate_on_cpu(&self, draft: Option<&Self>, options: &DeviceOptions) -> HostEstimate {
        let models = || std::iter::once(self).chain(draft);
        let sizes = WeightSizes::of(&self.outline.graph, &self.outline.weights);
        let mut overhead = self.overhead(&sizes, options) + self.projector_bytes;
        let mut pageable = sizes;
        if let Some(draft) = draft {
            let sizes = WeightSizes::of(&draft.outline.graph, &draft.outline.weights);
            overhead += draft.overhead(&sizes, options);
            pageable.tables += sizes.tables;
        }
        if !options.mmap {
            pageable = WeightSizes::default();
        } else if options.mlock {
            pageable.tables = 0;
        }
        let weights: u64 = models().map(Self::weight_bytes).sum();
        let working: u64 = models().map(Self::working_bytes).sum();
        let unpageable = weights - pageable.shared - pageable.experts - pageable.tables;
        let budget = HostBudget {
            free: options.memory_limit.unwrap_or(u64::MAX).saturating_sub(PROCESS_BYTES),
            is_limit: true,
            fixed: unpageable + working + overhead,
            pageable,
        };
        let trained = self.description().trained_context;
        let cache_bytes = |context| models().map(|model| model.cache_bytes(context)).fold(0, u64::saturating_add);
        let default_context = || match options.memory_limit {
            Some(_) => usable_context(budget.default_context(trained, &cache_bytes), trained),
            None => trained,
        };
        let context = self.options.context.unwrap_or_else(default_context);
        let cache = cache_bytes(context);
        let residency = options.memory_limit.map(|_| budget.shortage(cache).unwrap_or(Residency::whole(true)));
        HostEstimate {
            context,
            weights,
            cache,
            working,
            experts: sizes.experts,
            overhead: PROCESS_BYTES + overhead + residency.map_or(0, |residency| residency.transit_bytes),
            on_disk: residency.map_or(0, |residency| residency.on_disk(&pageable)),
            least_limit: (PROCESS_BYTES + budget.least()).saturating_add(cache),
        }
    }

    /// What the model takes on a CPU that holds weights of these sizes, besides them, its KV cache and its working
    /// memory.
    pub(super) fn overhead(&self, sizes: &WeightSizes, options: &DeviceOptions) -> u64 {
        // Fused ops and prepared activations take more working memory than the graph shows.
        let mut bytes = self.description().vocabulary as u64 * BYTES_PER_TOKEN + self.working_bytes / 2 + sizes.padding;
        bytes = bytes.saturating_add(self.checkpoint_bytes()).saturating_add(self.reserved_bytes);
        // An uploaded weight is held twice while it is repacked.
        if options.memory_limit.is_some() && (options.mlock || !options.mmap) {
            bytes += sizes.largest;
        }
        // A recurrent state is copied before guesses.
        if self.options.speculates {
            bytes += (self.description().recurrent_bytes * self.options.sequences) as u64;
        }
        bytes
    }

    /// The most that the prefix cache's copies of sliding windows and recurrent states take on the heap.
    fn checkpoint_bytes(&self) -> u64 {
        let ModelOptions { context, sequences, prefix_cache_bytes, .. } = self.options;
        let longest = context.unwrap_or(self.description().trained_context).min(MAX_CONTEXT);
        let mut each = self.description().recurrent_bytes as u64;
        for group in &self.outline.kv_groups {
            let Some(window) = group.window.filter(|&window| window < longest) else { continue };
            let page_bytes: usize = group.pools.iter().map(|&pool| self.outline.graph.ty(pool).row_bytes()).sum();
            each = each.saturating_add((window.div_ceil(PAGE_TOKENS) as u64 + 1).saturating_mul(page_bytes as u64));
        }
        if each == 0 || prefix_cache_bytes == 0 {
            return 0;
        }
        let kept = (prefix_cache_bytes / each).clamp(ALWAYS_KEPT as u64, (sequences + SPARE_CHECKPOINTS) as u64);
        // A new one is made before an old one is dropped.
        each.saturating_mul(kept + 1)
    }
}
