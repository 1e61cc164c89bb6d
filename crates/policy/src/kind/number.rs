//! Decimal numbers, compared digit by digit so that none is rounded.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};

use super::Found;
use crate::text::regex;

/// Plain decimal digits without trailing zeros. `010`, `1e3` and `1,000` are read differently by
/// different tools, so they are not numbers here.
pub fn normalize(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    if !is_digits(whole) || !is_digits(fraction) || (whole.len() > 1 && whole.starts_with('0')) {
        return None;
    }
    let short = if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    };
    Some(if short == "-0" { "0" } else { short }.to_owned())
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A JSON number in normal form.
pub fn decimal(number: &Number) -> String {
    match number.as_f64().filter(|_| number.is_f64()) {
        // Adding zero turns -0 into 0.
        Some(float) => (float + 0.0).to_string(),
        None => number.to_string(),
    }
}

/// Orders two numbers in normal form.
pub fn compare(left: &str, right: &str) -> Ordering {
    let size = |digits: &str| digits.find('.').unwrap_or(digits.len());
    let unsigned =
        |left: &str, right: &str| size(left).cmp(&size(right)).then_with(|| left.cmp(right));
    match (left.strip_prefix('-'), right.strip_prefix('-')) {
        (None, None) => unsigned(left, right),
        (Some(left), Some(right)) => unsigned(right, left),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
    }
}

/// A number in normal form as JSON: a number where one holds it exactly, else a string.
pub fn to_value(normal: String) -> Value {
    match normal.parse::<Number>() {
        Ok(number) if decimal(&number) == normal => number.into(),
        _ => normal.into(),
    }
}

/// Numbers that stand alone: none is taken from inside a date, a time or an identifier.
pub fn find(text: &str) -> impl Iterator<Item = Found> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?:[-−][$€£¥]?|\.)?[0-9A-Za-z_]+(?:[-.,:/@'][0-9A-Za-z_]+)*"));
    WORD.find_iter(text).filter_map(|word| {
        let signed = word.as_str().strip_prefix(['-', '−']);
        let unsigned = signed
            .unwrap_or(word.as_str())
            .trim_start_matches(['$', '€', '£', '¥']);
        let digits = ungroup(without_currency(unsigned))?;
        let sign = if signed.is_some() { "-" } else { "" };
        let value = to_value(normalize(&format!("{sign}{digits}"))?);
        Some(Found {
            span: word.range(),
            value,
        })
    })
}

fn without_currency(word: &str) -> &str {
    let stripped = |code: &&str| word.strip_prefix(code).or_else(|| word.strip_suffix(code));
    ["EUR", "USD", "GBP", "CHF", "JPY"]
        .iter()
        .find_map(stripped)
        .unwrap_or(word)
}

/// Reads `1,200.50`, `1.200,50`, `1'200.50` and `98,70`. A lone separator before three digits is
/// read as in English: `1,200` is twelve hundred and `1.200` is not.
fn ungroup(word: &str) -> Option<String> {
    if !word.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    [(',', '.'), ('\'', '.'), ('.', ',')]
        .into_iter()
        .find_map(|(group, point)| {
            let (whole, fraction) = word.split_once(point).unwrap_or((word, "0"));
            let mut groups = whole.split(group);
            let first = groups.next()?;
            let grouped = first == whole
                || (first.len() <= 3
                    && !first.starts_with('0')
                    && groups.all(|digits| digits.len() == 3));
            let whole = whole.replace(group, "");
            (grouped && is_digits(&whole) && is_digits(fraction))
                .then(|| format!("{whole}.{fraction}"))
        })
}
