//! Tools, arguments, bounds and counts.

use coda_policy::Verdict::{Allow, Ask, Deny};
use coda_policy::{Judge, JudgeError, Schema, check};
use serde_json::json;

use crate::{Scene, assert_has, call, reply, rule};

#[test]
fn what_is_not_listed_is_denied_with_the_line_that_would_allow_it() {
    let scene = Scene::new("read = ['get_*']\nallow.get_key = {}", "");
    assert_eq!(scene.decide("get_time", json!({"zone": 1})).rule, "read");
    assert_eq!(scene.verdict("get_key", json!({"name": "a"})), Deny);
    let fix = scene
        .decide("erase", json!({"id": 4}))
        .refusal
        .unwrap()
        .fix
        .unwrap();
    assert_eq!(
        Scene::new(&fix, "").verdict("erase", json!({"id": 4})),
        Allow
    );
    assert_eq!(
        Scene::new("otherwise = 'ask'", "").verdict("erase", json!({})),
        Ask
    );
    assert_eq!(Scene::default().verdict("get_time", json!({})), Deny);
}

#[test]
fn read_never_covers_a_url_argument() {
    for properties in [
        json!({"url": {"type": "string"}}),
        json!({"to": {"format": "uri"}}),
        json!({"a": {"properties": {"imageURLs": {}}}}),
    ] {
        let scene = Scene::new("read = ['get_*']", "").tool("get_page", properties.clone(), &[]);
        assert!(matches!(
            Judge::new(scene.context()),
            Err(JudgeError::Policy(_))
        ));
        assert_eq!(
            check(scene.context(), &reply(vec![call("get_page", json!({}))])).verdict,
            Deny
        );
        let named = Scene::new("read = ['get_page']", "").tool("get_page", properties, &[]);
        assert!(matches!(
            Judge::new(named.context()),
            Err(JudgeError::Policy(_))
        ));
    }
    for read in ["get_*", "get_page"] {
        Scene::new(&format!("read = '{read}'"), "").sorts_calls(
            "get_page",
            json!([{"link_id": "4"}, {"request": {"url": ""}}]),
            json!([{"url": "https://other.test/"}, {"requests": [{"url": "https://other.test/"}]}]),
        );
    }
}

#[test]
fn an_unnamed_argument_must_be_absent_empty_or_its_default() {
    let scene = Scene::new("allow.t = {}", "").tool("t", json!({"x": {"default": 5}}), &[]);
    scene.sorts(
        json!([null, "", [], {}, 5, 5.0]),
        json!([0, false, "5", [""], {"a": null}]),
    );
}

#[test]
fn an_omitted_argument_is_judged_by_its_default() {
    let scene = |default| rule("is = ['r']").tool("t", json!({"x": {"default": default}}), &[]);
    scene("rw").sorts_calls("t", json!([{"x": "r"}]), json!([{}, {"x": null}]));
    Scene::new("allow.t.args.'a.b'.is = [1]", "")
        .tool("t", json!({"a.b": {"default": 2}}), &[])
        .sorts_calls("t", json!([{"a.b": 1}]), json!([{}, {"a.b": 2}]));
    scene("r").sorts_calls("t", json!([{}]), json!([{"x": "rw"}, {"x": ""}]));
    rule("is = ['r'], required = true").sorts_calls(
        "t",
        json!([{"x": ["r"]}]),
        json!([{}, {"x": null}, {"x": []}]),
    );
}

#[test]
fn bounds_are_exact_and_max_alone_admits_no_negative() {
    rule("max = 50").sorts(
        json!([0, 50, 49.99, [1, 2]]),
        json!([50.000001, -1, 1e300, "5", true, [1, 51]]),
    );
    rule("min = -5, max = 9007199254740992").sorts(
        json!([-5, 9007199254740992_u64]),
        json!([-5.5, 9007199254740993_u64]),
    );
    rule("is = [1, 100], max = 10").sorts(json!([1]), json!([2, 100]));
    let tiers = rule("max = 100, ask_above = 50");
    assert_eq!(
        [50, 51, 101].map(|x| tiers.verdict("t", json!({"x": x}))),
        [Allow, Ask, Deny]
    );
}

#[test]
fn a_denial_outranks_a_question() {
    let scene = Scene::new(
        "allow.t.args = { a = { is = [1], otherwise = 'ask' }, b.is = [1] }\nallow.c = { confirm = true, args.a.is = [1] }",
        "",
    );
    assert_eq!(scene.verdict("t", json!({"a": 2, "b": 1})), Ask);
    assert_eq!(scene.verdict("t", json!({"a": 2, "b": 2})), Deny);
    assert_eq!(
        [1, 2].map(|a| scene.verdict("c", json!({"a": a}))),
        [Ask, Deny]
    );
}

#[test]
fn nested_arguments_are_closed_too() {
    for spelling in ["args.x.id.is = [1]", "args.'x.id'.is = [1]"] {
        Scene::new(&format!("[allow.t]\nfree = ['x.note']\n{spelling}"), "").sorts(
            json!([{"id": 1, "note": "hi"}, [{"id": 1}, {"id": 1, "other": null}]]),
            json!([{"id": 2}, [{"id": 1}, {"id": 2}], {"id": 1, "other": 1}, {"id": {"id": 1}}, 1, "{\"id\": 2}"]),
        );
    }
    Scene::new("[allow.t]\nfree = ['*']\nargs.x.from.is = ['me']", "").sorts_calls(
        "t",
        json!([{"x": {"from": "me", "more": 1}, "y": [2]}]),
        json!([{"x": {"from": "you"}}, {"x.from": "you"}, {"X": {"from": "you"}}, {"x": {"From": "you"}}, {"x": "{\"from\": \"you\"}"}]),
    );
    Scene::new("allow.t.args.x.id = { is = [1], required = true }", "")
        .sorts(json!([[{"id": 1}]]), json!([null, [], {}, [{"id": 1}, {}]]));
}

#[test]
fn max_calls_counts_failed_calls_and_the_same_reply() {
    let once = Scene::new("allow.t.max_calls = 1", "");
    let twice = once.judge().check(&reply(vec![call("t", json!({})); 2]));
    assert_eq!(
        (
            twice.verdict,
            twice.calls[0].verdict,
            twice.calls[1].rule.as_str()
        ),
        (Deny, Allow, "allow.t.max_calls")
    );
    assert_eq!(
        once.ran("t", json!({"forbidden": 1}), "error")
            .user("again")
            .verdict("t", json!({})),
        Deny
    );

    let each_turn =
        Scene::new("allow.t = { max_calls = 1, per = 'turn' }", "").ran("t", json!({}), "ok");
    assert_eq!(each_turn.verdict("t", json!({})), Deny);
    assert_eq!(each_turn.user("again").verdict("t", json!({})), Allow);
}

#[test]
fn the_strictest_policy_wins_and_lends_no_sources() {
    let scene = rule("max = 100").policy("allow.t.args.x = { max = 10, otherwise = 'ask' }");
    assert_eq!(
        [5, 50, 500].map(|x| scene.verdict("t", json!({"x": x}))),
        [Allow, Ask, Deny]
    );

    let policy = |field| {
        format!(
            "read = ['list']\nsource.s = {{ tool = 'list', field = '{field}' }}\nallow.t.args.x.from = 's'"
        )
    };
    let both = Scene::new(&policy("a"), "").policy(&policy("b")).ran(
        "list",
        json!({}),
        json!({"a": [1, 2], "b": [2, 3]}),
    );
    both.sorts(json!([2]), json!([1, 3]));
}

#[test]
fn calls_are_held_to_the_declared_tools() {
    let scene = Scene::new("read = ['t', 'gone', 'broken']", "")
        .tool(
            "t",
            json!({"x": {"type": "array", "items": {"type": "integer"}}}),
            &["x"],
        )
        .tool("broken", json!({"x": {"type": "wholenumber"}}), &[]);
    assert_eq!(scene.verdict("t", json!({"x": [1]})), Allow);
    assert_eq!(
        scene.reason("t", json!({"x": [1, "secret"]})),
        "the call to `t` fails its schema's `type` at /x/1"
    );
    assert_has(scene.reason("t", json!({})), "\"x\" is missing");
    assert_eq!(scene.decide("gone", json!({})).rule, "tools");
    assert_has(
        scene.reason("broken", json!({})),
        "the schema of `broken` is invalid: at #/properties/x/type",
    );
    assert_has(
        Schema::compile(&json!({"$ref": "https://schemas.invalid/a.json"})).unwrap_err(),
        "`$ref`",
    );
}

#[test]
fn a_schema_that_refers_to_itself_ends() {
    let mut scene = rule("is = [1]").tool("t", json!({"x": {"$ref": "#/$defs/a"}}), &[]);
    scene.tools[0].parameters["$defs"] = json!({"a": {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#/$defs/a"}}]}});
    scene.sorts_calls("t", json!([{}, {"x": [[1]]}]), json!([{"x": [[2]]}]));
}

#[test]
fn arguments_past_the_nesting_limit_are_denied() {
    let nest = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    Scene::new("allow.t.free = ['x']", "").sorts(json!([nest(60)]), json!([nest(65)]));
}
