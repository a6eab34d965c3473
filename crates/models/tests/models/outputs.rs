//! A graph's named outputs.

use brisq_models::{GraphOptions, ModelGraph};

use crate::harness::{Answer, TOLERANCE, floats, interpreter, open, relative_error, run_with, testdata};

#[test]
fn hidden_states_leave_the_graph_together_with_the_logits() {
    let source = open("qwen2");
    let answer = Answer::read(&testdata("qwen2.logits.safetensors"));
    let mut options = GraphOptions::default();
    options.hidden_states = true;
    let names = [ModelGraph::LOGITS, ModelGraph::HIDDEN_STATES];
    let [logits, states] = run_with(&interpreter(), &source, options, &answer.tokens, |_| true, names);
    assert!(relative_error(&logits, &answer.logits) < TOLERANCE);

    // This model's output matrix is its embedding, so that must take the states to transformers' logits.
    let embedding = source.tensor("token_embd.weight").unwrap();
    let matrix = floats(embedding);
    let mut products = Vec::new();
    for state in states.chunks(embedding.row_len()) {
        for row in matrix.chunks(embedding.row_len()) {
            products.push(state.iter().zip(row).map(|(a, b)| a * b).sum());
        }
    }
    assert!(relative_error(&products, &answer.logits) < TOLERANCE);
}

#[test]
fn a_graph_has_only_the_outputs_that_were_asked_for() {
    let names = |options: &GraphOptions| {
        let model = brisq_models::build(&open("llama"), options).unwrap();
        assert_eq!(model.graph.outputs(), [model.main_output]);
        model.graph.named_outputs().map(|(name, _)| name.to_owned()).collect::<Vec<_>>()
    };
    let mut options = GraphOptions::default();
    assert_eq!(names(&options), [ModelGraph::LOGITS]);
    options.skip_logits = true;
    assert_eq!(names(&options), [ModelGraph::HIDDEN_STATES]);
}
