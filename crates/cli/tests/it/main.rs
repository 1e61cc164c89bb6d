//! The `coda` binary, from outside.

mod demo;
