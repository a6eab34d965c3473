//! The check of a device's results on first use, for backends that have never run on real hardware.
//!
//! It has two parts, which both run conformance cases on a second opening of the device:
//! - When a device is opened, small decoders check what every model needs. If they fail, the device is opened again
//!   with each [`Device::plainer_option`] in turn, and is refused when none is left.
//! - When a type of weight, or a head of another width or type, is first asked about, its own kernels are checked. If
//!   they fail, those of [`Device::build_plain`] are tried, and if they fail too, only what needs them is refused.

mod record;
mod subject;

use std::cell::RefCell;
use std::collections::HashMap;

use tensor_ir::{DeviceKind, Error, ErrorKind, Plugin, Result};

pub use self::record::check_once;
use self::record::{Twin, compare};
pub(crate) use self::subject::Subject;
use crate::kernel::Kernel;
use crate::{Device, Gpu, option};

/// Decoders that between them use nearly every kernel but those of one type; heads as wide as a real model's; and
/// the kernels that are left.
const COMMON_CASES: [&str; 11] = [
    "model/dense/F32",
    "model/experts/F32",
    "model/recurrent/F32",
    "attention/F16/9-over-3-of-64",
    "attention/F16/4-over-2-of-128",
    "attention/F16/rising-scores",
    "fused/attention/F16/10-heads-of-128",
    "fused/rotated/F32/5120",
    "hadamard",
    "transpose",
    "graph/selected-rows",
];
/// Only a quantized decoder has its norms and attention round their results. One is enough, so that a fault in a
/// single type doesn't count against the device.
const ROUNDING_DECODERS: [&str; 3] = ["model/dense/Q8_0", "model/dense/Q4_0", "model/dense/Q1_0"];

/// Which of a device's kernels give right results for a [`Subject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Usual,
    Plain,
}

/// The checks of one open device.
pub(crate) struct SelfCheck {
    /// Nothing if the device is trusted.
    twin: Option<Twin>,
    /// Whether the device has plain kernels beside its usual ones.
    has_plain: bool,
    verdicts: RefCell<HashMap<Subject, Result<Verdict>>>,
}

impl SelfCheck {
    /// Opens a device with the first options with which its results are right.
    pub(crate) fn open<D: Device>(index: usize, options: &[(&str, &str)]) -> Result<(D, Self)> {
        let asked = option::<bool>(options, "self-check", "true or false")?;
        let mut options = options.to_vec();
        let mut device = D::open(index, &options)?;
        if !asked.unwrap_or_else(|| !D::PROVEN && !is_software::<D>(index)) {
            return Ok((device, Self { twin: None, has_plain: false, verdicts: RefCell::default() }));
        }
        let mut added = Vec::new();
        let twin = loop {
            let twin = Twin::new(Plugin::linked::<Gpu<D>>(), index, &options, &device.identity(), asked.is_some());
            let Err(error) = twin.check("the device", check_common) else { break twin };
            let plainer = device.plainer_option().filter(|plainer| !options.ends_with(&[*plainer]));
            let Some((name, value)) = plainer.filter(|_| error.kind() != ErrorKind::OutOfMemory) else {
                return Err(error);
            };
            log::info!("trying {name}={value}, after this: {error}");
            added.push(format!("{name}={value}"));
            options.push((name, value));
            drop(device);
            device = D::open(index, &options)?;
        };
        if !added.is_empty() {
            let added = added.join(" and ");
            log::warn!("{}: the fastest kernels failed the self-check, so it runs with {added}", twin.backend());
        }
        let has_plain = device.plainer_option().is_some();
        Ok((device, Self { twin: Some(twin), has_plain, verdicts: RefCell::default() }))
    }

    /// Which kernels a subject is to have. Fails if none of the device's are right.
    pub(crate) fn verdict(&self, subject: Subject) -> Result<Verdict> {
        let Some(twin) = &self.twin else { return Ok(Verdict::Usual) };
        let known = self.verdicts.borrow().get(&subject).cloned();
        let verdict = known.unwrap_or_else(|| self.check(twin, subject));
        // Lack of memory passes, so the next question checks again.
        if verdict.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            return verdict;
        }
        self.verdicts.borrow_mut().insert(subject, verdict.clone());
        verdict.map_err(|fault| {
            let advice = "update the driver, or let the CPU take them";
            Error::unsupported(format!("{} failed the self-check; {advice} ({fault})", subject.name()))
        })
    }

    fn check(&self, twin: &Twin, subject: Subject) -> Result<Verdict> {
        let name = subject.name();
        let check = |twin: &Twin| twin.check(&name, |device| compare(device, &subject.cases()));
        match check(twin) {
            Ok(()) => Ok(Verdict::Usual),
            Err(fault) if self.has_plain && fault.kind() != ErrorKind::OutOfMemory => {
                log::info!("trying plain kernels for {name}, after this: {fault}");
                check(&twin.with_plain_kernels())?;
                let backend = twin.backend();
                log::warn!("{backend}: {name} failed the self-check with the fastest kernels, and get plain ones");
                Ok(Verdict::Plain)
            }
            Err(fault) => Err(fault),
        }
    }
}

/// The filters of the conformance cases that a device passes before it is trusted with a kernel.
pub fn cases_that_check(kernel: Kernel) -> Vec<String> {
    match Subject::of_kernel(kernel) {
        Some(subject) => subject.cases(),
        None => COMMON_CASES.map(String::from).into(),
    }
}

fn is_software<D: Device>(index: usize) -> bool {
    D::devices().is_ok_and(|all| all.get(index).is_some_and(|info| info.kind == DeviceKind::Software))
}

fn check_common(device: &tensor_ir::Device) -> Result<()> {
    let check = || {
        compare(device, &COMMON_CASES)?;
        let [first, others @ ..] = ROUNDING_DECODERS;
        let outcome = compare(device, &[first]);
        if outcome.is_err() && others.iter().any(|other| compare(device, &[other]).is_ok()) {
            return Ok(());
        }
        outcome
    };
    check().map_err(|fault| record::refusal(device, &fault))
}
