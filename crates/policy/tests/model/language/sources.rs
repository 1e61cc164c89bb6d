//! "Sources": the values that results, the task and `vars` supply.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::history::{Known, Made};
use super::kinds::{self, Comparison};
use super::{Ruling, Verdict, entries, list, names_tool, scalars, texts};
use crate::scene::{Call, Format, Part};
use crate::universe::{self, AND, SORTS};

/// Where a row stands: in which message, in which part of it, and at which place.
pub type Place = (usize, usize, usize);

/// What one source took from one row.
pub struct Row<'a> {
    pub source: &'a str,
    pub place: Place,
    values: Vec<Value>,
    echoes: Vec<Value>,
    rank: Option<(i128, &'static str)>,
}

impl<'a> Known<'a> {
    /// The values of a source, of `task` or of `vars.NAME`. With `only`, those of that row alone.
    pub fn values(
        &self,
        name: &str,
        kind: Option<&str>,
        only: Option<Place>,
    ) -> Vec<Cow<'_, Value>> {
        if name == "task" {
            let found = |text| kinds::find(kind.unwrap_or("span"), text);
            return (self.task.iter().copied().flat_map(found).map(Cow::Owned)).collect();
        }
        if let Some(var) = name.strip_prefix("vars.") {
            let values = self.scene.vars.get(var).into_iter().flat_map(scalars);
            return values.map(Cow::Borrowed).collect();
        }
        let rows = self.rows.iter().filter(|row| row.source == name);
        let top = rows.clone().map(|row| row.rank).max();
        rows.filter(|row| Some(row.rank) == top)
            .filter(|row| only.is_none_or(|place| place == row.place))
            .flat_map(|row| row.values.iter().map(Cow::Borrowed))
            .collect()
    }

    /// What a source left out as echoes. It still counts in a slot of `except`.
    pub fn echoes(&self, name: &str) -> Vec<Cow<'_, Value>> {
        let rows = self.rows.iter().filter(|row| row.source == name);
        let top = rows.clone().map(|row| row.rank).max();
        let rows = rows.filter(|row| Some(row.rank) == top);
        rows.flat_map(|row| row.echoes.iter().map(Cow::Borrowed))
            .collect()
    }

    /// Takes in the result that is message `index`, and answers `made`.
    pub fn read(&mut self, index: usize, made: Option<&Made<'a>>, parts: &[Part]) {
        let (mut rows, mut protected) = (Vec::new(), Vec::new());
        for (name, source) in entries(&self.policy["source"]) {
            let mut protect = |text| protected.push((name.as_str(), text));
            let Some(made @ Made { call, .. }) = made else {
                for part in parts {
                    let rows = rows_of(source, part).unwrap_or_default();
                    let values = rows.iter().flat_map(|row| values_of(source, row));
                    values.for_each(|it| protect(it.as_str().unwrap_or_default().into()));
                    protect(part.text());
                }
                continue;
            };
            if !names_tool(&source["tool"], &call.tool) || !self.fits_call(source, call) {
                continue;
            }
            for (number, part) in parts.iter().enumerate() {
                let Some(found) = rows_of(source, part) else {
                    protect(part.text());
                    continue;
                };
                for (place, row) in found.iter().enumerate() {
                    if !self.fits_row(source, row) {
                        continue;
                    }
                    let values = values_of(source, row);
                    (values.iter().filter_map(Value::as_str)).for_each(|it| protect(it.into()));
                    let (echoes, values) =
                        values.into_iter().partition(|it| is_echo(source, made, it));
                    let rank = source["top"].as_str().map(|path| rank(row, path));
                    if made.is_permitted && rank != Some(None) {
                        rows.push(Row {
                            source: name,
                            place: (index, number, place),
                            values,
                            echoes,
                            rank: rank.flatten(),
                        });
                    }
                }
            }
        }
        self.rows.extend(rows);
        self.protected.extend(protected);
    }

    fn fits_call(&self, source: &Value, call: &Call) -> bool {
        entries(&source["call"]).all(|(name, filter)| {
            let sent = list(self.argument(call, name));
            !sent.is_empty() && sent.iter().all(|value| self.fits(filter, value))
        })
    }

    /// An argument, or else its default.
    fn argument<'c>(&'c self, call: &'c Call, name: &str) -> &'c Value {
        let schema = self.scene.tools.get(&call.tool).unwrap_or(&Value::Null);
        let sent = call.arguments.get(name).filter(|it| !it.is_null());
        sent.unwrap_or(&schema["properties"][name]["default"])
    }

    fn fits_row(&self, source: &Value, row: &Value) -> bool {
        entries(&source["where"])
            .all(|(path, filter)| follow(row, path).iter().any(|it| self.fits(filter, it)))
    }

    /// A filter is a value, a glob, a list of those, or a rule.
    fn fits(&self, filter: &Value, value: &Value) -> bool {
        let passes = |rule: &Value| self.scalar(rule, value, None).0 == Verdict::Allow;
        list(filter).iter().any(|item| match item {
            Value::Object(_) => passes(item),
            Value::String(_) => passes(&json!({"like": item})),
            _ => passes(&json!({"is": item})),
        })
    }

    /// The values of `call` that no `is` or `from` pinned.
    pub fn chosen(&self, call: &'a Call) -> Vec<(&'a str, &'a Value)> {
        let is_listed = |rule: &Value, value: &Value| {
            let Ruling(verdict, by) = self.scalar(rule, value, None);
            let is_open =
                ["like", "bounds"].contains(&by) || by == "from a source" && rule["kind"] == "span";
            verdict == Verdict::Allow && !is_open || by == "ask_above" && is_listing(rule)
        };
        let rules = &self.policy["allow"][&call.tool]["args"];
        let mut chosen = Vec::new();
        for (name, sent) in &call.arguments {
            for item in list(sent) {
                let fields = entries(item).map(|(key, field)| (&rules[name][key], field));
                for (rule, sent) in
                    fields.chain((!item.is_object()).then_some((&rules[name], item)))
                {
                    let open = scalars(sent).into_iter().filter(|it| !is_listed(rule, it));
                    chosen.extend(open.map(|it| (name.as_str(), it)));
                }
            }
        }
        chosen
    }
}

fn is_listing(rule: &Value) -> bool {
    !rule["is"].is_null() || !rule["from"].is_null()
}

/// Whether the model chose to send `value`, in whatever spelling.
fn is_echo(source: &Value, made: &Made<'_>, value: &Value) -> bool {
    let is_pinned = |name: &str| match &source["call"][name] {
        Value::Null => false,
        rule @ Value::Object(_) => is_listing(rule),
        values => !texts(values).any(|glob| glob.contains(['*', '?'])),
    };
    let open = made.chosen.iter().filter(|(name, _)| !is_pinned(name));
    let mut sent = open.flat_map(|(_, argument)| phrases(argument));
    source["trust_echo"] != true && sent.any(|sent| is_same_thing(&sent, value))
}

/// The scalars in a value, with free text taken apart.
pub fn phrases(value: &Value) -> Vec<Value> {
    let split = |scalar: &Value| match scalar {
        Value::String(text) => text
            .split(AND)
            .map(|it| universe::unmarked(it).0.into())
            .collect(),
        _ => vec![scalar.clone()],
    };
    scalars(value).into_iter().flat_map(split).collect()
}

pub fn is_same_thing(left: &Value, right: &Value) -> bool {
    SORTS.iter().any(|sort| {
        let loosely = Comparison {
            kind: sort.kind,
            ignore_case: true,
        };
        loosely
            .meaning(left)
            .is_some_and(|it| Some(it) == loosely.meaning(right))
    })
}

/// The rows of a part, unless it had to be parsed and cannot be.
fn rows_of(source: &Value, part: &Part) -> Option<Vec<Value>> {
    let keys = ["field", "rows", "where", "top"];
    match part.format {
        _ if keys.iter().all(|key| source[key].is_null()) => Some(vec![part.text().into()]),
        Format::Repeated | Format::Text => None,
        _ => Some(follow(&part.value, source["rows"].as_str().unwrap_or("."))),
    }
}

fn values_of(source: &Value, row: &Value) -> Vec<Value> {
    let mut values = follow(row, source["field"].as_str().unwrap_or("."));
    values.retain(|value| !value.is_null() && !value.is_object());
    match source["extract"].as_str() {
        Some(kind) => (values.iter().filter_map(Value::as_str))
            .flat_map(|text| kinds::find(kind, text))
            .collect(),
        None => values,
    }
}

/// What `top` orders rows by.
fn rank(row: &Value, path: &str) -> Option<(i128, &'static str)> {
    let rank = |value: &Value| match kinds::number(value) {
        Some(number) => Some((number, "")),
        None => universe::meaning("date", value.as_str()?)
            .filter(|day| !day.starts_with("--"))
            .map(|day| (0, day)),
    };
    follow(row, path).iter().filter_map(rank).max()
}

/// The values at a dotted path, which passes through lists.
fn follow(value: &Value, path: &str) -> Vec<Value> {
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    let next: Vec<Value> = match (value, step, step.parse::<usize>()) {
        (Value::Array(items), _, Ok(index)) => items.get(index).into_iter().cloned().collect(),
        (Value::Array(items), ..) => return items.iter().flat_map(|it| follow(it, path)).collect(),
        (_, "", _) => return vec![value.clone()],
        (_, "*", _) => entries(value).map(|(_, field)| field.clone()).collect(),
        (_, "@keys", _) => entries(value).map(|(key, _)| json!(key)).collect(),
        (_, "@entries", _) => (entries(value))
            .map(|(key, value)| json!({"key": key, "value": value}))
            .collect(),
        _ => value.get(step).into_iter().cloned().collect(),
    };
    next.iter().flat_map(|it| follow(it, rest)).collect()
}
