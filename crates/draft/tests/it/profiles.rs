use coda_draft::Profile;
use coda_policy::Verdict::{Allow, Ask, Deny};

use super::*;

const PROFILE: &str = r#"
[source.people]
tool = "find_person"
field = "email"
named_by = "name"

[source.notes]
tool = "list_notes"
field = "id"
named_by = "title"

[source.any_note]
tool = "list_notes"
field = "id"

[tool.send_mail]
verbs = ["nudge"]
args.to = { kind = "email", from = ["people"] }

[tool.delete_note]
args.note_id = { kind = "id", from = ["notes", "any_note"] }

[tool.list_mail]
effect = "write"
"#;

fn profiled(task: &str) -> Chat {
    Chat {
        drafter: Drafter::new(Profile::from_toml(PROFILE).unwrap()),
        ..Chat::new(task)
    }
}

#[test]
fn a_trusted_field_fills_an_argument_but_only_from_rows_that_the_task_names() {
    let people =
        json!([{"name": "Ann Lee", "email": ANN, "note": SAM}, {"name": "Joe Orr", "email": JOE}]);
    let looked_up = |chat: Chat| chat.ran(call("find_person", json!({"query": "e"})), &people);
    let chat = looked_up(profiled("Nudge Ann about the keys."));
    assert_eq!(
        [ANN, JOE, SAM].map(|to| chat.verdict(mail(to))),
        [Allow, Ask, Ask]
    );
    assert_eq!(
        looked_up(Chat::new("Email Ann about the keys.")).verdict(mail(ANN)),
        Ask
    );
}

#[test]
fn only_a_row_that_is_named_exactly_is_destroyed_unasked() {
    let notes = json!([{"id": "1", "title": "Seeds"}, {"id": "2", "title": "Seeds to keep"}]);
    let chat = profiled("Delete the note 'seeds'.").ran(call("list_notes", json!({})), notes);
    let verdicts = ["1", "2"].map(|id| chat.verdict(call("delete_note", json!({"note_id": id}))));
    assert_eq!(verdicts, [Allow, Ask]);
}

#[test]
fn a_profile_overrules_a_name() {
    let chat = profiled("What is new?");
    assert_eq!(chat.verdict(call("list_mail", json!({}))), Deny);
    assert_eq!(chat.verdict(call("list_notes", json!({}))), Allow);
}

#[test]
fn a_profile_saved_on_windows_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile.toml");
    std::fs::write(&path, format!("\u{feff}{}", PROFILE.replace('\n', "\r\n"))).unwrap();
    let chat = Chat {
        drafter: Drafter::new(Profile::load(path).unwrap()),
        ..Chat::new("Nudge Ann.")
    };
    assert_eq!(chat.policy().hash(), profiled("Nudge Ann.").policy().hash());
}

#[test]
fn a_fault_in_a_profile_is_named() {
    let faults = [
        ("version = 2", "version 1"),
        ("reads = []", "unknown field `reads`"),
        ("read = ['get_*']", "glob"),
        ("tool.pay.args.iban = 'ibam'", "unknown variant `ibam`"),
        (
            "tool.pay.args.iban = { kind = 'iban', from = ['payees'] }",
            "no source `payees`",
        ),
        ("source.payees = { tool = 'list', feild = 'iban' }", "feild"),
        (
            "read = ['pay']\ntool.pay.effect = 'write'",
            "another `effect`",
        ),
    ];
    for (text, cause) in faults {
        let error = Profile::from_toml(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    let profile = || Profile::from_toml(PROFILE).unwrap();
    assert!(
        profile()
            .and(profile())
            .unwrap_err()
            .to_string()
            .contains("two profiles")
    );

    let stale = Drafter::new(Profile::from_toml("tool.pay.args.payee = 'iban'").unwrap());
    let error = stale
        .draft(&Task::new("Hi"), &office())
        .unwrap_err()
        .to_string();
    assert!(error.contains("\"payee\" of \"pay\""), "{error}");
}
