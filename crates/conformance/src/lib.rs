//! A plain interpreter of tensor-ir graphs, and the suite that holds every backend to it.

mod interpreter;

pub use interpreter::Interpreter;
