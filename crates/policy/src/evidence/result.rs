//! Reading a tool's result as rows.

use serde_json::Value;

use super::{Gap, View};
use crate::kind::{Kind, Reading};
use crate::rules::Source;
use crate::{json, limits};

/// A part of a result as JSON or YAML.
pub(super) fn parse(text: &str) -> Result<Value, Gap> {
    if text.len() > limits::RESULT_BYTES {
        return Err(Gap::TooLarge);
    }
    let text = text.trim_start_matches('\u{feff}');
    let document = match json::parse(text) {
        Ok(document) => document,
        Err(error) if error.is_data() => return Err(Gap::Unreadable),
        // Python's `repr` of a dict is YAML, but for `\'`: to YAML that ends the string, and the
        // rest of it would be read as fields.
        Err(_) if text.trim_start().starts_with(['{', '[']) && text.contains("\\'") => {
            return Err(Gap::Unreadable);
        }
        Err(_) => {
            serde_saphyr::from_str_with_options(text, yaml_limits()).map_err(|_| Gap::Unreadable)?
        }
    };
    if limits::too_deep(&document) {
        Err(Gap::Unreadable)
    } else {
        Ok(document)
    }
}

fn yaml_limits() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = limits::DEPTH;
    budget.max_nodes = limits::RESULT_BYTES;
    budget.max_events = 2 * limits::RESULT_BYTES;
    budget.max_total_scalar_bytes = 2 * limits::RESULT_BYTES;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = limits::YAML_ALIAS_NODES;
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.with_snippet = false;
    options
}

/// A row that passed a source's `where`.
pub struct Row {
    /// Its place among all the rows of the document.
    pub index: usize,
    /// Its `top` field, as a number in normal form.
    pub rank: Option<String>,
    pub values: Vec<Value>,
}

/// The rows of `document` that `source` takes, and how many it has in all.
pub fn rows(source: &Source, document: &Value, view: View<'_>) -> (Vec<Row>, usize) {
    let (mut rows, mut count) = (Vec::new(), 0);
    source.rows.each(document, &mut |row| {
        count += 1;
        if !source
            .filter
            .iter()
            .all(|(path, matcher)| path.any(row, |value| matcher.admit(value, view).is_ok()))
        {
            return;
        }
        let (mut values, mut ranked) = (Vec::new(), None);
        source
            .field
            .each(row, &mut |value| values.push(value.clone()));
        if let Some(top) = &source.top {
            top.each(row, &mut |value| {
                ranked = ranked.take().or_else(|| rank(value))
            });
        }
        rows.push(Row {
            index: count - 1,
            rank: ranked,
            values,
        });
    });
    (rows, count)
}

/// A number, or a date as its seconds on one scale.
fn rank(value: &Value) -> Option<String> {
    if let Some(number) = Reading::of(Kind::Number).key(value) {
        return Some(number.into_owned());
    }
    crate::kind::date::seconds(&Kind::Date.normalize(value.as_str()?)?)
        .map(|seconds| seconds.to_string())
}
