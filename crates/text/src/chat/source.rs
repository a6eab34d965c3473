//! Telling a template's literal text from its code.

/// A part of a template's source. Together, the regions are the whole source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Region<'s> {
    /// Text outside tags, which is written out as it is.
    Data(&'s str),
    /// What stands between a string's quotes, escapes included.
    Quoted(&'s str),
    /// Tags and comments, apart from their strings.
    Code(&'s str),
}

impl<'s> Region<'s> {
    pub(super) fn text(self) -> &'s str {
        let (Self::Data(text) | Self::Quoted(text) | Self::Code(text)) = self;
        text
    }

    pub(super) fn is_data(self) -> bool {
        matches!(self, Self::Data(_))
    }
}

/// Groups the regions of each tag. Data, which may be empty, lies between any two tags.
pub(super) fn group_by_tag<'r, 's>(regions: &'r [Region<'s>]) -> impl Iterator<Item = &'r [Region<'s>]> {
    regions.chunk_by(|left, right| !left.is_data() && !right.is_data())
}

/// Cuts a template's source into regions. Invalid syntax is passed on as code, for the template engine to report.
pub(super) fn regions(mut source: &str) -> Vec<Region<'_>> {
    let mut regions = Vec::new();
    let mut is_raw = false;
    while !source.is_empty() {
        let opens_tag = |&start: &usize| match &source.as_bytes()[start..] {
            [b'{', b'%', ..] if is_raw => statement_name(&source[start..]) == "endraw",
            [b'{', b'{' | b'%' | b'#', ..] => !is_raw,
            _ => false,
        };
        let (data, tag) = source.split_at((0..source.len()).find(opens_tag).unwrap_or(source.len()));
        regions.push(Region::Data(data));
        is_raw = statement_name(tag) == "raw";
        source = if tag.starts_with("{#") {
            let (comment, rest) = tag.split_at(tag.find("#}").map_or(tag.len(), |end| end + 2));
            regions.push(Region::Code(comment));
            rest
        } else {
            split_tag(tag, &mut regions)
        };
    }
    regions
}

/// The first word of a `{% … %}` tag; empty for anything else.
pub(super) fn statement_name(tag: &str) -> &str {
    let words = tag.strip_prefix("{%").unwrap_or_default().trim_start_matches(['-', '+']).trim_start();
    words.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// Appends the regions of the tag that starts `source`, and gives what follows it.
fn split_tag<'s>(source: &'s str, regions: &mut Vec<Region<'s>>) -> &'s str {
    let bytes = source.as_bytes();
    let closing = if source.starts_with("{%") { b"%}" } else { b"}}" };
    let mut done = 0;
    let mut at = 2; // After the tag's opening.
    let mut depth = 0_usize; // Of the braces within the tag.
    while at < bytes.len() && !(depth == 0 && bytes[at..].starts_with(closing)) {
        match bytes[at] {
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            quote @ (b'\'' | b'"') => {
                let start = at + 1;
                at = start;
                while at < bytes.len() && bytes[at] != quote {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at = at.min(bytes.len());
                regions.extend([Region::Code(&source[done..start]), Region::Quoted(&source[start..at])]);
                done = at;
            }
            _ => {}
        }
        at += 1;
    }
    let end = bytes.len().min(at + 2);
    regions.push(Region::Code(&source[done..end]));
    &source[end..]
}

/// A string's value, and for each of its bytes and its end the offset in `quoted` that it came from.
pub(super) fn unescape(quoted: &str) -> (String, Vec<usize>) {
    let mut value = String::new();
    let mut offsets = Vec::new();
    let mut at = 0;
    while let Some(first) = quoted[at..].chars().next() {
        let (c, length) = escape(&quoted[at..]).unwrap_or((first, first.len_utf8()));
        value.push(c);
        offsets.resize(value.len(), at);
        at += length;
    }
    offsets.push(at);
    (value, offsets)
}

/// The character and the length of the escape that starts `text`, if one does.
fn escape(text: &str) -> Option<(char, usize)> {
    let hexadecimal = |digits: usize| {
        let code = u32::from_str_radix(text.get(2..2 + digits)?, 16).ok()?;
        Some((char::from_u32(code)?, 2 + digits))
    };
    match text.strip_prefix('\\')?.chars().next()? {
        'n' => Some(('\n', 2)),
        'r' => Some(('\r', 2)),
        't' => Some(('\t', 2)),
        'x' => hexadecimal(2),
        'u' => hexadecimal(4),
        c @ ('\\' | '\'' | '"') => Some((c, 2)),
        _ => None,
    }
}
