//! The crate, from outside.

mod prompts;
