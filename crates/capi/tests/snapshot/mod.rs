//! Snapshots that may only grow. The command line's test uses this file too.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Fails unless every line of the crate's `file` is among the facts. `BRISQ_UPDATE_SNAPSHOTS=1` then adds the others.
pub(crate) fn check(file: &str, facts: impl IntoIterator<Item = String>) {
    let (path, facts) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(file), BTreeSet::from_iter(facts));
    let released = fs::read_to_string(&path).unwrap();
    let broken: Vec<&str> = released.lines().filter(|&line| !facts.contains(line)).collect();
    assert!(broken.is_empty(), "these were released, and no longer hold:\n{}", broken.join("\n"));
    if std::env::var_os("BRISQ_UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, String::from_iter(facts.into_iter().map(|fact| fact + "\n"))).unwrap();
    } else {
        assert!(!released.is_empty(), "{file} is empty");
    }
}
