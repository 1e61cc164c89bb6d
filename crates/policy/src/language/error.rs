//! Errors and warnings that point into a policy's text.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use miette::{Diagnostic, LabeledSpan, NamedSource, Severity, SourceCode};
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

/// What is wrong, and under which key.
#[derive(Debug)]
pub struct Problem {
    pub key: Key,
    pub message: String,
}

/// The way from the top of a policy to one of its values.
#[derive(Debug, Clone, Default)]
pub struct Key(pub Vec<String>);

impl Key {
    pub fn of(steps: &[&str]) -> Self {
        Self(steps.iter().map(|step| (*step).to_owned()).collect())
    }

    pub fn and(&self, step: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([step.to_string()]).collect())
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            key: self.clone(),
            message: message.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.join("."))
    }
}

/// The text that a policy was read from.
#[derive(Debug)]
pub struct Text {
    pub name: String,
    pub content: Arc<str>,
    pub is_json: bool,
}

impl Text {
    /// The bytes of the deepest part of `key` that is written.
    fn locate(&self, key: &Key) -> Option<Range<usize>> {
        let steps: Vec<&str> = key.0.iter().map(String::as_str).collect();
        if !self.is_json {
            let table = DeTable::parse(&self.content).ok()?.into_inner();
            return locate_toml(&DeValue::Table(table), &steps);
        }
        let found = locate_json(&self.content, &steps)?;
        let start = found.as_ptr().addr() - self.content.as_ptr().addr();
        Some(start..start + found.lines().next()?.len())
    }
}

fn locate_toml(value: &DeValue<'_>, steps: &[&str]) -> Option<Range<usize>> {
    let (step, rest) = steps.split_first()?;
    if let Some(items) = value.as_array() {
        let item = items.get(step.parse::<usize>().ok()?)?;
        return locate_toml(item.get_ref(), rest).or(Some(item.span()));
    }
    match value
        .as_table()?
        .iter()
        .find(|(key, _)| key.get_ref() == step)
    {
        Some((key, field)) => locate_toml(field.get_ref(), rest).or(Some(key.span())),
        None => locate_toml(value, &nested(step, rest)?),
    }
}

fn locate_json<'t>(text: &'t str, steps: &[&str]) -> Option<&'t str> {
    let (step, rest) = steps.split_first()?;
    let child = match serde_json::from_str::<HashMap<String, &RawValue>>(text) {
        Ok(fields) if !fields.contains_key(*step) => {
            return locate_json(text, &nested(step, rest)?);
        }
        Ok(mut fields) => fields.remove(*step)?,
        Err(_) => *serde_json::from_str::<Vec<&RawValue>>(text)
            .ok()?
            .get(step.parse::<usize>().ok()?)?,
    };
    locate_json(child.get(), rest).or(Some(child.get()))
}

/// The steps to a dotted key that was written as nested tables.
fn nested<'k>(step: &'k str, rest: &[&'k str]) -> Option<Vec<&'k str>> {
    let (outer, inner) = step.split_once('.')?;
    Some([&[outer, inner], rest].concat())
}

/// Why a policy does not load, or a warning about one that does.
#[derive(Debug)]
pub struct PolicyError(Box<Details>);

#[derive(Debug)]
struct Details {
    message: String,
    line: Option<usize>,
    place: Option<(NamedSource<Arc<str>>, Range<usize>)>,
    severity: Severity,
}

impl PolicyError {
    /// The line of the policy's text, from 1, where there is one.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    pub(super) fn plain(message: String) -> Self {
        Self(Box::new(Details {
            message,
            line: None,
            place: None,
            severity: Severity::Error,
        }))
    }

    pub(super) fn at(text: &Text, span: Option<Range<usize>>, message: &str) -> Self {
        let Some(span) = span else {
            return Self::plain(format!("{}: {message}", text.name));
        };
        let line = 1 + text
            .content
            .bytes()
            .take(span.start)
            .filter(|byte| *byte == b'\n')
            .count();
        let mut error = Self::plain(format!("{}, line {line}: {message}", text.name));
        error.0.line = Some(line);
        // An excerpt of a line that long would bury the message.
        if text
            .content
            .lines()
            .skip(line.saturating_sub(2))
            .take(3)
            .all(|line| line.len() <= 400)
        {
            error.0.place = Some((NamedSource::new(&text.name, text.content.clone()), span));
        }
        error
    }

    pub(super) fn of(problem: &Problem, text: Option<&Text>) -> Self {
        let message = match problem.key.0.as_slice() {
            [] => problem.message.clone(),
            _ => format!("{}: {}", problem.key, problem.message),
        };
        match text {
            Some(text) => Self::at(text, text.locate(&problem.key), &message),
            None => Self::plain(message),
        }
    }

    pub(super) fn into_warning(mut self) -> Self {
        self.0.severity = Severity::Warning;
        self
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

impl std::error::Error for PolicyError {}

impl Diagnostic for PolicyError {
    fn severity(&self) -> Option<Severity> {
        Some(self.0.severity)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.0.place.as_ref()?.0)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let (_, span) = self.0.place.as_ref()?;
        Some(Box::new(std::iter::once(LabeledSpan::underline(
            span.clone(),
        ))))
    }
}

/// "; did you mean `x`?", where one of `known` is close to `name`.
pub fn suggestion<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    let scored = known
        .into_iter()
        .filter(|_| name.len() <= 128)
        .map(|other| (strsim::jaro(name, other), other));
    let closest = scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    closest.map_or(String::new(), |(_, other)| {
        format!("; did you mean `{other}`?")
    })
}
