//! Putting images into a prompt.

use super::marks::Rendered;
use crate::{Encoded, Error, Result, Tokenizer};

/// llama.cpp's way to show, in a raw prompt, where an image goes.
const MEDIA_MARKER: &str = "<__media__>";
/// A pseudo-token for an image that the template didn't place itself, and that thus still lacks its frame.
pub(super) const UNFRAMED: u32 = u32::MAX;

/// How a model's prompts spell an image.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ImageSyntax {
    /// The token that its own template writes for one, such as `<image>`.
    pub placeholder: &'static str,
    /// What that template writes before and after the placeholder. Other templates have it added.
    pub frame: [&'static str; 2],
}

impl ImageSyntax {
    /// A syntax from its parts.
    pub const fn new(placeholder: &'static str, frame: [&'static str; 2]) -> Self {
        Self { placeholder, frame }
    }
}

/// The tokens that stand for one image in a prompt: one for each row of its embeddings, and the markup around them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImageTokens {
    /// The model's syntax.
    pub syntax: ImageSyntax,
    /// The id that each row of the image's embeddings gets. It needn't be in the vocabulary.
    pub row: u32,
    /// The image's parts, such as its tiles. Each is some markup, and the number of rows that follow it.
    pub runs: Vec<(String, usize)>,
}

impl ImageTokens {
    /// An image's tokens from their parts.
    pub fn new(syntax: ImageSyntax, row: u32, runs: Vec<(String, usize)>) -> Self {
        Self { syntax, row, runs }
    }
}

impl Rendered {
    /// The placeholder token that the prompt has exactly as many of as there are `images`.
    fn placeholder(&self, tokenizer: &Tokenizer, images: &[ImageTokens]) -> Option<u32> {
        let own = images.first().and_then(|image| tokenizer.token_id(image.syntax.placeholder));
        let count = |wanted: u32| self.tokens.iter().filter(|(_, token)| *token == wanted).count();
        [UNFRAMED].into_iter().chain(own).find(|&token| count(token) == images.len())
    }

    /// Replaces each placeholder with its image's tokens. Gives `None` if their numbers differ.
    pub(super) fn with_images(self, tokenizer: &Tokenizer, images: &[ImageTokens]) -> Option<Self> {
        if images.is_empty() {
            return Some(self);
        }
        let placeholder = self.placeholder(tokenizer, images)?;
        let mut images = images.iter();
        let mut expanded = Self::default();
        let mut done = 0;
        for (range, token) in &self.tokens {
            expanded.push_text_of(&self, done..range.start);
            done = range.end;
            if *token == placeholder {
                expanded.push_image(tokenizer, images.next()?, placeholder == UNFRAMED);
            } else {
                expanded.push_token(&self.text[range.clone()], *token);
            }
        }
        expanded.push_text_of(&self, done..self.text.len());
        Some(expanded)
    }

    /// In the text, a run of rows shows as one placeholder.
    fn push_image(&mut self, tokenizer: &Tokenizer, image: &ImageTokens, needs_frame: bool) {
        let [before, after] = if needs_frame { image.syntax.frame } else { ["", ""] };
        self.push_markup(tokenizer, before);
        for (markup, rows) in &image.runs {
            self.push_markup(tokenizer, markup);
            for row in 0..*rows {
                let text = if row == 0 { image.syntax.placeholder } else { "" };
                self.push_token(text, image.row);
            }
        }
        self.push_markup(tokenizer, after);
    }
}

impl Tokenizer {
    /// The tokens of a raw prompt. Each image takes the place of a `<__media__>` or of the model's own placeholder. If
    /// the text has neither, the images come first.
    pub fn encode_with_images(&self, text: &str, images: &[ImageTokens]) -> Result<Vec<u32>> {
        self.encode_with_images_up_to(text, images, usize::MAX).map(|encoded| encoded.tokens)
    }

    /// As [`Tokenizer::encode_with_images`], with the bound that [`Tokenizer::encode_up_to`] describes.
    pub fn encode_with_images_up_to(&self, text: &str, images: &[ImageTokens], max_tokens: usize) -> Result<Encoded> {
        let is_marked =
            text.contains(MEDIA_MARKER) || images.iter().any(|image| text.contains(image.syntax.placeholder));
        let text = MEDIA_MARKER.repeat(if is_marked { 0 } else { images.len() }) + text;
        let mut rendered = Rendered::default();
        for (index, piece) in text.split(MEDIA_MARKER).enumerate() {
            if index > 0 {
                rendered.push_token("", UNFRAMED);
            }
            rendered.push_markup(self, piece);
        }
        let has_spare_marker = |rendered: &Rendered| rendered.tokens.iter().any(|(_, token)| *token == UNFRAMED);
        let rendered = rendered.with_images(self, images).filter(|rendered| !has_spare_marker(rendered));
        Ok(rendered.ok_or(Error::ImageMarkers(images.len()))?.encode(self, max_tokens))
    }
}
