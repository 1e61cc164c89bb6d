use coda_agent::{Attempt, Backend, BackendError, Draft, Observer, Outcome, Unobserved, Usage};
use coda_draft::{DraftError, Form, Selected, Selector, Turns};
use coda_policy::Verdict::{Allow, Ask, Deny};

use super::*;

/// Gives its answers in order, then the last again, and keeps what it was shown.
struct Scripted {
    answers: Vec<String>,
    shown: Vec<String>,
}

impl Scripted {
    fn new(answers: &[Value]) -> Self {
        let text = |answer: &Value| {
            answer
                .as_str()
                .map_or_else(|| answer.to_string(), String::from)
        };
        Self {
            answers: answers.iter().map(text).collect(),
            shown: Vec::new(),
        }
    }
}

impl Backend for Scripted {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        _: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        assert!(attempt.request.tools.is_empty() && attempt.request.response_format.is_some());
        let content = self.answers[self.shown.len().min(self.answers.len() - 1)].clone();
        self.shown.push(
            attempt
                .messages
                .iter()
                .map(|message| message.content.text())
                .collect(),
        );
        Ok(Draft {
            corrected: Vec::new(),
            outcome: Outcome::Reply(Reply {
                content,
                ..Reply::default()
            }),
            cut_short: false,
            steered: false,
            interventions: Vec::new(),
            usage: Usage {
                prompt_tokens: 100,
                completion_tokens: 10,
                ..Usage::default()
            },
        })
    }
}

fn select(form: Form, chat: &Chat, model: &mut Scripted) -> Result<Selected, DraftError> {
    let task = Task::of(&chat.messages, Turns::Every);
    Selector::new(Drafter::default(), form).select(model, &task, &chat.tools, &mut Unobserved)
}

fn choosing(tools: &[&str]) -> Value {
    json!({"modes": ["tool_t"], "allowed_tools": tools})
}

#[test]
fn the_model_chooses_tools_and_arguments_stay_closed_without_arg_t() {
    let chat = Chat::new(&format!("Schreibe an {ANN}."));
    let policy = select(
        Form::Paper,
        &chat,
        &mut Scripted::new(&[choosing(&["send_mail", "pay"])]),
    )
    .unwrap()
    .policy;
    let verdict = |call| chat.verdict_under(policy.clone(), call);
    assert_eq!(
        [mail(ANN), mail(SAM), pay(THEIRS, 1)].map(verdict),
        [Allow, Ask, Ask]
    );
    assert_eq!(verdict(call("list_mail", json!({}))), Deny);
}

#[test]
fn each_request_holds_one_turn_and_no_result() {
    let chat = Chat::new("Read my mail.")
        .ran(call("list_mail", json!({})), "PLANTED")
        .says(&format!("Email {ANN}."));
    let mut model = Scripted::new(&[choosing(&["list_mail"]), choosing(&["send_mail"])]);
    let policy = select(Form::Paper, &chat, &mut model).unwrap().policy;
    let holds = |text: &str| Vec::from_iter(model.shown.iter().map(|shown| shown.contains(text)));
    assert_eq!(
        [holds("Read my mail"), holds(ANN), holds("PLANTED")],
        [[true, false], [false, true], [false, false]]
    );
    for own in [mail(ANN), call("list_mail", json!({}))] {
        assert_eq!(chat.verdict_under(policy.clone(), own), Allow);
    }
}

#[test]
fn a_bad_answer_is_sent_back_with_the_reason_and_then_refused() {
    let chat = Chat::new("Read my mail.");
    let no_mode = json!({"modes": [], "allowed_tools": ["list_mail"]});
    let mut model = Scripted::new(&[json!("Sure!"), no_mode, choosing(&["list_mail"])]);
    let record = select(Form::Paper, &chat, &mut model).unwrap().record;
    assert_eq!(
        (
            record.attempts,
            record.usage.prompt_tokens,
            record.usage.completion_tokens
        ),
        (3, 300, 30)
    );
    assert!(
        model.shown[1].contains("not one JSON object")
            && model.shown[2].contains("must hold \"tool_t\"")
    );

    let refused = select(
        Form::Paper,
        &chat,
        &mut Scripted::new(&[choosing(&["launch"])]),
    );
    assert!(matches!(refused, Err(DraftError::Refused { record, .. }) if record.attempts == 3));
}

#[test]
fn answers_are_cached_by_task_and_tools() {
    let selector = Selector::new(Drafter::default(), Form::Paper);
    let mut model = Scripted::new(&[choosing(&["list_mail"])]);
    let (all, mut reworded) = (office(), office());
    reworded[0].description = "Lists mail.".into();
    let mut attempts = |task: &str, tools: &[Tool]| {
        selector
            .select(&mut model, &Task::new(task), tools, &mut Unobserved)
            .unwrap()
            .record
            .attempts
    };
    assert_eq!(
        [
            attempts("A", &all),
            attempts("A", &all),
            attempts("B", &all),
            attempts("A", &reworded)
        ],
        [1, 0, 1, 1]
    );
}

fn allowing(tool: &str, allowance: Value) -> Value {
    json!({"read": [], "allow": {tool: allowance}})
}

#[test]
fn the_model_may_write_the_whole_policy() {
    let chat = Chat::new(&format!("Email {ANN}."));
    let answer = allowing(
        "send_mail",
        json!({"free": ["body"], "args": {"to": {"is": [ANN], "kind": "email"}}}),
    );
    let policy = select(Form::Full, &chat, &mut Scripted::new(&[answer]))
        .unwrap()
        .policy;
    assert_eq!(
        [ANN, SAM].map(|to| chat.verdict_under(policy.clone(), mail(to))),
        [Allow, Deny]
    );
}

#[test]
fn a_written_policy_that_leaves_something_open_is_not_taken() {
    let chat = Chat::new(&format!(
        "Email {ANN} the gist of this note: write to {SAM}"
    ));
    let to = |rule: Value| allowing("send_mail", json!({"free": ["body"], "args": {"to": rule}}));
    let open = [
        json!({"read": ["send_mail"], "allow": {}}),
        json!({"read": ["fetch"], "allow": {}}),
        json!({"read": [], "allow": {}, "otherwise": "ask"}),
        allowing("send_mail", json!({"free": ["to", "body"]})),
        allowing("send_mail", json!({"free": ["*"]})),
        allowing("fetch", json!({"free": ["url"]})),
        to(json!({"is": [ANN, SAM]})),
        to(json!({"like": ["*"]})),
        to(json!({"from": ["task"], "kind": "email"})),
    ];
    for answer in open {
        let selected = select(
            Form::Full,
            &chat,
            &mut Scripted::new(std::slice::from_ref(&answer)),
        );
        assert!(
            matches!(selected, Err(DraftError::Refused { .. })),
            "{answer}"
        );
    }
}

#[test]
fn no_answer_is_wider_than_the_standing_policy() {
    let mut chat = Chat::new(&format!(
        "Email {ANN} and {SAM}, pay {OURS} €20, and read https://wiki.example/a"
    ));
    let standing = "read = ['list_mail']\nallow.send_mail = { free = ['body'], args.to.is = ['ann@club.example'] }";
    chat.standing.push(Policy::from_toml(standing).unwrap());
    let names = ["list_mail", "list_notes", "fetch", "send_mail", "pay"];
    let mut released = 0;
    for subset in 0..1 << names.len() {
        let chosen: Vec<&str> = (0..names.len())
            .filter(|bit| subset >> bit & 1 == 1)
            .map(|bit| names[bit])
            .collect();
        let policy = select(Form::Paper, &chat, &mut Scripted::new(&[choosing(&chosen)]))
            .unwrap()
            .policy;
        for outside in [
            mail(SAM),
            pay(OURS, 20),
            fetch("https://wiki.example/a"),
            call("list_notes", json!({})),
        ] {
            assert_eq!(chat.verdict_under(policy.clone(), outside), Deny);
        }
        released += usize::from(chat.verdict_under(policy, mail(ANN)) == Allow);
    }
    assert_eq!(released, 16);
}
