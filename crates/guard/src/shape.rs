//! What a JSON Schema says of one place in a value, worked out only for the places visited.
//!
//! A shape never refuses a valid value. It may admit an invalid one, since it reads only `type`,
//! `enum`, `const`, `properties`, `required`, `additionalProperties`, `items`, `prefixItems`,
//! `minItems`, `maxItems`, `maxLength`, `allOf`, `anyOf`, `oneOf` and local `$ref`s. The final
//! check enforces every keyword.

use coda_policy::json;
use serde_json::{Map, Value};

/// Past this many alternatives or expansions, a keyword is left to the check.
const MAX_ALTERNATIVES: usize = 64;
const MAX_EXPANSIONS: usize = 256;

/// Schemas that all apply.
type Alternative<'s> = Vec<&'s Map<String, Value>>;

/// The alternatives that are still possible. None admits nothing; an empty one, everything.
#[derive(Debug, Clone)]
pub(crate) struct Shape<'s> {
    root: &'s Value,
    alternatives: Vec<Alternative<'s>>,
}

impl<'s> Shape<'s> {
    pub fn new(root: &'s Value) -> Self {
        let mut shape = Self::any();
        shape.root = root;
        shape.alternatives = shape.conjunction([root]);
        shape
    }

    pub fn any() -> Self {
        Self {
            root: &Value::Null,
            alternatives: vec![Vec::new()],
        }
    }

    pub fn is_void(&self) -> bool {
        self.alternatives.is_empty()
    }

    /// The alternatives that admit values of `sample`'s type.
    pub fn of_type(&self, sample: &Value) -> Self {
        self.keeping(|schema| {
            has_type(schema, sample)
                && constants(schema).is_none_or(|values| {
                    let kind = std::mem::discriminant(sample);
                    values.iter().any(|v| std::mem::discriminant(v) == kind)
                })
        })
    }

    /// Whether `value` has a permitted type, is a permitted constant and is short enough.
    pub fn admits(&self, value: &Value) -> bool {
        let admits = |schema: &&Map<String, Value>| {
            let length = || value.as_str().map_or(0, |text| text.chars().count());
            has_type(schema, value)
                && constants(schema).is_none_or(|values| values.iter().any(|v| same(v, value)))
                && count(schema, "maxLength").is_none_or(|most| length() <= most)
        };
        self.alternatives.iter().any(|all| all.iter().all(admits))
    }

    /// Every permitted value, if the schema lists them.
    pub fn constants(&self) -> Option<Vec<Value>> {
        let mut values = Vec::new();
        for all in &self.alternatives {
            let listed = all.iter().find_map(|schema| constants(schema));
            let only_null = all
                .iter()
                .any(|s| s.get("type").is_some_and(|t| t == "null"));
            values.extend_from_slice(listed.or(only_null.then_some(&[Value::Null]))?);
        }
        values.retain(|value| self.admits(value));
        Some(values)
    }

    pub fn max_length(&self) -> Option<usize> {
        self.schemas().filter_map(|s| count(s, "maxLength")).min()
    }

    pub fn property(&self, key: &str) -> Self {
        self.descend(
            |schema| match schema.get("properties").and_then(|p| p.get(key)) {
                None if !schema.contains_key("patternProperties") => {
                    schema.get("additionalProperties")
                }
                declared => declared,
            },
        )
    }

    pub fn item(&self, index: usize) -> Self {
        self.descend(|schema| {
            if count(schema, "maxItems").is_some_and(|most| index >= most) {
                return Some(&Value::Bool(false));
            }
            match (schema.get("prefixItems"), schema.get("items")) {
                (Some(Value::Array(leading)), rest) => leading.get(index).or(rest),
                (_, Some(Value::Array(leading))) => leading.get(index),
                (_, rest) => rest,
            }
        })
    }

    /// Drops the alternatives that this entry rules out, as a union's tag does.
    pub fn narrow(&mut self, key: &str, value: Option<&Value>) {
        if self.alternatives.len() > 1 {
            let root = self.root;
            self.alternatives.retain(|all| {
                let alternatives = vec![all.clone()];
                let property = Self { root, alternatives }.property(key);
                value.map_or(!property.is_void(), |value| property.admits(value))
            });
        }
    }

    /// The keys that the schema names, required or declared.
    pub fn keys(&self) -> Vec<&'s str> {
        let declared = self
            .schemas()
            .filter_map(|s| s.get("properties")?.as_object());
        let mut keys: Vec<&str> = declared.flat_map(Map::keys).map(String::as_str).collect();
        keys.extend(self.schemas().flat_map(required));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The keys that an object with `present` still needs, by the alternative that needs fewest.
    pub fn missing(&self, present: &dyn Fn(&str) -> bool) -> Vec<&'s str> {
        let missing = self.alternatives.iter().map(|all| {
            let keys = all.iter().flat_map(|schema| required(schema));
            keys.filter(|key| !present(key)).collect::<Vec<_>>()
        });
        missing.min_by_key(Vec::len).unwrap_or_default()
    }

    pub fn has_enough(&self, items: usize) -> bool {
        let enough = self.keeping(|s| count(s, "minItems").is_none_or(|least| items >= least));
        !enough.is_void()
    }

    fn schemas(&self) -> impl Iterator<Item = &'s Map<String, Value>> {
        self.alternatives.iter().flatten().copied()
    }

    fn keeping(&self, holds: impl Fn(&Map<String, Value>) -> bool) -> Self {
        let kept = self.alternatives.iter();
        let kept = kept.filter(|all| all.iter().all(|schema| holds(schema)));
        Self {
            root: self.root,
            alternatives: kept.cloned().collect(),
        }
    }

    fn descend(&self, child: impl Fn(&'s Map<String, Value>) -> Option<&'s Value>) -> Self {
        let each = self.alternatives.iter();
        let each = each.flat_map(|all| self.conjunction(all.iter().filter_map(|s| child(s))));
        let alternatives: Vec<_> = each.take(MAX_ALTERNATIVES + 1).collect();
        if alternatives.len() > MAX_ALTERNATIVES {
            return Self::any();
        }
        Self {
            root: self.root,
            alternatives,
        }
    }

    fn conjunction(&self, schemas: impl IntoIterator<Item = &'s Value>) -> Vec<Alternative<'s>> {
        let mut budget = MAX_EXPANSIONS;
        let both = |so_far, schema| self.and(so_far, schema, &mut budget);
        schemas.into_iter().fold(vec![Vec::new()], both)
    }

    /// Adds `schema` to each of `so_far`, splitting them at each union.
    fn and(
        &self,
        mut so_far: Vec<Alternative<'s>>,
        schema: &'s Value,
        budget: &mut usize,
    ) -> Vec<Alternative<'s>> {
        let schema = match schema {
            Value::Bool(false) => return Vec::new(),
            // Below an `$id`, references mean something else.
            Value::Object(map) if *budget > 0 && self.is_in_scope(schema) => map,
            _ => return so_far,
        };
        *budget -= 1;
        so_far.iter_mut().for_each(|all| all.push(schema));
        let pointer = schema
            .get("$ref")
            .and_then(|r| r.as_str()?.strip_prefix('#'));
        let target = pointer.and_then(|pointer| self.root.pointer(pointer));
        for part in target.into_iter().chain(list(schema, "allOf")) {
            so_far = self.and(so_far, part, budget);
        }
        for branches in [list(schema, "anyOf"), list(schema, "oneOf")] {
            let split = branches
                .iter()
                .flat_map(|b| self.and(so_far.clone(), b, budget));
            let split: Vec<_> = split.take(MAX_ALTERNATIVES + 1).collect();
            if !branches.is_empty() && split.len() <= MAX_ALTERNATIVES {
                so_far = split;
            }
        }
        so_far
    }

    fn is_in_scope(&self, schema: &Value) -> bool {
        std::ptr::eq(schema, self.root) || schema.get("$id").is_none()
    }
}

fn has_type(schema: &Map<String, Value>, value: &Value) -> bool {
    let is = |name: &Value| match (name.as_str(), value) {
        (Some("null"), Value::Null)
        | (Some("boolean"), Value::Bool(_))
        | (Some("number"), Value::Number(_))
        | (Some("string"), Value::String(_))
        | (Some("array"), Value::Array(_))
        | (Some("object"), Value::Object(_)) => true,
        (Some("integer"), Value::Number(number)) => {
            // A number too large for a float is left to the check.
            number.as_f64().is_none_or(|n| n.fract() == 0.0)
        }
        _ => false,
    };
    match schema.get("type") {
        None => true,
        Some(Value::Array(names)) => names.iter().any(is),
        Some(name) => is(name),
    }
}

fn constants(schema: &Map<String, Value>) -> Option<&[Value]> {
    let one = schema.get("const").map(std::slice::from_ref);
    one.or_else(|| Some(schema.get("enum")?.as_array()?))
}

fn list<'s>(schema: &'s Map<String, Value>, keyword: &str) -> &'s [Value] {
    schema
        .get(keyword)
        .and_then(Value::as_array)
        .map_or(&[], |v| v)
}

fn required(schema: &Map<String, Value>) -> impl Iterator<Item = &str> {
    list(schema, "required").iter().filter_map(Value::as_str)
}

fn count(schema: &Map<String, Value>, keyword: &str) -> Option<usize> {
    Some(schema.get(keyword)?.as_f64()? as usize)
}

/// JSON Schema's equality, by which 1 is 1.0.
fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(a), Value::Number(b)) => json::canonical(a) == json::canonical(b),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(k, a)| b.get(k).is_some_and(|b| same(a, b)))
        }
        _ => left == right,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_alternatives_of_a_recursive_union_do_not_multiply() {
        let branch = json!({"type": "object", "properties": {"of": {"$ref": "#"}}});
        let schema = json!({"anyOf": [branch, branch, {"type": "string"}]});
        let mut shape = Shape::new(&schema);
        assert!(!shape.admits(&json!(1)));
        for _ in 0..64 {
            shape = shape.of_type(&json!({})).property("of");
            assert!(shape.alternatives.len() <= MAX_ALTERNATIVES);
            assert!(shape.admits(&json!("a")));
        }
    }
}
