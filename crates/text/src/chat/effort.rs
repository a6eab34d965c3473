//! Finding the reasoning effort that a template takes in place of one that it refuses.

use serde_json::Value as Json;

use super::limits::PROBE_FUEL;
use super::message::Arguments;
use super::{ChatOptions, ChatTemplate, Message};

/// The template's variable.
pub(super) const EFFORT: &str = "reasoning_effort";
/// The efforts that APIs name, from the least to the most.
const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

impl ChatOptions {
    /// The place in [`LEVELS`] of the effort that is asked for.
    fn effort(&self) -> Option<usize> {
        let effort = self.kwargs.get(EFFORT).and_then(Json::as_str)?;
        LEVELS.iter().position(|&level| level == effort)
    }

    /// Whether the effort, if one is named, is more than none.
    pub(super) fn asks_for_effort(&self) -> Option<bool> {
        self.effort().map(|level| level > 0)
    }
}

impl ChatTemplate {
    /// The options with the nearest effort that the template takes, or `None` if they can stay as they are. Of two that
    /// are as near, the higher is taken.
    pub(super) fn with_nearest_effort(&self, options: &ChatOptions) -> Option<ChatOptions> {
        let asked = options.effort()?;
        let taken = self.efforts.get_or_init(|| (0..LEVELS.len()).filter(|&level| self.takes(level)).collect());
        if asked == 0 && !taken.is_empty() && !taken.contains(&0) {
            let mut options = options.clone();
            options.thinking = options.thinking();
            options.kwargs.remove(EFFORT);
            return Some(options);
        }
        // A little effort is never rounded down to none.
        let candidates = taken.iter().rev().filter(|&&level| level > 0 || asked == 0);
        let nearest = *candidates.min_by_key(|level| level.abs_diff(asked))?;
        if nearest == asked {
            return None;
        }
        let mut options = options.clone();
        options.kwargs.insert(EFFORT.into(), LEVELS[nearest].into());
        Some(options)
    }

    fn takes(&self, level: usize) -> bool {
        let mut options = ChatOptions::default();
        options.kwargs.insert(EFFORT.into(), LEVELS[level].into());
        self.run(&[Message::user("?")], &options, self.content(None), Arguments::Parsed, PROBE_FUEL).is_ok()
    }
}
