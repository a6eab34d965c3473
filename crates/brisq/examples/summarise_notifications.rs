//! Sums up the notifications on standard input, one to a line, with a chat model such as SmolLM2-360M-Instruct:
//! `cargo run --release -p brisq --example summarise_notifications -- MODEL < notifications.txt`

use brisq::{Message, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Model::load(std::env::args().nth(1).ok_or("give a model")?)?;
    let notifications = std::io::stdin().lines().collect::<Result<Vec<_>, _>>()?;
    println!("{}", summarise(&mut model, &notifications)?);
    Ok(())
}

/// Other people wrote the notifications. Inside a message, no text can pose as the start of another turn.
pub(crate) fn summarise(model: &mut Model, notifications: &[String]) -> brisq::Result<String> {
    let mut request = Request::chat([
        Message::system("Summarise the user's notifications in one short sentence."),
        // Small models follow an example better than they follow a rule.
        Message::user("- Bank: your card was charged $12\n- Tom: are we still on for tennis on Friday?"),
        Message::assistant("Your card was charged $12, and Tom asks about tennis on Friday."),
        Message::user(notifications.iter().map(|line| format!("- {line}")).collect::<Vec<_>>().join("\n")),
    ]);
    request.sampling.temperature = Some(0.0);
    request.max_tokens = Some(80);
    Ok(model.generate(&request)?.into_reply()?.text)
}
