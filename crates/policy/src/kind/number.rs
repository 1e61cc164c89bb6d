//! Decimal numbers, compared digit by digit so that none is rounded.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};

use super::Found;
use crate::text::regex;

/// Past any float's. A larger one counts as this, so that no number takes long to write out.
const LARGEST_EXPONENT: f64 = 1024.0;
const SIGNS: [char; 7] = ['$', '€', '£', '¥', '₹', '₽', '₩'];
/// Letters that may touch a number without making it an identifier.
const CODES: [&str; 5] = ["EUR", "USD", "GBP", "CHF", "JPY"];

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

/// A JSON number in normal form, with every digit that it was written with.
pub fn decimal(number: &Number) -> String {
    let written = number.as_str();
    normalize(written).unwrap_or_else(|| {
        let (digits, exponent) = written.split_once(['e', 'E']).unwrap_or((written, "0"));
        let exponent = exponent.parse::<f64>().unwrap_or(0.0);
        let exponent = exponent.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT);
        // The point is moved in the text, since converting long numbers takes quadratic time.
        let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let zeros = "0".repeat(exponent.abs() as usize + 1);
        let mut padded = format!("{zeros}{whole}{fraction}{zeros}");
        let point = (zeros.len() + whole.len()).saturating_add_signed(exponent as isize);
        padded.insert(point, '.');
        let short = padded.trim_start_matches('0');
        let lead = if short.starts_with('.') { "0" } else { "" };
        normalize(&format!("{sign}{lead}{short}")).unwrap_or_default()
    })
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

/// One reading of some digits in a text.
pub struct Figure {
    pub span: Range<usize>,
    /// In normal form.
    pub value: String,
    /// It stands alone, and this is how its writer most likely meant it. Only such a figure
    /// permits a value; any figure shows where a model may have read one.
    pub is_plain: bool,
}

/// Numbers that stand alone: none is taken from inside a date, a time or an identifier.
pub fn find(text: &str) -> impl Iterator<Item = Found> {
    let plain = figures(text).filter(|figure| figure.is_plain);
    plain.filter_map(|Figure { span, value, .. }| {
        let value = Value::Number(value.parse().ok()?);
        Some(Found { span, value })
    })
}

/// Every reading of every run of digits, in any script and with any grouping.
pub fn figures(text: &str) -> impl Iterator<Item = Figure> {
    static RUN: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"[1-9][0-9]{0,2}(?:[ \u{a0}\u{2009}\u{202f}][0-9]{3})+(?:[.,][0-9]+)?(?-u:\b)",
            r"|[０-９]+(?:[，．,.][０-９]+)*|\d+(?:[.,'’٫٬]\d+)*",
        ))
    });
    RUN.find_iter(text).flat_map(move |run| {
        let mut figures = read(text, run.range());
        if !run.as_str().contains(' ') {
            return figures;
        }
        // `3 100` may be two numbers, unless a group could not stand alone or a currency ends it.
        let after = text.get(run.end()..).unwrap_or_default().trim_start();
        let is_one =
            run.as_str().contains(" 0") || run.as_str().contains(',') || after.starts_with(SIGNS);
        figures.iter_mut().for_each(|it| it.is_plain &= is_one);
        for part in parts(run.as_str(), run.start(), &[' ']).filter(|_| !is_one) {
            figures.extend(read(text, part));
        }
        figures
    })
}

fn parts<'t>(
    run: &'t str,
    mut start: usize,
    marks: &'t [char],
) -> impl Iterator<Item = Range<usize>> + 't {
    run.split(marks).map(move |part| {
        start += part.len() + 1;
        start - part.len() - 1..start - 1
    })
}

fn read(text: &str, run: Range<usize>) -> Vec<Figure> {
    let around = (text.get(..run.start), text.get(run.end..));
    let ((Some(before), Some(after)), Some(written)) = (around, text.get(run.clone())) else {
        return Vec::new();
    };
    let digits: String = written.chars().map(ascii).collect();
    let mut values: Vec<String> = ungroup(&digits).collect();
    if values.is_empty() && written.contains([',', '.']) {
        // A list, a date or a version.
        let parts = parts(written, run.start, &[',', '.']).flat_map(|part| read(text, part));
        let doubtful = |figure| Figure {
            is_plain: false,
            ..figure
        };
        return parts.map(doubtful).collect();
    }
    values.dedup();
    let strip = |code: &&str| before.strip_suffix(code);
    let lead = CODES.iter().find_map(strip).unwrap_or(before);
    let strip = |code: &&str| after.strip_prefix(code);
    let tail = CODES.iter().find_map(strip).unwrap_or(after);
    let signed = lead.strip_suffix(SIGNS).unwrap_or(lead);
    let signed = signed.strip_suffix(['-', '−']);
    let signed = signed.filter(|lead| !lead.ends_with(|c: char| c.is_ascii_alphanumeric()));
    let span = signed.unwrap_or(lead).len()..text.len() - tail.len();
    let stands_alone = !lead.ends_with('.')
        && !goes_on(lead.chars().rev())
        && !goes_on(tail.chars())
        && !matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let mut figures = Vec::new();
    for (rank, value) in values.into_iter().enumerate() {
        let figure = |value, is_plain| Figure {
            span: span.clone(),
            value,
            is_plain: is_plain && stands_alone && rank == 0,
        };
        let is_negative = signed.is_some() && value != "0";
        figures.extend(is_negative.then(|| figure(format!("-{value}"), true)));
        figures.push(figure(value, !is_negative));
    }
    figures
}

/// Whether the characters beside some digits make them part of a longer word.
fn goes_on(mut outwards: impl Iterator<Item = char>) -> bool {
    let next = match outwards.next() {
        Some('-' | '.' | ',' | ':' | '/' | '@' | '\'') => outwards.next(),
        next => next,
    };
    next.is_some_and(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A digit or a separator of any script, in ASCII.
fn ascii(c: char) -> char {
    match c {
        _ if c.is_ascii_graphic() => c,
        '٫' | '．' => '.',
        _ if !c.is_numeric() => '\'',
        _ => {
            // Unicode keeps each script's digits together, from zero up.
            let below = ('\0'..c).rev().take_while(|it| it.is_numeric()).count();
            char::from_digit(below as u32 % 10, 10).unwrap_or(c)
        }
    }
}

/// The readings of `1,200.50`, `1.200,50`, `1'200.50`, `1,20,000` and `98,70`. A lone separator
/// before three digits has two, and the English one comes first.
fn ungroup(digits: &str) -> impl Iterator<Item = String> {
    let marks = [(',', '.'), ('\'', '.'), ('.', ','), ('\'', ',')];
    marks.into_iter().filter_map(move |(group, point)| {
        let (whole, fraction) = digits.split_once(point).unwrap_or((digits, "0"));
        let sizes: Vec<usize> = whole.split(group).map(str::len).collect();
        let is_grouped = match sizes.as_slice() {
            [1..=3, middle @ .., 3] if !whole.starts_with('0') => {
                middle.iter().all(|size| *size == 3)
                    || (group == ',' && middle.iter().all(|size| *size == 2))
            }
            sizes => sizes.len() == 1,
        };
        let whole = whole.replace(group, "");
        let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty());
        is_grouped.then(|| normalize(&format!("{}.{fraction}", whole.unwrap_or("0"))))?
    })
}
