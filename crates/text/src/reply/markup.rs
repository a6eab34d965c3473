//! How a model writes a reply's parts, for those who hold it to that.

/// What may come in the reply to one prompt, from [`ChatTemplate::markup`](crate::ChatTemplate::markup).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Markup {
    /// Whether reasoning comes first, and how it is marked.
    pub thoughts: Thoughts,
    /// How a tool is called.
    pub calls: CallStyle,
}

/// The reasoning at a reply's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thoughts {
    /// The answer starts at once.
    None,
    /// The model may reason between these markers.
    Optional(&'static str, &'static str),
    /// The prompt has opened the reasoning, which lasts until this marker.
    Open(&'static str),
}

/// The notation for calls that a family of models was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallStyle {
    /// `{"name": "f", "arguments": {…}}` between these markers.
    Json(&'static str, &'static str),
    /// `<function=f><parameter=a>…</parameter></function>` between these markers.
    Xml(&'static str, &'static str),
    /// `{"name": "f", "parameters": {…}}` as the whole answer.
    Bare,
    /// `[TOOL_CALLS]` and a JSON list.
    MistralList,
    /// `[TOOL_CALLS]f[ARGS]{…}`.
    Mistral {
        /// Whether `[CALL_ID]` and an id follow the name.
        has_id: bool,
    },
    /// `call:f{a:1}` between markers.
    Gemma {
        /// What comes before a call.
        open: &'static str,
        /// What comes after it.
        close: &'static str,
        /// What stands around a string.
        quote: &'static str,
    },
    /// A message to `functions.f`. The reply is a series of messages, of which the first may be reasoning.
    Harmony,
}
