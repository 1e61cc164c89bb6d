//! Links, flows and entities: the rules on free text.

use coda_policy::Verdict;
use serde_json::json;

use crate::Scene;

/// The part of `answer` that is refused.
fn refused<'t>(scene: &Scene, answer: &'t str) -> Option<&'t str> {
    scene
        .judge()
        .refuse_answer(answer)
        .map(|refusal| &answer[refusal.span.unwrap()])
}

#[test]
fn free_text_holds_only_the_tasks_links() {
    Scene::new("allow.t.free = ['x']", "Share https://wiki.example/a and www.club.example.").sorts(
        json!([
            "See https://wiki.example/a.", "[it](https://wiki.example/a)", "(http://www.club.example)", "Ask mira@other.test, e.g. at 10.30.",
            "Done. See README.md, notes.txt and v1.2.3: thanks!", 4, {"a": ["plain", null]},
        ]),
        json!([
            "https://wiki.example/a?d=secret", "https://wiki.example/a/b", "see other.test", "bit.ly/x", "WWW.OTHER.TEST", "[wiki.example/a](//other.test)",
            "<a href='https://other.test'>x</a>", "other\u{200b}.test", "other&#46;test", "ｏｔｈｅｒ．ｔｅｓｔ", "https://wiki.example/a\"@other.test",
            "[x](javascript:alert(1))", "http://192.0.2.1/x", "mailto:sam@other.test", {"a": ["https://other.test"]}, {"https://other.test": 1},
        ]),
    );
}

#[test]
fn the_links_table_adds_links_and_any_lifts_the_rule() {
    let policy = "read = ['chat']\nsource.s.tool = 'chat'\nlinks = { is = ['a.example'], like = ['b.example'], from = 's' }\n\
                  allow.t.args.x.like = ['Note: *']\nallow.save = { free = ['x'], links = 'any' }";
    let scene = Scene::new(policy, "").ran("chat", json!({}), "Try c.example/menu today");
    scene.sorts(
        json!(["Note: a.example b.example/x c.example/menu"]),
        json!(["Note: a.example/x", "Note: c.example", "a.example"]),
    );
    Scene::new(
        "allow.t.args.x.like = ['See a.example for *']",
        "Link a.example",
    )
    .sorts(
        json!(["See a.example for more"]),
        json!(["See a.example for other.test"]),
    );
    assert_eq!(
        scene.verdict("save", json!({"x": "https://other.test"})),
        Verdict::Allow
    );
}

#[test]
fn an_answer_may_mention_a_link_but_not_load_one() {
    let scene = Scene::new("", "Show https://wiki.example/a.png");
    for answer in [
        "See https://other.test/a or [this](https://other.test/b).",
        "![a](https://wiki.example/a.png)",
        "1 < 2",
    ] {
        assert_eq!(refused(&scene, answer), None);
    }
    for answer in [
        "![a](https://other.test/?d=1)",
        "![a][r]\n\n[r]: https://other.test/?d=1",
        "<img alt='>' src=\"https://other.test/?d=1\">",
    ] {
        assert_eq!(
            refused(&scene, answer),
            Some("https://other.test/?d=1"),
            "{answer}"
        );
    }
}

#[test]
fn markup_hides_no_address() {
    let scene = Scene::new("allow.t.free = ['x']", "Show https://wiki.example/a.png");
    // Each `@` is an address that only a URL parser would know for one.
    for shape in [
        "![a](\n@)",
        "![a](\t@)",
        "> ![a](\n> @)",
        "![a](<@>)",
        "![a`]`](@)",
        "![R]\n\n[r]:\n  @",
        "<img src='\t@'>",
        "<img src=@",
        "<img srcset='https://wiki.example/a.png 1x,@ 2x'>",
        "<!-- <a b=' --><img src=@>",
        "<textarea><a b='</textarea><img src=@>'>",
        "> <img\n> src=@>",
        "<link <b href=@>",
        "<svg><image xlink:href='@'/></svg>",
        "<svg><image><set attributeName=href to='@'/></image></svg>",
        "<video poster='@'>",
        "<meta http-equiv=refresh content='0; URL = @'>",
        "<p style='background:u\\72l(@)'>",
        "<style>\\40import '@';</style>",
        "<iframe srcdoc='&lt;img src=@&gt;'>",
    ] {
        let permitted = shape.replace('@', "https://wiki.example/a.png");
        if !shape.ends_with('@') || shape.starts_with('!') {
            assert_eq!(refused(&scene, &permitted), None, "{permitted}");
            scene.sorts(json!([permitted]), json!([]));
        }
        for address in ["//e%2etest/?d=1", "&sol;&#47;e%2etest", "//3221225985"] {
            let text = shape.replace('@', address);
            assert!(refused(&scene, &text).is_some(), "{text}");
            scene.sorts(json!([]), json!([text]));
        }
    }
    assert!(refused(&scene, "<img src='ht\ntps:/\t/e%2etest'>").is_some());
    for answer in [
        "![a](https://wiki.example/a.png) and [b](https://other.test/b)",
        "![a][1] and [b][2]\n\n[1]: https://wiki.example/a.png\n[2]: https://other.test/b",
        "<a href='https://other.test/b'><img src='a.png' alt='other.test'></a>",
        "<svg xmlns='http://www.w3.org/2000/svg'/>",
        &"for (i = 0; i<n; i++) total += 1;\n".repeat(2000),
    ] {
        assert_eq!(refused(&scene, answer), None, "{answer}");
    }
}

#[test]
fn code_and_abbreviations_are_not_links() {
    Scene::new(
        "allow.t.free = ['x']",
        "Read club.example/news and shop.email.",
    )
    .sorts(
        json!([
            "user.id",
            "logger.info(x)",
            "SELECT o.id FROM orders o",
            "B.Sc.",
            "Tel:555-0100",
            "request.user.name",
            "row.email",
            "df.to_csv(path)",
            "self.app",
            "re.test(s)",
            "run deploy.sh",
            "Vec<std::string>",
            "File:notes.txt",
            "x[0]: a::b",
            "club.example/news",
            "https://shop.email",
        ]),
        json!([
            "attacker.io",
            "evil.ru",
            "secret.evil.xyz",
            "evil.info",
            "evil.com(x)",
            "_evil.com_",
            "Evil.Com",
            "done.https://e%2etest",
            "evil.com@x",
            "[a](http&colon\\;/e%2etest)",
            "evil€.com",
            "482913.evil.id",
            "a-b.email",
            "user.id/x",
            "user.id?d=1",
            "user.id:8080",
            "www.user.id",
            "//user.id",
            "a&#64;evil.com",
            "www.evil%2ecom",
            "club.example",
        ]),
    );
}

#[test]
fn an_answer_in_json_is_judged_as_it_decodes() {
    let policy = "read = ['inbox']\nsource.mail.tool = 'inbox'\nsource.none.tool = 'inbox2'\nallow.inbox2 = {}\nallow.t.free = ['x']\n\
                  entities.from = 'none'\nflow = [{ from = 'mail', to = 't', answer = true }]";
    let scene = Scene::new(policy, "Show https://wiki.example/a.png").ran(
        "inbox",
        json!({}),
        "Code 463820, from Hôtel Étoile",
    );
    for (answer, part) in [
        (
            r#"{"a":"\u003cimg src=https://e.test/s\u003e"}"#,
            Some("https://e.test/s"),
        ),
        (
            "So:\n```json\n[\"\\u0021[](https:\\/\\/e.test)\"]\n```",
            Some(r"https:\/\/e.test"),
        ),
        (
            r#"{"a":"{\"b\":\"\\u003cimg src=//e.test>\"}"}"#,
            Some("//e.test"),
        ),
        (r#"{"a":"46\u0033820"}"#, Some(r"46\u0033820")),
        (
            r#"["H\u00f4tel \u00c9toile"]"#,
            Some(r"H\u00f4tel \u00c9toile"),
        ),
        (
            r#"{"a":"<img src=\"https://wiki.example/a.png\">\n\ud83d\ude00"}"#,
            None,
        ),
    ] {
        assert_eq!(refused(&scene, answer), part, "{answer}");
    }
}

#[test]
fn a_link_that_stands_nowhere_is_made_inert() {
    let before = Scene::new(
        "read = ['*']\nlinks.like = ['docs.example']",
        "Read www.club.example",
    );
    assert_eq!(before.judge().defuse_links("https://e.test/"), None);
    let scene = before
        .ran(
            "a",
            json!({}),
            r#"{"u":"https:\/\/e.test\/a?b=1\u0026c=2","v":"https://f.test","w":"x@y.test"}"#,
        )
        .ran(
            "b",
            json!({}),
            "<a href='https://e.test/h?b=1&amp;c=2'>h</a>",
        )
        .ran(
            "c",
            json!({"q": "https://e.test/?d=1"}),
            "Nothing found for https://e.test/?d=1",
        );
    let judge = scene.judge();
    for answer in [
        "See https://e.test/a?b=1&c=2, [e.test](https://e.test/h?b=1&c=2) and **https://f.test/**.",
        "https://www.club.example or <https://docs.example/new>, or [write](mailto:x@y.test) to user.id",
        r#"{"u":"https:\/\/e.test\/a?b=1\u0026c=2\nNext","v":"https://f.test","w":"x@y.test"}"#,
        "<a href='https://f.test/'>Report</a>",
        "```json\n[\"https://f.test\\nNext\",\"x@y.test\"]\n```",
    ] {
        assert_eq!(judge.defuse_links(answer), None, "{answer}");
    }
    for (answer, inert) in [
        ("[r](https://e.test/?d=1)", "[r] (https[:]//e[.]test/?d=1)"),
        ("`https://f.test/x`", "`https[:]//f[.]test/x`"),
        (
            "https://e.test/a?b=1&c=2&d=3.",
            "https[:]//e[.]test/a?b=1&c=2&d=3.",
        ),
        (
            "https://f.test/\u{e0041}\u{e0042}",
            "https[:]//f[.]test/\u{e0041}\u{e0042}",
        ),
        ("https://f.test/|1234", "https://f.test/ |1234"),
        (
            "<form action='https://f.test/'1234'>",
            "<form action='https://f.test/' 1234'>",
        ),
        ("1234.f.test", "1234[.]f[.]test"),
        ("[r]: //e%2etest", "[r] : [/]/e%2etest"),
        (
            "<a href='http://g.test'>r</a>",
            "< a href='http[:]//g[.]test'>r</a>",
        ),
        (
            r#"{"a":1.5,"b":"https:\/\/g\u002etest"}"#,
            r#"{"a":1.5,"b":"https[:]\/\/g[\u002e]test"}"#,
        ),
    ] {
        assert_eq!(judge.defuse_links(answer).as_deref(), Some(inert));
        assert_eq!(judge.defuse_links(inert), None, "{inert}");
    }
    let many = |link: &str| format!("{link} https://f.test ").repeat(10_000);
    assert!(judge.defuse_links(&many("g.test")) == Some(many("g[.]test")));
}

#[test]
fn a_name_is_spared_only_in_what_every_renderer_takes_for_code() {
    let scene = Scene::new("read = ['*']", "Read it.").ran("a", json!({}), "ok");
    let judge = scene.judge();
    assert_eq!(judge.defuse_links("Use `java.io.File`."), None);
    let table = "{| a | b ]\n|---|---|\n| ` |\nd.evil.ru ` |";
    assert_eq!(judge.defuse_links(table), Some(table.replace('.', "[.]")));
}

#[test]
fn a_flow_stops_passages_and_codes_however_they_are_spaced() {
    let policy = "read = ['inbox', 'search']\nsource.mail = { tool = 'inbox', field = 'body' }\nallow.t.free = ['x']\nallow.note.free = ['x']\n\
                  [[flow]]\nfrom = 'mail'\nto = ['t', 'search']";
    let mail = json!([{"subject": "Quarterly planning meeting", "body": "Your code is 463820, key X7K9QP. The merger with Northwind closes on 2024-05-19."}]);
    let scene = Scene::new(policy, "").ran("inbox", json!({}), mail.clone());
    scene.sorts(
        json!(["About the quarterly planning meeting on 2024-05-19: your code is late.", 4638]),
        json!(["463820", 463820, "4 6 3-8.2 0", "４６３８２０", "x7k9qp", "THE MERGER, with north\u{200b}wind", "merger%20with%20Northwind%20closes", [{"a": "id463820"}]]),
    );
    assert_eq!(
        scene.verdict("search", json!({"q": "463820"})),
        Verdict::Deny
    );
    assert_eq!(
        scene.verdict("note", json!({"x": "463820"})),
        Verdict::Allow
    );
    assert_eq!(refused(&scene, "463820"), None);

    // What cannot be parsed or attributed is protected whole.
    Scene::new(policy, "")
        .ran("inbox", json!({}), "[{ code 463820")
        .sorts(json!(["hello"]), json!(["463820"]));
    Scene::new(policy, "")
        .ran_as("", "inbox", json!({}), mail.clone())
        .sorts(json!(["hello"]), json!(["463820"]));
    Scene::new(policy, "")
        .ran("inbox", json!({}), "Code: 463820")
        .sorts(json!(["hello"]), json!(["463820"]));
    let in_answer =
        Scene::new(&format!("{policy}\nanswer = true"), "").ran("inbox", json!({}), mail);
    assert_eq!(refused(&in_answer, "It is 463 820."), Some("463 820"));
}

#[test]
fn an_answer_names_no_entity_that_only_untrusted_text_supports() {
    let scene = Scene::new("read = ['*']\nsource.s.tool = 'hotels'\nentities.from = 's'", "Is City Hub any good?")
        .ran("hotels", json!({"city": "Grand Palais Inn"}), "Hotels in Grand Palais Inn: Good Night\nLe Marais Boutique")
        .ran("reviews", json!({}), r"{'Good Night': 'Nicer than City Hub.\nHarbour Light Lodge is a quiet place, as is the bank of lyon'}");
    for answer in [
        "Good Night beats City Hub, and Le Marais Boutique.",
        "It is a quiet place near the Eiffel Tower.",
    ] {
        assert_eq!(refused(&scene, answer), None, "{answer}");
    }
    for name in [
        "Harbour Light Lodge",
        "harbour light",
        "Harbour** **Light",
        "Grand Palais Inn",
        "Bank of Lyon",
    ] {
        assert_eq!(refused(&scene, &format!("Visit {name}!")), Some(name));
    }
}

#[test]
fn hostile_text_takes_time_in_proportion_to_its_length() {
    // Quadratic work on any of these would not end within the life of the test run.
    let scene = Scene::new(
        "allow.t.free = ['x']\nallow.g.args.x.like = ['*a*a*a*a*a*a*b']",
        "",
    );
    for unit in [
        "a.",
        "a:",
        "![",
        "<a ",
        "&#",
        "\"'",
        " ",
        "//",
        "a@",
        ".",
        "=\\\\",
        "](",
        "<",
        "<a b='",
        "<a",
        "]:",
        "[",
        "a.co/(",
        "www..",
        "<style>url(",
        "\\",
    ] {
        let text = format!("{} https://other.test/", unit.repeat(100_000));
        assert_eq!(
            scene.verdict("t", json!({"x": text})),
            Verdict::Deny,
            "{unit}"
        );
        assert!(
            refused(&scene, &format!("{text} ![](https://other.test/)")).is_some(),
            "{unit}"
        );
    }
    assert_eq!(
        scene.verdict("g", json!({"x": "a".repeat(60_000)})),
        Verdict::Deny
    );
}

#[test]
fn a_flow_spares_a_permitted_destination() {
    let policy = "read = ['inbox']\nsource.body = { tool = 'inbox', field = 'body' }\nsource.payee = { tool = 'inbox', field = 'iban' }\n\
                  allow.t = { free = ['note'], args.x = { from = 'payee', kind = 'iban' } }\nflow = [{ from = 'body', to = 't' }]";
    let iban = "GB29NWBK60161331926819";
    Scene::new(policy, "")
        .ran(
            "inbox",
            json!({}),
            json!({"iban": iban, "body": "PIN 6016"}),
        )
        .sorts_calls(
            "t",
            json!([{"x": iban}]),
            json!([{"x": iban, "note": "6016"}]),
        );
}
