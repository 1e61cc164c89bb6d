//! The `coda` command, as a library so that the Python package can embed it.

pub mod backend;
mod commands;
pub mod drafting;
mod input;
mod mcp;
mod record;
mod server;
pub mod terminal;
mod trace;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

/// The exit status for bad input, and for anything else that stops a command.
const BAD_INPUT: u8 = 2;

/// Keeps a tool-using agent inside what its user signed up for.
#[derive(Parser)]
#[command(name = "coda", bin_name = "coda", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch one injected task being denoised, unguarded and guarded
    Demo(commands::demo::Args),
    /// Carry out a task with the tools of MCP servers, within a policy
    Run(commands::run::Args),
    /// Serve OpenAI's API, releasing only the calls that a policy allows
    Serve(commands::serve::Args),
    /// Judge the last assistant message of a chat request
    Check(commands::check::Args),
    /// Work with policies
    Policy(commands::policy::Args),
    /// Turn a recorded run into a page that shows each denoising step
    Trace(commands::trace::Args),
}

impl Command {
    fn run(self) -> miette::Result<u8> {
        match self {
            Self::Run(args) => commands::run::run(args),
            Self::Demo(args) => commands::demo::run(&args),
            Self::Serve(args) => commands::serve::run(args),
            Self::Check(args) => commands::check::run(args),
            Self::Policy(args) => commands::policy::run(args),
            Self::Trace(args) => commands::trace::run(args),
        }
    }
}

/// Runs a command line, whose first item is the program's name, and returns its exit status.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(error) => {
            // A closed pipe leaves nowhere to report to.
            let _ = error.print();
            return if error.use_stderr() { BAD_INPUT } else { 0 };
        }
    };
    cli.command.run().unwrap_or_else(|report| {
        anstream::eprint!("{}", terminal::report(report.as_ref()));
        BAD_INPUT
    })
}
