//! The crate as its users see it.

mod chat;
mod fit;
mod histories;
mod images;
mod import;
mod llama_cpp;
mod named;
mod reply;
mod stop;
mod support;
mod tokenizer;
