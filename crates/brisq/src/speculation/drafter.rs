//! Guesses from a smaller model.

use brisq_runtime::{Namespace, Network, Tiles, check_tokens, common_prefix};

use super::Draft;
use crate::sampling::Scratch;
use crate::{ErrorKind, Input, Result};

pub(crate) struct Drafter {
    pub(crate) network: Network,
    /// What one of its tokens costs, as a share of one of the main model's.
    pub(super) cost: f32,
    scratch: Scratch,
}

impl Drafter {
    pub(crate) fn new(network: Network, cost: f32) -> Self {
        Self { network, cost, scratch: Scratch::default() }
    }

    /// Catches up with `tokens`, and takes its likeliest `count` tokens after them.
    pub(super) fn propose(
        &mut self,
        draft: &mut Draft,
        tokens: &[u32],
        namespace: &Namespace,
        count: usize,
    ) -> Result<()> {
        let Self { network, scratch, .. } = self;
        let reusable = &tokens[..tokens.len() - 1];
        let sequence = match draft.sequence {
            Some(sequence) => sequence,
            None => {
                let hit = network.cache.find(reusable, namespace, network.needs_long_rope(tokens.len()));
                *draft.sequence.insert(network.cache.open(hit, namespace.clone())?)
            }
        };
        network.cache.truncate(sequence, common_prefix(&network.cache.sequence(sequence).tokens, reusable))?;
        let new = &tokens[network.cache.len(sequence)..];
        if check_tokens(new, network.vocab_size()).is_err() {
            return Ok(());
        }
        let mut guess = Ok(None);
        let input = Input::new(0, new).with_last_logits();
        match network.evaluate(&[sequence], &[input], &mut |_, _, logits| guess = scratch.likeliest(logits)) {
            Err(error) if error.kind() == ErrorKind::ContextExceeded => return Ok(()),
            outcome => outcome?,
        }
        // Windows don't slide past guesses, so that wrong ones can be cut off.
        while let Some(token) = guess? {
            draft.tokens.push(token);
            if draft.tokens.len() == count || !network.cache.reserve(sequence, 1)? {
                break;
            }
            network.add(sequence, [token], 0..1, Tiles::default());
            network.run()?;
            network.cache.commit(sequence, &[token]);
            guess = scratch.likeliest(network.logits(0)?);
        }
        Ok(())
    }
}
