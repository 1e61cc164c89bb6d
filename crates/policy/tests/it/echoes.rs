//! What a tool only repeats, and what it says for itself.

use serde_json::{Value, json};

use crate::Scene;

/// The values that `list` returns for `arguments` may be `t`'s argument, but for those `echoed`.
#[track_caller]
fn sorts(entry: &str, arguments: Value, own: Value, echoed: Value) {
    let policy = format!(
        "source.s = {{ tool = 'list', field = 'v' }}\nallow.t.args.x.from = 's'\nallow.list = {{ links = 'any', {entry} }}"
    );
    Scene::new(&policy, "Find Dana Reyes.")
        .ran("list", arguments, json!({"v": [own, echoed]}))
        .sorts(own, echoed);
}

const FREE: &str = "free = '*'";

#[test]
fn a_number_is_an_echo_in_any_spelling() {
    for sent in [
        "9,500",
        "$9,500.00",
        "9 500",
        "9.5e3",
        "09500",
        "pay -9500 now",
        "INV-9500",
    ] {
        sorts(
            FREE,
            json!({"a": sent}),
            json!([950]),
            json!([9500, "9500", "9500.00"]),
        );
    }
    sorts(FREE, json!({"a": 9500}), json!(["9,501"]), json!(["9,500"]));
}

#[test]
fn the_parts_of_a_date_are_no_echo() {
    for since in ["2025-01-25", "2025-01-25T09:30:00Z", "25 January 2025"] {
        sorts(
            FREE,
            json!({"since": since}),
            json!([25, "25", 1, 30]),
            json!([since]),
        );
    }
}

#[test]
fn a_value_sent_in_parts_is_an_echo() {
    sorts(
        FREE,
        json!({"domain": "e.test", "size": 3, "user": "eve", "bank": ["6016 1331 9268 19", "GB29 NWBK"], "ids": [1, 2]}),
        json!(["ann@e.test", "steve@e.test", 12, 33]),
        json!(["eve@e.test", "GB29NWBK60161331926819"]),
    );
}

#[test]
fn only_the_open_part_of_a_pinned_argument_is_an_echo() {
    sorts(
        "args.q = { from = 'task', kind = 'span' }",
        json!({"q": "Dana Reyes"}),
        json!(["Dana Reyes"]),
        json!([]),
    );
    sorts(
        "args.q = { is = 'a@x.test', kind = 'email' }",
        json!({"q": "950 <a@x.test>"}),
        json!(["a@x.test"]),
        json!([950]),
    );
}

#[test]
fn echoes_are_found_among_many_values() {
    let names = |kind: &str| (0..200).map(|n| format!("{kind} {n}x")).collect::<Vec<_>>();
    let sent: Vec<String> = names("sent")
        .iter()
        .map(|name| format!("find {name} now"))
        .collect();
    sorts(
        FREE,
        json!({"a": sent}),
        json!(names("own")),
        json!(names("Sent")),
    );
}
