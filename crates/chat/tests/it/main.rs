//! The crate, from outside.

mod conversations;
mod numbers;
mod prompts;
