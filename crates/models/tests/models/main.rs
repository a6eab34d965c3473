//! Whole models on the interpreter, against transformers' logits.

mod adapters;
mod damaged;
mod harness;
mod reference;
mod rotated;
mod variants;
