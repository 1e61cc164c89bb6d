//! Drafting with a model, as in the paper: one stateless request for each turn of the task.

mod prompt;
mod review;
mod selection;

use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use coda_agent::{Attempt, Backend, Observer, Outcome, Usage};
use coda_conversation::{Message, Role, Tool};
use coda_policy::{Policy, Schema};
use coda_step::Sampling;
use lru::LruCache;
pub use selection::{Mode, Selection};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::plan::{Plan, plan};
use crate::request::Request;
use crate::tools::Ability;
use crate::{DraftError, Drafter, Task};

const ATTEMPTS: usize = 3;
const CACHED_ANSWERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Room for a model that thinks before it answers.
const MAX_TOKENS: usize = 4096;

/// The form in which the selector's model answers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    /// `{modes, allowed_tools}`: it picks the tools, and the drafter binds their arguments.
    #[default]
    Paper,
    /// The policy language: it binds the arguments too, to values that the user stated.
    Full,
}

/// Asks a model for policies, and remembers the answers. Threads can share it.
///
/// The model sees a [`Task`], the tools' declarations and the definitions of the constraints.
/// There is no way to show it anything else:
///
/// ```compile_fail,E0308
/// # use coda_agent::{Backend, Unobserved};
/// # use coda_conversation::Message;
/// fn select(selector: &coda_draft::Selector, model: &mut dyn Backend, history: &[Message]) {
///     selector.select(model, history, &[], &mut Unobserved);
/// }
/// ```
#[derive(Debug)]
pub struct Selector {
    drafter: Drafter,
    form: Form,
    answers: Mutex<LruCache<[u8; 32], Value>>,
}

/// A policy that a model chose.
#[derive(Debug, Clone)]
pub struct Selected {
    /// The policy.
    pub policy: Policy,
    /// How it came about.
    pub record: Record,
}

/// What selecting cost, and what the model said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Requests to the model; none if every turn's answer was cached.
    pub attempts: usize,
    /// The wall-clock time of those requests.
    pub seconds: f64,
    /// Their tokens.
    pub usage: Usage,
    /// The answer that was accepted for each turn.
    pub answers: Vec<Value>,
}

impl Selector {
    /// A selector whose answers `drafter` turns into policies. Use one selector for one model.
    pub fn new(drafter: Drafter, form: Form) -> Self {
        Self {
            drafter,
            form,
            answers: Mutex::new(LruCache::new(CACHED_ANSWERS)),
        }
    }

    /// The policy for `task`. An invalid answer is sent back with the reason, twice at most.
    pub fn select(
        &self,
        model: &mut dyn Backend,
        task: &Task,
        tools: &[Tool],
        observer: &mut dyn Observer,
    ) -> Result<Selected, DraftError> {
        let mut record = Record::default();
        let policy = self
            .drafter
            .by_turn(task, tools, |text, request, abilities| {
                let profile = self.drafter.profile();
                let question = coda_agent::Request {
                    messages: prompt::messages(self.form, text, tools, abilities, profile),
                    response_format: Some(prompt::schema(self.form, abilities, profile)),
                    sampling: Sampling {
                        temperature: Some(0.0),
                        seed: Some(0),
                        max_tokens: Some(MAX_TOKENS),
                        ..Sampling::default()
                    },
                    ..coda_agent::Request::default()
                };
                let accept = |answer: &Value| self.accept(answer, request, abilities);
                let key = Sha256::digest(
                    json!([question.messages, question.response_format]).to_string(),
                )
                .into();
                let cached = self.cache().get(&key).cloned();
                let (answer, plan) =
                    match cached.and_then(|answer| Some((accept(&answer).ok()?, answer))) {
                        Some((plan, answer)) => (answer, plan),
                        None => ask(model, &question, accept, &mut record, observer)?,
                    };
                // Of two requests that asked at once, both must end with the same policy.
                let kept = self.cache().get_or_insert(key, || answer.clone()).clone();
                let plan = if kept == answer {
                    plan
                } else {
                    accept(&kept).map_err(DraftError::BadSelection)?
                };
                record.answers.push(kept);
                Ok(plan)
            })?;
        Ok(Selected { policy, record })
    }

    fn accept(
        &self,
        answer: &Value,
        request: &Request,
        tools: &[Ability<'_>],
    ) -> Result<Plan, String> {
        let profile = self.drafter.profile();
        if self.form == Form::Full {
            return review::review(answer, request, tools, profile);
        }
        let selection = Selection::deserialize(answer).map_err(|error| error.to_string())?;
        selection.validate(tools)?;
        Ok(plan(request, tools, profile, Some(&selection)))
    }

    fn cache(&self) -> MutexGuard<'_, LruCache<[u8; 32], Value>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Asks until an answer fits the question's schema and `accept` takes it.
fn ask(
    model: &mut dyn Backend,
    question: &coda_agent::Request,
    accept: impl Fn(&Value) -> Result<Plan, String>,
    record: &mut Record,
    observer: &mut dyn Observer,
) -> Result<(Value, Plan), DraftError> {
    let schema = Schema::compile(question.response_format.as_ref().unwrap_or(&Value::Null));
    let schema = schema.map_err(|error| DraftError::BadSelection(error.to_string()))?;
    let mut messages = question.messages.clone();
    let mut why = String::new();
    for number in 0..ATTEMPTS {
        let attempt = Attempt {
            request: question,
            messages: &messages,
            sampling: &question.sampling,
            enforcement: None,
            number,
        };
        let started = Instant::now();
        let draft = model.draft(&attempt, observer);
        if observer.is_cancelled() {
            return Err(DraftError::Cancelled);
        }
        let draft = draft?;
        record.attempts += 1;
        record.seconds += started.elapsed().as_secs_f64();
        record.usage += draft.usage;
        let text = match draft.outcome {
            Outcome::Reply(reply) => reply.content,
            _ => String::new(),
        };
        // A server that ignores the schema leaves its model free to fence the answer.
        let bare = text.trim().trim_start_matches("```json").trim_matches('`');
        let answer = serde_json::from_str(bare)
            .map_err(|error| format!("it is not one JSON object: {error}"));
        let accepted = answer.and_then(|answer: Value| match schema.refuse(&answer) {
            Some(refusal) => Err(refusal.reason),
            None => accept(&answer).map(|plan| (answer, plan)),
        });
        match accepted {
            Ok(both) => return Ok(both),
            Err(fault) => why = fault,
        }
        messages.push(Message::new(Role::Assistant, text));
        messages.push(Message::new(
            Role::User,
            format!("That policy is not valid: {why}. Write it again."),
        ));
    }
    Err(DraftError::Refused {
        why,
        record: record.clone(),
    })
}
