//! JSON as a template's values, and back. By way of serde, a number would arrive as a map.

use std::fmt;
use std::sync::Arc;

use coda_conversation::json;
use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind};
use serde_json::{Number, Value};

/// A number that none of minijinja's types can hold. A template can only print it.
#[derive(Debug)]
struct Digits(Number);

impl Object for Digits {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.0)
    }
}

/// `value` for a template, with no number rounded.
pub fn to_jinja(value: &Value) -> minijinja::Value {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_jinja).collect(),
        Value::Object(fields) => {
            minijinja::Value::from_pairs(fields.iter().map(|(key, field)| (key, to_jinja(field))))
        }
        Value::Number(number) => match json::is_integer(number) {
            true => number.as_i64().map(Into::into),
            false => json::double(number).map(Into::into),
        }
        .unwrap_or_else(|| minijinja::Value::from_object(Digits(number.clone()))),
    }
}

pub(crate) fn from_jinja(value: &minijinja::Value) -> Result<Value, Error> {
    if let Some(Digits(number)) = value.downcast_object_ref() {
        return Ok(number.clone().into());
    }
    match value.kind() {
        ValueKind::Map => (value.try_iter()?)
            .map(|key| Ok((key.to_string(), from_jinja(&value.get_item(&key)?)?)))
            .collect(),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| from_jinja(&item)).collect()
        }
        _ => serde_json::to_value(value)
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string())),
    }
}
