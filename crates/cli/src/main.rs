//! The `coda` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    coda::run(std::env::args_os()).into()
}
