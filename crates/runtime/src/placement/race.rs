//! Whether an integrated GPU is faster than the CPU. The two share their memory's bandwidth, and either can win, so
//! they are timed against each other once.

use brisq_conformance::speed::{self, Size, Work, Workload};
use brisq_gpu::KernelCache;
use tensor_ir::{DType, ErrorKind};

use super::DeviceOptions;
use crate::open::OpenDevice;
use crate::{Device, Result};

/// A type of two bits, and the most used one of four.
const TYPES: [DType; 2] = [DType::Q2_0, DType::Q4_K];
/// The devices are judged on a request with this many tokens in its prompt and in its reply.
const PROMPT_TOKENS: f64 = 1000.0;
const REPLY_TOKENS: f64 = 200.0;
/// Enough tokens for a GPU to reach its speed, and few enough for a phone's CPU to take under a second.
const TIMED_BATCH: usize = 128;

/// How many times as fast as the CPU the GPU is. The answer is remembered for these devices and options.
pub(super) fn speedup(gpu: &Device, cpu: &Device, options: &DeviceOptions) -> Result<f64> {
    let cache = KernelCache::new(gpu.backend);
    let backend_options = options.for_backend(false);
    let described_options = format!("{backend_options:?}");
    let key = ["against the CPU", &gpu.name, &cpu.name, &described_options];
    if let Some(bytes) = cache.get(&key).and_then(|bytes| bytes.try_into().ok()) {
        return Ok(f64::from_le_bytes(bytes));
    }

    log::info!("timing {gpu} ({}) against the CPU, once", gpu.name);
    let open_gpu = OpenDevice::get(gpu, backend_options.clone())?;
    let open_cpu = OpenDevice::get(cpu, backend_options)?;
    let race = || {
        let mut product: f64 = 1.0;
        for dtype in TYPES {
            let on_gpu = match request_seconds(&open_gpu.handle, dtype) {
                // A type that fails the GPU's check would run on the CPU either way.
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                outcome => outcome?,
            };
            product *= request_seconds(&open_cpu.handle, dtype)? / on_gpu;
        }
        Ok(product.powf(1.0 / TYPES.len() as f64))
    };
    let speedup = cache.attempt(&key, "timing it", race).map_err(|error| crate::Error::from(error).about(gpu))?;
    cache.put(&key, &speedup.to_le_bytes());
    Ok(speedup)
}

/// The time that one matrix takes in a request.
fn request_seconds(device: &tensor_ir::Device, dtype: DType) -> tensor_ir::Result<f64> {
    let seconds_per_token = |tokens: usize| {
        let timing = speed::measure(device, Workload::new(Work::MatMul(dtype), tokens), Size::Real)?;
        tensor_ir::Result::Ok(timing.seconds / tokens as f64)
    };
    Ok(PROMPT_TOKENS * seconds_per_token(TIMED_BATCH)? + REPLY_TOKENS * seconds_per_token(1)?)
}
