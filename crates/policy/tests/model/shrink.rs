//! Making a failing case small enough to read.

use serde_json::Value;

/// Drops each item and field under `pointer` that `fails` holds without.
pub fn shrink(case: &mut Value, pointer: &str, fails: &impl Fn(&Value) -> bool) {
    let steps: Vec<String> = match case.pointer(pointer) {
        Some(Value::Array(items)) => (0..items.len()).map(|it| it.to_string()).collect(),
        Some(Value::Object(fields)) => fields.keys().cloned().collect(),
        _ => return,
    };
    for step in steps.iter().rev() {
        let mut smaller = case.clone();
        match smaller.pointer_mut(pointer) {
            Some(Value::Array(items)) => drop(items.remove(step.parse().unwrap())),
            Some(Value::Object(fields)) => drop(fields.shift_remove(step)),
            _ => {}
        }
        match fails(&smaller) {
            true => *case = smaller,
            false => shrink(case, &format!("{pointer}/{step}"), fails),
        }
    }
}
