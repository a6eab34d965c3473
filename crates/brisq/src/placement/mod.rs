//! Putting a graph on one device or several.
//!
//! [`Devices`] are those that the options allow. A [`Plan`] gives each as many layers as fit, and a node goes to the
//! next device where its own can't run it. [`install`] cuts the graph accordingly, uploads and compiles.

mod assign;
mod cut;
mod devices;
mod install;
mod pipeline;
mod plan;
mod residency;

pub(crate) use devices::Devices;
pub(crate) use install::{Installed, Origin, install};
pub(crate) use pipeline::Pipeline;
pub(crate) use plan::{Needs, Plan, Share, Wishes};
