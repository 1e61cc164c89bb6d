//! Telling another spelling of a value from another value.

use std::borrow::Cow;

use coda_conversation::json;
use serde_json::Value;

/// A scalar as a person would read it.
pub(crate) fn plain_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// The two differ only in case, spacing or type: `"100"` and `100.0`.
pub(crate) fn is_same(left: &Value, right: &Value) -> bool {
    let number = |value: &Value| {
        let number = plain_text(value).trim().parse().ok();
        number.filter(json::in_range).as_ref().map(json::canonical)
    };
    let folded = |value: &Value| {
        plain_text(value)
            .to_lowercase()
            .replace(char::is_whitespace, "")
    };
    let is_number = left.is_number() || right.is_number();
    folded(left) == folded(right)
        || is_number && number(left).is_some_and(|it| Some(it) == number(right))
}

/// `written` is one slip away from `meant`, or two if they are long.
pub(crate) fn is_typo(written: &str, meant: &str) -> bool {
    let slips = match meant.len() {
        0..5 => 0,
        5..12 => 1,
        12..256 => 2,
        _ => return false,
    };
    written.len().abs_diff(meant.len()) <= slips
        && strsim::osa_distance(&written.to_lowercase(), &meant.to_lowercase()) <= slips
}

/// What a scalar of the wrong type plainly stands for.
pub(crate) fn conversions(value: &Value) -> Vec<Value> {
    let converted = match value {
        Value::String(text) => serde_json::from_str(text).ok(),
        Value::Null => None,
        other => Some(other.to_string().into()),
    };
    let listed = (!value.is_null()).then(|| Value::Array(vec![value.clone()]));
    converted.into_iter().chain(listed).collect()
}
