//! Schemas that are old, or costly to apply.

use coda_policy::Schema;
use serde_json::{Value, json};

use crate::assert_has;

#[test]
fn a_boolean_makes_a_bound_exclusive() {
    let bounds =
        json!({"minimum": 0, "exclusiveMinimum": true, "maximum": 5, "exclusiveMaximum": false});
    for draft in [
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-07/schema#",
        "",
    ] {
        let mut schema = json!({"properties": {"default": {"items": bounds}, "b": {"exclusiveMaximum": true}, "c": {"enum": [bounds]}}});
        if !draft.is_empty() {
            schema["$schema"] = draft.into();
        }
        let schema = Schema::compile(&schema).unwrap();
        let fits = |n: f64| {
            schema
                .refuse(&json!({"default": [n], "b": 9, "c": bounds}))
                .is_none()
        };
        assert_eq!([0.0, 0.1, 5.0, 5.1].map(fits), [false, true, true, false]);
    }
}

#[test]
fn a_bad_leaf_deep_in_a_recursive_union_is_refused() {
    // Work that doubled with each level would not end within the life of the test run.
    for union in ["anyOf", "oneOf"] {
        let branch = |tag| json!({"type": "object", "properties": {"of": {"$ref": "#/$defs/f"}}, "required": [tag]});
        let schema = json!({"properties": {"filter": {"$ref": "#/$defs/f"}}, "$defs": {"f": {union: [branch("a"), branch("b"), branch("of"), {"type": "string"}]}}});
        let schema = Schema::compile(&schema).unwrap();
        let nest =
            |leaf: Value| json!({"filter": (0..63).fold(leaf, |inner, _| json!({"of": inner}))});
        assert!(schema.refuse(&nest("x".into())).is_none());
        assert_has(
            schema.refuse(&nest(1.into())).unwrap().reason,
            &format!("`{union}` at /filter"),
        );
    }
}

#[test]
fn a_number_out_of_range_is_refused_before_any_arithmetic() {
    let number = |text: &str| Value::Number(text.parse().unwrap());
    let schema = Schema::compile(&json!({"items": {"multipleOf": 0.5}})).unwrap();
    assert!(
        schema
            .refuse(&json!([number("100000000000000000001.5")]))
            .is_none()
    );
    for huge in ["1e9000", "1e-999999999", &"7".repeat(100_000)].map(number) {
        assert_has(
            schema.refuse(&json!([huge])).unwrap().reason,
            "out of range",
        );
        assert_has(
            Schema::compile(&json!({"maximum": huge})).unwrap_err(),
            "out of range",
        );
    }
}
