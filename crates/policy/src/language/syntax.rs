//! From TOML or JSON text to one tree, and back to TOML.

use serde_json::{Map, Number, Value};
use toml::de::{DeTable, DeValue};

use super::document::{Document, Rule};
use super::error::{Key, PolicyError, Problem, Text};
use crate::json;

pub fn parse(text: &Text) -> Result<Value, PolicyError> {
    if text.is_json {
        return json::parse(&text.content).map_err(|error| {
            let lines = text
                .content
                .split_inclusive('\n')
                .take(error.line().saturating_sub(1));
            let at = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let at = text.content.floor_char_boundary(at);
            PolicyError::at(text, Some(at..at), &error.to_string())
        });
    }
    let table = DeTable::parse(&text.content).map_err(|error| {
        let curly = error
            .span()
            .and_then(|span| text.content.get(span.start..)?.lines().next());
        let hint = if curly.is_some_and(|line| line.contains(['“', '”', '‘', '’'])) {
            " (use straight quotes)"
        } else {
            ""
        };
        PolicyError::at(text, error.span(), &format!("{}{hint}", error.message()))
    })?;
    Ok(from_toml(DeValue::Table(table.into_inner())))
}

/// Numbers are taken from their digits, so that none is rounded.
fn from_toml(value: DeValue<'_>) -> Value {
    let exact = |digits: &str| digits.trim_start_matches('+').parse::<Number>().ok();
    match value {
        DeValue::String(text) => text.into(),
        DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
            Ok(whole) => Number::from_i128(whole).into(),
            Err(_) => exact(&number.to_string()).into(),
        },
        DeValue::Float(number) => exact(number.as_str()).into(),
        DeValue::Boolean(flag) => flag.into(),
        DeValue::Datetime(date) => date.to_string().into(),
        DeValue::Array(items) => (items.into_iter())
            .map(|item| from_toml(item.into_inner()))
            .collect(),
        DeValue::Table(fields) => (fields.into_iter())
            .map(|(key, field)| (key.into_inner(), from_toml(field.into_inner())))
            .collect(),
    }
}

/// What is hashed: keys are sorted, and a number that a double can stand for is spelt as that
/// double, unless it is an integer of 64 bits.
pub fn normal_form(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(normal_form).collect(),
        Value::Object(fields) => {
            let mut sorted: Vec<_> = fields.iter().collect();
            sorted.sort_by_key(|(key, _)| *key);
            (sorted.into_iter())
                .map(|(key, field)| (key, normal_form(field)))
                .collect()
        }
        Value::Number(number) if !(number.is_i64() || number.is_u64()) => {
            json::double(number).map_or_else(|| json::canonical(number).into(), Value::from)
        }
        _ => value.clone(),
    }
}

/// Gives nested arguments and fields their dotted names, and reads the tree.
pub fn read(tree: &mut Value) -> Result<Document, Problem> {
    refuse_unwritable(tree, &mut Key::default())?;
    for (section, tables) in [("allow", &["args"][..]), ("source", &["call", "where"])] {
        let entries = tree.get_mut(section).and_then(Value::as_object_mut);
        for (name, entry) in entries.into_iter().flatten() {
            for table in tables {
                if let Some(Value::Object(rules)) = entry.get_mut(table) {
                    let key = Key::of(&[section, name, table]);
                    for (path, rule) in std::mem::take(rules) {
                        flatten(path, rule, rules, &key)?;
                    }
                }
            }
        }
    }
    serde_path_to_error::deserialize(&*tree).map_err(|error| {
        let steps = error.path().iter().map(|step| match step {
            serde_path_to_error::Segment::Seq { index } => index.to_string(),
            other => other.to_string(),
        });
        Key(steps.collect()).problem(
            error
                .inner()
                .to_string()
                .replace("unknown field", "unknown key"),
        )
    })
}

/// Refuses what TOML could not hold, so that every policy has both forms, and a list where serde
/// would take it for a table's values in order.
fn refuse_unwritable(value: &Value, key: &mut Key) -> Result<(), Problem> {
    let steps: Vec<&str> = key.0.iter().map(String::as_str).collect();
    let is_table = matches!(
        steps[..],
        [] | ["links" | "entities"] | ["allow" | "source" | "flow", _] | ["allow", _, "args", _]
    );
    let children: Vec<(String, &Value)> = match value {
        Value::Null => {
            return Err(key.problem("null, nan and inf are not values here; leave the key out"));
        }
        Value::Number(number) if !json::in_range(number) => {
            return Err(key.problem("this number is out of range"));
        }
        Value::Array(_) if is_table => return Err(key.problem("expected a table, not a list")),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), field))
            .collect(),
        _ => Vec::new(),
    };
    for (step, child) in children {
        key.0.push(step);
        refuse_unwritable(child, key)?;
        key.0.pop();
    }
    Ok(())
}

/// No key of a rule takes a table, so a table inside one is a nested argument. In a filter, so is
/// any other key, unless it stands beside a rule's keys, where it is more likely a slip.
fn flatten(
    path: String,
    mut rule: Value,
    rules: &mut Map<String, Value>,
    key: &Key,
) -> Result<(), Problem> {
    if let Value::Object(fields) = &mut rule {
        let is_own = |(name, field): (&String, &Value)| {
            Rule::KEYS.contains(&name.as_str()) && !field.is_object()
        };
        let all_nested =
            key.0.last().is_some_and(|table| table != "args") && !fields.iter().any(is_own);
        let (nested, own): (Map<_, _>, Map<_, _>) = std::mem::take(fields)
            .into_iter()
            .partition(|(_, field)| all_nested || field.is_object());
        let is_parent = own.is_empty() && !nested.is_empty();
        *fields = own;
        for (name, field) in nested {
            flatten(format!("{path}.{name}"), field, rules, key)?;
        }
        if is_parent {
            return Ok(());
        }
    }
    match rules.insert(path.clone(), rule) {
        Some(_) => Err(key.and(path).problem("this has two rules")),
        None => Ok(()),
    }
}

/// The tree as people write it: a section for each source and tool, a line for each rule.
pub fn write(tree: &Value) -> String {
    let (mut top, mut sections) = (String::new(), String::new());
    for (name, value) in fields(tree) {
        match name.as_str() {
            "source" | "allow" => {
                for (entry, table) in fields(value) {
                    sections += &format!("\n[{name}.{}]\n{}", key(entry), lines(table));
                }
            }
            "flow" => {
                for table in value.as_array().into_iter().flatten() {
                    sections += &format!("\n[[flow]]\n{}", lines(table));
                }
            }
            _ => top += &line(&key(name), value),
        }
    }
    (top + &sections).trim_start().to_owned()
}

fn fields(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn lines(table: &Value) -> String {
    let written = fields(table).map(|(name, value)| match name.as_str() {
        "args" => fields(value)
            .map(|(path, rule)| line(&format!("args.{}", key(path)), rule))
            .collect(),
        _ => line(&key(name), value),
    });
    written.collect()
}

fn line(key: &str, value: &Value) -> String {
    format!("{key} = {}\n", inline(value))
}

/// Numbers are written as they stand, since serde would hand TOML an exact one as a table.
fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => toml::Value::from(text.as_str()).to_string(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(table) if !table.is_empty() => {
            let pairs = table
                .iter()
                .map(|(name, field)| format!("{} = {}", key(name), inline(field)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        _ => value.to_string(),
    }
}

/// `name` as a TOML key.
pub fn key(name: &str) -> String {
    match crate::text::plain_name(name) {
        Some(bare) => bare.to_owned(),
        None => Value::from(name).to_string().replace('\u{7f}', "\\u007f"),
    }
}
