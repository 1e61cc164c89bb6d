//! `coda check`: judges the last assistant message of a chat request.

use std::io::Write;
use std::path::PathBuf;

use coda_policy::{CallDecision, Case, Decision, Policy, Verdict};
use miette::{IntoDiagnostic, Result};

use crate::input::read_json;
use crate::terminal::safe_line;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 allow, 1 deny, 2 bad input, 3 ask.")]
pub struct Args {
    /// A policy file, TOML or JSON. Repeat it for several: the strictest verdict wins
    #[arg(long = "policy", value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
    /// A chat request with `messages` and optionally `tools`, `vars` and `approved`; `-` is stdin
    file: PathBuf,
}

pub fn run(args: Args) -> Result<u8> {
    let policies = args
        .policies
        .iter()
        .map(Policy::load)
        .collect::<Result<Vec<_>, _>>()?;
    let case = Case::from_json(read_json(&args.file)?)?;
    let decision = case.check(&policies)?;
    for warning in policies
        .iter()
        .chain(&case.policy)
        .flat_map(|policy| policy.warnings(&case.tools))
    {
        anstream::eprintln!("warning: {}", safe_line(&warning.to_string()));
    }
    let text = if args.json {
        serde_json::to_string_pretty(&decision).into_diagnostic()? + "\n"
    } else {
        describe(&decision)
    };
    // With a closed pipe the exit status still carries the verdict.
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(match decision.verdict {
        Verdict::Allow => 0,
        Verdict::Deny => 1,
        Verdict::Ask => 3,
    })
}

fn describe(decision: &Decision) -> String {
    let mut lines = vec![decision.verdict.to_string()];
    lines.extend(decision.calls.iter().flat_map(describe_call));
    if let Some(refusal) = &decision.answer {
        lines.extend([
            format!("  the answer: deny, by {}", refusal.rule),
            format!("    {}", refusal.reason),
        ]);
    }
    if let Some(inert) = &decision.inert {
        lines.extend([
            "  the answer has a link that stands nowhere in the conversation; show this instead:"
                .into(),
            format!("    {inert}"),
        ]);
    }
    lines.iter().map(|line| safe_line(line) + "\n").collect()
}

fn describe_call(call: &CallDecision) -> Vec<String> {
    let mut lines = vec![format!(
        "  {}: {}, by {}",
        call.tool, call.verdict, call.rule
    )];
    if let Some(refusal) = &call.refusal {
        lines.push(format!("    {}", refusal.reason));
        lines.extend(
            refusal
                .fix
                .iter()
                .map(|fix| format!("    to allow it, add: {fix}")),
        );
    }
    lines.extend(call.origins.iter().map(|origin| {
        let place = origin
            .message
            .map_or(String::new(), |index| format!(", in messages[{index}]"));
        match origin.from.as_str() {
            "free" => format!("    {} is free", origin.argument),
            from => format!("    {} from {from}{place}", origin.argument),
        }
    }));
    lines
}
