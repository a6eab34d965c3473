//! Why the backend is skipped. Each test runs this program again, from a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const LIBRARY: &str = "brisq_sycl.kernels";

struct Installation {
    folder: TempDir,
    program: PathBuf,
}

impl Installation {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let program = folder.path().join("program").with_extension(std::env::consts::EXE_EXTENSION);
        fs::hard_link(std::env::current_exe().unwrap(), &program).unwrap();
        Self { folder, program }
    }

    fn library(&self) -> PathBuf {
        self.folder.path().join(LIBRARY)
    }

    fn build_library(&self, code: &str) {
        let source = self.folder.path().join("other.rs");
        fs::write(&source, code).unwrap();
        let mut rustc = Command::new("rustc");
        assert!(rustc.args(["--crate-type=cdylib", "-o"]).arg(self.library()).arg(source).status().unwrap().success());
    }

    /// What the backend says when the current folder has a file of the library's name.
    fn reason(&self) -> String {
        let current = tempfile::tempdir().unwrap();
        fs::write(current.path().join(LIBRARY), "").unwrap();
        let mut program = Command::new(&self.program);
        program.args(["--exact", "loading::the_backend_is_skipped_with_no_library_beside_it", "--nocapture"]);
        let output = program.current_dir(&current).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let reason = String::from_utf8(output.stdout).unwrap();
        assert!(reason.contains(self.library().to_str().unwrap()), "{reason}");
        reason
    }
}

#[test]
fn the_backend_is_skipped_with_no_library_beside_it() {
    let error = brisq_sycl::plugin().devices().unwrap_err();
    assert_eq!(error.kind(), tensor_ir::ErrorKind::Unsupported);
    assert!(error.to_string().contains("cargo xtask plugin sycl"), "{error}");
    println!("{error}");
}

#[test]
fn the_current_folder_is_never_searched() {
    assert!(Installation::new().reason().contains("is missing"));
}

#[test]
fn a_library_that_cannot_be_loaded_points_to_the_runtime() {
    let installation = Installation::new();
    fs::write(installation.library(), "no library").unwrap();
    assert!(installation.reason().contains("oneAPI runtime"));
}

#[test]
fn a_library_of_another_version_is_refused() {
    for function in ["brisq_sycl_version", "something_else"] {
        let installation = Installation::new();
        installation.build_library(&format!("#[no_mangle] pub extern \"C\" fn {function}() -> u64 {{ 1 }}"));
        assert!(installation.reason().contains("wasn't built for this plugin"));
    }
}
