//! Putting images into a prompt.

use super::marks::Rendered;
use crate::{Encoded, Error, Result, Tokenizer};

/// llama.cpp's way to show, in a raw prompt, where an image goes.
const MEDIA_MARKER: &str = "<__media__>";
/// Stands for an image that the template knows nothing of, until it is expanded.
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

/// What takes the place of one image.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImageTokens {
    /// The model's syntax.
    pub syntax: ImageSyntax,
    /// The number to write for each of the image's rows. It needn't be in the vocabulary.
    pub row: u32,
    /// Markup, in which each spelling is its token, with the number of rows that follow it.
    pub runs: Vec<(String, usize)>,
}

impl ImageTokens {
    /// An image's tokens from their parts.
    pub fn new(syntax: ImageSyntax, row: u32, runs: Vec<(String, usize)>) -> Self {
        Self { syntax, row, runs }
    }
}

impl Rendered {
    /// The token that stands for each of `images`, if there is just one for each.
    fn placeholder(&self, tokenizer: &Tokenizer, images: &[ImageTokens]) -> Option<u32> {
        let own = images.first().and_then(|image| tokenizer.token_id(image.syntax.placeholder));
        let count = |wanted: u32| self.tokens.iter().filter(|(_, token)| *token == wanted).count();
        [UNFRAMED].into_iter().chain(own).find(|&token| count(token) == images.len())
    }

    /// Replaces the placeholders, unless there are more or fewer than `images`.
    pub(super) fn with_images(self, tokenizer: &Tokenizer, images: &[ImageTokens]) -> Option<Self> {
        if images.is_empty() {
            return Some(self);
        }
        let placeholder = self.placeholder(tokenizer, images)?;
        let (mut expanded, mut images, mut done) = (Self::default(), images.iter(), 0);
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
            (0..*rows).for_each(|row| self.push_token(if row == 0 { image.syntax.placeholder } else { "" }, image.row));
        }
        self.push_markup(tokenizer, after);
    }
}

impl Tokenizer {
    /// The tokens of a prompt that is taken as written. Each image takes the place of a `<__media__>` or of the
    /// model's own placeholder. If the text has neither, they come first.
    pub fn encode_with_images(&self, text: &str, images: &[ImageTokens]) -> Result<Vec<u32>> {
        self.encode_with_images_up_to(text, images, usize::MAX).map(|encoded| encoded.tokens)
    }

    /// The same, with a bound as that of [`Tokenizer::encode_up_to`].
    pub fn encode_with_images_up_to(&self, text: &str, images: &[ImageTokens], most: usize) -> Result<Encoded> {
        let is_marked =
            text.contains(MEDIA_MARKER) || images.iter().any(|image| text.contains(image.syntax.placeholder));
        let text = MEDIA_MARKER.repeat(if is_marked { 0 } else { images.len() }) + text;
        let mut rendered = Rendered::default();
        for (index, stretch) in text.split(MEDIA_MARKER).enumerate() {
            if index > 0 {
                rendered.push_token("", UNFRAMED);
            }
            rendered.push_markup(self, stretch);
        }
        let has_spare_marker = |rendered: &Rendered| rendered.tokens.iter().any(|(_, token)| *token == UNFRAMED);
        let rendered = rendered.with_images(self, images).filter(|rendered| !has_spare_marker(rendered));
        Ok(rendered.ok_or(Error::ImageMarkers(images.len()))?.encode(self, most))
    }
}
