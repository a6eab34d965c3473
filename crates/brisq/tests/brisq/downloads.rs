//! Real models, for the tests that may download them.

use std::env;

pub(crate) fn downloaded(name: &str) -> Option<std::path::PathBuf> {
    if env::var_os("BRISQ_TEST_DOWNLOADS").is_none() {
        assert!(env::var("BRISQ_TEST_STRICT").as_deref() != Ok("1"), "BRISQ_TEST_DOWNLOADS is not set");
        eprintln!("skipped: set BRISQ_TEST_DOWNLOADS=1 to download {name}");
        return None;
    }
    Some(brisq::download(name).unwrap())
}
