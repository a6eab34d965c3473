//! Finding CANN, and naming what is missing.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tensor_ir::{DeviceKind, ErrorKind};

use crate::stand_in::{CHIP_310P, CHIP_910B, KERNELS, apart, calls, fail, home, on_both_chips, on_chip};

/// Makes a toolkit of the stand-in's files.
fn install(folder: &Path) {
    for part in ["lib64", "share/info/runtime", &format!("{KERNELS}/ascend910b")] {
        fs::create_dir_all(folder.join(part)).unwrap();
    }
    for library in fs::read_dir(home().join("lib64")).unwrap().map(Result::unwrap) {
        symlink(library.path(), folder.join("lib64").join(library.file_name())).unwrap();
    }
    fs::write(folder.join("share/info/runtime/version.info"), "Version=7.0.1\r\n").unwrap();
}

/// `damage` gets a whole toolkit, which the environment names.
fn is_skipped(reason: &str, damage: impl FnOnce(&Path, &mut Command)) {
    let folder = tempfile::tempdir().unwrap();
    let prepare = |command: &mut Command| {
        install(folder.path());
        damage(folder.path(), command.env("ASCEND_HOME_PATH", folder.path()));
    };
    apart(reason, prepare, || {
        let error = brisq_ascend::plugin().devices().unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(reason), "{error}");
    });
}

#[test]
#[ignore = "needs g++"]
fn devices_are_listed_with_memory_kept_back() {
    on_both_chips(|chip| {
        let devices = brisq_ascend::plugin().devices().unwrap();
        let facts =
            devices.iter().map(|info| (info.name.as_str(), info.kind, info.memory >> 30, info.free_memory >> 30));
        assert_eq!(Vec::from_iter(facts), [(chip, DeviceKind::Npu, 8, 6); 2]);
    });
}

#[test]
#[ignore = "needs g++"]
fn the_toolkit_is_found_with_no_variable_set() {
    for place in ["Ascend/cann", "Ascend/ascend-toolkit/latest"] {
        let folder = tempfile::tempdir().unwrap();
        let prepare = |command: &mut Command| {
            install(&folder.path().join(place));
            command.env_remove("ASCEND_HOME_PATH").env_remove("LD_LIBRARY_PATH").env("HOME", folder.path());
        };
        apart(place, prepare, || assert_eq!(brisq_ascend::plugin().devices().unwrap().len(), 2));
    }
}

#[test]
#[ignore = "needs g++"]
fn only_canns_missing_variables_are_set() {
    let prepare = |command: &mut Command| _ = command.env("ASCEND_AICPU_PATH", "/the/users/own");
    apart("variables", prepare, || {
        let mut expected = BTreeMap::from_iter(env::vars_os());
        let opp = Path::new(&env::var_os("ASCEND_HOME_PATH").unwrap()).join("opp");
        assert_eq!(expected.insert("ASCEND_OPP_PATH".into(), opp.into()), None);
        brisq_ascend::plugin().devices().unwrap();
        // A failure mustn't print the values, which may be secrets.
        assert!(BTreeMap::from_iter(env::vars_os()) == expected);
    });
}

#[test]
#[ignore = "needs g++"]
fn each_missing_part_is_named() {
    let remove = |name: &'static str| {
        move |home: &Path, _: &mut Command| fs::remove_file(home.join("lib64").join(name)).unwrap()
    };
    let chip =
        |name: &'static str| move |_: &Path, command: &mut Command| _ = command.env("ASCEND_STAND_IN_CHIP", name);
    is_skipped("which isn't the full path of a toolkit", remove("libascendcl.so"));
    is_skipped("can't be loaded (libascend_hal.so: ", remove("libascend_hal.so"));
    is_skipped("lib64/libopapi.so; install that chip's", remove("libopapi.so"));
    is_skipped("has no operator package for the ascend310p", chip("Ascend310P3"));
    is_skipped("the NPU is an Ascend310B4", chip("Ascend310B4"));
    is_skipped("the NPU is an Ascend910B,", chip("Ascend910B"));
    is_skipped("the version of CANN 7.0.1 in", |home, command| {
        remove("libopapi.so")(home, command);
        symlink("libascend_hal.so", home.join("lib64/libopapi.so")).unwrap();
    });
}

#[test]
#[ignore = "needs g++"]
fn the_310p_passes_its_self_check() {
    on_chip(CHIP_310P, || {
        brisq_ascend::plugin().open(0, &[]).unwrap();
        assert!(["aclnnMm", "aclnnWeightQuantBatchMatmulV2"].iter().all(|product| calls(product) > 0));
    });
}

#[test]
#[ignore = "needs g++"]
fn a_device_that_fails_its_self_check_is_not_opened() {
    on_chip(CHIP_910B, || {
        let plugin = brisq_ascend::plugin();
        plugin.open(0, &[]).unwrap();
        assert!(calls("aclnnIncreFlashAttentionV4") > 0 && calls("aclmdlRIExecuteAsync") > 0);
        fail("aclnnPromptFlashAttentionV3GetWorkspaceSize", 0, 161_002);
        let error = plugin.open(0, &[]).unwrap_err().to_string();
        assert!(error.contains("failed its self-check") && error.contains("aclnnPromptFlashAttentionV3"), "{error}");
        assert!(error.contains("fused=false"), "{error}");
    });
}
