//! Reading a tool's result as rows.

use serde_json::Value;

use super::{Gap, View};
use crate::kind::{Kind, Reading};
use crate::limits;
use crate::result::{self, Document};
use crate::rules::Source;

/// A part of a result, as it stands and with any wrapper or label taken off.
pub(super) struct Parsed {
    outer: Result<Value, Gap>,
    inner: Option<Value>,
}

impl Parsed {
    pub fn new(text: &str) -> Self {
        let document = result::read(text);
        let inner = unwrap(text, document.as_ref(), result::WRAPPERS);
        let gap = match text.len() > limits::RESULT_BYTES {
            true => Gap::TooLarge,
            false => Gap::Unreadable,
        };
        let outer = document.map(|it| it.root.into_value()).ok_or(gap);
        Self { outer, inner }
    }

    /// A source reads what is wrapped, unless its paths lead into the wrapper itself.
    pub fn read_by(&self, source: &Source) -> Result<&Value, Gap> {
        let is_named = |outer: &&Value| {
            let paths = source.filter.iter().map(|(path, _)| path);
            let mut paths = [&source.rows, &source.field].into_iter().chain(paths);
            let path = paths
                .find(|path| !path.0.is_empty())
                .or(source.top.as_ref());
            path.is_none_or(|path| path.any(outer, |_| true))
        };
        match &self.inner {
            Some(inner) => Ok(self.outer.as_ref().ok().filter(is_named).unwrap_or(inner)),
            None => self.outer.as_ref().map_err(|gap| *gap),
        }
    }
}

fn unwrap(text: &str, document: Option<&Document<'_>>, wrappers: usize) -> Option<Value> {
    let labelled = result::read_labelled(text);
    let wrapped = labelled.as_ref().or(document.filter(|it| it.is_serialised));
    let wrapped = wrapped?.root.wrapped();
    let read = |node: &&result::Node<'_>| {
        let (text, wrappers) = (node.text()?, wrappers.checked_sub(1)?);
        let document = result::read(&text);
        let inner = unwrap(&text, document.as_ref(), wrappers);
        inner.or_else(|| Some(document?.root.into_value()))
    };
    let mut values: Vec<Value> = wrapped.iter().filter_map(read).collect();
    match values.len() {
        0 => labelled.map(|it| it.root.into_value()),
        1 => values.pop(),
        _ => Some(values.into()),
    }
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
