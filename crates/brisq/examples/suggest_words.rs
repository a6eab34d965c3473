//! Suggests the next words after each line that is typed, with a small model such as SmolLM2-135M:
//! `cargo run --release -p brisq --example suggest_words -- MODEL`

use brisq::{Model, Reply, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Model::load(std::env::args().nth(1).ok_or("give a model")?)?;
    let mut typed = String::new();
    println!("Type a few words, press Enter, and go on.");
    for line in std::io::stdin().lines() {
        typed = format!("{typed} {}", line?.trim()).trim().to_owned();
        if !typed.is_empty() {
            let Reply { text, usage, .. } = suggest(&mut model, &typed)?;
            println!("{typed}[{text}] ({} of {} tokens reused)", usage.cached_tokens, usage.prompt_tokens);
        }
    }
    Ok(())
}

/// Pass the whole text each time. The model keeps what it has read, and computes only from the first token that
/// differs, so a suggestion comes as quickly at the end of a page as at its start.
pub(crate) fn suggest(model: &mut Model, typed: &str) -> brisq::Result<Reply> {
    let mut request = Request::text(typed);
    request.sampling.temperature = Some(0.0);
    request.max_tokens = Some(4);
    request.stop = vec!["\n".into(), ".".into()];
    model.generate(&request)?.into_reply()
}
