//! The graph's rules, the planner, the ABI and the loader, through the public API.

mod boundary;
mod libraries;
mod loader;
mod planner;
mod rules;
