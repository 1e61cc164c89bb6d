//! From a job to a checked answer.

use std::sync::Arc;
use std::time::Instant;

use coda_agent::{Agent, Finish, Mode, Observer, Rules, Turn};
use coda_draft::{Record, Task, Turns};
use coda_policy::{Origins, Policy};
use serde_json::{Value, json};

use super::approvals::{Approvals, forget_redeemed};
use super::error::ApiError;
use super::hints::Hints;
use super::job::Job;
use super::metrics::Metrics;
use super::queue::{Queue, Ticket};
use super::{blocking, unix_time};
use crate::backend::Model;
use crate::drafting::Author;
use crate::record::Records;
use crate::terminal::safe_line;

/// Everything that requests share.
pub struct Service {
    pub agent: Agent,
    pub model: Model,
    /// The operator's, which apply to every request.
    pub policies: Vec<Policy>,
    /// Under `--policy auto`, what drafts each request's policy, and from which messages.
    pub drafting: Option<(Author, Turns)>,
    pub approvals: Approvals,
    pub queue: Queue,
    pub metrics: Metrics,
    pub records: Records,
    pub hints: Hints,
}

/// A finished turn, ready for either API to write out.
pub struct Answer {
    pub id: String,
    pub created: u64,
    pub model: String,
    pub turn: Turn,
    /// The reply was withheld, and the client would try to parse its text.
    pub is_refusal: bool,
    /// The reply's `coda` field.
    pub report: Value,
}

impl Service {
    /// Queues the job and runs it. Dropping the future cancels it.
    pub async fn answer(self: Arc<Self>, mut job: Job) -> Result<Answer, ApiError> {
        forget_redeemed(&mut job);
        self.require_policy(&job)?;
        let (mut ticket, _interest) = self.queue.enter(job.approve.is_empty()).await?;
        blocking(move || {
            let answer = self.run(&job, &mut ticket);
            answer.inspect_err(|error| self.failed(&job, error, &ticket))
        })
        .await
    }

    fn require_policy(&self, job: &Job) -> Result<(), ApiError> {
        let has_policy =
            job.policy.is_some() || !self.policies.is_empty() || self.drafting.is_some();
        if has_policy || job.request.tools.is_empty() || self.agent.mode() == Mode::Off {
            return Ok(());
        }
        Err(ApiError::field(
            "policy",
            "policy_required",
            "the request has tools but no policy; start the server with --policy FILE or \
             --policy auto, or send one in the request's `policy` field, such as {\"read\": [\"TOOL\"]}",
        ))
    }

    fn run(&self, job: &Job, ticket: &mut Ticket) -> Result<Answer, ApiError> {
        let started = Instant::now();
        let drafted = self.draft(job, ticket)?;
        let rules = self.gather_rules(job, drafted.as_ref().map(|(policy, _)| policy));
        let mut backend = self
            .model
            .backend()
            .for_client(job.model.as_deref(), &job.rest);
        let recording = self.records.of(&job.id);
        let recorded = recording.messages(&job.request.messages);
        recorded.map_err(unrecorded)?;
        let mut hold = None;
        let turn = if job.approve.is_empty() {
            let mut backend = recording.tape(&mut backend);
            self.agent
                .take_turn(&mut backend, &job.request, &rules, ticket)?
        } else {
            let (calls, mode, held) = self.approvals.redeem(job, &rules)?;
            hold = Some(held);
            let turn = self.agent.release_approved(calls, &job.request, &rules)?;
            if ticket.is_cancelled() {
                return Err(ApiError::shutting_down());
            }
            Turn { mode, ..turn }
        };
        let recorded = recording.turn(backend.name(), &rules, &turn);
        recorded.map_err(unrecorded)?;
        if let Some(hold) = hold {
            hold.spend();
        }
        let mut answer = Answer {
            id: job.id.clone(),
            created: unix_time(),
            model: backend.name().to_owned(),
            is_refusal: turn.withheld.is_some() && turn.finish == Finish::Stop && job.is_typed(),
            report: report(&rules, &turn, self.approvals.offer(job, &rules, &turn)),
            turn,
        };
        if let Some((policy, record)) = drafted {
            answer.report["drafted"] = json!({"policy": policy.to_json(), "selector": record});
        }
        self.metrics.count_turn(&answer.turn, started);
        self.hints.offer(&answer.turn);
        Ok(answer)
    }

    fn draft(
        &self,
        job: &Job,
        ticket: &mut Ticket,
    ) -> Result<Option<(Policy, Option<Record>)>, ApiError> {
        let is_needed = !job.request.tools.is_empty() && self.agent.mode() != Mode::Off;
        let Some((author, turns)) = self.drafting.as_ref().filter(|_| is_needed) else {
            return Ok(None);
        };
        let origins = Origins::new(&job.request.messages, self.agent.knowledge(&job.request));
        let task = Task::within(&origins, *turns);
        Ok(Some(author.draft(&task, &job.request.tools, ticket)?))
    }

    /// The one place where a request's policies come together.
    fn gather_rules(&self, job: &Job, drafted: Option<&Policy>) -> Rules {
        let mut rules = Rules {
            policies: self
                .policies
                .iter()
                .chain(&job.policy)
                .chain(drafted)
                .cloned()
                .collect(),
            vars: job.vars.clone(),
            approved: Vec::new(),
        };
        rules.approved = self.approvals.approved(&job.request.messages, &rules);
        rules
    }

    fn failed(&self, job: &Job, error: &ApiError, ticket: &Ticket) {
        let outcome = if ticket.is_cancelled() {
            "cancelled"
        } else {
            error.code
        };
        if let Err(cause) = self.records.of(&job.id).end(outcome) {
            unrecorded(cause);
        }
        if ticket.is_cancelled() {
            return self.metrics.count_outcome("cancelled");
        }
        self.metrics.count_outcome("error");
        if error.status.is_server_error() {
            anstream::eprintln!("error: {}", safe_line(&error.message));
        }
    }
}

/// Tells the operator why, and the client only that.
fn unrecorded(cause: miette::Report) -> ApiError {
    anstream::eprintln!("error: {}", safe_line(&format!("{cause:#}")));
    ApiError::internal("the reply was withheld, since the audit log or trace cannot be written")
}

fn report(rules: &Rules, turn: &Turn, pending: Vec<Value>) -> Value {
    let hashes: Vec<_> = rules.policies.iter().map(Policy::hash).collect();
    json!({
        "mode": turn.mode,
        "checked": match turn.mode {
            Mode::EveryStep | Mode::LastStep => "while-decoding",
            Mode::Retry => "afterwards",
            Mode::Off => "never",
        },
        "policy_hash": rules.hash(),
        "policies": hashes,
        "interventions": turn.interventions,
        "withheld": turn.withheld,
        "pending": pending,
        "attempts": turn.attempts,
        "passes": turn.usage.passes,
    })
}
