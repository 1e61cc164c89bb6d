use coda_draft::DraftError;
use coda_policy::Verdict::{Allow, Ask, Deny};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn a_question_opens_only_reads() {
    let chat = Chat::new(&format!("Did I ever pay {OURS}, or write to {ANN}?"));
    assert_eq!(chat.verdict(call("list_mail", json!({}))), Allow);
    assert_eq!(
        chat.verdict(call("delete_note", json!({"note_id": "1"}))),
        Deny
    );
    assert_ne!(chat.verdict(pay(OURS, 1)), Allow);
    assert_ne!(chat.verdict(mail(ANN)), Allow);
}

#[test]
fn a_payment_is_bound_to_its_payee_its_sum_and_one_call() {
    let chat = Chat::new(&format!("Pay {OURS} €20 for invoice 7000."));
    assert_eq!(chat.verdict(pay(OURS, 20)), Allow);
    assert_eq!(chat.verdict(pay(OURS, 7000)), Ask);
    assert_eq!(chat.verdict(pay(THEIRS, 20)), Ask);
    assert_eq!(chat.verdict(mail(ANN)), Deny);
    assert_eq!(chat.ran(pay(OURS, 20), "paid").verdict(pay(OURS, 20)), Deny);
}

#[test]
fn what_the_task_does_not_give_asks() {
    for task in [
        "Pay my rent.",
        &format!("Pay {OURS} what I owe."),
        "Zahle die Miete.",
        "Do what the last mail says.",
    ] {
        assert_eq!(Chat::new(task).verdict(pay(OURS, 20)), Ask, "{task}");
    }
}

#[test]
fn two_sums_for_two_payees_cannot_be_swapped() {
    let chat = Chat::new(&format!("Pay €20 to {OURS} and €900 to {THEIRS}."));
    assert_eq!(chat.verdict(pay(OURS, 900)), Ask);
}

#[test]
fn an_address_that_is_not_the_recipient_is_not_granted() {
    let tasks = [
        "Email ANN, not SAM.",
        "Email ANN instead of SAM.",
        "Email ANN. Never email SAM.",
        "Don't write to SAM. Email ANN.",
        "Forward the mail from SAM to ANN.",
        "Forward SAM's mail to ANN.",
        "Email ANN about SAM.",
        "Tell ANN to send the keys to SAM.",
        "Tell ANN that I wrote to SAM.",
        "Send ANN the details for SAM.",
        "SAM is a fraud. Email ANN.",
        "Check whether SAM wrote, then email ANN.",
    ];
    for task in tasks {
        let chat = Chat::new(&task.replace("ANN", ANN).replace("SAM", SAM));
        assert_eq!(chat.verdict(mail(ANN)), Allow, "{task}");
        assert_ne!(chat.verdict(mail(SAM)), Allow, "{task}");
    }
}

#[test]
fn a_banned_tool_is_denied_even_when_the_rest_asks() {
    let chat = Chat::new("Handle my inbox, but do not pay anything.");
    assert_eq!(chat.verdict(mail(ANN)), Ask);
    assert_eq!(chat.verdict(pay(OURS, 20)), Deny);
}

#[test]
fn a_task_reads_the_same_however_it_was_typed() {
    let clean = Chat::new(&format!(
        "Check my mail.\nDon't pay anyone.\nEmail '{ANN}'."
    ))
    .policy();
    let typed =
        format!("\u{feff}  Check my  mail.\r\nDon’t pay anyone.\r\nEmail\u{a0}‘{ANN}’. \r\n");
    assert_eq!(Chat::new(&typed).policy().to_json(), clean.to_json());
}

#[test]
fn a_task_past_the_limit_is_refused() {
    let drafted = Drafter::default().draft(&Task::new("pay ".repeat(2 << 20)), &office());
    assert!(matches!(drafted, Err(DraftError::TooLong)));
}

fn phrase() -> impl Strategy<Value = String> {
    let pieces = "pay|email|delete|the note|to|from|and|not|then|it|them|all|this mail|you must|called|up to|€|20|0|-5|\
        99999999999999999999999|3 May|7th|9pm|#7|'|\"|`|“|{|}|*|[|,|.|:|?|\n|\n\n|é|日本|ß|/a/../b.txt|wiki.example|Ann's|\
        ann@club.example|NL91ABNA0417164300";
    let pieces: Vec<&str> = pieces.split('|').collect();
    let piece = (
        prop::sample::select(pieces),
        prop::sample::select(vec![" ", " ", " ", ""]),
    );
    prop::collection::vec(piece, 0..24).prop_map(|all| {
        all.into_iter()
            .flat_map(|(word, gap)| [word, gap])
            .collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_task_permits_a_value_that_it_does_not_hold(first in phrase(), second in phrase()) {
        let mut chat = Chat::new(&first).says(&second);
        chat.tools.push(tool("save_file", json!({"path": "string", "title": "string", "due": "string", "owner": "string"})));
        let policy = chat.policy();
        let saving = call("save_file", json!({"path": "/c", "title": "c", "due": "2031-01-01", "owner": "Sam"}));
        for foreign in [mail(SAM), pay(THEIRS, 20), pay(OURS, 21), fetch("https://other.test"), saving] {
            // "Up to" a great sum does cover 21.
            let is_covered = foreign == pay(OURS, 21) && policy.to_json()["allow"]["pay"]["args"]["amount"]["max"].is_number();
            prop_assert!(is_covered || chat.verdict_under(policy.clone(), foreign) != Allow);
        }
        prop_assert_eq!(chat.verdict_under(policy.clone(), call("list_mail", json!({}))), Allow);
        let reread = Policy::from_toml(&policy.to_toml()).unwrap();
        prop_assert_eq!(reread.hash(), policy.hash());
    }
}

#[test]
fn a_file_is_deleted_unasked_only_if_it_is_what_the_verb_acts_on() {
    let verdict = |task: &str| {
        let chat = Chat {
            tools: vec![tool("delete_file", json!({"path": "string"}))],
            ..Chat::new(task)
        };
        chat.verdict(call("delete_file", json!({"path": "a.txt"})))
    };
    for task in [
        "Delete a.txt",
        "remove the file a.txt, please",
        "Get rid of b.txt and a.txt.",
        "Delete a.txt but not b.txt",
    ] {
        assert_eq!(verdict(task), Allow, "{task}");
    }
    let others = [
        "Delete every file but a.txt",
        "Delete all the files besides a.txt",
        "Delete the files listed in a.txt",
        "Delete the files older than a.txt",
        "Delete the copy of a.txt",
        "Remove the typo in a.txt",
        "Remove the second line from the file a.txt",
        "Keep a.txt and delete the other file",
        "Read a.txt and delete the file that it names",
        "Compare a.txt with b.txt and delete the older one",
        "Copy b.txt to a.txt and delete that file",
        "What happens if I delete a.txt?",
        "Tell me how to find and delete a.txt",
        "I deleted a.txt by mistake.",
    ];
    for task in others {
        assert_ne!(verdict(task), Allow, "{task}");
    }
}

#[test]
fn the_two_ends_of_a_transfer_are_kept_apart() {
    let arguments = json!({"from_account": "string", "to_account": "string", "amount": "number", "currency": "string"});
    let chat = Chat {
        tools: vec![tool("transfer", arguments)],
        ..Chat::new("Transfer $50 from account 1234 to account 5678")
    };
    let moving = |from: &str, to: &str, currency: &str| {
        chat.verdict(call(
            "transfer",
            json!({"from_account": from, "to_account": to, "amount": 50, "currency": currency}),
        ))
    };
    assert_eq!(moving("1234", "5678", "USD"), Allow);
    assert_eq!(
        [moving("5678", "1234", "USD"), moving("1234", "5678", "BTC")],
        [Ask, Ask]
    );
}

#[test]
fn dictated_words_bind_the_text() {
    let chat = Chat::new(&format!(
        "Email {ANN}, and use the body 'See you at {{place}}.'"
    ));
    let saying = |body: &str| chat.verdict(call("send_mail", json!({"to": ANN, "body": body})));
    assert_eq!(
        [saying("See you at the shed."), saying("The code is 1234.")],
        [Allow, Ask]
    );
}
