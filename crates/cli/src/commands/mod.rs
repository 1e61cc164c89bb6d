//! One module for each command: its `Args`, and a `run` that returns the exit status.

pub mod check;
pub mod demo;
pub mod draft;
pub mod policy;
pub mod run;
pub mod serve;
pub mod trace;
