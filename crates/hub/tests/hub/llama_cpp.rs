//! llama.cpp's variables, and the files that its current and older versions have downloaded.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use brisq_hub::Hub;
use serde_json::json;

use crate::mock::{FIRST, Mock, Reply, content, fetch};

const QUANTS: [&str; 2] = ["m-Q4_K_M.gguf", "m-Q8_0.gguf"];

fn with_llama_cache(mock: &Mock, folder: &Path) -> Hub {
    mock.hub_with(&[("LLAMA_CACHE", folder.to_str().unwrap())])
}

#[test]
fn llama_cache_takes_new_models_and_those_in_the_other_cache_are_still_found() {
    let mock = Mock::new(&QUANTS);
    let earlier = fetch(&mock.hub(), "o/r:Q8_0").unwrap();
    let llama_cache = tempfile::tempdir().unwrap();
    let hub = with_llama_cache(&mock, llama_cache.path());
    mock.requests();
    assert_eq!(fetch(&hub, "o/r:Q8_0").unwrap(), earlier);
    assert_eq!(hub.update(&"o/r:Q8_0".parse().unwrap(), |_| ControlFlow::Continue(())).unwrap(), earlier);
    assert!(mock.downloads().is_empty());
    assert!(fetch(&hub, "o/r:Q4_K_M").unwrap().starts_with(llama_cache.path().join("models--o--r")));
}

#[test]
fn a_current_versions_model_needs_no_request() {
    let mock = Mock::new(&QUANTS);
    let llama_cache = tempfile::tempdir().unwrap();
    let repository = llama_cache.path().join("models--o--r");
    let file = repository.join("snapshots").join(FIRST).join(QUANTS[0]);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::create_dir_all(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), FIRST).unwrap();
    fs::write(&file, content(QUANTS[0])).unwrap();
    assert_eq!(fetch(&with_llama_cache(&mock, llama_cache.path()), "o/r").unwrap(), file);
    assert!(mock.requests().is_empty());
}

#[test]
fn an_older_versions_files_are_taken_over_if_their_hash_is_right() {
    let shards = ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"];
    let mock = Mock::new(&shards);
    let llama_cache = tempfile::tempdir().unwrap();
    let right = llama_cache.path().join("o_r_Q8_0_m-00001-of-00002.gguf");
    let outdated = llama_cache.path().join("o_r_Q8_0_m-00002-of-00002.gguf");
    fs::write(&right, content(shards[0])).unwrap();
    fs::write(&outdated, content("other")).unwrap();

    let first = fetch(&with_llama_cache(&mock, llama_cache.path()), "o/r:Q8_0").unwrap();
    assert_eq!(mock.downloads(), ["m-00002-of-00002.gguf@0"]);
    assert_eq!(fs::read(&first).unwrap(), content(shards[0]));
    assert_eq!(fs::read(first.with_file_name("m-00002-of-00002.gguf")).unwrap(), content(shards[1]));
    assert_eq!(fs::read(right).unwrap(), content(shards[0]));
    assert_eq!(fs::read(outdated).unwrap(), content("other"));
}

#[cfg(target_os = "linux")]
#[test]
fn an_older_versions_files_are_found_offline_in_its_default_folder() {
    let mock = Mock::new(&[]);
    let folder = mock.home.path().join("llama.cpp");
    fs::create_dir(&folder).unwrap();
    for name in [
        "o_r_m-Q8_0.gguf",
        "o_r_m-Q8_0.gguf.etag",
        "o_r_mmproj-F16.gguf",
        "o_r_m-Q4_0.gguf.downloadInProgress",
        "o_r_v2_m-Q4_0.gguf",
        "manifest=o=r_v2=Q4_0.json",
    ] {
        fs::write(folder.join(name), name).unwrap();
    }
    let hub = mock.hub().with_offline(true);
    for name in ["o/r", "o/r:q8_0", "o/r:m-Q8_0.gguf"] {
        assert_eq!(fetch(&hub, name).unwrap(), folder.join("o_r_m-Q8_0.gguf"));
    }
    assert!(fetch(&hub, "o/r:Q4_0").is_err());
    let projector = hub.projector_of(&"o/r".parse().unwrap()).unwrap().unwrap();
    assert_eq!(fetch(&hub, &projector.to_string()).unwrap(), folder.join("o_r_mmproj-F16.gguf"));
}

#[test]
fn model_endpoint_goes_first_and_gets_no_saved_token() {
    let mock = Mock::new(&[]);
    let mirror = Mock::new(&QUANTS);
    mirror.intercept(|request, reply| match request.target.as_str() {
        "/api/models/o/r/revision/main" => Reply::status(404),
        "/api/models/o/r/refs" => {
            Reply::ok(json!({ "branches": [{ "name": "main", "targetCommit": FIRST }] }).to_string())
        }
        _ => reply,
    });
    fs::write(mock.home.path().join("token"), "hf_saved").unwrap();
    let address = format!("{}/", mirror.address);
    fetch(&mock.hub_with(&[("MODEL_ENDPOINT", &address)]), "o/r").unwrap();
    assert!(mock.requests().is_empty());
    assert!(mirror.requests().iter().all(|request| !request.headers.contains_key("authorization")));

    fetch(&mock.hub_with(&[("MODEL_ENDPOINT", &address), ("HF_TOKEN", "given")]), "o/r:Q8_0").unwrap();
    assert!(mirror.requests().iter().all(|request| request.headers["authorization"] == "Bearer given"));
}
