//! Every level that this processor has is held to the interpreter, through a plugin file.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

use brisq_conformance::{Report, check, check_invariance};
use tensor_ir::{Device, Plugin};

fn open(options: &[(&str, &str)]) -> Device {
    let executable = std::env::current_exe().unwrap();
    let file = executable.ancestors().nth(2).unwrap().join(format!("examples/{DLL_PREFIX}cpu_plugin{DLL_SUFFIX}"));
    let plugin = Plugin::load(file).expect("`cargo test` builds the examples, unless it is given `--test`");
    plugin.open(0, options).unwrap()
}

fn assert_all_passed(level: &str, report: &Report) {
    assert!(report.passed_in_full(), "{level}: {report}");
}

#[test]
fn every_level_agrees_with_the_interpreter() {
    println!("levels: {:?}", brisq_cpu::levels());
    for level in brisq_cpu::levels() {
        assert_all_passed(level, &check(&open(&[("level", level), ("threads", "3")]), ""));
    }
}

#[test]
fn bits_depend_on_neither_batch_nor_threads_nor_repacking() {
    for level in brisq_cpu::levels() {
        let packed = open(&[("level", level), ("threads", "1")]);
        let mapped = open(&[("level", level), ("threads", "5"), ("repack", "false")]);
        assert_all_passed(level, &check_invariance(&packed, &mapped, ""));
    }
}

#[test]
fn wrong_options_are_refused_with_the_choices() {
    let plugin = Plugin::linked::<brisq_cpu::Cpu>();
    let message = |option| plugin.open(0, &[option]).unwrap_err().to_string();
    assert!(message(("level", "mmx")).contains("portable"));
    assert!(message(("threads", "0")).contains("from 1 to"));
    assert!(message(("repack", "maybe")).contains("true or false"));
}
