//! The limits on size and nesting. Input past one is refused before any work is done on it.

use serde_json::Value;

/// Bytes in a policy.
pub const POLICY_BYTES: usize = 1 << 20;
/// Bytes of text in all the messages of a conversation.
pub const CONVERSATION_BYTES: usize = 64 << 20;
/// Bytes in a part of a result that is parsed as JSON or YAML.
pub const RESULT_BYTES: usize = 8 << 20;
/// Bytes in a value that is compared with a glob or parsed as a kind.
pub const VALUE_BYTES: usize = 64 << 10;
/// Levels of nesting in a policy, a schema, a call's arguments, `vars` or a YAML result.
pub const DEPTH: usize = 64;
/// Nodes that the aliases of one YAML result may repeat.
pub const YAML_ALIAS_NODES: usize = 10_000;
/// Warnings reported for one policy.
pub const WARNINGS: usize = 50;

/// Whether `value` nests more than [`DEPTH`] levels.
pub(crate) fn too_deep(value: &Value) -> bool {
    deeper_than(value, DEPTH)
}

fn deeper_than(value: &Value, levels: usize) -> bool {
    let child = |child| deeper_than(child, levels - 1);
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(child),
        Value::Object(fields) => levels == 0 || fields.values().any(child),
        _ => false,
    }
}
