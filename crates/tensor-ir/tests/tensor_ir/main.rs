//! The graph's rules, the planner, the ABI and the loader, through the public API.

mod boundary;
#[cfg(unix)]
mod first_abi;
mod libraries;
mod loader;
mod planner;
mod rules;
mod subgraph;
