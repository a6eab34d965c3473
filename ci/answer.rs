//! The program of the projects that `cargo xtask outside` makes: `answer MODEL DEVICE PROMPT`.

use brisq::{LoadOptions, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, device, prompt] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a model, a device and a prompt".into());
    };
    let mut options = LoadOptions::default();
    options.device = Some(device.clone());
    let mut request = Request::text(prompt);
    (request.max_tokens, request.sampling.temperature) = (Some(8), Some(0.0));
    println!("{}", Model::load_with(path, &options)?.generate(&request)?.into_reply()?.text);
    Ok(())
}
