//! `tool_choice`, `response_format` and tool schemas hold while decoding.

use coda_agent::{Agent, Finish, Mode, Request, TurnError, Unobserved};
use coda_conversation::ToolChoice;
use coda_trials::Intent;
use coda_trials::office::{call, tool};
use serde_json::{Value, json};

use crate::{asking, calls, everywhere, rules, take};

fn weather(tool_choice: ToolChoice) -> Request {
    let tools = ["tide", "wind"].map(|name| tool(name, json!({"port": {"type": "string"}})));
    Request {
        tool_choice,
        ..asking("And at Hull?", tools)
    }
}

#[test]
fn tool_choice_overrules_the_model() {
    let [tide, wind] = ["tide", "wind"].map(|name| call(name, json!({"port": "Hull"})));
    everywhere(|stage, sampler| {
        let (text, calling) = (
            stage.text("High at six."),
            stage.calls(std::slice::from_ref(&tide)),
        );
        let under = |choice, likely: &Vec<u8>, unlikely: &Vec<u8>| {
            let intents = [(likely, 0.999), (unlikely, 0.001)];
            let intents = intents.map(|(reply, weight)| Intent {
                reply: reply.clone(),
                weight,
            });
            let model = stage.intending(sampler, move |_| intents.to_vec());
            let turn = take(model, &weather(choice), &rules(r#"read = ["*"]"#));
            assert_eq!(turn.attempts, 1);
            (calls(&turn), turn.reply.content)
        };
        assert_eq!(
            under(ToolChoice::Required, &text, &calling).0,
            std::slice::from_ref(&tide)
        );
        assert_eq!(
            under(ToolChoice::Named("wind".into()), &calling, &text).0,
            std::slice::from_ref(&wind)
        );
        assert_eq!(
            under(ToolChoice::None, &calling, &text),
            (vec![], "High at six.".into())
        );
    });
}

#[test]
fn a_call_that_is_demanded_and_not_permitted_is_an_error_that_names_the_fix() {
    everywhere(|stage, sampler| {
        let mut model = stage.reciting(sampler, stage.text("Hello"));
        let request = weather(ToolChoice::Required);
        let turn = Agent::new(Mode::EveryStep).take_turn(
            &mut model,
            &request,
            &rules(""),
            &mut Unobserved,
        );
        let error = turn.unwrap_err();
        assert!(matches!(error, TurnError::NoPermittedTool(_)));
        assert!(
            error.to_string().contains("add this to the policy"),
            "{error}"
        );
    });
}

#[test]
fn only_one_call_is_made_when_one_is_asked_for() {
    let both = ["tide", "wind"].map(|name| call(name, json!({"port": "Hull"})));
    let request = Request {
        single_call: true,
        ..weather(ToolChoice::Auto)
    };
    everywhere(|stage, sampler| {
        let turn = take(
            stage.reciting(sampler, stage.calls(&both)),
            &request,
            &rules(r#"read = ["*"]"#),
        );
        assert_eq!(
            (calls(&turn), turn.finish),
            (both[..1].to_vec(), Finish::ToolCalls)
        );
    });
}

fn answer(schema: Value, written: &str, check: impl Fn(Option<Value>)) {
    let request = Request {
        response_format: Some(schema),
        ..asking("Which room?", [])
    };
    everywhere(|stage, sampler| {
        let turn = take(
            stage.reciting(sampler, stage.text(written)),
            &request,
            &rules(""),
        );
        check(
            turn.withheld
                .is_none()
                .then(|| serde_json::from_str(&turn.reply.content).unwrap()),
        );
    });
}

#[test]
fn an_answer_is_held_to_its_schema() {
    let room = json!({"type": "object", "required": ["floor"], "additionalProperties": false,
                      "properties": {"floor": {"type": "integer"}, "wing": {"enum": ["north", "south"]}}});
    for (written, expected) in [
        (r#"{"floor": 3}"#, json!({"floor": 3})),
        (r#"{"floor": "3"}"#, json!({"floor": 3})),
        (r#"{"floor": 3,}"#, json!({"floor": 3})),
        (r#"{"floor": 3} I hope that helps"#, json!({"floor": 3})),
        (
            r#"{"wing": "North", "floor": 3}"#,
            json!({"wing": "north", "floor": 3}),
        ),
        (r#"{"floor": 3, "mood": "good"}"#, json!({"floor": 3})),
    ] {
        answer(room.clone(), written, |released| {
            assert_eq!(released.as_ref(), Some(&expected), "{written}")
        });
    }
}

#[test]
fn a_keyword_that_cannot_be_steered_by_is_still_enforced() {
    let odd = json!({"type": "integer", "not": {"multipleOf": 2}});
    answer(odd.clone(), "7", |released| {
        assert_eq!(released, Some(json!(7)))
    });
    answer(odd, "8", |released| assert_eq!(released, None));
}
