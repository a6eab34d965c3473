//! Stopping the making of a control vector. The command's tests judge the vectors.

use std::ops::ControlFlow;

use brisq_tools::{ControlOptions, Error, control_vector};

use crate::testdata;

#[test]
fn the_work_can_be_stopped_before_the_model_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut heard = Vec::new();
    let pairs = [("Good".to_owned(), "Bad".to_owned())];
    let output = folder.path().join("out.gguf");
    let result = control_vector(testdata("llama.gguf"), &pairs, &output, &ControlOptions::default(), |done| {
        heard.push(done);
        ControlFlow::Break(())
    });
    assert!(matches!(result, Err(Error::Cancelled)) && !output.exists(), "{result:?}");
    assert_eq!(heard, [0]);
}
