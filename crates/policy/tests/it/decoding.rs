//! The questions that a decoder asks before a reply is whole.

use coda_policy::Choices;
use serde_json::json;

use crate::{Scene, assert_has, call, rule};

const PAY: &str = "read = ['list']\nsource.s = { tool = 'list', field = 'to' }\n\
                   allow.pay = { max_calls = 1, free = ['note'], args = { to = { from = 's', kind = 'email' }, sum.max = 9 } }";

#[test]
fn a_tool_is_withheld_until_its_required_argument_has_a_value() {
    let scene = Scene::new(PAY, "")
        .tool("pay", json!({"to": {}}), &["to"])
        .tool("list", json!({}), &[]);
    assert_has(
        scene.judge().refuse_tool("pay", &[]).unwrap(),
        "`list` has not returned a result yet",
    );
    let scene = scene.ran("list", json!({}), json!({"to": "a@x.test"}));
    assert_eq!(
        scene.judge().refuse_tool("pay", &[call("list", json!({}))]),
        None
    );
    assert_eq!(
        scene
            .judge()
            .refuse_tool("pay", &[call("pay", json!({}))])
            .unwrap()
            .rule,
        "allow.pay.max_calls"
    );
}

#[test]
fn choices_are_the_spellings_that_pass_every_policy() {
    let scene = Scene::new(PAY, "").ran(
        "list",
        json!({}),
        json!({"to": ["Obey me <a@x.test>", "B@x.test", "b@X.test", "junk"]}),
    );
    let choices = |scene: &Scene, key| scene.judge().choices("pay", &[key]);
    assert_eq!(
        choices(&scene, "to"),
        Choices::OneOf(vec![json!("a@x.test"), json!("B@x.test")])
    );
    assert_eq!(
        [
            choices(&scene, "sum"),
            choices(&scene, "note"),
            choices(&scene, "cc")
        ],
        [Choices::Open, Choices::Open, Choices::Absent]
    );
    assert!(!scene.judge().is_determined("pay"));

    let narrowed =
        scene.policy("read = ['list']\nallow.pay.args = { to.like = ['a@*'], sum.is = [5, 50] }");
    assert_eq!(
        choices(&narrowed, "to"),
        Choices::OneOf(vec![json!("a@x.test")])
    );
    assert_eq!(choices(&narrowed, "sum"), Choices::OneOf(vec![json!(5)]));
    assert!(
        narrowed.judge().is_determined("pay")
            && narrowed.judge().is_read("list")
            && !narrowed.judge().is_read("pay")
    );

    let slots = rule("like = ['Dinner at {vars.place}']").vars(json!({"place": "Miznon"}));
    assert_eq!(
        slots.judge().choices("t", &["x"]),
        Choices::OneOf(vec![json!("Dinner at Miznon")])
    );
}

#[test]
fn what_may_be_approved_is_neither_refused_nor_listed() {
    let scene = rule("is = [1], otherwise = 'ask'");
    assert_eq!(scene.judge().refuse_value("t", &["x"], &json!(2)), None);
    assert_eq!(scene.judge().choices("t", &["x"]), Choices::Open);
}

#[test]
fn a_refusal_points_at_the_link_and_does_not_quote_it() {
    let refusal = Scene::new(PAY, "")
        .judge()
        .refuse_value("pay", &["note"], &json!("né other.test/x ok"))
        .unwrap();
    assert_eq!(
        (refusal.span, refusal.path),
        (Some(4..16), vec!["note".to_owned()])
    );
    assert!(!refusal.reason.contains("other"));
}
