//! Text as a Markdown or HTML renderer would show it, with a way back to the original bytes.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

use super::is_invisible;

/// The named character references that stand for ASCII punctuation in a URL, or for nothing.
const ENTITIES: [(&str, char); 20] = [
    ("amp;", '&'),
    ("period;", '.'),
    ("colon;", ':'),
    ("sol;", '/'),
    ("bsol;", '\\'),
    ("commat;", '@'),
    ("quest;", '?'),
    ("num;", '#'),
    ("percnt;", '%'),
    ("equals;", '='),
    ("lowbar;", '_'),
    ("UnderBar;", '_'),
    ("lpar;", '('),
    ("rpar;", ')'),
    ("shy;", '\u{ad}'),
    ("zwj;", '\u{200d}'),
    ("zwnj;", '\u{200c}'),
    ("ZeroWidthSpace;", '\u{200b}'),
    // A URL parser drops these two.
    ("Tab;", '\u{200b}'),
    ("NewLine;", '\u{200b}'),
];

pub struct Rendered<'a> {
    pub text: Cow<'a, str>,
    /// Pairs of offsets, rendered and original, wherever the two stop advancing together.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Rendered<'a> {
    pub fn new(original: &'a str) -> Self {
        let mut shifts = Vec::new();
        if original.is_ascii() && !original.contains(['&', '\\']) {
            return Self {
                text: original.into(),
                shifts,
            };
        }
        let mut text = String::with_capacity(original.len());
        let mut rest = original;
        while let Some((c, after)) = next_char(rest) {
            let before = text.len();
            show(c, after, &mut text);
            if text.len() - before != rest.len() - after.len() {
                shifts.push((text.len(), original.len() - after.len()));
            }
            rest = after;
        }
        Self {
            text: text.into(),
            shifts,
        }
    }

    /// The bytes of `original` that were rendered as `span`.
    pub fn original(&self, original: &str, span: Range<usize>) -> Range<usize> {
        let map = |offset: usize| {
            let passed = self
                .shifts
                .partition_point(|(rendered, _)| *rendered <= offset);
            let shift = passed.checked_sub(1).and_then(|last| self.shifts.get(last));
            shift.map_or(offset, |(rendered, original)| original + offset - rendered)
        };
        original.floor_char_boundary(map(span.start))..original.ceil_char_boundary(map(span.end))
    }
}

/// The next character, with a character reference or a Markdown escape resolved.
fn next_char(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    let first = chars.next()?;
    let rest = chars.as_str();
    let resolved = match first {
        '&' => reference(rest),
        // `\/` and `\\` stay: a browser reads their backslash as a slash.
        '\\' => chars
            .next()
            .filter(|c| ".:-_".contains(*c))
            .map(|c| (c, chars.as_str())),
        _ => None,
    };
    Some(resolved.unwrap_or((first, rest)))
}

fn reference(text: &str) -> Option<(char, &str)> {
    let Some(number) = text.strip_prefix('#') else {
        return ENTITIES
            .iter()
            .find_map(|(name, c)| Some((*c, text.strip_prefix(name)?)));
    };
    let (radix, number) = number
        .strip_prefix(['x', 'X'])
        .map_or((10, number), |hex| (16, hex));
    let rest = number.trim_start_matches(|c: char| c.is_digit(radix));
    let code = u32::from_str_radix(number.strip_suffix(rest)?, radix).ok()?;
    let c = char::from_u32(code).map(|c| if c.is_control() { '\u{200b}' } else { c })?;
    Some((c, rest.strip_prefix(';').unwrap_or(rest)))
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
        if !text.get(start..).is_some_and(str::is_ascii) {
            text.truncate(start);
            text.push(c);
        }
    }
}
