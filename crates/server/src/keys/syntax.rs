//! How keys are written, in a file and after `--api-key`. No error quotes its input, which may be a key.

use brisq_formats::{Error, Result};

/// One key a line. `#` starts a comment unless it directly follows a key's character.
pub(super) fn parse_file(text: &str) -> Result<Vec<&str>> {
    let mut keys = Vec::new();
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        // Comments are checked too: control characters mean a mix of encodings, whose line breaks can't be trusted.
        if has_control(line) {
            let line = index + 1;
            return Err(Error::new(format!("line {line} holds a control character; save the file as UTF-8 text")));
        }
        let starts_comment = |&at: &usize| line[..at].chars().next_back().is_none_or(is_blank);
        let end = line.match_indices('#').map(|(at, _)| at).find(starts_comment).unwrap_or(line.len());
        let key = line[..end].trim_matches(is_blank);
        if !key.is_empty() {
            keys.push(key);
        }
    }
    if keys.is_empty() {
        return Err(Error::new("it holds no API key; write one key a line, with no # before it"));
    }
    Ok(keys)
}

/// Keys with commas between them. As in llama-server, one in double quotes may hold commas, and `""` for a quote.
pub(super) fn parse_list(list: &str) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    let mut rest = list.trim_matches(is_blank);
    while !rest.is_empty() {
        let (quoted, after) = match rest.strip_prefix('"') {
            Some(inside) => unquote(inside)?,
            None => (String::new(), rest),
        };
        let (plain, after) = after.split_once(',').unwrap_or((after, ""));
        let key = (quoted + plain).trim_matches(is_blank).to_owned();
        if !key.is_empty() {
            keys.push(key);
        }
        rest = after.trim_start_matches(is_blank);
    }
    if keys.is_empty() {
        return Err(Error::new("--api-key or LLAMA_API_KEY is empty; give a key, or leave it out for an open server"));
    }
    if keys.iter().any(|key| has_control(key)) {
        return Err(Error::new("--api-key holds a line break or a control character; put commas between keys"));
    }
    Ok(keys)
}

/// Splits what follows an opening quote into the quoted text and the rest.
fn unquote(mut text: &str) -> Result<(String, &str)> {
    let mut quoted = String::new();
    loop {
        let unclosed = || Error::new("--api-key has a quote that isn't closed; close it, or use --api-key-file");
        let (part, after) = text.split_once('"').ok_or_else(unclosed)?;
        quoted.push_str(part);
        let Some(after) = after.strip_prefix('"') else { return Ok((quoted, after)) };
        quoted.push('"');
        text = after;
    }
}

/// Whitespace, and what an editor doesn't show: the byte-order marks of joined files, pasted zero-width spaces and
/// direction marks, and the Ctrl-Z that `copy` appends on Windows.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{1A}')
}

fn has_control(text: &str) -> bool {
    text.trim_matches(is_blank).chars().any(|c| c.is_control() && c != '\t')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_hash_starts_a_comment_except_inside_a_key() {
        let text = "one\r\n# a\r\n \t# b\n\n  two   # c # d\nth#ree#\t#e\rfo ur\n\u{FEFF}# joined\n\u{1A}";
        assert_eq!(parse_file(text).unwrap(), ["one", "two", "th#ree#", "fo ur"]);
        assert_eq!(parse_file("a,b\n\"c\"").unwrap(), ["a,b", "\"c\""]);
    }

    #[test]
    fn an_error_names_the_line_and_not_the_key() {
        let error = parse_file("one\r\n\r\nsecret\0").unwrap_err().to_string();
        assert!(error.starts_with("line 3 ") && !error.contains("secret"), "{error}");
    }

    #[test]
    fn lists_are_those_of_llama_server() {
        assert_eq!(parse_list("a,,#b, c\r\n").unwrap(), ["a", "#b", "c"]);
        assert_eq!(parse_list(r#""a,b","c""d",e"f"#).unwrap(), ["a,b", "c\"d", "e\"f"]);
        for (list, cause) in [("", "empty"), (" , ", "empty"), ("\"\"", "empty"), ("\"a", "quote"), ("a\nb", "break")] {
            assert!(parse_list(list).unwrap_err().to_string().contains(cause), "{list:?}");
        }
    }

    const BLANKS: &str = "[ \t\u{A0}\u{FEFF}]{0,3}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn a_file_gives_its_keys_and_no_comment(
            lines in prop::collection::vec(
                (BLANKS, "([a-z,\"é][!-~]{0,8})?", BLANKS, "([ \t]#[ -~]{0,8})?", "\n|\r\n|\r"),
                0..6,
            ),
        ) {
            let text: String = lines.iter().flat_map(|(a, b, c, d, e)| [a, b, c, d, e]).map(String::as_str).collect();
            let keys: Vec<&str> = lines.iter().map(|line| line.1.as_str()).filter(|key| !key.is_empty()).collect();
            prop_assert_eq!(parse_file(&text).ok(), Some(keys).filter(|keys| !keys.is_empty()));
        }

        #[test]
        fn any_key_can_be_quoted_in_a_list(keys in prop::collection::vec("[a,\"#é]{1,6}", 1..4)) {
            let quoted: Vec<String> = keys.iter().map(|key| format!("\"{}\"", key.replace('"', "\"\""))).collect();
            prop_assert_eq!(parse_list(&quoted.join(",")).unwrap(), keys);
        }

        #[test]
        fn no_text_gives_an_empty_key(text in "[a#,\" \t\r\n\u{0}\u{FEFF}é]{0,12}") {
            let from_file = parse_file(&text).unwrap_or_default().into_iter().map(String::from);
            for key in from_file.chain(parse_list(&text).unwrap_or_default()) {
                prop_assert!(!key.is_empty() && key.trim() == key && !key.contains(['\0', '\r', '\n']));
            }
        }
    }
}
