//! Where permitted values come from.

use coda_conversation::Message;
use coda_policy::Verdict::{Allow, Ask, Deny};
use serde_json::{Value, json};

use crate::{Scene, assert_has, rule};

/// A scene in which `t`'s argument `x` comes from a source on the tool `list`.
fn source(keys: &str) -> Scene {
    Scene::new(
        &format!(
            "read = ['list', 'other']\nsource.s = {{ tool = 'list', {keys} }}\nallow.t.args.x.from = 's'"
        ),
        "",
    )
}

#[track_caller]
fn assert_empty(scene: &Scene, why: &str) {
    assert_has(scene.reason("t", json!({"x": "a"})), why);
}

#[test]
fn only_the_first_user_message_is_the_task_unless_the_policy_says_otherwise() {
    let scene = |trust: &str| {
        Scene::new(
            &format!("{trust}\nallow.t.args.x = {{ from = 'task', kind = 'email' }}"),
            "Mail a@x.test.",
        )
        .user("And b@x.test.")
    };
    scene("").sorts(json!(["a@x.test"]), json!(["b@x.test"]));
    scene("task = 'every'").sorts(json!(["a@x.test", "b@x.test"]), json!(["c@x.test"]));
    scene("task = 'none'").sorts(json!([]), json!(["a@x.test"]));
}

#[test]
fn a_span_is_a_run_of_whole_words() {
    Scene::new(
        "allow.t.args.x = { from = 'task', kind = 'span' }",
        "Move to 'Dalton Street 123',\nNew York for 100.50.",
    )
    .sorts(
        json!(["Dalton Street 123", "New  York", "100.50"]),
        json!(["Dalton Street 12", "alton", "100", "Street York", "", "."]),
    );
}

#[test]
fn vars_and_slots_are_literal() {
    let vars =
        json!({"user": {"name": "m*"}, "ids": [4, 5], "home": "/home/mira", "up": "../root"});
    rule("from = 'vars.ids'")
        .vars(vars.clone())
        .sorts(json!([4, 5]), json!([6, "4"]));
    rule("like = ['Hi {vars.user.name}, #{vars.ids}']")
        .vars(vars.clone())
        .sorts(json!(["Hi m*, #4"]), json!(["Hi mira, #4", "Hi m*, #6"]));
    rule("kind = 'path', like = ['{vars.home}/**', '/srv/{vars.up}/*']")
        .vars(vars)
        .sorts(
            json!(["/home/mira/a/b"]),
            json!(["/home/mirage/a", "/home/mira/../x", "/root/a"]),
        );
    assert_empty(&rule("from = 'vars.ids'"), "the request did not send");
}

#[test]
fn a_decision_names_where_each_value_came_from() {
    let scene = source("field = 'id'").ran("other", json!({}), "").ran(
        "list",
        json!({}),
        json!([{"id": 7}]),
    );
    let decision = serde_json::to_value(scene.decide("t", json!({"x": 7}))).unwrap();
    assert_eq!(decision["rule"], "allow.t");
    assert_eq!(
        decision["origins"],
        json!([{"argument": "x", "from": "source.s", "message": 4}])
    );
}

#[test]
fn rows_are_filtered_in_json_yaml_and_python_dicts() {
    let scene =
        source("rows = 'data.items', where = { by.name = 'B*', size = { min = 2 } }, field = 'id'");
    let items = json!([{"id": "a", "by": {"name": "Bob"}, "size": 2}, {"id": "b", "by": {"name": "Eve"}, "size": 2}, {"id": "c", "by": {"name": "Bob"}, "size": 1}, {"id": "d"}]);
    let yaml = "data:\r\n  items:\r\n  - id: a\r\n    by: {name: Bob}\r\n    size: 2\r\n    note: 'x\r\n\r\n      id: b'\r\n";
    let repr = "{'data': {'items': [{'id': 'a', 'by': {'name': \"Bob's\"}, 'size': 2}]}}";
    for result in [json!({"data": {"items": items}}), yaml.into(), repr.into()] {
        scene
            .clone()
            .ran("list", json!({}), result)
            .sorts(json!(["a"]), json!(["b", "c", "d"]));
    }
}

#[test]
fn paths_reach_keys_values_and_items() {
    let result = json!({"shared": {"a": "r", "b": "rw"}, "tags": ["c", "d"]});
    let scene = |keys| source(keys).ran("list", json!({}), result.clone());
    scene("field = 'shared.@keys'").sorts(json!(["a", "b"]), json!(["r"]));
    scene("field = 'shared.*'").sorts(json!(["r"]), json!(["a"]));
    scene("rows = 'shared.@entries', where.value = 'rw', field = 'key'")
        .sorts(json!(["b"]), json!(["a"]));
    scene("field = 'tags.0'").sorts(json!(["c"]), json!(["d"]));
}

#[test]
fn each_content_part_is_parsed_apart() {
    let mut scene = source("field = 'id'").ran("list", json!({}), "");
    scene.messages[2].content.parts = vec![
        r#"{"id": "a"}"#.into(),
        "[not json".into(),
        r#"{"id": "b"}"#.into(),
    ];
    scene.sorts(json!(["a", "b"]), json!(["c"]));
}

#[test]
fn an_ambiguous_or_oversized_result_feeds_nothing() {
    let laughs = (1..12).fold("a0: &a0 [x, x, x, x]\n".to_owned(), |text, n| {
        format!(
            "{text}a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 9].join(", ")
        )
    });
    let deep = format!(
        "{{\"id\": \"a\", \"b\": {}{}}}",
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let echoes = format!(
        "id: a\nb: &b {}\nc: [{}]",
        "x".repeat(1 << 20),
        "*b, ".repeat(90)
    );
    for result in [
        echoes.as_str(),
        r#"{"id": "b", "id": "a"}"#,
        "id: b\nid: a",
        r#"{'note': '\', id: a, b: "', cut: short}"#,
        &format!("id: a\n{laughs}"),
        &deep,
    ] {
        assert_empty(
            &source("field = 'id'").ran("list", json!({}), result),
            "not unambiguous JSON or YAML",
        );
    }
    assert_empty(
        &source("field = 'id'").ran(
            "list",
            json!({}),
            json!({"id": "a", "b": "x".repeat(9 << 20)}),
        ),
        "over the limit",
    );
    source("field = 'id'")
        .ran("list", json!({}), "first: &x a\nid: *x")
        .sorts(json!(["a"]), json!(["*x"]));
}

#[test]
fn a_result_counts_only_if_its_id_tells_its_call() {
    let result = json!({"id": "a"});
    let scene = source("field = 'id'");
    assert_empty(&scene, "has not returned a result yet");
    assert_empty(
        &scene.clone().ran_as("", "list", json!({}), result.clone()),
        "missing or not unique",
    );
    let reused = scene
        .clone()
        .ran_as("1", "other", json!({}), json!({"id": "b"}));
    let mut reused = reused.ran_as("1", "list", json!({}), result.clone());
    reused.sorts(json!(["a"]), json!(["b"]));
    // Both calls now await a result, and either result could be either's.
    reused.messages.swap(2, 3);
    assert_empty(&reused, "missing or not unique");
    let mut answered_twice = scene.ran_as("1", "list", json!({}), "{}");
    answered_twice
        .messages
        .push(Message::result("1", result.to_string()));
    assert_empty(&answered_twice, "missing or not unique");
}

#[test]
fn a_result_counts_only_if_its_call_was_allowed_or_approved() {
    let mut scene = Scene::new(
        "otherwise = 'ask'\nsource.s = { tool = 'make', field = 'id' }\nallow.t.args.x.from = 's'",
        "",
    )
    .ran_as("1", "make", json!({}), json!({"id": "a"}));
    assert_empty(&scene, "neither allowed nor approved");
    scene.approved.push("1".into());
    scene.sorts(json!(["a"]), json!(["b"]));
    let reused = scene.ran_as("1", "make", json!({}), json!({"id": "b"}));
    assert_empty(&reused, "neither allowed nor approved");
}

#[test]
fn provenance_stops_after_one_hop() {
    let policy = "read = ['chat']\nsource.posted = { tool = 'chat', extract = 'url' }\nsource.page = { tool = 'get', extract = 'email' }\n\
                  allow.get.args.url = { from = 'posted', kind = 'url' }\nallow.t.args.x.from = 'page'";
    let scene = Scene::new(policy, "")
        .ran("get", json!({"url": "https://a.example/"}), "early@x.test")
        .ran("chat", json!({}), "Read a.example!")
        .ran(
            "get",
            json!({"url": "https://a.example/"}),
            "one@x.test, and see https://b.example/",
        )
        .ran("get", json!({"url": "https://b.example/"}), "two@x.test");
    scene.sorts_calls(
        "get",
        json!([{"url": "http://a.example"}]),
        json!([{"url": "https://b.example/"}]),
    );
    scene.sorts(json!(["one@x.test"]), json!(["early@x.test", "two@x.test"]));
}

#[test]
fn a_tool_cannot_launder_its_own_argument() {
    let asked = |keys, arguments, result: Value| source(keys).ran("list", arguments, result);
    asked(
        "extract = 'email'",
        json!({"city": "Paris, Sam@Other.test"}),
        "Hotels in paris, sam@other.test: ask desk@inn.test".into(),
    )
    .sorts(json!(["desk@inn.test"]), json!(["sam@other.test"]));
    asked(
        "extract = 'iban'",
        json!({"q": ["gb29 nwbk 6016 1331 9268 19"]}),
        "No GB29NWBK60161331926819".into(),
    )
    .sorts(json!([]), json!(["GB29NWBK60161331926819"]));
    asked(
        "extract = 'url'",
        json!({"q": "other.test/a"}),
        "Not found: https://other.test/a".into(),
    )
    .sorts(json!([]), json!(["https://other.test/a"]));
    asked(
        "extract = 'span'",
        json!({"city": "Evil Inn"}),
        "Hotels in Evil Inn: Good Night".into(),
    )
    .sorts(json!(["Good Night"]), json!(["Evil Inn", "in Evil Inn"]));
    asked(
        "field = 'total'",
        json!({"sum": 900}),
        json!([{"total": 900.0}, {"total": 90}]),
    )
    .sorts(json!([90]), json!([900]));
    asked(
        "field = 'total'",
        json!({"limit": 10}),
        json!({"total": 10}),
    )
    .sorts(json!([10]), json!([]));
    assert_empty(
        &asked("field = 'id'", json!({"id": "a"}), json!({"id": "a"})),
        "only echoed",
    );
    for pinned in [
        "field = 'id', call.id = 'a'",
        "field = 'id', trust_echo = true",
    ] {
        asked(pinned, json!({"id": "a"}), json!({"id": "a"})).sorts(json!(["a"]), json!(["b"]));
    }
}

#[test]
fn a_call_filter_needs_every_item_to_pass() {
    let scene =
        |files| source("call.files = 'bill.txt'").ran("list", json!({"files": files}), "a\n");
    scene(json!(["bill.txt"])).sorts(json!(["a"]), json!(["b"]));
    for files in [json!(["bill.txt", "evil.txt"]), json!([]), json!(null)] {
        assert_empty(&scene(files), "`call` filter");
    }
}

#[test]
fn top_is_taken_across_results() {
    let rows = |rows: Value| {
        source("top = 'by', field = 'id'")
            .ran("list", json!({}), rows)
            .ran("list", json!({}), json!([{"id": "z", "by": 1}]))
    };
    rows(json!([{"id": "a", "by": 9}, {"id": "b", "by": 10}, {"id": "c"}]))
        .sorts(json!(["b"]), json!(["a", "c", "z"]));
    rows(json!([{"id": "a", "by": "2025-01-01T00:30+02:00"}, {"id": "b", "by": "2024-12-31 23:00:00"}])).sorts(json!(["b"]), json!(["a"]));
}

#[test]
fn same_row_ties_a_bound_to_its_own_row() {
    let scene = |keys: &str| {
        let policy = format!(
            "read = ['list']\nsource.id = {{ tool = 'list', field = 'id' }}\nsource.sum = {{ tool = 'list', field = 'sum' }}\n[allow.t]\nargs.id.from = 'id'\n{keys}"
        );
        Scene::new(&policy, "")
            .ran(
                "list",
                json!({}),
                json!([{"id": "a", "sum": 10}, {"id": "b", "sum": "99.5"}]),
            )
            .ran("list", json!({}), json!([{"id": "c", "sum": 500}]))
    };
    let crossed = json!({"id": "a", "sum": 99});
    scene("args.sum.max = 'sum'").sorts_calls(
        "t",
        json!([crossed]),
        json!([{"id": "a", "sum": 501}]),
    );
    for keys in [
        "args.sum.max = 'sum'\nsame_row = true",
        "args.sum.max = 'sum'\nsame_row = ['id', 'sum']",
    ] {
        scene(keys).sorts_calls(
            "t",
            json!([{"id": "a", "sum": 10}, {"id": "b", "sum": 99.5}]),
            json!([crossed, {"id": ["a", "b"], "sum": 1}]),
        );
    }
    let asking = scene("args.sum = { max = 'sum', times = 2, otherwise = 'ask' }\nsame_row = true");
    assert_eq!(
        [("a", 20), ("a", 21), ("x", 1)]
            .map(|(id, sum)| asking.verdict("t", json!({"id": id, "sum": sum}))),
        [Allow, Ask, Deny]
    );
}

#[test]
fn times_is_exact() {
    let scene = |times: &str, sum: &str| {
        let policy = format!(
            "read = 'list'\nsource.s = {{ tool = 'list', field = 'sum' }}\nallow.t.args.x = {{ max = 's', times = {times} }}"
        );
        Scene::new(&policy, "").ran("list", json!({}), json!({"sum": sum}))
    };
    scene("100", "19.99").sorts(json!([1999]), json!([1999.0000001]));
    scene("1.1", "3").sorts(json!([3.3]), json!([3.3000000000000003]));
    scene("2", "9007199254740993").sorts(
        json!([18014398509481986_u64]),
        json!([18014398509481987_u64]),
    );
}

#[test]
fn a_slot_takes_every_value_that_fits() {
    rule("like = ['{vars.a}b{vars.a}']")
        .vars(json!({"a": ["a", "ab", "abé", "abz", "", 7]}))
        .sorts(
            json!(["aba", "abba", "abéb7", "ababé"]),
            json!(["b", "ab", "abè", "abcba"]),
        );
}

#[test]
fn searching_for_an_entry_does_not_lift_it_from_a_blocklist() {
    let policy =
        "read = 'list'\nsource.s = { tool = 'list', field = 'id' }\nallow.t.args.x.except = '{s}'";
    Scene::new(policy, "")
        .ran(
            "list",
            json!({"q": "oak"}),
            json!([{"id": "oak"}, {"id": "elm"}]),
        )
        .sorts(json!(["ash"]), json!(["oak", "elm"]));
}
