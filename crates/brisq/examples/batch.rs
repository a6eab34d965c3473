//! Answers questions together, with one shared system prompt:
//! `cargo run --release -p brisq --example batch -- MODEL "What is rain?" "What is snow?"`

use brisq::{Message, Model, Request};

const INSTRUCTIONS: &str = "You explain things to a curious child of ten. Answer in one or two short sentences, use \
                            everyday words only, and give an example from daily life where that helps.";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let mut model = Model::load(arguments.next().ok_or("give a model and some questions")?)?;
    let request = |question| {
        let mut request = Request::chat([Message::system(INSTRUCTIONS), Message::user(question)]);
        request.sampling.temperature = Some(0.0);
        request.max_tokens = Some(100);
        request
    };
    for reply in model.generate_all(&arguments.map(request).collect::<Vec<_>>()) {
        let reply = reply?;
        println!(
            "{} ({} of {} prompt tokens reused)",
            reply.text, reply.usage.cached_tokens, reply.usage.prompt_tokens
        );
    }
    Ok(())
}
