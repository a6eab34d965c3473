use brisq_formats::{Source, Tensor};
use brisq_tools::{OutType, convert};
use tensor_ir::DType::{self, *};

use crate::{dtypes, model, run, values};

fn converted(source: &Source, out_type: &str) -> Source {
    run(|output, on_event| convert(source, output, out_type.parse()?, on_event)).unwrap().model
}

fn imported(dtype: DType) -> Source {
    let names = ["token_embd.weight", "blk.0.ffn_gate_inp.weight", "blk.0.ffn_up_exps.bias"];
    model(dtype, &names.map(|name| (name, [64, 2].as_slice())))
}

#[test]
fn matrices_get_the_type_and_the_rest_become_f32() {
    for (stored, out_type, expected, file_type) in [
        (BF16, "auto", BF16, 32),
        (F16, "auto", F16, 1),
        (F32, "AUTO", F16, 1),
        (BF16, "f32", F32, 0),
        (BF16, "F16", F16, 1),
        (F16, "q8_0", Q8_0, 7),
    ] {
        let output = converted(&imported(stored), out_type);
        assert_eq!(dtypes(&output), [expected, F32, F32]);
        assert_eq!(output.metadata.require::<u32>("general.file_type").unwrap(), file_type);
    }
}

#[test]
fn widening_keeps_every_value() {
    let input = model(BF16, &[("blk.0.ffn_up.weight", &[333, 111])]);
    let all_values = |source: &Source| values(source.tensor("blk.0.ffn_up.weight").unwrap());
    assert_eq!(all_values(&converted(&input, "f32")), all_values(&input));
}

#[test]
fn mxfp4_experts_stay_as_published() {
    let mut input = imported(BF16);
    input.insert("blk.0.ffn_up_exps.weight", Tensor::from_bytes(MXFP4, &[32, 2, 2], vec![120; 68]).unwrap());
    let output = converted(&input, "f16");
    assert_eq!(dtypes(&output), [F16, F32, F32, MXFP4]);
    assert_eq!(output.metadata.require::<u32>("general.file_type").unwrap(), 38);
}

#[test]
fn an_unknown_type_lists_the_choices() {
    assert!("q4_0".parse::<OutType>().unwrap_err().to_string().ends_with("auto, f32, f16, bf16, q8_0"));
}
