//! `coda policy draft`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use coda_agent::Unobserved;
use coda_draft::{Record, Selection, Task};
use miette::{IntoDiagnostic, Result, ensure, miette};

use crate::input::{read_json, read_tools};
use crate::{drafting, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// What the user asks for
    #[arg(allow_hyphen_values = true)]
    task: String,

    /// The tools on offer: a JSON list, chat request or MCP listing; `-` is standard input
    #[arg(long, value_name = "FILE")]
    tools: PathBuf,

    /// A later turn of the user's, which extends the policy; may be repeated
    #[arg(long, value_name = "TEXT")]
    then: Vec<String>,

    /// Start from a policy in the paper's form: JSON with `modes` and `allowed_tools`
    #[arg(long, value_name = "FILE", conflicts_with = "selector")]
    selection: Option<PathBuf>,

    /// Print JSON, not TOML
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    drafting: drafting::Args,
}

pub fn run(args: Args) -> Result<u8> {
    ensure!(!args.task.trim().is_empty(), "the task is empty");
    let tools = read_tools(&args.tools)?;
    let task = args.then.into_iter().fold(Task::new(args.task), Task::then);
    let (policy, record) = match &args.selection {
        Some(path) => {
            let adopted = args
                .drafting
                .drafter()?
                .adopt(&read_selection(path)?, &task, &tools);
            adopted.map(|policy| (policy, None))
        }
        None => args.drafting.open()?.draft(&task, &tools, &mut Unobserved),
    }
    .into_diagnostic()?;
    if let Some(record) = record {
        anstream::eprintln!("{}", cost(&record));
    }
    let text = if args.json {
        format!("{:#}\n", policy.to_json())
    } else {
        policy.to_toml()
    };
    let mut out = std::io::stdout();
    // Escaping would change the values in a file.
    let text = if out.is_terminal() {
        terminal::safe(&text)
    } else {
        text
    };
    out.write_all(text.as_bytes()).into_diagnostic()?;
    Ok(0)
}

fn read_selection(path: &Path) -> Result<Selection> {
    serde_json::from_value(read_json(path)?).map_err(|error| miette!("{}: {error}", path.display()))
}

fn cost(record: &Record) -> String {
    let Record {
        attempts,
        seconds,
        usage,
        ..
    } = record;
    format!(
        "selector: {attempts} request(s), {seconds:.2} s, {} prompt tokens ({} cached), {} written",
        usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens,
    )
}
