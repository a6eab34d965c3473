//! The suite passes what is right, and names what is wrong.

use brisq_conformance::{Outcome, Report, check, check_invariance};
use tensor_ir::op::{self, Function, Pairing};
use tensor_ir::{DType, Error, ErrorKind, Op};

use crate::faults::Fault;

/// Every case that matches must fail.
fn catches(filter: &str, fault: Fault) -> Report {
    let report = check(&fault.device(), filter);
    let all_failed = report.cases().all(|(_, outcome)| matches!(outcome, Outcome::Failed(_)));
    assert!(all_failed && report.cases().count() > 0 && !report.passed(), "{filter}: {report}");
    report
}

fn changing(op: fn(Op) -> Op) -> Fault {
    Fault { op: Some(op), ..Fault::default() }
}

#[test]
fn the_interpreter_passes_every_case() {
    let report = check(&Fault::default().device(), "");
    assert!(report.passed_in_full(), "{report}");
    let mut names: Vec<&str> = report.cases().map(|(name, _)| name).collect();
    for dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        assert!(names.contains(&format!("matmul/{dtype}/extremes").as_str()), "{dtype}");
    }
    names.sort_unstable();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "two cases have one name");
}

#[test]
fn the_interpreter_is_invariant() {
    let device = Fault::default().device();
    for filter in ["model/experts/Q1_0", "model/recurrent/Q2_0", "window-5", "bidirectional", "prefix", "conv", "graph"]
    {
        let report = check_invariance(&device, &device, filter);
        assert!(report.passed_in_full(), "{report}");
    }
}

#[test]
fn eight_bit_activations_pass_for_quantized_weights_only() {
    for (group, filter) in [(32, "matmul/Q4_0"), (128, "matmul/Q"), (128, "matmul/IQ1"), (64, "FP4/")] {
        let report = check(&Fault { rounding: Some((group, 127.0)), ..Fault::default() }.device(), filter);
        assert!(report.passed_in_full(), "{report}");
    }
    catches("matmul/F16/67x", Fault { rounding: Some((32, 127.0)), ..Fault::default() });
}

#[test]
fn only_an_npu_may_round_to_f16_and_no_further() {
    let npu = Fault { is_npu: true, ..Fault::default() };
    let to_f16: fn(&mut [f32], _) = |values, _| values.iter_mut().for_each(|value| *value *= 1.0 + 1.0 / 2100.0);
    for filter in ["matmul/F16/67x", "gather/F32/matrix"] {
        assert!(check(&Fault { output: Some(to_f16), ..npu }.device(), filter).passed_in_full());
        catches(filter, Fault { output: Some(to_f16), ..Fault::default() });
        catches(filter, Fault { output: Some(|values, _| values.iter_mut().for_each(|value| *value *= 1.004)), ..npu });
    }
    catches("matmul/F16/67x", Fault { rounding: Some((32, 127.0)), ..npu });
}

#[test]
fn coarser_activations_fail() {
    catches("matmul/Q8_0/67x", Fault { rounding: Some((128, 31.0)), ..Fault::default() });
    catches("matmul/Q1_0/extremes", Fault { rounding: Some((4096, 127.0)), ..Fault::default() });
}

#[test]
fn one_wrong_code_or_scale_fails() {
    let code = Fault { weight: Some(|bytes| bytes[9] ^= 1), ..Fault::default() };
    for filter in ["matmul/Q1_0/67x", "matmul/Q2_0/48x", "/Q4_0/each-weight", "/Q8_0/each-weight", "/Q6_K/each-weight"]
    {
        catches(filter, code);
    }
    catches("gather/Q8_0/", code);
    catches("matmul/Q8_0/67x", Fault { weight: Some(|bytes| bytes[1] ^= 1), ..Fault::default() });
    // As a kernel does that negates codes in eight bits.
    let saturate = |bytes: &mut [u8]| {
        bytes.chunks_mut(34).flat_map(|block| &mut block[2..]).for_each(|code| *code += u8::from(*code == 0x80))
    };
    catches("matmul/Q8_0/extremes", Fault { weight: Some(saturate), ..Fault::default() });
}

#[test]
fn misread_attributes_fail() {
    catches(
        "rope/Adjacent",
        changing(|op| if let Op::Rope(op) = op { op::Rope::new(op.head_dim, Pairing::Halves).into() } else { op }),
    );
    catches("activate/GeluTanh", changing(|_| op::Activate::new(Function::Gelu).into()));
    catches(
        "norm/",
        changing(|op| if let Op::Norm(op) = op { op::Norm::new(op.kind, op.width, 1e-6).into() } else { op }),
    );
    catches("experts/mix", changing(|_| op::MixExperts::new(true).into()));
    let attention = |op| match op {
        Op::Attention(op) => op::Attention::new(op.heads, op.kv_heads, op.scale * 1.1, 0.0).into(),
        op => op,
    };
    for filter in ["softcap", "attention/F16/long-window", "attention/Q8_0/keys", "model/dense/F16"] {
        catches(filter, changing(attention));
    }
    catches("model/dense/Q2_0", changing(|op| if let Op::Gated(_) = op { Op::Mul } else { op }));
}

#[test]
fn lost_state_rows_fail() {
    for filter in ["recurrent/conv", "delta-net/6-over-2", "shared-prefix"] {
        catches(filter, Fault { drops_written_rows: true, ..Fault::default() });
    }
}

#[test]
fn bad_ids_must_fail_cleanly() {
    catches("bad-ids", Fault { result: Some(|_| Ok(())), ..Fault::default() });
    let crash = |result: Result<(), Error>| result.map_err(|_| Error::new(ErrorKind::Failed, "index out of bounds"));
    catches("bad-ids", Fault { result: Some(crash), ..Fault::default() });
}

#[test]
fn a_failure_says_where() {
    let nan = |output: &mut [f32], tokens| {
        if tokens == 3 {
            output[2 * 77 + 5] = f32::NAN;
        }
    };
    let text = catches("scale", Fault { output: Some(nan), ..Fault::default() }).to_string();
    for part in ["FAILED scale: 1 wrong", "NaN", "row 2, column 5", "of 3 tokens", "0 passed, 1 failed"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_last_bit_that_depends_on_the_batch_is_right_but_not_invariant() {
    let nudge = |output: &mut [f32], tokens| {
        if tokens == 1 {
            output[0] = output[0].next_up();
        }
    };
    let device = Fault { output: Some(nudge), ..Fault::default() }.device();
    assert!(check(&device, "norm/Rms").passed());
    assert!(!check_invariance(&device, &device, "norm/Rms").passed());
    assert!(!check_invariance(&Fault::default().device(), &device, "norm/Rms").passed());
}

#[test]
fn a_declined_op_is_no_failure() {
    let report = check(&Fault { declines: &["DeltaNet"], ..Fault::default() }.device(), "bad-ids");
    assert!(report.passed() && !report.passed_in_full());
    assert!(
        report.to_string().contains("unsupported bad-ids/delta-net: the faulty device reference can't run DeltaNet")
    );
    assert!(!check(&Fault::default().device(), "no such case").passed());
}

#[test]
fn a_device_without_the_composite_ops_passes_their_cases() {
    let declines = &["Gated", "ClampedSwiglu", "Rope", "MixExperts", "WeightedSum"];
    let device = Fault { declines, ..Fault::default() }.device();
    for filter in ["gated/", "rope/", "experts/mix", "weighted-sum", "mix-experts", "graph/", "model/experts/Q1_0"] {
        let report = check(&device, filter);
        assert!(report.passed_in_full(), "{filter}: {report}");
    }
}

#[test]
fn a_device_with_only_the_first_releases_ops_runs_the_later_composite_ones() {
    let device = Fault { declines: &["Concat", "WeightedSum", "Clamp", "RoutingWeights"], ..Fault::default() }.device();
    for filter in ["experts/routing", "weighted-sum"] {
        let report = check(&device, filter);
        assert!(report.passed_in_full(), "{filter}: {report}");
    }
}

#[test]
fn an_op_whose_rewrite_is_declined_too_is_refused_under_its_own_name() {
    for (declines, filter, op) in
        [(&["MixExperts", "RoutingWeights"], "experts/mix", "MixExperts"), (&["Rope", "Concat"], "rope/Halves", "Rope")]
    {
        let report = check(&Fault { declines, ..Fault::default() }.device(), filter).to_string();
        assert!(
            report.contains(&format!("unsupported {filter}: the faulty device reference can't run {op}")),
            "{report}"
        );
    }
}
