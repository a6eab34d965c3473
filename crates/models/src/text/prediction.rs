//! A prediction layer (MTP), which guesses the token after next from a token and the model's state before it.
//!
//! The layer is in the graph twice. The model's own run stores the layer's key and value for each token, in the pages
//! of the other layers, so they are reused, paused and saved with those. The graph's last nodes are the whole layer for
//! one token. They share only weights and those pools with the rest, and run apart from it.

use tensor_ir::{DType, Op, Value};

use super::output::gather_output_rows;
use super::{LayerCache, TextBuilder};
use crate::builder::{Qkv, Rope};
use crate::{Prediction, Result};

/// The parts of an architecture's prediction layer.
pub(crate) struct PredictionLayer {
    /// Makes the rope, outside any layer.
    pub(crate) rope: fn(&mut TextBuilder) -> Result<Rope>,
    /// Goes from a token's embedding and the state before that token to the layer's input.
    pub(crate) join: fn(&mut TextBuilder, Value, Value) -> Result<Value>,
    /// Goes from that input to the keys and values. The queries aren't used.
    pub(crate) keys_and_values: fn(&mut TextBuilder, Value, Rope) -> Result<Qkv>,
    /// Goes from that input to the state for the next guess, and to the input of the output matrix.
    pub(crate) rest: fn(&mut TextBuilder, Value, Rope, LayerCache) -> Result<[Value; 2]>,
}

impl TextBuilder<'_> {
    /// Whether the graph is to have a prediction layer.
    pub(crate) fn predicts(&self) -> bool {
        self.state.options.prediction
    }

    /// Ends a decoder with its logits, and adds its prediction layer. `states` is what that layer takes of each token,
    /// and `head` goes from there to the input of the output matrix.
    pub(crate) fn logits_and_prediction(
        &mut self,
        states: Value,
        head: fn(&mut TextBuilder, Value) -> Result<Value>,
        layer: &PredictionLayer,
    ) -> Result<Value> {
        let embeddings = self.state.first_input.expect("the layers are built before the logits");
        let rope = (layer.rope)(self)?;
        self.layer = Some(self.layer_count());
        let previous = self.combine_recent(states, "nextn.previous", &[1.0, 0.0])?;
        let x = (layer.join)(self, embeddings, previous)?;
        let qkv = (layer.keys_and_values)(self, x, rope)?;
        let cache = self.new_cache(qkv.heads, None, false)?;
        self.store(cache, qkv)?;
        self.layer = None;

        let states = gather_output_rows(self, states)?;
        self.output("prediction_states", states)?;
        let x = head(self, states)?;
        let logits = self.scaled_logits(x, 1.0)?;
        self.state.prediction = Some(self.guess(states, cache, layer)?);
        Ok(logits)
    }

    /// Normalises a token's embedding and a state, and projects them together.
    pub(crate) fn join_with_embedding(&mut self, embedding: Value, state: Value) -> Result<Value> {
        let width = self.width();
        let all = self.cols(state);
        let embedding = self.rms_norm(embedding, "nextn.enorm")?;
        let state = self.rms_norm_in_parts(state, all / width, "nextn.hnorm")?;
        if all == width {
            return self.project_pair(embedding, state);
        }
        // With hyper-connections, each stream is joined with the embedding on its own.
        let first = self.slice(state, all, 0, width)?;
        let mut streams = self.project_pair(embedding, first)?;
        for start in (width..all).step_by(width) {
            let stream = self.slice(state, all, start, width)?;
            let stream = self.project_pair(embedding, stream)?;
            streams = self.op(Op::Concat, &[streams, stream])?;
        }
        Ok(streams)
    }

    fn project_pair(&mut self, embedding: Value, state: Value) -> Result<Value> {
        let pair = self.op(Op::Concat, &[embedding, state])?;
        self.linear_out(pair, "nextn.eh_proj")
    }

    /// Builds the layer for one token, with inputs of its own.
    fn guess(&mut self, main_states: Value, cache: LayerCache, layer: &PredictionLayer) -> Result<Prediction> {
        let main_tokens = self.state.tokens;
        let main_positions = self.state.positions;
        let tokens = self.symbol(1)?;
        self.state.tokens = tokens;
        let token_id = self.token_input(1)?;
        let position = self.token_input(self.cols(main_positions))?;
        self.state.positions = position;
        let state = self.input(DType::F32, tokens, self.cols(main_states))?;
        let attention = self.new_kv_group(None)?;
        let own_cache = cache.in_group(self.state.kv_groups.len());
        self.state.kv_groups.push(attention);

        let width = self.width();
        let vocabulary = self.state.description.vocabulary;
        let rope = (layer.rope)(self)?;
        let table = self.own_or_shared("nextn.embed_tokens", "token_embd");
        let embedding = self.embedding(token_id, &table, width, vocabulary)?;
        self.layer = Some(self.layer_count());
        let x = (layer.join)(self, embedding, state)?;
        let [next_state, x] = (layer.rest)(self, x, rope, own_cache)?;
        self.layer = None;
        let output = if self.has("output.weight") { "output" } else { "token_embd" };
        let matrix = self.own_or_shared("nextn.shared_head_head", output);
        let logits = self.tied_linear(x, &matrix, "output", vocabulary)?;
        self.output("predicted_state", next_state)?;
        self.output("predicted_logits", logits)?;

        self.state.tokens = main_tokens;
        self.state.positions = main_positions;
        let attention = self.state.kv_groups.pop().expect("it was added above");
        let group = cache.group;
        Ok(Prediction { main_states, tokens, token_id, position, state, group, attention, next_state, logits })
    }

    /// The full name of the prediction layer's own module if the file has it, or else that of the model's.
    fn own_or_shared(&self, own: &str, shared: &str) -> String {
        let own = format!("blk.{}.{own}", self.layer_count());
        if self.has(&format!("{own}.weight")) { own } else { shared.to_owned() }
    }

    /// Applies the prediction layer's last norm, which is the model's if it has none of its own.
    pub(crate) fn prediction_norm(&mut self, x: Value) -> Result<Value> {
        let layer = self.layer.take();
        let name = self.own_or_shared("nextn.shared_head_norm", "output_norm");
        let normed = self.rms_norm(x, &name);
        self.layer = layer;
        normed
    }
}
