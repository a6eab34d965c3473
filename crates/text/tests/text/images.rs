//! Images in chat templates.

use brisq_image::Image;
use brisq_text::{ChatOptions, ChatTemplate, ImageSyntax, ImageTokens, Message, ReplyEvent};

use crate::support::{load, with_controls};

/// One black pixel.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
const ROW: u32 = 1 << 31;
const PLAIN: &str = "{% for m in messages %}{{ m.content }}|{% endfor %}";
const LISTS_ONLY: &str = "{% for m in messages %}{% for p in m.content %}{% if p.type == 'image' %}<image>!\
                          {% else %}{{ p.text }}{% endif %}{% endfor %}|{% endfor %}";

/// The prompt with each row as `#`, and each control token in brackets.
fn prompt(template: &str) -> brisq_text::Result<String> {
    let tokenizer = load(&with_controls("qwen2", &["<image>", "<open>", "<tile>"]));
    let runs = vec![("<tile>".into(), 2), ("\n<tile>".into(), 1)];
    let image = ImageTokens::new(ImageSyntax::new("<image>", ["<open>", ";"]), ROW, runs);
    let messages = [Message::system("Look"), Message::user("<image>?").with_image(Image::from_bytes(GIF).unwrap())];
    let tokens =
        ChatTemplate::new(template, &tokenizer)?.encode_with_images(&messages, &ChatOptions::default(), &[image])?;
    let spell = |token: u32| match String::from_utf8_lossy(&tokenizer.token_bytes(token)) {
        _ if token == ROW => "#".to_owned(),
        _ if Some(token) == tokenizer.bos() => String::new(),
        text if tokenizer.is_control(token) => format!("[{text}]"),
        text => text.into_owned(),
    };
    Ok(tokens.into_iter().map(spell).collect())
}

#[test]
fn an_image_goes_where_the_template_puts_it_and_its_spelling_stays_text() {
    assert_eq!(prompt(LISTS_ONLY).unwrap(), "Look|[<tile>]##\n[<tile>]#!<image>?|");
    assert_eq!(prompt(PLAIN).unwrap(), "Look|[<open>][<tile>]##\n[<tile>]#;<image>?|");
    assert!(prompt("{{ messages[0].content }}").unwrap_err().to_string().contains("no place for each of the images"));
}

#[test]
fn the_space_after_a_speakers_label_is_no_part_of_the_reply() {
    let tokenizer = load(&with_controls("qwen2", &[]));
    let options = ChatOptions::default();
    for (ending, expected) in [("Assistant:", "Red."), ("Assistant:\n\n", " Red.")] {
        let template = ChatTemplate::new(&format!("{PLAIN}{ending}"), &tokenizer).unwrap();
        let prompt = template.encode(&[Message::user("Hi")], &options).unwrap();
        assert_eq!(template.reply_parser(&prompt, &options).push(" Red."), [ReplyEvent::Text(expected.into())]);
    }
}
