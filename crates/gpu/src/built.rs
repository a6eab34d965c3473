//! The kernels that a device has built.

use std::collections::{HashMap, HashSet};

use tensor_ir::Result;

use crate::Device;
use crate::kernel::Kernel;
use crate::self_check::Subject;

pub(crate) struct Kernels<D: Device> {
    built: HashMap<Kernel, D::Built>,
    /// Whether every kernel is a plain one.
    all_plain: bool,
    /// Those whose kernels are plain ones.
    plain: HashSet<Subject>,
}

impl<D: Device> Kernels<D> {
    pub(crate) fn new(all_plain: bool) -> Self {
        Self { built: HashMap::new(), all_plain, plain: HashSet::new() }
    }

    /// It must come before any of the subject's kernels is built.
    pub(crate) fn keep_plain(&mut self, subject: Subject) {
        self.plain.insert(subject);
    }

    /// Builds a kernel, unless it is there.
    pub(crate) fn build(&mut self, device: &mut D, kernel: Kernel) -> Result<()> {
        if !self.built.contains_key(&kernel) {
            let is_plain =
                self.all_plain || Subject::of_kernel(kernel).is_some_and(|subject| self.plain.contains(&subject));
            let built = if is_plain { device.build_plain(kernel) } else { device.build(kernel) }?;
            self.built.insert(kernel, built);
        }
        Ok(())
    }

    /// A kernel that has been built.
    pub(crate) fn get(&self, kernel: Kernel) -> &D::Built {
        &self.built[&kernel]
    }
}
