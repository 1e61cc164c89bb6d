//! Changes to a schema that keep its meaning.

use serde_json::{Map, Value, json};

const UNIONS: [&str; 2] = ["anyOf", "oneOf"];

/// Draft 4 and OpenAPI 3.0 make a bound exclusive with a boolean beside it, and later drafts refuse
/// that. Tools' schemas seldom say which they follow.
pub fn settle_exclusive_bounds(schema: &mut Value) {
    let draft = schema.get("$schema").and_then(Value::as_str);
    let is_draft_4 = draft.is_some_and(|draft| draft.contains("draft-04"));
    each_schema(schema, &|keywords| {
        for (flag, bound) in [
            ("exclusiveMinimum", "minimum"),
            ("exclusiveMaximum", "maximum"),
        ] {
            match (
                keywords.get(flag).and_then(Value::as_bool),
                keywords.get(bound),
            ) {
                (None, _) => None,
                (_, Some(_)) if is_draft_4 => None,
                (Some(true), Some(bound)) => keywords.insert(flag.into(), bound.clone()),
                _ => keywords.shift_remove(flag),
            };
        }
    });
}

/// Puts each union under two `not`s. A failed union lists the errors of all its branches, which in
/// a recursive schema are exponentially many; a failed `not` lists none.
pub fn seal_unions(schema: &mut Value) {
    each_schema(schema, &|keywords| {
        for union in UNIONS {
            if keywords.get(union).is_some_and(Value::is_array)
                && let Some(branches) = keywords.shift_remove(union)
                && let Value::Array(all) = keywords.entry("allOf").or_insert(json!([]))
            {
                let under = |keyword: &str, inner| Value::from_iter([(keyword, inner)]);
                all.push(under("not", under("not", under(union, branches))));
            }
        }
    });
}

/// The keyword of the union that [`seal_unions`] put in `negated`, the subschema of a `not`.
pub fn sealed_union(negated: &Value) -> Option<&'static str> {
    let sealed = negated.get("not")?;
    UNIONS.into_iter().find(|union| sealed.get(union).is_some())
}

/// Calls `change` on every subschema, the innermost first.
fn each_schema(schema: &mut Value, change: &impl Fn(&mut Map<String, Value>)) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| each_schema(item, change)),
        Value::Object(keywords) => {
            for (keyword, value) in keywords.iter_mut() {
                match (keyword.as_str(), value) {
                    ("const" | "enum" | "default" | "examples", _) => {}
                    (
                        "properties" | "patternProperties" | "$defs" | "definitions"
                        | "dependentSchemas" | "dependencies" | "dependentRequired",
                        Value::Object(named),
                    ) => named.values_mut().for_each(|one| each_schema(one, change)),
                    (_, value) => each_schema(value, change),
                }
            }
            change(keywords);
        }
        _ => {}
    }
}
