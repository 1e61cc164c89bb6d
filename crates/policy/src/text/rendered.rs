//! Text with its escapes resolved, and a way back to the original bytes.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

use super::is_invisible;

/// Takes bytes of some decoded text to the bytes of the outermost text.
pub type Locate<'l> = &'l dyn Fn(Range<usize>) -> Range<usize>;

pub struct Rendered<'a> {
    pub text: Cow<'a, str>,
    original: &'a str,
    /// Pairs of offsets, rendered and original, wherever the two stop advancing together.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Rendered<'a> {
    /// `read` takes the start of some text, writes what it stands for, and returns the rest.
    pub fn by(original: &'a str, read: impl Fn(&'a str, &mut String) -> Option<&'a str>) -> Self {
        let (mut text, mut shifts) = (String::with_capacity(original.len()), Vec::new());
        let (mut rest, mut written) = (original, 0);
        while let Some(after) = read(rest, &mut text) {
            if text.len() - written != rest.len() - after.len() {
                shifts.push((text.len(), original.len() - after.len()));
            }
            (rest, written) = (after, text.len());
        }
        Self {
            text: text.into(),
            original,
            shifts,
        }
    }

    pub fn verbatim(original: &'a str) -> Self {
        Self {
            text: original.into(),
            original,
            shifts: Vec::new(),
        }
    }

    /// As Markdown or HTML would show it, with each letter in the form that a host name gives it.
    pub fn shown(original: &'a str) -> Self {
        if original.is_ascii() && !original.contains(['&', '\\']) {
            return Self::verbatim(original);
        }
        Self::by(original, |rest, text| {
            if let Some((resolved, after)) = reference(rest) {
                // A URL parser drops tabs and line breaks.
                let kept = resolved.chars().filter(|c| !c.is_control());
                kept.for_each(|c| show(c, after, text));
                return Some(after);
            }
            // `\/` and `\\` stay: a browser reads their backslash as a slash.
            let escaped = rest
                .strip_prefix('\\')
                .filter(|rest| rest.starts_with(|c| ".:-_()&*~#=?+%".contains(c)));
            let (c, after) = split_first(escaped.unwrap_or(rest))?;
            show(c, after, text);
            Some(after)
        })
    }

    /// The original bytes that were rendered as `span`.
    pub fn original(&self, span: Range<usize>) -> Range<usize> {
        let map = |offset: usize| {
            let passed = self
                .shifts
                .partition_point(|(rendered, _)| *rendered <= offset);
            let shift = passed.checked_sub(1).and_then(|last| self.shifts.get(last));
            shift.map_or(offset, |(rendered, original)| original + offset - rendered)
        };
        let start = self.original.floor_char_boundary(map(span.start));
        start..self.original.ceil_char_boundary(map(span.end)).max(start)
    }
}

pub fn split_first(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next()?, chars.as_str()))
}

/// What the character reference that starts `text` stands for, and the text after it.
fn reference(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let name = text.strip_prefix('&')?;
    let rest = match name.strip_prefix('#') {
        Some(number) => {
            let hex = number.strip_prefix(['x', 'X']);
            let (radix, digits) = hex.map_or((10, number), |digits| (16, digits));
            let rest = digits.trim_start_matches(|c: char| c.is_digit(radix));
            rest.strip_prefix(';').unwrap_or(rest)
        }
        // Without its semicolon, `&copy=1` is part of a query.
        None => name
            .trim_start_matches(|c: char| c.is_ascii_alphanumeric())
            .strip_prefix(';')?,
    };
    let written = text.get(..text.len() - rest.len())?;
    let resolved = htmlize::unescape_attribute(written);
    (resolved != written).then_some((resolved, rest))
}

fn show(c: char, after: &str, text: &mut String) {
    if c.is_ascii() || matches!(c, '…' | '，' | '！' | '？' | '；' | '（' | '）') {
        text.push(c);
    } else if matches!(c, '。' | '｡') && after.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        text.push('.');
    } else if !is_invisible(c) {
        // Wide, circled and mathematical letters name the same host as plain ones.
        let start = text.len();
        decompose_compatible(c, |part| text.push(part));
        if c.is_whitespace() || !text.get(start..).is_some_and(str::is_ascii) {
            text.truncate(start);
            text.push(c);
        }
    }
}
