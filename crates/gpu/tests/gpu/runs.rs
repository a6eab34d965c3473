//! What a run asks of its device.

use std::collections::HashMap;

use brisq_gpu::format::Format;
use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Gpu, Limits};
use tensor_ir::{DType, ErrorKind, Graph, Plugin, Result};

use crate::idle::{CALLS, Idle, RECORDED, compile, open};
use crate::plans::layer;

#[test]
fn a_run_is_one_upload_one_replay_and_one_read() -> Result<()> {
    let (graph, [slots, spans]) = layer(DType::Q4_0)?;
    let mut program = compile(&open(&[]), &graph)?;
    // Only the first run in a class of sizes records anything.
    for (tokens, records) in [(1, true), (1, false), (13, true), (3, true), (16, false), (1, false)] {
        program.set(graph.symbols()[0], tokens)?;
        program.input::<u32>(slots)?.iter_mut().zip(0..).for_each(|(slot, id)| *slot = id);
        program.input::<u32>(spans)?.copy_from_slice(&[0, 0, 1].repeat(tokens));
        CALLS.take();
        program.run()?;
        assert_eq!(CALLS.take(), ["record", "write", "replay", "read"][usize::from(!records)..], "{tokens} tokens");
    }
    Ok(())
}

#[test]
fn a_bad_id_never_reaches_the_device() -> Result<()> {
    let (graph, [_, spans]) = layer(DType::Q4_0)?;
    let mut program = compile(&open(&[]), &graph)?;
    program.set(graph.symbols()[0], 1)?;
    program.input::<u32>(spans)?.copy_from_slice(&[0, 0, 33]);
    CALLS.take();
    assert_eq!(program.run().unwrap_err().kind(), ErrorKind::Invalid);
    assert!(CALLS.take().is_empty());
    Ok(())
}

#[test]
fn a_device_with_wrong_results_steps_aside() {
    let error = Plugin::linked::<Gpu<Idle>>().open(0, &[("self-check", "true")]).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("failed its self-check"), "{error}");
    assert!(error.to_string().contains("wrong, the worst being"), "{error}");
}

#[test]
fn the_check_on_first_use_launches_every_kernel() {
    let mut limits = Limits::default();
    limits.fuses = true;
    // The other types have the same cases.
    let formats = [DType::F16, DType::Q1_0, DType::Q6_K].map(Format::of);
    let mut unchecked = Kernel::all(&limits);
    unchecked.retain(|kernel| kernel.format().is_none() || formats.contains(&kernel.format()));

    let mut launched_by: HashMap<Vec<String>, Vec<Kernel>> = HashMap::new();
    unchecked.retain(|&kernel| {
        let launched = launched_by.entry(brisq_gpu::cases_that_check(kernel)).or_insert_with_key(|filters| {
            RECORDED.take();
            for filter in filters {
                let report = brisq_conformance::check(&open(&[("fuses", "true")]), filter);
                assert!(report.cases().next().is_some(), "no case has {filter} in its name");
            }
            RECORDED.take()
        });
        !launched.contains(&kernel)
    });
    assert!(unchecked.is_empty(), "the check never launches {unchecked:?}");
}

#[test]
fn a_full_device_is_not_blamed_for_failing_its_check() {
    let error = Plugin::linked::<Gpu<Idle>>().open(1, &[("self-check", "true")]).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("too little memory"), "{error}");
}

#[test]
fn a_weight_counts_for_what_a_driver_rounds_it_to() -> Result<()> {
    const KIB: u64 = 1 << 10;
    // Rows of 1 KiB: three buffers of 600 fit in 2 MiB, and the spare bytes push 2,048 over.
    for (rows, expected) in [(600, 2048 * KIB / 3), (1100, 2048 * KIB), (2048, 4096 * KIB), (9000, 10240 * KIB)] {
        let mut graph = Graph::new();
        graph.weight(DType::F32, rows, 256)?;
        assert_eq!(open(&[]).footprint(&graph.tensors().next().unwrap().1)?, expected, "{rows} rows");
    }
    Ok(())
}
