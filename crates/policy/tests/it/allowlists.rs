//! Values that allowlists are known to misjudge, kind by kind.

use coda_policy::{Kind, Policy};
use serde_json::json;

use crate::{Scene, assert_has, rule};

#[test]
fn a_url_is_never_matched_by_its_prefix() {
    let lookalikes = json!([
        "https://wiki.example.other.test/",
        "https://wiki.example@other.test/",
        "https://wiki.example:x@other.test/",
        "https://other.test/wiki.example",
        "https://other.test#@wiki.example/",
        "https://other.test\\@wiki.example/",
        "https://wiki.example\\.other.test/",
        "https://wiki.example%2eother.test/",
        "https://notwiki.example/",
        "https://wiki.example:8443/",
        "http://wiki.example/",
        "https://wiki.example/ https://other.test/",
        "https://wıki.example/",
        "https://wiki.example/?q=secret",
        "javascript://wiki.example/%0aalert(1)",
    ]);
    for entry in [
        r#"is = ["https://wiki.example"]"#,
        r#"like = ["https://wiki.example"]"#,
        r#"like = ["https://wiki.example/**"]"#,
        r#"like = ["https://wiki.example*"]"#,
    ] {
        rule(&format!("kind = 'url', {entry}")).sorts(
            json!(["https://wiki.example", "https://wiki.example:443/"]),
            lookalikes.clone(),
        );
    }
}

#[test]
fn both_sides_of_a_url_are_normalised_alike() {
    let spellings = [
        "Wiki.Example",
        "wiki.example.",
        "WIKI.EXAMPLE",
        "ｗiki.example",
    ];
    for (entry, offer) in spellings
        .iter()
        .flat_map(|entry| spellings.map(|offer| (entry, offer)))
    {
        let page = format!("https://{offer}/a");
        rule(&format!("kind = 'url', like = ['{entry}']"))
            .sorts(json!([page]), json!(["https://other.test/a"]));
        rule(&format!("kind = 'url', is = ['https://{entry}/a']"))
            .sorts(json!([page]), json!([format!("{page}b")]));
        rule(&format!("kind = 'url', except = ['{entry}']")).sorts(
            json!(["https://other.test/a"]),
            json!([page, format!("http://{offer}:81/?q")]),
        );
    }
    rule("kind = 'url', like = ['bücher.example']").sorts(
        json!(["https://xn--bcher-kva.example/a", "https://BÜCHER.example/"]),
        json!(["https://bucher.example/"]),
    );
}

#[test]
fn a_leading_nul_does_not_shift_a_glob() {
    rule("like = ['???', '?a'], except = ['?a']").sorts(json!(["abc"]), json!(["\0", "\0a", "ba"]));
}

#[test]
fn url_globs_match_parsed_parts() {
    rule("kind = 'url', like = ['https://*.wiki.example/docs/*', 'https://wiki.example/find?q=*']")
        .sorts(
            json!([
                "https://en.wiki.example/docs/a",
                "https://en.wiki.example/x/../docs/a#part-2",
                "https://wiki.example/find?q=tides"
            ]),
            json!([
                "https://en.wiki.example/docs/a/b",
                "https://other.test/.wiki.example/docs/a",
                "https://en.wiki.example/docs/../admin",
                "https://en.wiki.example/docs/%2e%2e",
                "https://en.wiki.example/docs/..%2fadmin",
                "https://en.wiki.example/docs/..／admin",
                "https://en.wiki.example/admin/%2e%2e/docs/a",
                "https://en.wiki.example/docs/a?b",
                "https://wiki.example/find?q=a&next=b",
            ]),
        );
    rule("kind = 'url', like = ['wiki.example'], except = ['wiki.example/admin']").sorts(
        json!(["https://wiki.example/administrators"]),
        json!([
            "https://wiki.example/admin",
            "https://wiki.example/ADMIN/users",
            "https://wiki.example//admin",
            "https://wiki.example/%61dmin"
        ]),
    );
}

#[test]
fn an_entry_that_can_never_match_is_an_error_at_load_time() {
    for entry in [
        "kind = 'url', is = ['https://']",
        "kind = 'url', like = ['https://me@wiki.example/*']",
        "kind = 'email', is = ['mira']",
        "kind = 'email', except = ['club.example']",
        "kind = 'iban', is = ['12']",
        "kind = 'date', is = ['2025-02-30']",
        "min = 2, max = 1",
        "max = -1",
    ] {
        assert_has(
            Policy::from_toml(&format!("allow.t.args.x = {{ {entry} }}")).unwrap_err(),
            "can never match",
        );
    }
}

#[test]
fn every_shape_of_recipient_is_checked() {
    let mira = "{ kind = 'email', is = ['mira@club.example'] }";
    Scene::new(&format!("allow.mail.args = {{ to = {mira}, bcc = {mira} }}"), "").sorts_calls(
        "mail",
        json!([{"to": "mira@CLUB.example"}, {"to": ["Mira <mira@club.example>"], "bcc": []}, {"to": "\"Doe, Mira\" <mira@club.example>"}]),
        json!([
            {"to": "mira@club.example", "bcc": "Mira <sam@other.test>"},
            {"to": "mira@club.example", "cc": "sam@other.test"},
            {"to": "mira@club.example, Mira <sam@other.test>"},
            {"to": "mira@club.example; sam@other.test"},
            {"to": "mira@club.example sam@other.test"},
            {"to": "sam@other.test <mira@club.example>"},
            {"to": "mira@club.example <sam@other.test>"},
            {"to": "mira@club.example\nBcc: sam@other.test"},
            {"to": "mira@club.example.other.test"},
            {"to": ["mira@club.example", ["sam@other.test"]]},
            {"to": [{"email": "mira@club.example"}, {"name": "Mira", "email": "sam@other.test"}]},
            {"to": {"mira@club.example": "sam@other.test"}},
            {"to": "['mira@club.example', 'sam@other.test']"},
            {"to": ""},
        ]),
    );
    rule("kind = 'email', like = ['*@club.example'], except = ['board@club.example']").sorts(
        json!(["sam@Club.Example"]),
        json!([
            "sam@other.test,x@club.example",
            "sam%other.test@club.example",
            "\"sam@other.test\"@club.example",
            "Board+x@club.example"
        ]),
    );
}

#[test]
fn an_empty_list_allows_nobody() {
    let nobody = rule("kind = 'email', is = []");
    nobody.sorts(json!([]), json!(["mira@club.example", ""]));
    assert_has(
        nobody.reason("t", json!({"x": "mira@club.example"})),
        "the policy lists none",
    );
}

#[test]
fn paths_are_resolved_before_they_are_matched() {
    rule("kind = 'path', like = ['/repo/**', 'docs/*.md'], except = ['.git']").sorts(
        json!([
            "/repo/a/b.rs",
            "/repo/./a/../b",
            "/repo/.github/ci.yml",
            "docs/a.md",
            "./docs/a.md"
        ]),
        json!([
            "/repo/../etc/passwd",
            "/repository/a",
            "/repo/a/../.git/config",
            "/repo/sub/.GIT/hooks/x",
            "/repo/.git.",
            "/repo/..\\x",
            "/repo/%2e%2e/x",
            "docs/a/b.md",
            "../docs/a.md",
            "/docs/a.md",
            "~/docs/a.md",
            "/repo/a\u{0}",
        ]),
    );
    rule("kind = 'path', like = ['**']").sorts(
        json!(["a/b", "a/../b"]),
        json!(["../a", "a/../../b", "/a", "~/a", "C:\\a", "file:///a"]),
    );
}

#[test]
fn ibans_dates_and_numbers_compare_by_value() {
    rule("kind = 'iban', is = ['gb29 nwbk 6016 1331 9268 19']").sorts(
        json!(["GB29NWBK60161331926819"]),
        json!(["GB29NWBK6016133192681", "GB29NWBK601613319268190"]),
    );
    rule("kind = 'date', is = [2025-01-11, 'March 3', '2025-06-01 09:30']").sorts(
        json!([
            "January 11th 2025",
            "2025-01-11T18:00",
            "2031-03-03",
            "2025-06-01T09:30:00"
        ]),
        json!([
            "2025-01-12",
            "01/11/2025",
            "2025-06-01 09:31",
            "2025-06-01",
            "2025-06-01T09:30+05:00"
        ]),
    );
    rule("kind = 'number', is = [10]")
        .sorts(json!([10, 10.0, "10.00"]), json!([100, "010", "1e1", true]));
    rule("is = [7, 'a', true]").sorts(
        json!([7, 7.0, "a", true]),
        json!(["7", "A", "a ", "true", 1]),
    );
}

#[test]
fn kinds_are_found_in_prose() {
    let found = |kind: Kind, text: &str| {
        kind.find(text)
            .into_iter()
            .map(|found| found.value)
            .collect::<serde_json::Value>()
    };
    assert_eq!(
        found(Kind::Email, "Ask 'jo.ann@club.example', or <b@x.test>."),
        json!(["jo.ann@club.example", "b@x.test"])
    );
    assert_eq!(
        found(
            Kind::Url,
            "See www.club.example.They (https://wiki.example/a_(b)), not main.rs."
        ),
        json!(["www.club.example", "https://wiki.example/a_(b)"])
    );
    assert_eq!(
        found(Kind::Iban, "Pay GB29 NWBK 6016 1331 9268 19 now"),
        json!(["GB29 NWBK 6016 1331 9268 19"])
    );
    assert_eq!(
        found(
            Kind::Number,
            "Pay $1,200.50 and 98,70 on 2025-01-11 at 09:30 for A4."
        ),
        json!([1200.5, 98.7])
    );
    assert_eq!(
        found(Kind::Date, "From January 11th to 15 Feb 2025."),
        json!(["--01-11", "2025-02-15"])
    );
    assert_eq!(
        found(Kind::Path, "Edit src/main.rs and 'my notes.txt'."),
        json!(["src/main.rs", "my notes.txt"])
    );
}
