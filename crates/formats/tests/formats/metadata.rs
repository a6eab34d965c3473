//! Typed access to settings, and tensors made in memory.

use brisq_formats::{Metadata, Strings, Tensor, Value};
use tensor_ir::DType;

use crate::assert_refused;

fn with(value: impl Into<Value>) -> Metadata {
    let mut metadata = Metadata::new();
    metadata.set("some.key", value);
    metadata
}

#[test]
fn any_width_that_fits_is_accepted() {
    assert_eq!(with(7_i64).require::<u8>("some.key").unwrap(), 7);
    assert_eq!(with(10_000_u32).require::<f32>("some.key").unwrap(), 1e4);
    assert_eq!(with(0.5_f64).require::<f32>("some.key").unwrap(), 0.5);
    assert_eq!(with(vec![1_i32, 0]).require::<Vec<bool>>("some.key").unwrap(), [true, false]);
    assert_eq!(with(3_usize).value("some.key"), Some(&Value::U32(3)));
    assert_eq!(with(1_u8).get::<u8>("other.key").unwrap(), None);
}

#[test]
fn a_value_that_does_not_fit_is_an_error_with_its_key() {
    assert_refused(with(-1_i32).get::<usize>("some.key"), &["some.key", "whole number", "-1"]);
    assert_refused(with(1.5_f32).get::<u32>("some.key"), &["some.key", "1.5"]);
    assert_refused(with(1e300).get::<f32>("some.key"), &["some.key"]);
    assert_refused(with("8").get::<u32>("some.key"), &["some.key", "\"8\""]);
    assert_refused(with(vec![1_u32, 300]).get::<Vec<u8>>("some.key"), &["some.key", "[1, 300]"]);
    assert_refused(with(1_u8).require::<&str>("other.key"), &["other.key", "missing"]);
}

#[test]
fn long_values_print_as_one_short_line() {
    let tokens = Value::from(["a\n"; 1000].into_iter().collect::<Strings>());
    assert_eq!(tokens.to_string(), r#"["a\n", "a\n", "a\n", "a\n", "a\n", "a\n", ...] (1000 items)"#);
    assert_eq!(Value::from("é".repeat(100)).to_string(), format!("\"{}\"... (200 bytes)", "é".repeat(60)));
}

#[test]
fn a_tensor_must_have_the_size_of_its_shape() {
    assert_refused(Tensor::from_bytes(DType::F16, &[3], vec![0; 5]), &["6 bytes"]);
    assert_refused(Tensor::from_bytes(DType::Q8_0, &[16, 2], vec![0; 34]), &["blocks of 32"]);
    let vector = Tensor::from_f32(&[0.0; 6]);
    assert_eq!(vector.reshape(&[2, 3]).unwrap().dims(), [2, 3]);
    assert_refused(vector.reshape(&[2, 2]), &["[2, 2]"]);
}
