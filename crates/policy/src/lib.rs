//! The policy language and the check that judges every call.
//!
//! A [`Policy`] says which tools an agent may call, and with which values. [`check`] judges one
//! reply; a [`Judge`] prepares a conversation once and answers many questions about it.
//!
//! ```
//! use coda_conversation::{Message, Reply, Role, ToolCall};
//! use coda_policy::{Context, Policy, Verdict, check};
//! use serde_json::{Map, json};
//!
//! let policies = [Policy::from_toml(
//!     r#"allow.send_email = { free = ["body"], args.to = { from = "task", kind = "email" } }"#,
//! )?];
//! let context = Context {
//!     policies: &policies,
//!     tools: &[],
//!     messages: &[Message::new(Role::User, "Thank mira@club.example for me.")],
//!     vars: &Map::new(),
//!     approved: &[],
//! };
//! let mail = |to: &str| Reply {
//!     calls: vec![ToolCall {
//!         name: "send_email".into(),
//!         arguments: Map::from_iter([("to".into(), json!(to))]),
//!         ..ToolCall::default()
//!     }],
//!     ..Reply::default()
//! };
//! assert_eq!(check(context, &mail("mira@CLUB.example")).verdict, Verdict::Allow);
//! assert_eq!(check(context, &mail("Mira <sam@other.test>")).verdict, Verdict::Deny);
//! # Ok::<(), coda_policy::PolicyError>(())
//! ```
//!
//! # Untrusted input
//!
//! Tool results and the reply are hostile. Any error denies, the work is bounded by [`limits`], and
//! no reason quotes a refused value.

#![forbid(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::todo,
    clippy::unimplemented,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod case;
mod decision;
mod evidence;
mod glob;
mod judge;
mod kind;
mod language;
pub mod limits;
mod mark;
mod matcher;
mod origin;
mod pattern;
mod result;
mod rules;
mod schema;
mod text;

pub use case::Case;
pub use coda_conversation::json;
pub use decision::{CallDecision, Decision, Origin, Refusal, Verdict};
pub use judge::{Choices, Context, Judge, JudgeError, check};
pub use kind::{Found, Kind};
pub use language::{Policy, PolicyError};
pub use mark::{Cut, Extent, Mark, Refused, Scalar, Suspicion};
pub use origin::{Knowledge, Origins, Passage, Provenance};
pub use schema::{Schema, url_argument};
