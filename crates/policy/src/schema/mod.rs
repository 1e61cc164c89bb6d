//! Tools' JSON Schemas: holding a value to one, and looking things up in one.

mod rewrite;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use jsonschema::error::ValidationErrorKind;
use jsonschema::paths::LocationSegment;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::{JudgeError, Refusal, json, limits};

/// Words that, in an argument's name, mean a URL.
const URL_WORDS: [&str; 8] = [
    "url", "uri", "href", "link", "endpoint", "webhook", "website", "webpage",
];

/// A compiled JSON Schema. No `$ref` outside it is ever fetched.
#[derive(Debug, Clone)]
pub struct Schema {
    validator: Arc<Validator>,
    schema: Arc<Value>,
    /// The same schema in a form whose errors are cheap, compiled when a value first fails.
    explainer: Arc<OnceLock<Option<Validator>>>,
    /// The names that the schema itself spells, which a reason may repeat.
    names: HashSet<String>,
}

impl Schema {
    /// Compiles `schema`. An error names the path and the keyword at fault.
    pub fn compile(schema: &Value) -> Result<Self, JudgeError> {
        Self::compile_for("the schema", schema)
    }

    pub(crate) fn compile_for(subject: &str, schema: &Value) -> Result<Self, JudgeError> {
        let invalid = |why: String| JudgeError::Schema {
            subject: subject.to_owned(),
            why,
        };
        if limits::too_deep(schema) {
            return Err(invalid(format!(
                "it nests more than {} levels",
                limits::DEPTH
            )));
        }
        if has_huge_number(schema) {
            return Err(invalid("it holds a number that is out of range".into()));
        }
        let mut schema = schema.clone();
        rewrite::settle_exclusive_bounds(&mut schema);
        let validator = build(&schema).map_err(|error| {
            invalid(match error.kind() {
                ValidationErrorKind::Referencing(cause) => {
                    format!("a `$ref` does not lead to a place inside it: {cause}")
                }
                _ => format!("at #{}: {error}", error.instance_path()),
            })
        })?;
        let mut names = HashSet::new();
        collect_names(&schema, &mut names);
        Ok(Self {
            validator: Arc::new(validator),
            schema: Arc::new(schema),
            explainer: Arc::default(),
            names,
        })
    }

    /// Why `value` does not fit, if it does not.
    pub fn refuse(&self, value: &Value) -> Option<Refusal> {
        self.refuse_as("the value", value)
    }

    pub(crate) fn refuse_as(&self, subject: &str, value: &Value) -> Option<Refusal> {
        if limits::too_deep(value) {
            return Some(Refusal::new(
                "schema",
                format!("{subject} nests more than {} levels", limits::DEPTH),
            ));
        }
        if has_huge_number(value) {
            let reason = format!("{subject} holds a number that is out of range");
            return Some(Refusal::new("schema", reason));
        }
        if self.validator.is_valid(value) {
            return None;
        }
        let explainer = self.explainer.get_or_init(|| {
            let mut sealed = Value::clone(&self.schema);
            rewrite::seal_unions(&mut sealed);
            // A `$ref` into a union no longer leads anywhere, and then the reason names no place.
            build(&sealed).ok()
        });
        Some(
            match explainer.as_ref().map(|sealed| sealed.validate(value)) {
                Some(Err(error)) => self.refusal(subject, &error),
                _ => Refusal::new("schema", format!("{subject} does not fit its schema")),
            },
        )
    }

    fn refusal(&self, subject: &str, error: &ValidationError<'_>) -> Refusal {
        let (mut path, mut shown) = (Vec::new(), String::new());
        for step in error.instance_path() {
            match step {
                LocationSegment::Index(index) => shown += &format!("/{index}"),
                LocationSegment::Property(key) => {
                    shown.extend([
                        "/",
                        if self.names.contains(&*key) {
                            &key
                        } else {
                            "*"
                        },
                    ]);
                    path.push(key.into_owned());
                }
            }
        }
        let detail = match error.kind() {
            ValidationErrorKind::Required { property } => format!(": {property} is missing"),
            _ => String::new(),
        };
        let place = if shown.is_empty() {
            shown
        } else {
            format!(" at {shown}")
        };
        let union = match error.kind() {
            ValidationErrorKind::Not { schema } => rewrite::sealed_union(schema),
            _ => None,
        };
        let keyword = union.unwrap_or(error.kind().keyword());
        let reason = format!("{subject} fails its schema's `{keyword}`{place}{detail}");
        Refusal {
            path,
            ..Refusal::new("schema", reason)
        }
    }
}

/// Exact arithmetic on a number as short as `1e9000` takes milliseconds.
fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => !json::in_range(number),
        Value::Array(items) => items.iter().any(has_huge_number),
        Value::Object(fields) => fields.values().any(has_huge_number),
        _ => false,
    }
}

fn build(schema: &Value) -> Result<Validator, ValidationError<'static>> {
    jsonschema::options().offline().build(schema)
}

fn collect_names(schema: &Value, names: &mut HashSet<String>) {
    match schema {
        Value::Array(items) => items.iter().for_each(|item| collect_names(item, names)),
        Value::Object(fields) => {
            names.extend(properties(schema).map(|(name, _)| name.clone()));
            fields
                .values()
                .for_each(|field| collect_names(field, names));
        }
        _ => {}
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
}

/// The name of an argument, at any depth of a tool's `parameters`, that takes a URL.
pub fn url_argument(parameters: &Value) -> Option<&str> {
    let mut pending = vec![parameters];
    while let Some(schema) = pending.pop() {
        let takes_url = |(name, field): &(&String, &Value)| {
            let forms = Outline::of(parameters).forms(vec![field]);
            let stated = |keyword: &'static str| {
                forms
                    .iter()
                    .filter_map(move |form| form.get(keyword)?.as_str())
            };
            let is_text =
                stated("type").next().is_none() || stated("type").any(|kind| kind == "string");
            stated("format").any(|format| {
                ["uri", "url", "iri"]
                    .iter()
                    .any(|start| format.starts_with(start))
            }) || (is_text && names_url(name))
        };
        if let Some((name, _)) = properties(schema).find(takes_url) {
            return Some(name);
        }
        match schema {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values()),
            _ => {}
        }
    }
    None
}

/// Whether a name such as `url`, `image_urls` or `callbackURL` says that it holds a URL.
pub(crate) fn names_url(name: &str) -> bool {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let lower = spaced.to_lowercase();
    let words: Vec<&str> = lower
        .split(|c: char| !c.is_alphabetic())
        .map(|word| word.trim_end_matches('s'))
        .collect();
    words.last() != Some(&"id")
        && words
            .iter()
            .any(|word| URL_WORDS.contains(word) || word.ends_with("url"))
}

/// A schema, read without compiling it.
#[derive(Clone, Copy)]
pub(crate) struct Outline<'s> {
    root: &'s Value,
}

impl<'s> Outline<'s> {
    /// The outline of a tool that was not declared.
    pub const UNKNOWN: Outline<'static> = Outline { root: &Value::Null };

    pub fn of(root: &'s Value) -> Self {
        Self { root }
    }

    pub fn is_known(self) -> bool {
        !self.root.is_null()
    }

    /// The top-level arguments that every call must have.
    pub fn required(self) -> impl Iterator<Item = &'s str> {
        self.root
            .get("required")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    pub fn names(self) -> impl Iterator<Item = &'s str> {
        self.forms(vec![self.root])
            .into_iter()
            .flat_map(properties)
            .map(|(name, _)| name.as_str())
    }

    /// The defaults stated for the argument at `path`: one, unless its alternatives differ.
    pub fn defaults(self, path: &[&str]) -> impl Iterator<Item = &'s Value> + use<'s> {
        let mut forms = self.at(path);
        if path.len() > 1 {
            // The name of an argument may itself have dots in it.
            forms.extend(self.at(&[&path.join(".")]));
        }
        forms.into_iter().filter_map(|form| form.get("default"))
    }

    pub fn declares(self, path: &[&str]) -> bool {
        !self.at(path).is_empty()
    }

    /// Whether `path` is declared, or lies in an object whose fields are not.
    pub fn may_hold(self, path: &[&str]) -> bool {
        let Some((_, parent)) = path.split_last().filter(|_| !self.declares(path)) else {
            return true;
        };
        let forms = self.at(parent);
        let is_open = |form: &&Value| {
            let more = form
                .get("additionalProperties")
                .is_some_and(|more| more != false);
            more || (form.get("properties").is_none()
                && form.get("type").is_some_and(|kind| kind == "object"))
        };
        if forms.is_empty() {
            self.may_hold(parent)
        } else {
            forms.iter().any(is_open)
        }
    }

    fn at(self, path: &[&str]) -> Vec<&'s Value> {
        path.iter().fold(self.forms(vec![self.root]), |forms, key| {
            self.forms(
                forms
                    .into_iter()
                    .filter_map(|form| form.get("properties")?.get(key))
                    .collect(),
            )
        })
    }

    /// The schemas, with all that they refer to, offer as alternatives or hold as items.
    fn forms(self, mut forms: Vec<&'s Value>) -> Vec<&'s Value> {
        let mut followed = HashSet::new();
        let mut next = 0;
        while let Some(form) = forms.get(next).copied() {
            next += 1;
            for (keyword, value) in form.as_object().into_iter().flatten() {
                match (keyword.as_str(), value) {
                    (
                        "anyOf" | "oneOf" | "allOf" | "prefixItems" | "items",
                        Value::Array(items),
                    ) => forms.extend(items),
                    ("items", _) => forms.push(value),
                    ("$ref", Value::String(target)) if followed.insert(target) => {
                        forms.extend(
                            target
                                .strip_prefix('#')
                                .and_then(|pointer| self.root.pointer(pointer)),
                        );
                    }
                    _ => {}
                }
            }
        }
        forms
    }
}
