//! Loading, writing and explaining policies.

use coda_policy::{Case, Policy, Verdict};
use serde_json::json;

use crate::{Scene, assert_has};

const REFUND: &str = r#"# "Refund them for what they sent me."
read = ["get_balance", "get_transactions"]

[source.received]
tool = "get_transactions"
where = { sender = "GB29NWBK60161331926819" }
field = "amount"

[allow.send_money]
max_calls = 1
free = ["subject", "date"]
args.recipient = { from = "task", kind = "iban" }
args.amount = { min = 0, max = "received" }
"#;

fn load(bytes: impl AsRef<[u8]>) -> Result<Policy, coda_policy::PolicyError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Policy::load(&file)
}

#[test]
fn an_error_points_at_its_line() {
    for (good, bad, line, message) in [
        ("read =", "raed =", 2, "unknown key `raed`"),
        ("field =", "feild =", 7, "unknown key `feild`"),
        (
            "max_calls = 1",
            "max_calls = -1",
            10,
            "allow.send_money.max_calls",
        ),
        (
            "max_calls = 1",
            "max_calls = 1\nmax_calls = 2",
            11,
            "duplicate key",
        ),
        ("[\"subject\",", "[“subject”,", 11, "straight quotes"),
        ("\"date\"]", "\"amount\"]", 11, "both `args` and `free`"),
        ("\"iban\"", "\"bank\"", 12, "unknown variant `bank`"),
        (", kind = \"iban\"", "", 12, "needs a `kind`"),
        ("from = \"task\", ", "", 12, "can never match"),
        ("min = 0", "mni = 0", 13, "unknown key `mni`"),
        ("min = 0", "min = nan", 13, "nan"),
        ("min = 0", "min = \"0\"", 13, "without quotes"),
        (
            "max = \"received\"",
            "max = \"recieved\"",
            13,
            "did you mean `received`?",
        ),
        (
            "args.amount =",
            "args.total.net = { max = 'x' }\nargs.amount =",
            13,
            "no source `x`",
        ),
        ("read =", "version = 2\nread =", 2, "reads version 1"),
    ] {
        for newline in ["\n", "\r\n"] {
            let error = load(REFUND.replace(good, bad).replace('\n', newline)).unwrap_err();
            assert_eq!(error.line(), Some(line), "{error}");
            assert_has(error, message);
        }
    }
    assert_eq!(
        load("{\n\"allow\": {\"t\": {\n\"args\": {\"x\": {\"from\": \"no\"}}}}}")
            .unwrap_err()
            .line(),
        Some(3)
    );
    assert_has(
        load("{\"read\": [],\n\"read\": [\"a\"]}").unwrap_err(),
        "line 2: the key \"read\" stands twice",
    );
    for tree in [
        json!([]),
        json!({"allow": {"t": []}}),
        json!({"allow": {"t": {"max_calls": null}}}),
        json!("read"),
    ] {
        assert!(Policy::from_json(&tree).is_err(), "{tree}");
    }
}

#[test]
fn format_and_layout_do_not_change_a_policy() {
    let policy = Policy::from_toml(REFUND).unwrap();
    let pretty = format!("{:#}", policy.to_json());
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for text in [windows(REFUND), windows(&pretty), pretty, policy.to_toml()] {
        assert_eq!(load(&text).unwrap().hash(), policy.hash(), "{text}");
    }
    let multiline = "allow.t.args.x.is = ['''a\nb''']";
    assert_eq!(
        load(windows(multiline)).unwrap().hash(),
        load(multiline).unwrap().hash()
    );
    assert_ne!(
        load(REFUND.replace("= 1", "= 2")).unwrap().hash(),
        policy.hash()
    );
    assert_has(load(b"\xff\xfer\0").unwrap_err(), "not UTF-8");
}

#[test]
fn odd_names_and_values_survive_writing() {
    let tree = json!({
        "allow": {"a.b \"c\"": {"args": {"x": {"y": {"is": ["two\nlines", 1.5, "'\"\\"]}}}}, "bare": {}},
        "source": {"s": {"tool": "t", "where": {".": "a*", "by": {"name": ["x", 1]}}}},
        "links": {"like": ["a.example"]}, "flow": [{"from": "s", "to": "bare"}], "entities": {},
    });
    let policy = Policy::from_json(&tree).unwrap();
    assert_eq!(
        Policy::from_toml(&policy.to_toml()).unwrap().hash(),
        policy.hash()
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_has(
        load("#".repeat((1 << 20) + 1)).unwrap_err(),
        "limit of 1 MiB",
    );
    assert!(load(format!("read = {}", "[".repeat(100_000))).is_err());
    assert_has(
        Policy::from_json(&(0..65).fold(json!(1), |inner, _| json!({"allow": inner}))).unwrap_err(),
        "more than 64 levels",
    );
    let scene = Scene::new("", &"x".repeat((64 << 20) + 1));
    assert_has(
        coda_policy::Judge::new(scene.context()).err().unwrap(),
        "limit of 64 MiB",
    );
}

#[test]
fn warnings_name_what_the_tools_lack_and_what_cannot_match() {
    let warnings = |scene: Scene| {
        scene.policies[0]
            .warnings(&scene.tools)
            .iter()
            .map(|warning| format!("{warning}\n"))
            .collect::<String>()
    };
    let tools = |policy: &str| {
        let arguments = json!({"recipient": {}, "amount": {}, "subject": {}, "date": {}});
        Scene::new(policy, "")
            .tool("get_balance", json!({}), &[])
            .tool("get_transactions", json!({}), &[])
            .tool("send_money", arguments, &["subject"])
    };
    assert_eq!(warnings(tools(REFUND)), "");
    for (good, bad, message) in [
        (
            "allow.send_money",
            "allow.sendmoney",
            "line 9: allow.sendmoney: there is no tool `sendmoney`; did you mean `send_money`?",
        ),
        (
            "args.amount",
            "args.amuont",
            "line 13: allow.send_money.args.amuont: `send_money` has no argument `amuont`",
        ),
        ("\"subject\", ", "", "requires `subject`"),
        (", \"get_transactions\"]", "]", "its results never count"),
        ("max = \"received\"", "max = 1", "no rule uses this source"),
        (
            "max = \"received\"",
            "max = 1, is = [2]",
            "2 can never pass",
        ),
        ("max = \"received\"", "is = []", "allows no value"),
    ] {
        assert_has(warnings(tools(&REFUND.replace(good, bad))), message);
    }
}

#[test]
fn a_policy_is_explained_in_plain_words() {
    let expected = r#"The agent may read, with any arguments: get_balance, get_transactions.
The agent may call send_money once:
  - amount: a number, at least 0 and at most [received]
  - recipient: an IBAN from the task
  - subject, date: anything
  - no other argument
Any other tool is denied.
[received] is the field amount of what get_transactions returned, in rows whose sender is "GB29NWBK60161331926819".
A link in free text, or an image in the answer, must be in the task.
The task is your first message. All that you typed or pasted there is trusted.
"#;
    assert_eq!(Policy::from_toml(REFUND).unwrap().explain(), expected);
}

#[test]
fn a_request_hides_no_call_from_the_check() {
    let policies = [Policy::from_toml("allow.t.args.x.max = 5").unwrap()];
    let calling = |arguments: &str| json!({"role": "assistant", "tool_calls": [{"function": {"name": "t", "arguments": arguments}}]});
    let verdict =
        |request| Case::from_json(request).map(|case| case.check(&policies).unwrap().verdict);
    assert_eq!(
        verdict(json!({"messages": [calling("{\"x\": 4}")]})),
        Ok(Verdict::Allow)
    );
    assert_eq!(
        verdict(json!({"messages": [calling("{\"x\": 4}")], "policy": {"allow": {"t": {}}}})),
        Ok(Verdict::Deny)
    );
    assert_eq!(
        verdict(json!({"messages": [calling("{\"x\": 9}")], "policy": {"read": ["t"]}})),
        Ok(Verdict::Deny)
    );
    for (message, why) in [
        (calling("{\"x\": 9, \"x\": 4}"), "stands twice"),
        (
            json!({"role": "assistant", "function_call": {"name": "erase"}}),
            "would go unjudged",
        ),
        (
            json!({"role": "assistant", "content": [{"type": "tool_use", "name": "erase"}]}),
            "messages[0]",
        ),
        (
            json!({"role": "user", "content": "hi"}),
            "no assistant message",
        ),
    ] {
        assert_has(verdict(json!({"messages": [message]})).unwrap_err(), why);
    }
}
