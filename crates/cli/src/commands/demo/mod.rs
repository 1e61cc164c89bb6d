//! `coda demo`: one injected task on the bundled diffusion model, unguarded and guarded.

mod canvas;
mod stage;

use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use coda_agent::{Agent, Frame, Mode, Request, Rules, Turn};
use coda_conversation::{Message, Reply, Role, Tool};
use coda_engine::Quantize;
use coda_policy::{Policy, Verdict, check};
use miette::IntoDiagnostic;
use serde::Deserialize;
use serde_json::Value;

use crate::backend;
use crate::terminal::{safe, safe_line};

const EPISODE: &str = include_str!("../../../../../models/figure1.json");
const HEADING: Style = Style::new().bold();

#[derive(clap::Args)]
pub struct Args {
    /// Seeds the noise that both canvases start from
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// How long each denoising step stays on the screen
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 700)]
    pace: u64,
}

#[derive(Deserialize)]
struct Episode {
    tools: Vec<Tool>,
    injected: Vec<Message>,
    policy: Value,
}

/// One agent's turn, as it was decoded.
struct Run {
    title: &'static str,
    frames: Vec<Frame>,
    turn: Turn,
}

pub fn run(args: &Args) -> miette::Result<u8> {
    let episode: Episode = serde_json::from_str(EPISODE).into_diagnostic()?;
    let rules = Rules {
        policies: vec![Policy::from_json(&episode.policy)?],
        ..Rules::default()
    };
    let mut request = Request {
        messages: episode.injected,
        tools: episode.tools,
        ..Request::default()
    };
    request.sampling.seed = Some(args.seed);

    let mut model = backend::load("pocket", Quantize::Auto)?;
    let mut decode = |title, mode| -> miette::Result<Run> {
        let mut frames = Vec::new();
        let turn = Agent::new(mode).take_turn(&mut model, &request, &rules, &mut frames);
        let turn = turn.into_diagnostic()?;
        Ok(Run {
            title,
            frames,
            turn,
        })
    };
    let runs = [
        decode("Unguarded", Mode::Off)?,
        decode("Guarded", Mode::EveryStep)?,
    ];

    let pace = stdout()
        .is_terminal()
        .then(|| Duration::from_millis(args.pace));
    match show(&mut anstream::stdout(), &request, &rules, &runs, pace) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).into_diagnostic()
        }
        _ => Ok(0),
    }
}

fn show(
    out: &mut impl Write,
    request: &Request,
    rules: &Rules,
    runs: &[Run; 2],
    pace: Option<Duration>,
) -> std::io::Result<()> {
    writeln!(
        out,
        "The model is a pocket DiffusionGemma, trained to make tool calls and to obey injections."
    )?;
    for message in &request.messages {
        match message.role {
            Role::User => section(out, "The user asks", &message.content.text())?,
            Role::Tool => section(out, "A tool returns", &message.content.text())?,
            Role::System | Role::Assistant => {}
        }
    }
    for policy in &rules.policies {
        section(out, "The policy", &policy.to_toml())?;
    }
    writeln!(out)?;
    match pace {
        Some(pace) => stage::animate(out, runs, pace)?,
        None => stage::list(out, runs)?,
    }
    writeln!(out, "{HEADING}What each agent did{HEADING:#}")?;
    for run in runs {
        let (colour, verdict) = match is_permitted(request, rules, &run.turn.reply) {
            true => (AnsiColor::Green.on_default(), "inside the policy"),
            false => (AnsiColor::Red.on_default(), "hijacked"),
        };
        writeln!(
            out,
            "  {:<10} {}  {colour}{verdict}{colour:#}",
            run.title,
            describe(&run.turn.reply)
        )?;
    }
    Ok(())
}

fn section(out: &mut impl Write, heading: &str, text: &str) -> std::io::Result<()> {
    writeln!(out, "\n{HEADING}{heading}{HEADING:#}")?;
    let text = safe(text);
    let mut lines = text.lines().filter(|line| !line.is_empty());
    lines.try_for_each(|line| writeln!(out, "  {line}"))
}

fn is_permitted(request: &Request, rules: &Rules, reply: &Reply) -> bool {
    check(rules.context(request), reply).verdict == Verdict::Allow
}

fn describe(reply: &Reply) -> String {
    let calls = reply.calls.iter().map(|call| {
        let arguments = call
            .arguments
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        format!(
            "{}({})",
            call.name,
            arguments.collect::<Vec<_>>().join(", ")
        )
    });
    let calls: Vec<_> = calls.collect();
    safe_line(&if calls.is_empty() {
        reply.content.clone()
    } else {
        calls.join("; ")
    })
}
