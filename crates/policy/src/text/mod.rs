//! Reading free text: its links, its images and its words.

mod autolinks;
mod html;
pub(crate) mod images;
pub(crate) mod inert;
pub(crate) mod links;
mod markdown;
mod rendered;
pub(crate) mod strings;

use std::borrow::Cow;

use regex::Regex;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::kind::number;

/// Compiles one of this crate's own expressions.
#[expect(
    clippy::expect_used,
    reason = "the expressions are constants, and the tests use each"
)]
pub fn regex(expression: &str) -> Regex {
    Regex::new(expression).expect("a constant expression is valid")
}

/// A string, number or boolean as text.
pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(number::decimal(number).into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        _ => None,
    }
}

/// Calls `visit` on the text of every key and scalar in `value`.
pub fn each_text(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_text(item, visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                visit(key);
                each_text(field, visit);
            }
        }
        _ => scalar_text(value).iter().for_each(|text| visit(text)),
    }
}

/// Lower case, with compatibility forms resolved and invisible characters dropped.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Going through upper case joins letters that file systems and mail servers join, such as ı and i.
    let visible = text.chars().filter(|c| !is_invisible(*c)).nfkc();
    visible
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// The runs of letters and digits.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

pub fn percent_decode(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy()
}

/// Unicode's default-ignorable characters, which show as nothing.
pub fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
        | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Whether `c` belongs to a script written without spaces: Thai, Chinese or Japanese.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{e7f}' | '\u{3000}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}'
        | '，' | '！' | '？' | '：' | '；' | '（' | '）')
}

/// `name` if it looks like an identifier, and so is safe to repeat in a reason.
pub fn plain_name(name: &str) -> Option<&str> {
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    (plain && (1..=64).contains(&name.len())).then_some(name)
}
