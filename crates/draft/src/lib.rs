//! Drafts a policy from the user's task, with or without a model.
//!
//! A [`Drafter`] reads the task and the tools' declarations by rule. A [`Selector`] asks a model.
//! Either way an argument is bound to what the user wrote, or to results that the operator's
//! [`Profile`] vouches for; what cannot be bound is put to the user, never left open.
//!
//! ```
//! use coda_conversation::Tool;
//! use coda_draft::{Drafter, Task};
//! use serde_json::json;
//!
//! let tools: Vec<Tool> = serde_json::from_value(json!([{
//!     "name": "send_email",
//!     "parameters": {"properties": {"to": {"type": "string"}, "body": {"type": "string"}}},
//! }]))?;
//! let task = Task::new("Thank mira@club.example for the seedlings, but not sam@other.test.");
//! let policy = Drafter::default().draft(&task, &tools)?;
//! assert_eq!(
//!     policy.to_json()["allow"]["send_email"]["args"]["to"],
//!     json!({"is": ["mira@club.example"], "kind": "email", "otherwise": "ask"}),
//! );
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A drafted policy is judged beside the operator's and never merged with it, so it can only narrow.

#![forbid(unsafe_code)]

mod binding;
mod drafter;
mod english;
mod extend;
mod matching;
mod plan;
mod profile;
mod request;
mod selector;
mod task;
mod tools;

pub use drafter::{DraftError, Drafter};
pub use profile::{Profile, ProfileError};
pub use selector::{Form, Mode, Record, Selected, Selection, Selector};
pub use task::{Task, Turns};
