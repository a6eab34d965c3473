//! The programs in `examples`, on real models.

#![allow(dead_code, reason = "the examples' `main` functions only read arguments and print")]

#[path = "../../examples/search_notes.rs"]
mod search_notes;
#[path = "../../examples/suggest_words.rs"]
mod suggest_words;
#[path = "../../examples/summarise_notifications.rs"]
mod summarise_notifications;

use std::fs;

use brisq::{Embedder, Model};

use crate::support::options;

#[test]
#[ignore = "needs a download"]
fn notes_are_found_by_meaning() {
    let model = brisq::download("sentence-transformers/all-MiniLM-L6-v2").unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("trips")).unwrap();
    for (name, text) in [
        ("trips/island.md", "# Island\r\n\r\nPack a raincoat.\r\n\r\nThe boat departs at 6:40 each morning.\r\n"),
        ("recipes.txt", "Crème brûlée needs a very hot grill.\n\nLeave the dough when it has doubled."),
        ("ferry.log", "When does the ferry leave?"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut embedder = Embedder::load_with(model, &options(|_| {})).unwrap();
    let hits = search_notes::search(&mut embedder, folder.path(), "When does the ferry leave?").unwrap();
    assert!(hits.len() == 5 && hits[0].1.ends_with("island.md") && hits[0].2.starts_with("The boat"), "{hits:?}");
}

#[test]
#[ignore = "needs a download"]
fn notifications_are_summarised_and_words_are_suggested() {
    let model = brisq::download("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let mut model = Model::load_with(model, &options(|_| {})).unwrap();
    let notifications = ["Post: your parcel arrives today", "Anna: dinner is at seven"].map(String::from);
    let summary = summarise_notifications::summarise(&mut model, &notifications).unwrap().to_lowercase();
    assert!(summary.contains("parcel") && summary.contains("dinner") && !summary.contains("tennis"), "{summary}");

    let first = suggest_words::suggest(&mut model, "Dear Anna, thank you very").unwrap();
    assert!(first.text.starts_with(" much"), "{first:?}");
    let second = suggest_words::suggest(&mut model, "Dear Anna, thank you very kindly for").unwrap();
    assert!(!second.text.is_empty() && second.usage.cached_tokens == first.usage.prompt_tokens, "{second:?}");
}
