//! The library through its public API, on the reference models.

mod batching;
mod device;
#[cfg(feature = "grammar")]
mod grammars;
mod loading;
mod prefixes;
mod reference;
mod replies;
mod speculation;
mod support;
