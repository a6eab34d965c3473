//! `--no-mmap`, `--mlock` and their other spellings.

use serde_json::Value as Json;

use crate::support::brisq;

/// The mode of each row that `bench` measures.
fn modes(flags: &str) -> Vec<String> {
    // Locking may be forbidden, which is only a warning.
    let (printed, _) = brisq(&format!("bench -m llama.gguf -p 1 -n 0 -r 1 -t 1 -o json {flags}")).exits(0);
    let rows: Vec<Json> = serde_json::from_str(&printed).unwrap();
    rows.iter().map(|row| row["load_mode"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn each_spelling_gives_llama_cpps_mode() {
    for (flags, expected) in [
        ("", &["mmap"][..]),
        ("--no-mmap", &["none"]),
        ("--no-mmap --mmap", &["mmap"]),
        ("--mmap --no-mmap", &["none"]),
        ("--mlock", &["mmap+mlock"]),
        ("--mlock --no-mmap", &["mlock"]),
        ("-mmp 0,1", &["none", "mmap"]),
        ("-lm auto,dio,mlock", &["mmap", "none", "mlock"]),
    ] {
        assert_eq!(modes(flags), expected, "{flags}");
    }
    brisq("run -m llama.gguf -p hi --load-mode swap").fails(2, &["mmap+mlock"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_weights_are_locked_or_a_warning_says_why_not() {
    use std::io::{Read, Write};
    use std::process::Stdio;

    let mut chat = brisq(&format!("run -m llama.gguf -cnv -n 1 --mlock {}", crate::support::ALWAYS_H));
    let mut child = chat.command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"hi\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let locked = status.split_once("VmLck:").unwrap().1.split_whitespace().next().unwrap();
    let locked_bytes = locked.parse::<u64>().unwrap() * 1024;
    let notices = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    let model = brisq_formats::open_gguf(crate::support::models().join("llama.gguf")).unwrap();
    let weight_bytes: u64 = model.tensors().map(|(_, tensor)| tensor.byte_len() as u64).sum();
    assert_ne!(locked_bytes >= weight_bytes, notices.contains("ulimit -l"), "{locked_bytes} bytes: {notices}");
}
