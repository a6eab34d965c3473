//! The cache's layout, and when it answers without the hub.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, SystemTime};

use brisq_hub::Error;
use serde_json::{Value, json};

use crate::mock::{FIRST, Mock, Reply, SECOND, content, failure, fetch, sha256};

const FOLDER: [&str; 4] = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];
const QUANTS: [&str; 2] = ["m-Q4_K_M.gguf", "m-Q8_0.gguf"];

/// Fills a snapshot as a client does that keeps no listing and makes no links.
fn leave_snapshot(mock: &Mock, paths: &[&str]) {
    fs::create_dir_all(mock.cached("refs")).unwrap();
    fs::create_dir_all(mock.cached(&format!("snapshots/{FIRST}"))).unwrap();
    fs::write(mock.cached("refs/main"), FIRST).unwrap();
    for path in paths {
        fs::write(mock.cached(&format!("snapshots/{FIRST}/{path}")), content(path)).unwrap();
    }
}

#[test]
fn the_layout_is_the_standard_one() {
    // From `git hash-object`, and from the SHA-256 standard's first example.
    let config = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
    let weights = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let mock = Mock::new(&[]);
    let files =
        [("README.md", "r"), ("onnx/m.onnx", "o"), ("m.bin", "b"), ("config.json", "{}"), ("model.safetensors", "abc")];
    mock.publish(FIRST, files.map(|(path, text)| (path, text.into())));
    let folder = fetch(&mock.hub(), "o/r").unwrap();

    assert_eq!(folder, mock.cached(&format!("snapshots/{FIRST}")));
    assert_eq!(mock.downloads(), ["config.json@0", "model.safetensors@0"]);
    assert_eq!(fs::read_to_string(mock.cached("refs/main")).unwrap(), FIRST);
    assert_eq!(fs::read(mock.cached(&format!("blobs/{weights}"))).unwrap(), b"abc");
    if cfg!(unix) {
        assert_eq!(fs::read_link(folder.join("config.json")).unwrap(), Path::new("../../blobs").join(config));
    }
    let tree: Value = serde_json::from_slice(&fs::read(mock.cached(&format!("trees/{FIRST}.json"))).unwrap()).unwrap();
    assert_eq!(tree["format_version"], 1);
    assert_eq!(tree["files"]["config.json"], json!({ "size": 2, "blob_id": config }));
    assert_eq!(tree["files"]["model.safetensors"]["lfs_sha256"], weights);
    assert_eq!(tree["files"].as_object().unwrap().len(), 5);
}

#[test]
fn the_variables_place_the_cache() {
    let mock = Mock::new(&QUANTS);
    let place = |name: &str| mock.home.path().join(name).to_str().unwrap().to_owned();
    let xdg = place("xdg");
    let own = place("own");
    let cases: [(&[_], _); 3] = [
        (&[("XDG_CACHE_HOME", &*xdg)], "hub"),
        (&[("XDG_CACHE_HOME", &xdg), ("HF_HOME", "")], "xdg/huggingface/hub"),
        (&[("HF_HUB_CACHE", &own)], "own"),
    ];
    for (vars, folder) in cases {
        assert!(fetch(&mock.hub_with(vars), "o/r").unwrap().starts_with(place(folder)), "{folder}");
    }
}

#[test]
fn a_cached_model_needs_no_request_and_an_update_downloads_only_what_changed() {
    let mock = Mock::new(&FOLDER);
    let first = fetch(&mock.hub(), "o/r").unwrap();
    mock.publish(SECOND, FOLDER.map(|path| (path, content(if path == "config.json" { "new" } else { path }))));
    mock.requests();
    assert_eq!(mock.hub().fetch(&"o/r".parse().unwrap(), |_| ControlFlow::Break(())).unwrap(), first);
    assert!(mock.requests().is_empty());

    let second = mock.hub().update(&"o/r".parse().unwrap(), |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(mock.downloads(), ["config.json@0"]);
    assert_eq!(fs::read(second.join("config.json")).unwrap(), content("new"));
    assert_eq!(fs::read(second.join("model.safetensors")).unwrap(), content("model.safetensors"));
    assert_eq!(fetch(&mock.hub_with(&[("HF_HUB_OFFLINE", "True")]), "o/r").unwrap(), second);
}

#[test]
fn the_default_does_not_depend_on_what_is_cached() {
    let mock = Mock::new(&QUANTS);
    fetch(&mock.hub(), "o/r:Q8_0").unwrap();
    mock.requests();
    let message = failure(&mock.hub_with(&[("HF_HUB_OFFLINE", "1")]), "o/r");
    assert!(message.contains("unset HF_HUB_OFFLINE") && message.ends_with("what is cached: o/r:Q8_0"), "{message}");
    assert!(mock.requests().is_empty());
    assert!(fetch(&mock.hub(), "o/r").unwrap().ends_with("m-Q4_K_M.gguf"));
}

#[test]
fn another_clients_gguf_is_used_at_once_only_when_it_is_the_one_asked_for() {
    let mock = Mock::new(&QUANTS);
    leave_snapshot(&mock, &["m-Q8_0.gguf", "m-Q6_K-00001-of-00002.gguf"]);
    assert!(fetch(&mock.hub(), "o/r:q8_0").unwrap().ends_with("m-Q8_0.gguf"));
    assert!(mock.requests().is_empty());
    assert!(matches!(fetch(&mock.hub().with_offline(true), "o/r:Q6_K"), Err(Error::NotCached { .. })));
    assert!(fetch(&mock.hub(), "o/r").unwrap().ends_with("m-Q4_K_M.gguf"));
}

#[test]
fn another_clients_folder_is_completed() {
    let mock = Mock::new(&[&FOLDER[..], &["generation_config.json"]].concat());
    let offline = mock.hub().with_offline(true);
    leave_snapshot(&mock, &FOLDER[..3]);
    assert!(fetch(&offline, "o/r").is_err());
    leave_snapshot(&mock, &["model-1.safetensors"]);
    let index = json!({ "weight_map": { "a": "model-1.safetensors", "b": "model-2.safetensors" } });
    fs::write(mock.cached(&format!("snapshots/{FIRST}/model.safetensors.index.json")), index.to_string()).unwrap();
    assert!(fetch(&offline, "o/r").is_err());
    leave_snapshot(&mock, &["model-2.safetensors"]);
    assert!(fetch(&offline, "o/r").is_ok());

    fetch(&mock.hub(), "o/r").unwrap();
    assert_eq!(mock.downloads(), ["generation_config.json@0", "model.safetensors@0"]);
}

#[test]
fn a_damaged_cache_is_noticed_and_repaired() {
    let mock = Mock::new(&FOLDER);
    let folder = fetch(&mock.hub(), "o/r").unwrap();
    fs::write(folder.join("model.safetensors"), "cut short").unwrap();
    fs::remove_file(folder.join("tokenizer.json").canonicalize().unwrap()).unwrap();
    assert!(fetch(&mock.hub().with_offline(true), "o/r").is_err());
    fs::write(mock.cached(&format!("trees/{FIRST}.json")), "{").unwrap();
    fetch(&mock.hub(), "o/r").unwrap();
    for path in FOLDER {
        assert_eq!(fs::read(folder.join(path)).unwrap(), content(path));
    }
}

#[test]
fn an_older_revision_serves_while_the_hub_is_down() {
    let mock = Mock::new(&QUANTS);
    let old = fetch(&mock.hub(), "o/r").unwrap();
    mock.publish(SECOND, QUANTS.map(|path| (path, content(&path.repeat(2)))));
    assert!(fetch(&mock.hub(), "o/r:Q8_0").unwrap().starts_with(mock.cached(&format!("snapshots/{SECOND}"))));
    mock.intercept(|_, _| Reply::status(503));
    assert_eq!(fetch(&mock.hub(), "o/r").unwrap(), old);
    let update = mock.hub().with_retries(0).update(&"o/r".parse().unwrap(), |_| ControlFlow::Continue(()));
    assert!(matches!(update, Err(Error::Network { .. })));
}

#[test]
fn unfinished_files_are_removed_once_nothing_would_go_on_with_them() {
    let mock = Mock::new(&QUANTS);
    let other_quant = sha256(&content(QUANTS[1]));
    let cases = [("superseded", 48, false), ("recent", 0, true), ("locked", 48, true), (&other_quant, 48, true)];
    let partial = |name: &str| mock.cached(&format!("blobs/{name}.incomplete"));
    fs::create_dir_all(mock.cached("blobs")).unwrap();
    for (name, hours_idle, _) in cases {
        let file = fs::File::create(partial(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours_idle * 3600)).unwrap();
    }
    let locks = mock.home.path().join("hub/.locks/models--o--r");
    fs::create_dir_all(&locks).unwrap();
    let lock = fs::File::create(locks.join("locked.lock")).unwrap();
    fs4::FileExt::lock(&lock).unwrap();

    fetch(&mock.hub(), "o/r").unwrap();
    for (name, _, stays) in cases {
        assert_eq!(partial(name).exists(), stays, "{name}");
    }
}
