//! What an output does to the other files in its folder.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use brisq_formats::Output;

fn start(path: &Path) -> Output {
    Output::create(path, [""; 0]).unwrap()
}

#[test]
fn only_partial_files_without_a_writer_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let mut live = start(&folder.path().join("first"));
    live.write(b"still being written").unwrap();
    let cases = [
        ("brisq-killedWriter.partial", 0, false),
        // Version 0.1.0 wrote these two, and may still be writing the second.
        ("brisq-aB3dE6.partial", 48, false),
        ("brisq-Zy9xW7.partial", 0, true),
        ("brisq-my-own-notes.partial", 48, true),
        ("model.partial", 48, true),
    ];
    for (name, hours_idle, _) in cases {
        let file = File::create(folder.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours_idle * 3600)).unwrap();
    }

    start(&folder.path().join("second")).finish().unwrap();
    for (name, _, stays) in cases {
        assert_eq!(folder.path().join(name).exists(), stays, "{name}");
    }
    live.finish().unwrap();
    assert_eq!(fs::read(folder.path().join("first")).unwrap(), b"still being written");
}

#[cfg(unix)]
#[test]
fn a_private_file_stays_private_when_it_is_replaced() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    File::create(&path).unwrap().set_permissions(fs::Permissions::from_mode(0o600)).unwrap();
    start(&path).finish().unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}
