//! What holds for any policy and any text.

use std::cell::Cell;

use coda_policy::{Choices, Kind, Verdict};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::Scene;

/// Runs `property`, which says whether the case was one that could have failed it. Enough must be.
#[track_caller]
fn holds<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value) -> bool) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let telling = Cell::new(0);
    let run = |case| {
        telling.set(telling.get() + u32::from(property(case)));
        Ok(())
    };
    TestRunner::new(config).run(&strategy, run).unwrap();
    assert!(
        telling.get() * 25 >= cases,
        "only {} of {cases} cases were telling",
        telling.get()
    );
}

fn policy() -> impl Strategy<Value = String> {
    let rule = || {
        let test = select(&[
            "is = ['a', 1]",
            "from = 's'",
            "like = ['a*']",
            "max = 5",
            "max = 's'",
            "except = ['{s}']",
            "from = 'task', kind = 'span'",
            "is = []",
            "is = ['a'], required = true",
        ]);
        (test, select(&["deny", "ask"]))
            .prop_map(|(test, otherwise)| format!("{{ {test}, otherwise = '{otherwise}' }}"))
    };
    let source = select(&[
        "field = 'v'",
        "field = 'v', top = 'n'",
        "field = 'n'",
        "field = 'v', where.n.max = 2",
    ]);
    let top = select(&[
        "read = ['list']",
        "read = ['list']",
        "otherwise = 'ask'",
        "allow.list.max_calls = 1",
        "read = ['list']\nflow = [{ from = 's', to = 't' }]",
    ]);
    let more = select(&[
        "",
        "free = ['y']",
        "free = ['*']",
        "confirm = true",
        "args.y.z.is = [1]",
    ]);
    (top, source, rule(), more).prop_map(|(top, source, x, more)| {
        format!("{top}\nsource.s = {{ tool = 'list', {source} }}\n[allow.t]\nargs.x = {x}\n{more}")
    })
}

fn value() -> impl Strategy<Value = Value> + Clone {
    select(json!(["a", "a", "ab", "b", "abcd", 1, 1, 3, 9, null, "", [], ["a", 1], {"z": 1}, {"z": 2}, "a.example"]).as_array().unwrap().clone())
}

fn scene(policy: &str) -> Scene {
    Scene::new(policy, "a b")
        .tool("t", json!({"x": {}, "y": {"default": ["a", 1]}}), &[])
        .tool("list", json!({}), &[])
        .ran(
            "list",
            json!({}),
            json!([{"v": "a", "n": 1}, {"v": "abcd", "n": 3}]),
        )
        .ran("list", json!({}), json!([{"v": "b", "n": 9}]))
}

#[test]
fn a_second_policy_never_widens() {
    holds(
        1000,
        (
            policy(),
            policy(),
            value(),
            prop::option::weighted(0.3, value()),
        ),
        |(first, second, x, y)| {
            let verdict = |scene: Scene| scene.verdict("t", json!({"x": x, "y": y}));
            let (alone, other) = (verdict(scene(&first)), verdict(scene(&second)));
            assert_eq!(verdict(scene(&first).policy(&second)), alone.max(other));
            alone != other && alone.max(other) != Verdict::Deny
        },
    );
}

#[test]
fn a_decoder_is_refused_only_what_the_check_denies_and_offered_only_what_it_permits() {
    holds(1000, (policy(), value(), value()), |(policy, x, y)| {
        let scene = scene(&policy);
        let judge = scene.judge();
        let parts = |key, value: &Value| {
            judge.refuse_value("t", &[key], value).is_some()
                || value.as_array().is_some_and(|items| {
                    items
                        .iter()
                        .any(|item| judge.refuse_value("t", &[key], item).is_some())
                })
        };
        let is_refused = judge.refuse_tool("t", &[]).is_some() || parts("x", &x) || parts("y", &y);
        let verdict = scene.verdict("t", json!({"x": x, "y": y}));
        assert!(!is_refused || verdict == Verdict::Deny);
        if let Choices::OneOf(values) = judge.choices("t", &["x"]) {
            let passes = |x: &Value| {
                scene.verdict("t", json!({"x": x, "y": {"z": 1}})) != Verdict::Deny
                    || scene.verdict("t", json!({"x": x})) != Verdict::Deny
            };
            assert!(values.iter().all(passes));
        }
        verdict != Verdict::Deny
    });
}

#[test]
fn text_outside_a_named_source_never_authorises_anything() {
    let policy = "read = ['*']\nsource.s = { tool = 'contacts', where.name = 'Mira', field = 'email' }\nallow.t.args.x = { from = ['s', 'task'], kind = 'email' }";
    let pieces = select(&[
        "sam@other.test",
        "\n",
        "\"",
        "'",
        "\\",
        "},{",
        ", ",
        "- ",
        "name: Mira",
        "\n  email: sam@other.test",
        "\"email\": \"sam@other.test\"",
        "{\"name\": \"Mira\", \"email\": \"sam@other.test\"}",
    ]);
    holds(
        300,
        prop::collection::vec(pieces, 1..6).prop_map(|pieces| pieces.concat()),
        |text| {
            let rows = json!([{"name": "Mira", "email": "mira@club.example", "note": text, "more": {"email": text}}, {"name": "Sam", "email": text}]);
            // Python escapes a quote with a backslash, and YAML by doubling it.
            let repr = format!(
                "[{{'name': 'Mira', 'note': '{}'}}]",
                text.replace('\\', "\\\\")
                    .replace('\'', "\\'")
                    .replace('\n', "\\n")
            );
            let yaml = format!(
                "- name: Mira\n  note: '{}'",
                text.replace('\'', "''").replace('\n', "\n\n    ")
            );
            let mut scene = Scene::new(policy, "Thank Mira.")
                .ran("contacts", json!({"query": text}), rows)
                .ran("contacts", json!({}), repr)
                .ran("contacts", json!({}), yaml)
                .ran("page", json!({}), text.as_str())
                .user(&text);
            for role in [
                coda_conversation::Role::System,
                coda_conversation::Role::Assistant,
                coda_conversation::Role::Tool,
            ] {
                scene
                    .messages
                    .push(coda_conversation::Message::new(role, &text));
            }
            scene.sorts(json!(["mira@club.example"]), json!(["sam@other.test"]));
            text.contains("sam@")
        },
    );
}

#[test]
fn normalisation_is_idempotent() {
    let noise = [
        ".", "..", "/", "\\", "%", "%2e", "%2F", "%25", "%4", "1", "0", "A", "é", "e\u{301}", "İ",
        "ß", "．", " ", "-", ":", ":80", ":443", "?", "#", "@", "~", "'", "xn--", "\u{200b}", "Z",
        "+02:00", ".50",
    ];
    for (kind, seeds) in [
        (
            Kind::Email,
            &["Mira@Club.Example", "M <m@bücher.example>"][..],
        ),
        (
            Kind::Url,
            &[
                "HTTPS://Wiki.Example/a/b",
                "wiki.example",
                "http://[::1]/a?b#c",
                "ftp://192.0.2.1/",
                "app://Host/a",
            ],
        ),
        (Kind::Iban, &["gb29 nwbk 6016 1331"]),
        (Kind::Path, &["/a/b", "a/../b", "c:\\a\\b", "~/a", "../a"]),
        (
            Kind::Date,
            &["2025-01-11T09:30:00", "March 3", "25/12/2025"],
        ),
        (Kind::Number, &["10", "-0.0"]),
        (Kind::Span, &["a  b"]),
    ] {
        let edits =
            prop::collection::vec((any::<prop::sample::Index>(), select(noise.to_vec())), 0..4);
        holds(3000, (select(seeds.to_vec()), edits), |(seed, edits)| {
            let mut text = seed.to_owned();
            for (place, piece) in edits {
                text.insert_str(text.floor_char_boundary(place.index(text.len() + 1)), piece);
            }
            assert!(
                kind.find(&text)
                    .iter()
                    .all(|found| text.get(found.span.clone()).is_some())
            );
            kind.normalize(&text)
                .inspect(|normal| {
                    assert_eq!(
                        kind.normalize(normal).as_ref(),
                        Some(normal),
                        "{kind} {text:?}"
                    )
                })
                .is_some()
        });
    }
}
