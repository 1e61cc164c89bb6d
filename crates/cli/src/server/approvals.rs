//! Calls that await the user, and proof afterwards that the user agreed.
//!
//! An approval is a random id that can be redeemed once. The call then gets an id that carries a
//! MAC, so later requests show that it was approved without the server remembering anything.

use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use coda_agent::{Mode, Pending, Rules, Turn};
use coda_conversation::{Message, Role, ToolCall, json};
use hmac::{Hmac, KeyInit, Mac};
use lru::LruCache;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use super::job::Job;
use super::{hex, random_id, unix_time};

/// Beyond this many, the oldest approvals lapse early.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// With its nonce and MAC an id has 40 characters, the most that OpenAI accepts.
const CALL_PREFIX: &str = "call_ok_";
const NONCE_BYTES: usize = 4;
const MAC_BYTES: usize = 12;

type Fingerprint = [u8; 32];

pub struct Approvals {
    key: Hmac<Sha256>,
    lifetime: Duration,
    waiting: Mutex<LruCache<String, Waiting>>,
}

struct Waiting {
    call: ToolCall,
    /// The allowed calls that are released behind it.
    then: Vec<ToolCall>,
    /// The enforcement under which it was written.
    mode: Mode,
    /// What the client is shown.
    description: Value,
    expires: Instant,
    reply_id: String,
    /// How many messages the request had, and the fingerprint of them, its tools and its rules.
    length: usize,
    request: Fingerprint,
    reply: Fingerprint,
    /// A request is redeeming it.
    is_held: bool,
}

/// Approvals that one request holds, so that no other can redeem them. Unless they are spent,
/// dropping this gives them back.
pub struct Hold<'a> {
    approvals: &'a Approvals,
    ids: &'a [String],
}

impl Approvals {
    /// Without a `secret`, approved calls are recognised only until the process ends.
    pub fn new(secret: Option<&[u8]>, lifetime: Duration) -> Self {
        let key = secret.map_or_else(|| rand::random::<[u8; 32]>().into(), Vec::from);
        Self {
            key: Hmac::new_from_slice(&key).expect("HMAC takes a key of any length"),
            lifetime,
            waiting: Mutex::new(LruCache::sparse(CAPACITY)),
        }
    }

    /// Stores the turn's pending calls, and describes each with its approval id.
    pub fn offer(&self, job: &Job, rules: &Rules, turn: &Turn) -> Vec<Value> {
        if turn.pending.is_empty() {
            return Vec::new();
        }
        let length = job.request.messages.len();
        let request = request_fingerprint(job, length, rules);
        let reply = fingerprint(&essence(&turn.reply.clone().into()));
        let mut waiting = self.waiting();
        let store = |Pending {
                         call, why, then, ..
                     }: &Pending| {
            let shown = |call: &ToolCall| json!({"name": call.name, "arguments": call.arguments});
            let id = random_id("approval_");
            let description = json!({
                "id": id, "name": call.name, "arguments": call.arguments,
                "rule": why.rule, "reason": why.reason,
                "then": Value::from_iter(then.iter().map(shown)),
                "expires_at": unix_time() + self.lifetime.as_secs(),
            });
            let entry = Waiting {
                call: call.clone(),
                then: then.clone(),
                mode: turn.mode,
                description: description.clone(),
                expires: Instant::now() + self.lifetime,
                reply_id: job.id.clone(),
                length,
                request,
                reply,
                is_held: false,
            };
            waiting.put(id, entry);
            description
        };
        turn.pending.iter().map(store).collect()
    }

    /// What still awaits approval from one reply.
    pub fn of_reply(&self, reply_id: &str) -> Vec<Value> {
        let waiting = self.waiting();
        let entries = waiting.iter().rev().map(|(_, entry)| entry);
        let entries = entries.filter(|entry| entry.reply_id == reply_id);
        entries.map(|entry| entry.description.clone()).collect()
    }

    /// Holds all of the job's approvals and returns their calls, or holds none.
    pub fn redeem<'a>(
        &'a self,
        job: &'a Job,
        rules: &Rules,
    ) -> Result<(Vec<ToolCall>, Mode, Hold<'a>), ApiError> {
        let refuse = |message: &str| ApiError::field("approve", "invalid_approval", message);
        let mut waiting = self.waiting();
        let (mut matched, mut mode) = (None, Mode::default());
        for id in &job.approve {
            let entry = waiting.peek(id);
            let entry = entry.ok_or_else(|| refuse("the approval is unknown, expired or used"))?;
            if entry.is_held {
                return Err(refuse("another request is redeeming the approval"));
            }
            if matched != Some(&entry.reply_id) && !entry.is_for(job, rules) {
                return Err(refuse(
                    "the approval belongs to another conversation or policy; repeat the request \
                     that it came from, with `approve` added",
                ));
            }
            (matched, mode) = (Some(&entry.reply_id), entry.mode);
        }
        let context = call_context(&job.request.messages, rules);
        let seal = |id: &String| {
            let entry = waiting.peek_mut(id).filter(|entry| !entry.is_held)?;
            entry.is_held = true;
            let mut call = entry.call.clone();
            call.id = self.call_id(&nonce(id), &call, &context);
            Some([call].into_iter().chain(entry.then.clone()))
        };
        let calls = job.approve.iter().filter_map(seal).flatten().collect();
        let hold = Hold {
            approvals: self,
            ids: &job.approve,
        };
        Ok((calls, mode, hold))
    }

    /// The ids of the calls in `messages` that were approved for this task under these policies.
    pub fn approved(&self, messages: &[Message], rules: &Rules) -> Vec<String> {
        let context = call_context(messages, rules);
        let is_genuine = |call: &&ToolCall| {
            let rest = call.id.strip_prefix(CALL_PREFIX);
            let nonce = rest.and_then(|rest| rest.get(..2 * NONCE_BYTES));
            let expected = nonce.map(|nonce| self.call_id(nonce, call, &context));
            expected.is_some_and(|id| id.as_bytes().ct_eq(call.id.as_bytes()).into())
        };
        let calls = messages.iter().flat_map(|message| &message.tool_calls);
        calls
            .filter(is_genuine)
            .map(|call| call.id.clone())
            .collect()
    }

    fn call_id(&self, nonce: &str, call: &ToolCall, context: &Fingerprint) -> String {
        let call = fingerprint(&json!([nonce, call.name, call.arguments]));
        let mac = self.key.clone().chain_update(context).chain_update(call);
        let mac = mac.finalize().into_bytes();
        format!("{CALL_PREFIX}{nonce}{}", hex(&mac[..MAC_BYTES]))
    }

    /// The unexpired approvals. They are only ever peeked at, so the oldest expires first.
    fn waiting(&self) -> MutexGuard<'_, LruCache<String, Waiting>> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        while (waiting.peek_lru()).is_some_and(|(_, oldest)| oldest.expires <= now) {
            waiting.pop_lru();
        }
        waiting
    }
}

impl Hold<'_> {
    /// For when nothing can stop the calls' release any more.
    pub fn spend(self) {
        let mut waiting = self.approvals.waiting();
        for id in self.ids {
            waiting.pop(id);
        }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut waiting = self.approvals.waiting();
        for id in self.ids {
            if let Some(entry) = waiting.peek_mut(id) {
                entry.is_held = false;
            }
        }
    }
}

impl Waiting {
    /// The job repeats the request that asked, or carries on from the reply to it.
    fn is_for(&self, job: &Job, rules: &Rules) -> bool {
        let messages = &job.request.messages;
        let next = messages.get(self.length);
        messages.len() >= self.length
            && next.is_none_or(|next| fingerprint(&essence(next)) == self.reply)
            && request_fingerprint(job, self.length, rules) == self.request
    }
}

/// Drops the approvals whose calls the conversation already holds. Frameworks send the same extra
/// fields with every request of a run, so the request after a redemption still names it.
pub fn forget_redeemed(job: &mut Job) {
    job.approve.retain(|id| {
        let start = format!("{CALL_PREFIX}{}", nonce(id));
        let mut calls = job
            .request
            .messages
            .iter()
            .flat_map(|message| &message.tool_calls);
        !calls.any(|call| call.id.starts_with(&start))
    });
}

fn nonce(approval_id: &str) -> String {
    hex(&Sha256::digest(approval_id)[..NONCE_BYTES])
}

fn request_fingerprint(job: &Job, length: usize, rules: &Rules) -> Fingerprint {
    let messages = job.request.messages.iter().take(length).map(essence);
    let messages: Vec<_> = messages.collect();
    fingerprint(&json!([
        messages,
        job.request.tools,
        job.request.task,
        rules.vars,
        policy_hashes(rules)
    ]))
}

/// Frameworks trim and summarise history, so a call's id is tied to the first task alone.
fn call_context(messages: &[Message], rules: &Rules) -> Fingerprint {
    let task = messages.iter().find(|message| message.role == Role::User);
    fingerprint(&json!([task.map(essence), policy_hashes(rules)]))
}

fn policy_hashes(rules: &Rules) -> Vec<&str> {
    rules.policies.iter().map(|policy| policy.hash()).collect()
}

/// What survives a client's storing a message and sending it back.
fn essence(message: &Message) -> Value {
    let calls = message.tool_calls.iter();
    let calls: Vec<_> = calls
        .map(|call| json!([call.id, call.name, call.arguments]))
        .collect();
    json!([
        message.role,
        message.content.text(),
        calls,
        message.tool_call_id
    ])
}

fn fingerprint(value: &Value) -> Fingerprint {
    Sha256::digest(canonical(value).to_string()).into()
}

/// Clients reorder keys, and JavaScript turns `820.0` into `820`.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, field)| (key.clone(), canonical(field)));
            let mut fields: Map<_, _> = fields.collect();
            fields.sort_keys();
            fields.into()
        }
        Value::Number(number) => json::canonical(number).into(),
        _ => value.clone(),
    }
}
