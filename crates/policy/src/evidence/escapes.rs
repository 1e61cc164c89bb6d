//! Text as it was before a serialiser escaped it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text::regex;

/// How many serialisers in a row are undone. JSON inside JSON counts as one.
const LAYERS: usize = 4;

/// Resolves the escapes of JSON, YAML and Python's `repr`, and HTML's character references.
pub fn unescape(text: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x) (?<units> (?:\\+u[[:xdigit:]]{4})+ ) | (?<bytes> (?:\\+x[[:xdigit:]]{2})+ )
            | \\+U(?<wide> [[:xdigit:]]{8} ) | \\+(?<space> [nrt] )",
        )
    });
    let mut text = Cow::Borrowed(text);
    for _ in 0..LAYERS {
        if memchr::memchr2(b'\\', b'&', text.as_bytes()).is_none() {
            break;
        }
        let plainer = htmlize::unescape(ESCAPES.replace_all(&text, resolve));
        if plainer == text {
            break;
        }
        text = Cow::Owned(plainer.into_owned());
    }
    text
}

fn resolve(escape: &Captures<'_>) -> String {
    let numbers = |name: &str| {
        let written = escape.name(name).map_or("", |found| found.as_str());
        let digits = written.split(['\\', 'u', 'x']);
        digits.filter_map(|digits| u32::from_str_radix(digits, 16).ok())
    };
    if let Some(space) = escape.name("space") {
        return if space.as_str() == "t" { "\t" } else { "\n" }.into();
    }
    let units = char::decode_utf16(numbers("units").map(|unit| unit as u16));
    // The `repr` of bytes spells UTF-8, and that of a string spells code points.
    let bytes = String::from_utf8(numbers("bytes").map(|byte| byte as u8).collect())
        .unwrap_or_else(|error| error.into_bytes().into_iter().map(char::from).collect());
    let wide = numbers("wide").filter_map(char::from_u32);
    units.flatten().chain(bytes.chars()).chain(wide).collect()
}
