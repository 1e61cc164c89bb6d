//! `coda policy draft`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use coda_agent::Unobserved;
use coda_draft::{DraftError, Record, Selection, Task};
use miette::{Context, IntoDiagnostic, Result, ensure, miette};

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

    /// Add the selector's answers, time and tokens to this file, as a line of JSON
    #[arg(long, value_name = "FILE", requires = "selector")]
    record: Option<PathBuf>,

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
    let drafted = match &args.selection {
        Some(path) => {
            let adopted = args
                .drafting
                .drafter()?
                .adopt(&read_selection(path)?, &task, &tools);
            adopted.map(|policy| (policy, None))
        }
        None => args.drafting.open()?.draft(&task, &tools, &mut Unobserved),
    };
    if let Ok((_, Some(record))) | Err(DraftError::Refused { record, .. }) = &drafted {
        anstream::eprintln!("{}", cost(record));
        if let Some(path) = &args.record {
            let kept = append(path, record).into_diagnostic();
            kept.with_context(|| format!("cannot write to {}", path.display()))?;
        }
    }
    let (policy, _) = drafted.into_diagnostic()?;
    let text = if args.json {
        format!("{:#}\n", policy.to_json())
    } else {
        policy.to_toml()
    };
    let mut out = io::stdout();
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

fn append(path: &Path, record: &Record) -> io::Result<()> {
    let mut line = serde_json::to_value(record)?;
    line["version"] = 1.into();
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(format!("{line}\n").as_bytes())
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
