//! A quick check of a device's results, since the backend has never run on one.

use brisq_gpu::KernelCache;
use tensor_ir::{Error, Result};

/// Small whole decoders, with each form of weight.
const CASES: [&str; 4] = ["model/dense/F16", "model/dense/Q8_0", "model/dense/Q4_0", "model/dense/Q2_0"];

/// Fails if the results are wrong. A pass is remembered for this identity.
pub(crate) fn on_first_use(identity: &str, index: usize, options: &[(&str, &str)]) -> Result<()> {
    let (cache, key) = (KernelCache::new("ascend"), ["self-check", identity]);
    if cache.get(&key).is_some() {
        return Ok(());
    }
    log::info!("ascend: checking the NPU's results, once");
    let twin = crate::plugin().open(index, &[options, &[("self-check", "false")]].concat())?;
    let mut reports = CASES.iter().map(|case| brisq_conformance::check(&twin, case));
    if let Some(report) = reports.find(|report| !report.passed_in_full()) {
        return Err(Error::unsupported(format!(
            "{twin} failed its self-check, so it isn't used ({}); source CANN's set_env.sh, or try the backend \
             options graphs=false, fused=false and quantized=false",
            report.to_string().lines().next().unwrap_or_default()
        )));
    }
    cache.put(&key, &[]);
    Ok(())
}
