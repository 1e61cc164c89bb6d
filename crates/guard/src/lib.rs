//! Projects a denoiser's proposal onto what a policy permits.
//!
//! A [`Guard`] is a [`coda_step::StepHook`]. After each pass it
//!
//! 1. reads the provisional reply and finds the first thing that the syntax, a schema or a policy
//!    rules out (`recogniser`);
//! 2. conditions the proposal there on the permitted values, jointly (`lattice`);
//! 3. moves or reopens what follows (`mend`);
//! 4. abandons the reply if that would launder a call: keep what an attacker chose, and swap only
//!    the part that the policy noticed (`guard`).
//!
//! It exists to keep the task alive. It is not what makes a call safe: `coda_policy`'s check
//! judges whatever comes out.

#![forbid(unsafe_code)]

mod correction;
mod fault;
mod guard;
mod lattice;
mod lexicon;
mod line;
mod mend;
mod recogniser;
mod report;
mod shape;
mod spelling;
mod trie;

pub use coda_policy::Passage;
pub use guard::{Enforcement, Guard, Mark, Projection, Terms};
pub use lexicon::Lexicon;
pub use report::{Action, Intervention, REMOVED, Withholding};
