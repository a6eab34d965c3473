//! Searches a folder of `.md` and `.txt` notes by meaning, with a model such as all-MiniLM-L6-v2:
//! `cargo run --release -p brisq --example search_notes -- MODEL FOLDER "When does the ferry leave?"`

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use brisq::{EmbedOptions, Embedder};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, folder, question] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a model, a folder and a question".into());
    };
    for (score, path, paragraph) in search(&mut Embedder::load(model)?, Path::new(folder), question)?.iter().take(3) {
        println!("{score:.2} {}\n{paragraph}\n", path.display());
    }
    Ok(())
}

/// Every paragraph with its score and its note, best first. An app with many notes would `embed` each paragraph
/// once and keep the vectors.
pub(crate) fn search(embedder: &mut Embedder, folder: &Path, question: &str) -> Result<Vec<Hit>, Box<dyn Error>> {
    let mut paths = Vec::new();
    let mut paragraphs = Vec::new();
    for path in notes(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let text = String::from_utf8_lossy(&fs::read(&path)?).replace('\r', "");
        paragraphs.extend(text.split("\n\n").map(str::trim).filter(|text| !text.is_empty()).map(String::from));
        paths.resize(paragraphs.len(), path);
    }
    let mut options = EmbedOptions::default();
    options.truncate = true;
    let ranked = embedder.rank_with(question, &paragraphs, &options)?;
    Ok(ranked.iter().map(|hit| (hit.score, paths[hit.index].clone(), paragraphs[hit.index].clone())).collect())
}

type Hit = (f32, PathBuf, String);

fn notes(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.extend(notes(&entry.path())?);
        } else if entry.path().extension().is_some_and(|ending| ending == "md" || ending == "txt") {
            found.push(entry.path());
        }
    }
    Ok(found)
}
