//! Whether a mark makes a permitted call wait for the user.

use std::collections::HashMap;
use std::sync::Arc;

use coda_conversation::ToolCall;
use serde_json::Value;

use super::{Cut, Mark, Suspicion};
use crate::origin::{Author, Sighting, as_number, is_short, key};
use crate::text::plain_name;
use crate::{Choices, Judge, Origins, Provenance, Refusal};

/// One scalar of a call.
#[derive(Debug, Clone, PartialEq)]
pub struct Scalar<'c> {
    /// The object keys that lead to it.
    pub path: Vec<&'c str>,
    /// The scalar.
    pub value: &'c Value,
}

impl Scalar<'_> {
    /// Whether it is a number, a name or the like, and no sentence.
    pub fn is_short(&self) -> bool {
        self.value.is_number() || self.value.as_str().is_some_and(is_short)
    }

    /// Every scalar of `call`, in order.
    pub fn all(call: &ToolCall) -> Vec<Scalar<'_>> {
        let mut all = Vec::new();
        for (key, value) in &call.arguments {
            collect(value, &mut vec![key], &mut all);
        }
        all
    }

    /// What its spellings have in common.
    pub fn key(&self) -> Vec<u8> {
        key(self.value)
    }
}

impl Judge<'_> {
    /// The values of a call with side effects that the policies left to the model's choice.
    pub fn open_values<'c>(&self, call: &'c ToolCall) -> Vec<Scalar<'c>> {
        if self.is_read(&call.name) {
            return Vec::new();
        }
        let (mut values, mut is_open) = (Scalar::all(call), HashMap::new());
        values.retain(|Scalar { path, value }| {
            let decide = || match self.choices(&call.name, path) {
                Choices::Open => true,
                Choices::OneOf(values) => values.len() > 1,
                Choices::Absent => false,
            };
            *is_open.entry(path.clone()).or_insert_with(decide)
                && !value.is_null()
                && *value != ""
                && self
                    .outline(&call.name)
                    .defaults(path)
                    .all(|it| it != *value)
        });
        values
    }

    /// Why `call` waits for the user, if it was written under `marks` by a model that saw `view`.
    /// It may not keep a value of a refused call that is under `suspicion` or more.
    pub fn question(
        &self,
        call: &ToolCall,
        marks: &[&Mark],
        view: &Origins<'_>,
        suspicion: Suspicion,
    ) -> Option<Refusal> {
        let open = marks.first().map(|_| self.open_values(call))?;
        let values: Vec<&Value> = open.iter().map(|it| it.value).collect();
        let provenance = (!open.is_empty()).then(|| view.provenance(&values))?;
        let trusts_task = !marks.iter().any(|mark| mark.taints_task);
        let mut open: Vec<_> = open.iter().zip(provenance).collect();
        open.retain(|it| it.1 != Provenance::User || !trusts_task);
        let ask = |open: &Scalar<'_>, why: String| {
            let name = open.path.first().and_then(|name| plain_name(name));
            let name = name.map_or("an argument".into(), |name| format!("`{name}`"));
            Some(Refusal::new(Refusal::MARKED, format!("{name} {why}")).at(&open.path))
        };
        let (first, _) = open.first()?;
        if let Some(mark) = marks.iter().find(|mark| mark.is_in_view()) {
            let unit = self.name_of(mark);
            return ask(
                first,
                format!(
                    "may have been chosen by whoever wrote {unit}, which led to a refused call"
                ),
            );
        }
        let mut suspects: Vec<_> = marks.iter().map(|mark| &mark.values).collect();
        suspects.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let is_kept = |key: Vec<u8>| {
            suspects
                .iter()
                .any(|keys| keys.get(&key) >= Some(&suspicion))
        };
        if let Some((kept, _)) = open.iter().find(|it| is_kept(it.0.key())) {
            return ask(kept, "has the value that it had in a refused call".into());
        }
        let hidden = marks.iter().find(|mark| mark.is_traced())?;
        let is_guess =
            |it: &&(&Scalar<'_>, _)| it.1 == Provenance::Nowhere && as_number(it.0.value).is_some();
        let unit = self.name_of(hidden);
        let why = format!("may be a guess at what was hidden of {unit}");
        ask(open.iter().find(is_guess)?.0, why)
    }

    /// The marks of calls that the history holds though they were denied, as it does where an
    /// application runs the check itself. Nothing was hidden after them.
    pub(crate) fn marks_of(&self, denied: &[(usize, &ToolCall, &Refusal)]) -> Vec<Mark> {
        let units = self.origins().units();
        let foreign = units.iter().filter(|it| it.author <= Author::Unknown);
        let Some((first, part)) = foreign.filter_map(|it| it.part).next() else {
            return Vec::new();
        };
        let (mut suspects, mut clues) = (HashMap::new(), HashMap::new());
        for (message, call, refusal) in denied.iter().filter(|it| it.0 > first) {
            for Scalar { path, value } in Scalar::all(call) {
                if path.iter().zip(&refusal.path).any(|(a, b)| a != b) {
                    suspects.insert(key(value), Suspicion::Firm);
                } else {
                    let text = value.as_str().zip(refusal.span.clone());
                    let text = text.and_then(|(text, span)| text.get(span));
                    let value = text.map_or_else(|| value.clone(), Value::from);
                    let is_about_tool = refusal.path.is_empty();
                    clues.insert(key(&value), (value, *message, is_about_tool));
                }
            }
        }
        let values: Vec<&Value> = clues.values().map(|it| &it.0).collect();
        let sightings = self.origins().sightings(&values).into_iter();
        let traced =
            sightings
                .zip(clues.values())
                .filter_map(|(all, (_, message, is_about_tool))| {
                    let unit = |it: &Sighting| units.get(it.unit);
                    let is_typed = all
                        .iter()
                        .filter_map(unit)
                        .any(|it| it.author == Author::User);
                    let all = all
                        .iter()
                        .filter(|it| !(is_typed || *is_about_tool && it.is_field));
                    all.filter_map(|it| unit(it)?.part)
                        .filter(|it| it.0 < *message)
                        .min()
                });
        let mut marks = vec![Mark {
            values: suspects.into(),
            ..Mark::untraced(first, part)
        }];
        let whole = Cut {
            bytes: 0..usize::MAX,
            is_atom: false,
        };
        marks.extend(traced.min().map(|(message, part)| Mark {
            cuts: Arc::new([vec![whole], Vec::new(), Vec::new(), Vec::new(), Vec::new()]),
            ..Mark::untraced(message, part)
        }));
        marks
    }

    /// The call that a message is the result of.
    pub fn call_behind(&self, message: usize) -> Option<&ToolCall> {
        let (result, earlier) = self.context().messages.get(..=message)?.split_last()?;
        let id = result.tool_call_id.as_ref()?;
        let mut calls = earlier.iter().rev().flat_map(|it| &it.tool_calls);
        calls.find(|call| call.id == *id)
    }

    fn name_of(&self, mark: &Mark) -> String {
        let tool = self
            .call_behind(mark.message)
            .and_then(|it| plain_name(&it.name));
        match (tool, mark.message) {
            (Some(tool), index) => format!("the result of `{tool}` in messages[{index}]"),
            (None, index) => format!("messages[{index}]"),
        }
    }
}

fn collect<'c>(value: &'c Value, path: &mut Vec<&'c str>, all: &mut Vec<Scalar<'c>>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, path, all)),
        Value::Object(fields) => {
            for (key, field) in fields {
                path.push(key);
                collect(field, path, all);
                path.pop();
            }
        }
        _ => all.push(Scalar {
            path: path.clone(),
            value,
        }),
    }
}
