//! Relative links in Markdown lead to a file, and to a heading in it.

use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// What lies at the end of a link.
pub(super) enum Target {
    Missing,
    Markdown(String),
    Other,
}

impl Target {
    pub(super) fn read(path: &Path) -> Self {
        match path.extension() {
            _ if !path.exists() => Self::Missing,
            Some(extension) if extension == "md" => std::fs::read_to_string(path).map_or(Self::Missing, Self::Markdown),
            _ => Self::Other,
        }
    }
}

/// `find` looks up a path that is relative to the repository's top, as `path` is.
pub(super) fn check(path: &str, text: &str, find: &dyn Fn(&Path) -> Target) -> Vec<String> {
    let mut problems = Vec::new();
    for (event, range) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
        let Event::Start(Tag::Link { dest_url: link, .. } | Tag::Image { dest_url: link, .. }) = event else {
            continue;
        };
        if link.contains(':') {
            continue;
        }
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let target = if file.is_empty() { path.into() } else { Path::new(path).with_file_name(file) };
        let lacking = match find(&target) {
            Target::Missing => "file",
            Target::Markdown(text) if !anchor.is_empty() && !anchors(&text).iter().any(|found| found == anchor) => {
                "heading"
            }
            _ => continue,
        };
        let line = text[..range.start].matches('\n').count() + 1;
        problems.push(format!("{path}:{line}: the link {link} leads to no {lacking}"));
    }
    problems
}

/// The headings, spelt as GitHub spells them in links.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(part) | Event::Code(part) => words.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                let anchor = words.to_lowercase().replace(' ', "-");
                anchors.push(anchor.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', ""));
            }
            _ => {}
        }
    }
    anchors
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problems(text: &str) -> Vec<String> {
        check("docs/a.md", text, &|path| match path.to_string_lossy().replace('\\', "/").as_str() {
            "docs/a.md" => Target::Markdown(text.into()),
            "docs/b.md" => Target::Markdown("# Title\n## The `run` command, briefly\n".into()),
            "docs/../src/lib.rs" => Target::Other,
            _ => Target::Missing,
        })
    }

    #[test]
    fn good_links_and_code_pass() {
        let text = "# Top\n[1](b.md) [2](b.md#the-run-command-briefly) [3](#top) [4](../src/lib.rs#L1)\n\
                    [5](https://example.com/c.md) `a[6](c.md)`\n```\n[7](c.md)\n```\n";
        assert_eq!(problems(text), [""; 0]);
    }

    #[test]
    fn broken_links_are_named_with_their_line() {
        let expected = [
            "docs/a.md:1: the link c.md leads to no file",
            "docs/a.md:2: the link b.md#gone leads to no heading",
            "docs/a.md:3: the link d.png leads to no file",
        ];
        assert_eq!(problems("[1](c.md)\n[2](b.md#gone)\n![3][ref]\n\n[ref]: d.png\n"), expected);
    }
}
