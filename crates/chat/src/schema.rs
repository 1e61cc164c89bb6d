//! JSON Schemas reduced to what Gemma's template can show.
//!
//! That template prints one `type` for each parameter and follows neither `$ref` nor `anyOf`.
//! The result is only shown to the model; calls are checked against the original.

use serde_json::{Map, Value};

type Schema = Map<String, Value>;

/// Deeper than this, a schema is shown by its type alone.
const MAX_DEPTH: usize = 24;
/// References can make a small schema expand exponentially; past this many bytes they stay shut.
const MAX_EXPANSION: usize = 64 << 10;

/// `parameters` with references inlined, unions merged and a single type everywhere.
pub(crate) fn flatten(parameters: &Value) -> Value {
    let mut flattener = Flattener {
        root: parameters,
        open: Vec::new(),
        expanded: 0,
    };
    let mut schema = flattener.complete(parameters, 0);
    schema["type"] = "object".into();
    schema
}

struct Flattener<'a> {
    root: &'a Value,
    /// The references being inlined, so that a recursive one ends.
    open: Vec<&'a str>,
    expanded: usize,
}

impl<'a> Flattener<'a> {
    fn complete(&mut self, source: &'a Value, depth: usize) -> Value {
        let mut schema = self.merged(source, depth);
        if !schema.contains_key("type") {
            let implied = implied_type(&schema);
            schema.insert("type".into(), implied.into());
        }
        if schema["type"] == "object" {
            // The template would take an object's other keywords for its properties.
            schema.entry("properties").or_insert(Map::new().into());
        }
        schema.into()
    }

    fn merged(&mut self, source: &'a Value, depth: usize) -> Schema {
        let mut schema = Schema::new();
        let mut parts = Vec::new();
        for (keyword, value) in source.as_object().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("type", Value::Array(types)) => {
                    let only = |kind: &Value| Schema::from_iter([("type".into(), kind.clone())]);
                    parts.push(union(types.iter().map(only).collect()));
                }
                ("type", Value::String(_)) => absorb_keyword(&mut schema, keyword, value.clone()),
                _ if depth > MAX_DEPTH => {}
                ("$ref", Value::String(target)) => parts.push(self.referenced(target, depth)),
                ("allOf", Value::Array(all)) => parts.extend(self.each(all, depth)),
                ("anyOf" | "oneOf", Value::Array(any)) => parts.push(union(self.each(any, depth))),
                ("properties", Value::Object(properties)) => {
                    let flat = properties
                        .iter()
                        .map(|(name, property)| (name.clone(), self.complete(property, depth + 1)));
                    absorb_keyword(&mut schema, keyword, flat.collect());
                }
                ("items", Value::Object(items)) if !items.is_empty() => {
                    absorb_keyword(&mut schema, keyword, self.complete(value, depth + 1));
                }
                ("const", _) => absorb_keyword(&mut schema, "enum", vec![value.clone()].into()),
                ("required", Value::Array(_)) => {
                    absorb_keyword(&mut schema, keyword, value.clone())
                }
                ("$defs" | "definitions" | "properties" | "required" | "type", _) => {}
                _ => absorb_keyword(&mut schema, keyword, value.clone()),
            }
        }
        for part in parts {
            absorb(&mut schema, part);
        }
        schema
    }

    fn each(&mut self, sources: &'a [Value], depth: usize) -> Vec<Schema> {
        let merge = |source| self.merged(source, depth + 1);
        sources.iter().map(merge).collect()
    }

    fn referenced(&mut self, reference: &'a str, depth: usize) -> Schema {
        let pointer = reference.strip_prefix('#');
        let Some(target) = pointer.and_then(|pointer| self.root.pointer(pointer)) else {
            return Schema::new();
        };
        if self.open.contains(&reference) || self.expanded > MAX_EXPANSION {
            return self.merged(target, MAX_DEPTH + 1);
        }
        self.expanded += target.to_string().len();
        self.open.push(reference);
        let schema = self.merged(target, depth + 1);
        self.open.pop();
        schema
    }
}

/// One schema that shows all of `alternatives`: the first one's type, and the others in words.
fn union(mut alternatives: Vec<Schema>) -> Schema {
    let mut schema = Schema::new();
    let count = alternatives.len();
    alternatives.retain(|alternative| alternative.get("type").is_none_or(|kind| kind != "null"));
    if alternatives.len() < count {
        schema.insert("nullable".into(), true.into());
    }
    let closed = alternatives.iter().all(|one| one.contains_key("enum"));
    let several = alternatives.len() > 1;
    let mut types: Vec<String> = Vec::new();
    for mut alternative in alternatives {
        let kind = alternative.get("type").and_then(Value::as_str);
        if let Some(kind) = kind.filter(|kind| types.iter().all(|seen| seen != kind)) {
            types.push(kind.into());
        }
        if several {
            alternative.remove("required");
        }
        if !closed {
            alternative.remove("enum");
        }
        absorb(&mut schema, alternative);
    }
    if types.len() > 1 {
        let note = format!("Any of these types: {}.", types.join(", "));
        absorb_keyword(&mut schema, "description", note.into());
    }
    schema
}

fn absorb(schema: &mut Schema, part: Schema) {
    for (keyword, value) in part {
        absorb_keyword(schema, &keyword, value);
    }
}

/// Lists, properties and descriptions add up; for anything else the first value stands.
fn absorb_keyword(schema: &mut Schema, keyword: &str, value: Value) {
    match (schema.get_mut(keyword), value) {
        (None, value) => drop(schema.insert(keyword.into(), value)),
        (Some(Value::Array(have)), Value::Array(more)) => have.extend(more),
        (Some(Value::Object(have)), Value::Object(more)) => absorb(have, more),
        (Some(Value::String(have)), Value::String(more))
            if keyword == "description" && *have != more =>
        {
            have.push(' ');
            have.push_str(&more);
        }
        _ => {}
    }
}

fn implied_type(schema: &Schema) -> &'static str {
    match schema.get("enum").and_then(|values| values.get(0)) {
        Some(Value::String(_)) => "string",
        Some(Value::Number(_)) => "number",
        Some(Value::Bool(_)) => "boolean",
        _ if schema.contains_key("properties") => "object",
        _ if schema.contains_key("items") => "array",
        _ => "any",
    }
}
