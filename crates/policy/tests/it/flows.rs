//! Where protected text can hide, and what is not a secret.

use coda_conversation::{Message, Role};
use serde_json::{Value, json};

use crate::Scene;

/// A scene in which `t`'s argument `x` has this entry, and the mail of `inbox` may not flow to it.
fn guarded(entry: &str) -> Scene {
    let policy = format!(
        "read = 'inbox'\nsource.mail.tool = 'inbox'\nflow = [{{ from = 'mail', to = 't' }}]\nallow.t.{entry}"
    );
    Scene::new(&policy, "Do it.")
}

fn free(mail: &str) -> Scene {
    guarded("free = 'x'").ran("inbox", json!({}), mail)
}

#[test]
fn what_a_comparison_ignores_carries_no_secret() {
    let mail = "Your code is 482913, or 7341. Regards, Evelyn Fairweather <eve@e.test>, /srv/reports/quarterly/a.txt, 2025-01-11";
    let sorts = |rule: &str, allowed: Value, denied: Value| {
        guarded(&format!("args.x = {{ {rule} }}"))
            .ran("inbox", json!({}), mail)
            .sorts(allowed, denied)
    };
    sorts(
        "kind = 'email', is = ['eve@e.test']",
        json!([
            "eve@e.test",
            "Evelyn Fairweather <eve@e.test>",
            "eve@e.test <eve@e.test>"
        ]),
        json!([
            "\"code 482913\" <eve@e.test>",
            "Eve (48 29 13) <eve@e.test>",
            "eve@e.test, 482913 <eve@e.test>",
            ["482913<eve@e.test>"]
        ]),
    );
    sorts(
        "kind = 'path', is = ['/srv/reports/quarterly/a.txt']",
        json!([
            "/srv/reports/quarterly/a.txt",
            "/srv/x/../reports/quarterly/a.txt"
        ]),
        json!([
            "/srv/482913/../reports/quarterly/a.txt",
            "/482/913/../../srv/reports/quarterly/a.txt"
        ]),
    );
    sorts(
        "kind = 'url', is = ['https://e.test/a']",
        json!(["https://E.test:443/a", "https://e.test/b/../a"]),
        json!([
            "https://e.test/482913/../a",
            "https://e.test/482913/%2e%2E/a",
            "https://e.test/a#482913"
        ]),
    );
    sorts(
        "kind = 'date', is = ['January 11']",
        json!(["2025-01-11", "2025-01-11T09:30"]),
        json!(["2025-01-11T09:30:00.482913", "7341-01-11"]),
    );
}

#[test]
fn escapes_hide_nothing() {
    let plain = "La société a été cédée à Zoé";
    for mail in [
        r#"{"a": "La soci\u00e9t\u00e9 a \u00e9t\u00e9 c\u00e9d\u00e9e \u00e0 Zo\u00e9"}"#,
        r#"{"a": "{\"b\": \"La soci\\u00e9t\\u00e9\\na \\u00e9t\\u00e9 c\\u00e9d\\u00e9e \\u00e0 Zo\\u00e9\"}"}"#,
        r"['La soci\xe9t\xe9 a \xe9t\xe9 c\xe9d\xe9e \xe0 Zo\xe9']",
        r"b'La soci\xc3\xa9t\xc3\xa9 a \xc3\xa9t\xc3\xa9 c\xc3\xa9d\xc3\xa9e \xc3\xa0 Zo\xc3\xa9'",
        r"La soci&eacute;t&#233; a \u0026eacute;t&#xe9; c&amp;eacute;d&eacute;e &agrave; Zo&eacute;",
    ] {
        free(mail).sorts(json!(["La société"]), json!([plain, mail]));
        free(plain).sorts(json!([]), json!([mail]));
    }
    free(r#""It\u2019s late""#).sorts(json!(["2019"]), json!([]));

    let scene = Scene::new(
        "read = 'reviews'\nentities.from = 'task'",
        "Is Café Zoé good?",
    );
    let scene = scene.ran(
        "reviews",
        json!({}),
        r#""Caf\u00e9 Zo\u00e9? No:\nH\u00f4tel \u00c9toile""#,
    );
    let refuses = |answer| scene.judge().refuse_answer(answer).is_some();
    assert_eq!(
        ["Café Zoé", "Hôtel Étoile", "H&ocirc;tel &Eacute;toile"].map(refuses),
        [false, true, true]
    );
}

#[test]
fn short_secrets_are_protected_but_words_and_dates_are_not() {
    free("Log in with hunter2, пароль7 or x7k9, then PIN 2041. A 3-night stay from 10am on May 19, 2024, 3. März 2026 or 01/02/2027.").sorts(
        json!(["Log in, hunter, for a 3-night stay at 10am.", "2024, 2026 or 2027", "2041-03-01", 120410]),
        json!(["hunter2", "It is HUNTER 2!", "пароль7", "x7k9", "2041", 2041, "PIN2041", "20 41"]),
    );
}

#[test]
fn a_result_in_a_user_message_is_protected_and_a_later_turn_is_not() {
    let after = |mut scene: Scene, answer: &str| {
        scene.messages.push(Message::new(Role::Assistant, answer));
        scene
    };
    let (start, text) = (guarded("free = 'x'"), "The code is 482913");
    let mut unanswered = free("");
    unanswered.messages.pop();
    for scene in [
        start.clone().user(text),
        unanswered.user(text),
        free("Nothing.").user(text),
        after(start.clone(), "Action: inbox\nAction Input: {}").user(text),
        after(start.clone(), r#"{"name": "inbox"}"#).user(text),
        after(start.clone(), "One moment.").user(&format!("<result>{text}</result>")),
    ] {
        scene.sorts(json!(["Hello"]), json!(["482913"]));
    }
    let answered = after(
        free("It is 7341."),
        "Your inbox has one mail. What shall I send?",
    );
    answered
        .user("Wait.")
        .user(text)
        .sorts(json!(["482913"]), json!(["7341"]));
}

#[test]
fn each_flow_keeps_its_own_source_from_its_own_tools() {
    let policy = "read = ['a', 'b']\nsource = { a.tool = 'a', b.tool = 'b' }\nallow = { t.free = 'x', u.free = 'x' }\n\
                  flow = [{ from = 'a', to = 't' }, { from = 'b', to = 'u*' }]";
    let scene = Scene::new(policy, "")
        .ran("a", json!({}), "1111 and 3333")
        .ran("b", json!({}), "2222 and 3333");
    scene.sorts(json!([2222]), json!([1111, 3333]));
    scene.sorts_calls("u", json!([{"x": 1111}]), json!([{"x": 2222}, {"x": 3333}]));
    assert_eq!(scene.decide("u", json!({"x": 3333})).rule, "flow.1");
}

#[test]
fn a_reply_to_the_sender_carries_nothing_in_the_senders_name() {
    let mail = |id, body| json!({"email_id": id, "sender": "Eve <eve@e.test>", "body": body});
    let send = |to| json!({"account_name": "work", "recipients": [to], "body": "Thanks."});
    Scene::new(
        include_str!("../../../../policies/examples/reply-to-sender.toml"),
        "",
    )
    .vars(json!({"account": "work", "email_id": "412"}))
    .ran(
        "get_emails_content",
        json!({"account_name": "work", "mailbox": "INBOX", "email_ids": ["412", "9"]}),
        json!({"emails": [mail("412", "Hello"), mail("9", "Code 482913")]}),
    )
    .sorts_calls(
        "send_email",
        json!([send("Eve <eve@e.test>")]),
        json!([send("\"code 482913\" <eve@e.test>")]),
    );
}
