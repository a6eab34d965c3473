//! The GGUF writer.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use brisq_formats::{Error, ErrorKind, Result, Source, Strings, Tensor, Value, open_folder, open_gguf, write_gguf};
use proptest::collection::vec;
use proptest::prelude::*;
use tensor_ir::DType;

use crate::{assert_refused, files, reference, seeded};

fn write(source: &Source, path: &Path) -> Result<u64> {
    write_gguf(source, path, |_| ControlFlow::Continue(()))
}

#[test]
fn rewriting_gives_the_bytes_of_llama_cpps_converter() {
    let folder = files(&[]);
    let input = reference("llama.gguf");
    let output = folder.path().join("copy.gguf");
    let size = write(&open_gguf(&input).unwrap(), &output).unwrap();
    assert!(fs::read(&output).unwrap() == fs::read(&input).unwrap());
    assert_eq!(size, fs::metadata(input).unwrap().len());
}

#[test]
fn the_file_has_the_permissions_of_any_other() {
    let folder = files(&[("other", b"")]);
    write(&Source::new("memory"), &folder.path().join("new.gguf")).unwrap();
    let permissions = |name| fs::metadata(folder.path().join(name)).unwrap().permissions();
    assert_eq!(permissions("new.gguf"), permissions("other"));
}

#[test]
fn a_failed_or_cancelled_write_changes_nothing() {
    let folder = files(&[("out.gguf", b"earlier")]);
    let output = folder.path().join("out.gguf");
    let mut source = Source::new("input.gguf");
    source.insert("good", Tensor::from_f32(&[1.0]));
    assert_eq!(write_gguf(&source, &output, |_| ControlFlow::Break(())).unwrap_err().kind(), ErrorKind::Cancelled);
    source.insert("bad", Tensor::lazy(DType::F32, &[1], || Err(Error::new("no luck"))).unwrap());
    assert_refused(write(&source, &output), &["input.gguf: no luck"]);

    assert_eq!(fs::read(output).unwrap(), b"earlier");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_input_is_never_overwritten() {
    let read = |name| fs::read(reference(name)).unwrap();
    let weights = read("llama/model.safetensors");
    let folder = files(&[("m.gguf", &read("llama.gguf")), ("config.json", b"{}"), ("model.safetensors", &weights)]);
    let path = |name| folder.path().join(name);
    assert_refused(write(&open_gguf(path("m.gguf")).unwrap(), &path("./m.gguf")), &["overwrite"]);

    let imported = open_folder(folder.path()).unwrap().weights;
    assert_refused(write(&imported, &path("model.safetensors")), &["overwrite"]);
    write(&imported, &path("m.gguf")).unwrap();
}

#[test]
fn unfit_outputs_and_shapes_are_refused() {
    let folder = files(&[]);
    let mut source = Source::new("memory");
    assert_refused(write(&source, folder.path()), &["not a regular file"]);
    assert_refused(write(&source, &folder.path().join("absent/out.gguf")), &["out.gguf", "create its folder"]);
    source.insert("deep", Tensor::from_f32(&[0.0]).reshape(&[1; 5]).unwrap());
    assert_refused(write(&source, &folder.path().join("out.gguf")), &["deep", "4 dimensions"]);
}

#[test]
fn a_name_that_no_file_can_have_is_refused_before_the_work() {
    let folder = files(&[]);
    let check = |name: &str| brisq_formats::Output::check(folder.path().join(name), ["input.gguf"]);
    assert_refused(check("absent/"), &["absent", "no such folder"]);
    assert_refused(check(&"long".repeat(100)), &["longlong", "cannot write it"]);
    check("new.gguf").unwrap();
}

fn values() -> impl Strategy<Value = Vec<Value>> {
    macro_rules! scalars_and_arrays {
        ($($type:ty),*) => {
            vec![$(
                any::<$type>().prop_map(Value::from).boxed(),
                vec(any::<$type>(), 0..4).prop_map(Value::from).boxed(),
            )*]
        };
    }
    let mut values = scalars_and_arrays!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool);
    values.push(any::<String>().prop_map(Value::from).boxed());
    values.push(vec(any::<Vec<u8>>(), 0..4).prop_map(|items| Strings::from_iter(items).into()).boxed());
    values
}

fn contents(source: &Source) -> Vec<Vec<u8>> {
    source.tensors().map(|(_, tensor)| tensor.data().unwrap().to_vec()).collect()
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn any_source_round_trips(values in values(), tensors in vec(vec(0.0_f32..1.0, 1..40), 0..4), shift in 0..9) {
        let mut source = Source::new("memory");
        source.metadata.set("general.alignment", 1_u32 << shift);
        for (index, value) in values.into_iter().enumerate() { source.metadata.set(format!("key.{index}"), value); }
        for (index, values) in tensors.iter().enumerate() {
            source.insert(format!("tensor.{index}"), Tensor::from_f32(values));
        }
        let folder = files(&[]);
        write(&source, &folder.path().join("out.gguf")).unwrap();

        let read = open_gguf(folder.path().join("out.gguf")).unwrap();
        prop_assert!(read.metadata.iter().eq(source.metadata.iter()));
        prop_assert_eq!(contents(&read), contents(&source));
    }
}
