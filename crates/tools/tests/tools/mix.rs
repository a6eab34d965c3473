//! The mixes against the sizes that `llama-quantize --dry-run` gives.

use brisq_formats::{Source, Tensor};
use brisq_tools::{QuantizeOptions, tensor_types};
use tensor_ir::DType::{self, *};

/// SmolLM2-1.7B with no weights to read, and its layers in the order of their names.
fn shapes(key_heads: u32) -> Source {
    let mut source = Source::new("shapes.gguf");
    source.metadata.set("general.architecture", "llama");
    for (key, count) in [("block_count", 24), ("attention.head_count", 32), ("attention.head_count_kv", key_heads)] {
        source.metadata.set(format!("llama.{key}"), count);
    }
    let mut dims = vec![("token_embd".into(), [2048, 49152]), ("output_norm".into(), [2048, 1])];
    for layer in 0..24 {
        let square = ["attn_q", "attn_k", "attn_v", "attn_output"].map(|name| (name, [2048, 2048]));
        let wide = [("ffn_gate", [2048, 8192]), ("ffn_up", [2048, 8192]), ("ffn_down", [8192, 2048])];
        let norms = [("attn_norm", [2048, 1]), ("ffn_norm", [2048, 1])];
        dims.extend(
            square.into_iter().chain(wide).chain(norms).map(|(name, dims)| (format!("blk.{layer}.{name}"), dims)),
        );
    }
    dims.sort();
    for (name, dims) in dims {
        source.insert(format!("{name}.weight"), Tensor::lazy(F16, &dims, || unreachable!()).unwrap());
    }
    source
}

fn type_of(source: &Source, file_type: &str, options: &QuantizeOptions, name: &str) -> DType {
    let types = tensor_types(source, file_type.parse().unwrap(), options).unwrap();
    types.into_iter().find(|(own, _)| own == &format!("{name}.weight")).unwrap().1
}

#[test]
fn files_have_the_sizes_of_llama_cpp() {
    for (name, mebibytes) in [
        ("Q2_K_S", [594.38, 616.88]),
        ("Q2_K", [641.63, 654.38]),
        ("Q3_K_S", [739.13; 2]),
        ("Q3_K", [818.63; 2]),
        ("Q3_K_L", [887.63; 2]),
        ("IQ4_XS", [902.63, 917.63]),
        ("IQ4_NL", [949.13, 961.13]),
        ("Q4_0", [943.13; 2]),
        ("Q4_K_S", [951.13; 2]),
        ("Q4_K_M", [1005.01; 2]),
        ("Q5_K", [1167.01; 2]),
        ("Q6_K", [1339.13; 2]),
    ] {
        for (source, expected) in [32, 8].map(shapes).iter().zip(mebibytes) {
            let types = tensor_types(source, name.parse().unwrap(), &QuantizeOptions::default()).unwrap();
            let bytes = |(name, dtype): &(String, DType)| dtype.bytes_for(source.get(name)?.value_count());
            let size = types.iter().filter_map(bytes).sum::<usize>() as f64 / f64::from(1 << 20);
            assert!((size - expected).abs() < 0.006, "{name}: {size} MiB, not {expected}");
        }
    }
}

#[test]
fn the_favoured_layers_go_by_number() {
    let source = shapes(32);
    for matrix in ["attn_v", "ffn_down"] {
        let is_wide =
            |layer: &i32| type_of(&source, "Q4_K_M", &Default::default(), &format!("blk.{layer}.{matrix}")) == Q6_K;
        assert_eq!((0..24).filter(is_wide).collect::<Vec<_>>(), [0, 1, 2, 5, 8, 11, 14, 17, 20, 21, 22, 23]);
    }
}

#[test]
fn patterns_go_before_the_mix_and_leave_norms_alone() {
    let mut options = QuantizeOptions::default();
    options.tensor_types = vec![(r"BLK\.[01]\.attn".into(), Q5_0), ("attn_v".into(), F16)];
    let types = ["blk.0.attn_v", "blk.2.attn_v", "blk.0.attn_norm", "blk.2.attn_q"];
    assert_eq!(types.map(|name| type_of(&shapes(32), "Q4_K_M", &options, name)), [Q5_0, F16, F32, Q4_K]);
    options.tensor_types = vec![("attn_(v".into(), Q8_0)];
    let message = tensor_types(&shapes(32), "Q4_0".parse().unwrap(), &options).unwrap_err().to_string();
    assert!(message.contains("attn_(v") && message.contains("regular expression"), "{message}");
}
