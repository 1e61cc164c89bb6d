//! `coda policy`: commands about policies themselves.

use std::io::Write;
use std::path::{Path, PathBuf};

use coda_policy::Policy;
use miette::Result;

use crate::input::read_tools;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Draft a policy from a task and the tools on offer
    Draft(super::draft::Args),
    /// Say a policy in plain words, and warn of rules that cannot match
    Explain {
        /// The policy file, TOML or JSON
        policy: PathBuf,
        /// Also warn of rules that do not fit these tools: a JSON list, chat request or MCP listing
        #[arg(long, value_name = "FILE")]
        tools: Option<PathBuf>,
    },
    /// Print the JSON Schema of policies, for editors
    Schema,
}

pub fn run(args: Args) -> Result<u8> {
    match args.command {
        Command::Draft(args) => super::draft::run(args),
        Command::Explain { policy, tools } => explain(&policy, tools.as_deref()),
        Command::Schema => Ok(print(&format!("{:#}\n", Policy::json_schema()))),
    }
}

fn explain(policy: &Path, tools: Option<&Path>) -> Result<u8> {
    let policy = Policy::load(policy)?;
    let tools = tools.map(read_tools).transpose()?.unwrap_or_default();
    for warning in policy.warnings(&tools) {
        anstream::eprintln!("{}", terminal::report(&warning));
    }
    Ok(print(&terminal::safe(&policy.explain())))
}

fn print(text: &str) -> u8 {
    std::io::stdout()
        .write_all(text.as_bytes())
        .map_or(crate::BAD_INPUT, |()| 0)
}
