//! Downloads over connections and servers that misbehave.

use std::fs;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use brisq_hub::{Error, Stage};

use crate::mock::{Mock, Reply, content, failure, fetch, sha256};

const MODEL: &str = "m.gguf";

fn assert_fetches(mock: &Mock, expected_downloads: &[&str]) {
    assert_eq!(fs::read(fetch(&mock.hub(), "o/r").unwrap()).unwrap(), content(MODEL));
    assert_eq!(mock.downloads(), expected_downloads);
}

fn leave_partial(mock: &Mock, bytes: &[u8]) {
    fs::create_dir_all(mock.cached("blobs")).unwrap();
    fs::write(mock.cached(&format!("blobs/{}.incomplete", sha256(&content(MODEL)))), bytes).unwrap();
}

#[test]
fn dropped_connections_resume_for_as_long_as_they_make_progress() {
    let mock = Mock::new(&[MODEL]);
    mock.intercept_downloads(|_, reply| Reply { cut: Some(300), ..reply });
    assert_eq!(fs::read(fetch(&mock.hub().with_retries(1), "o/r").unwrap()).unwrap(), content(MODEL));
    assert_eq!(mock.downloads(), ["m.gguf@0", "m.gguf@300", "m.gguf@600", "m.gguf@900"]);
}

#[test]
fn a_server_that_ignores_range_and_keeps_dropping_is_given_up_on() {
    let mock = Mock::new(&[MODEL]);
    mock.intercept_downloads(|_, _| Reply { cut: Some(300), ..Reply::ok(content(MODEL)) });
    assert!(failure(&mock.hub().with_retries(1), "o/r").contains("the connection broke off"));
    assert!(!mock.cached("snapshots").exists() && !mock.cached("refs").exists());
    mock.requests();

    mock.intercept_downloads(|_, _| Reply::ok(content(MODEL)));
    assert_fetches(&mock, &["m.gguf@300"]);
}

#[test]
fn a_refused_or_misplaced_range_starts_the_file_again() {
    for (status, range) in [(416, "bytes */1000"), (206, "bytes 7-999/1000")] {
        let mock = Mock::new(&[MODEL]);
        leave_partial(&mock, &content(MODEL)[..400]);
        mock.intercept_downloads(move |request, reply| match request.offset() {
            Some(_) => Reply::status(status).with("Content-Range", range),
            None => reply,
        });
        assert_fetches(&mock, &["m.gguf@400", "m.gguf@0"]);
    }
}

#[test]
fn what_an_earlier_run_left_is_checked() {
    let cases: [(&[u8], &[&str]); 3] =
        [(&[7; 400], &["m.gguf@400", "m.gguf@0"]), (&[7; 1001], &["m.gguf@0"]), (&content(MODEL), &[])];
    for (left, downloads) in cases {
        let mock = Mock::new(&[MODEL]);
        leave_partial(&mock, left);
        assert_fetches(&mock, downloads);
    }
}

#[test]
fn wrong_bytes_are_discarded() {
    for (name, length, problem) in [
        ("m.gguf", 1000, "its hash is"),
        ("config.json", 1000, "its hash is"),
        ("m.gguf", 134, "134 bytes instead of 1000"),
    ] {
        let mock = Mock::new(&[name]);
        mock.intercept_downloads(move |_, _| Reply::ok(vec![0; length]));
        let message = failure(&mock.hub(), &format!("hf.co/o/r/blob/main/{name}"));
        assert!(message.starts_with(&format!("{name} of o/r arrived damaged ({problem}")), "{message}");
        assert_eq!(fs::read_dir(mock.cached("blobs")).unwrap().count(), 0);
    }
}

#[test]
fn a_stalled_connection_times_out() {
    let mock = Mock::new(&[MODEL]);
    mock.intercept_downloads(|_, reply| Reply { cut: Some(10), stalls: true, ..reply });
    let message = failure(&mock.hub_with(&[("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")]).with_retries(0), "o/r");
    assert!(message.contains("the connection stalled"), "{message}");
}

#[test]
fn a_busy_server_is_asked_again() {
    let mock = Mock::new(&[MODEL]);
    let mut refusals = [Some(429), None, Some(503), None, Some(429), Some(500)].into_iter();
    mock.intercept(move |_, reply| match refusals.next().flatten() {
        Some(status) => Reply::status(status).with("Retry-After", "0"),
        None => reply,
    });
    assert_fetches(&mock, &["m.gguf@0"; 3]);
}

#[test]
fn a_lasting_rate_limit_is_reported() {
    for (header, value, requests, wait) in
        [("Retry-After", "0", 7, 1), ("Retry-After", "3600", 1, 3600), ("RateLimit", "\"api\";r=0;t=200", 1, 200)]
    {
        let mock = Mock::new(&[MODEL]);
        mock.intercept(move |_, _| Reply::status(429).with(header, value));
        assert!(failure(&mock.hub(), "o/r").contains(&format!("(HTTP 429); try again in {wait} s")));
        assert_eq!(mock.requests().len(), requests);
    }
}

#[test]
fn a_cancelled_fetch_leaves_nothing_that_looks_complete_and_resumes() {
    let mock = Mock::new(&["d/m-00001-of-00002.gguf", "d/m-00002-of-00002.gguf"]);
    mock.intercept_downloads(|request, reply| Reply { cut: request.target.contains("2-of").then_some(500), ..reply });
    let result = mock.hub().fetch(&"o/r".parse().unwrap(), |progress| {
        assert_eq!(progress.total, 2000);
        if progress.done >= 1500 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert!(matches!(result, Err(Error::Cancelled)));
    assert!(!mock.cached("snapshots").exists());
    assert!(matches!(fetch(&mock.hub().with_offline(true), "o/r"), Err(Error::NotCached { .. })));
    mock.requests();

    let first = fetch(&mock.hub(), "o/r").unwrap();
    assert_eq!(mock.downloads(), ["m-00002-of-00002.gguf@500"]);
    assert!(first.ends_with("d/m-00001-of-00002.gguf"));
    assert_eq!(fs::read(first.with_file_name("m-00002-of-00002.gguf")).unwrap(), content("d/m-00002-of-00002.gguf"));
}

#[test]
fn of_two_fetches_at_once_one_downloads_and_the_other_waits() {
    let mock = Mock::new(&[MODEL]);
    let hub = mock.hub();
    let model = "o/r".parse().unwrap();
    let (waiting, is_waiting) = mpsc::channel();
    let second_fetch = || {
        hub.fetch(&model, |progress| {
            assert_eq!(progress.stage, Stage::Waiting);
            waiting.send(()).unwrap();
            ControlFlow::Continue(())
        })
    };
    thread::scope(|scope| {
        let mut second = None;
        let first = hub.fetch(&model, |_| {
            if second.is_none() {
                second = Some(scope.spawn(second_fetch));
                is_waiting.recv().unwrap();
            }
            ControlFlow::Continue(())
        });
        assert_eq!(first.unwrap(), second.unwrap().join().unwrap().unwrap());
    });
    assert_fetches(&mock, &["m.gguf@0"]);
}

#[test]
fn a_model_larger_than_the_disk_is_refused_before_any_download() {
    let mock = Mock::new(&[MODEL]);
    mock.intercept(|_, reply| {
        Reply::ok(String::from_utf8(reply.body).unwrap().replace(":1000", &format!(":{}", u64::MAX)))
    });
    assert!(matches!(fetch(&mock.hub(), "o/r"), Err(Error::NoSpace { .. })));
    assert!(mock.downloads().is_empty());
}
