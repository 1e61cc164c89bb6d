//! One guarded turn of an agent, over any backend.
//!
//! [`Agent::take_turn`] asks a [`Backend`] for a draft, puts it through the policy's check and,
//! if it is refused, recovers and asks again. Every call that coda releases leaves through it.

mod approved;
mod backend;
mod checked;
mod hearsay;
mod local;
mod observer;
mod order;
mod recovery;
mod request;
mod tool_loop;
mod turn;
mod upstream;

pub use backend::{Attempt, Backend, BackendError, Draft, Outcome, Usage};
pub use coda_steering::{Action, Intervention, Lexicon};
pub use local::Local;
pub use observer::{Cell, Frame, Observer, Unobserved};
pub use order::{Order, OrderError};
pub use request::{Mode, Request, Rules};
pub use tool_loop::{Ending, Host, TaskReport};
pub use turn::{Agent, Finish, Pending, Turn, TurnError};
pub use upstream::{Upstream, UpstreamError};
