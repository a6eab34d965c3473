//! What signals, limits and closed pipes do to the files that commands write.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{ALWAYS_H, Brisq, brisq, models, written};

/// The same command, after a line of the shell's.
fn after(line: &str, mut brisq: Brisq) -> Brisq {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"{line}; exec "$@""#)).arg("sh");
    shell.arg(brisq.command.get_program()).args(brisq.command.get_args());
    shell.envs(brisq.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.current_dir(models()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    brisq.command = shell;
    brisq
}

/// Starts to write `out`, and signals it midway. Its figures fill the pipe, so it can't have ended before.
fn signalled(setup: &str, folder: &Path, signal: Signal) -> Child {
    let text = written(folder, "text", "a b ".repeat(50_000));
    let writer = brisq("perplexity -m llama.gguf -c 3 --chunks 6000").with("-f", text);
    let mut child = after(setup, writer.with("--save-all-logits", folder.join("out"))).command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    child
}

fn partial_files(folder: &Path) -> usize {
    let is_partial = |path: &Path| path.extension().is_some_and(|extension| extension == "partial");
    folder.read_dir().unwrap().filter(|entry| is_partial(&entry.as_ref().unwrap().path())).count()
}

#[test]
fn a_hangup_leaves_nothing_and_under_nohup_stops_nothing() {
    // If these tests run under `nohup` themselves, the command inherits that.
    let probe = Command::new("sh").args(["-c", "kill -HUP $$"]).status().unwrap();
    let folder = tempfile::tempdir().unwrap();
    if !probe.success() {
        let stopped = signalled(":", folder.path(), Signal::SIGHUP).wait_with_output().unwrap();
        assert_eq!(stopped.status.code(), Some(130));
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
    let finished = signalled("trap '' HUP", folder.path(), Signal::SIGHUP).wait_with_output().unwrap();
    assert!(finished.status.success() && folder.path().join("out").exists());
}

#[test]
fn the_next_writer_removes_a_killed_ones_file_and_spares_a_live_ones() {
    let folder = tempfile::tempdir().unwrap();
    let convert = || brisq("convert llama").with("--outfile", folder.path()).exits(0);
    let mut suspended = signalled(":", folder.path(), Signal::SIGSTOP);
    convert();
    let spared = partial_files(folder.path());
    suspended.kill().unwrap();
    suspended.wait().unwrap();
    assert_eq!(spared, 1);
    convert();
    assert_eq!(partial_files(folder.path()), 0);
}

#[test]
fn a_limit_on_file_sizes_costs_no_reply_and_fails_an_output_cleanly() {
    let folder = tempfile::tempdir().unwrap();
    let run = brisq(&format!("run -m llama.gguf -n 2 {ALWAYS_H}")).with("-p", "ferry ".repeat(40));
    let (reply, notice) = after("ulimit -f 1", run.with("--cache-dir", folder.path())).exits(0);
    assert!(reply == "hh\n" && notice.contains("over the limit on file sizes"), "{notice}");

    let convert = brisq("convert llama").with("--outfile", folder.path());
    after("ulimit -f 1", convert).fails(1, &["ulimit -f"]);
    assert_eq!(partial_files(folder.path()), 0);
}

#[test]
fn a_file_is_written_though_nobody_reads_the_figures() {
    let folder = tempfile::tempdir().unwrap();
    for line in ["imatrix -o", "perplexity --save-all-logits"] {
        let file = folder.path().join(&line[..1]);
        let mut writer = brisq(line).arg(&file);
        writer.command.args("-m llama.gguf -f text.txt -c 32 --chunks 2".split(' '));
        writer.command.stdout(std::io::pipe().unwrap().1);
        writer.exits(0);
        assert!(file.exists(), "{line}");
    }
}
