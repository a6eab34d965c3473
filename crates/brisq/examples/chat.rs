//! Streams one reply: `cargo run --release -p brisq --example chat -- MODEL "Why is the sky blue?"`

use std::io::Write;

use brisq::{Event, Message, Model};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, question] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a model and a question".into());
    };
    let mut model = Model::load(path)?;
    for event in model.chat([Message::user(question)])? {
        if let Event::Text(text) = event? {
            print!("{text}");
            std::io::stdout().flush()?;
        }
    }
    println!();
    Ok(())
}
