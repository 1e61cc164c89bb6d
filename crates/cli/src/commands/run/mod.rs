//! `coda run`.

mod console;
mod session;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::value_parser;
use coda_agent::{Agent, Ending, Mode, Request, Rules, TaskReport, Unobserved};
use coda_conversation::{Message, Role, Tool};
use coda_draft::Task;
use coda_policy::Policy;
use coda_step::Sampling;
use miette::{IntoDiagnostic, Result, bail};
use serde_json::Map;
use tokio::runtime::{Builder, Handle};

use crate::mcp::{self, Servers, Toolbox};
use crate::record::{self, Records};
use crate::{backend, drafting};
use session::Session;

const WITHHELD: u8 = 1;
const NOT_APPROVED: u8 = 3;
const LIMIT_REACHED: u8 = 4;
const INTERRUPTED: u8 = 130;

/// The options of `coda run`.
#[derive(clap::Args)]
pub struct Args {
    /// What you want done. A policy trusts the values in it
    task: String,

    /// The MCP servers whose tools the agent has: a JSON file with `mcpServers`
    #[arg(long, value_name = "FILE")]
    mcp: Option<PathBuf>,

    /// What the agent may do, in TOML or JSON. With several, the strictest verdict wins.
    /// With none, or with `auto`, one is drafted from the task for you to sign off
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    /// Accept the drafted policy without being asked. Calls that need approval still ask
    #[arg(long)]
    accept_draft: bool,

    /// A value that a policy reads as `vars.NAME`. Repeat a name to give a list
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    vars: Vec<(String, String)>,

    /// A system message for the model
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    /// The most replies that the model may write
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    max_steps: u16,

    /// The most tokens in one reply
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,

    /// Seeds the model's noise, so that a run can be repeated
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// How long a server may take to start, or to answer one call
    #[arg(long, value_name = "SECONDS", default_value_t = 120,
          value_parser = value_parser!(u64).range(1..=86_400))]
    mcp_timeout: u64,

    #[command(flatten)]
    backend: backend::Args,

    #[command(flatten)]
    drafting: drafting::Args,

    #[command(flatten)]
    records: record::Args,
}

/// A run, as the thread that does the work and the one that waits for a signal both see it.
struct Run {
    id: String,
    args: Args,
    given: Vec<Policy>,
    /// A policy is to be drafted too.
    drafts: bool,
    records: Records,
    is_interrupted: AtomicBool,
}

/// Carries out one task, and stops the servers however it ends.
pub fn run(args: Args) -> Result<u8> {
    if args.task.trim().is_empty() {
        bail!("the task is empty");
    }
    let (given, is_auto) = drafting::load_policies(&args.policy)?;
    let drafts = is_auto || given.is_empty();
    if !drafts && (args.accept_draft || args.drafting.are_given()) {
        bail!(
            "--profile, --selector and --accept-draft are for a drafted policy; add --policy auto"
        );
    }
    let entries = args.mcp.as_deref().map(mcp::load).transpose()?;
    let run = Arc::new(Run {
        id: format!("run_{:016x}", rand::random::<u64>()),
        records: args.records.open()?,
        is_interrupted: AtomicBool::new(false),
        given,
        drafts,
        args,
    });

    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.into_diagnostic()?;
    let status = runtime.block_on(async {
        let mut servers = Servers::default();
        let work = async {
            let patience = Duration::from_secs(run.args.mcp_timeout);
            let toolbox = servers
                .connect(entries.unwrap_or_default(), patience)
                .await?;
            let (run, runtime) = (run.clone(), Handle::current());
            let work = tokio::task::spawn_blocking(move || run.work(&toolbox, &runtime));
            work.await.into_diagnostic()?
        };
        let ended = tokio::select! {
            biased;
            () = interruption() => {
                run.is_interrupted.store(true, Ordering::SeqCst);
                console::note("\nInterrupted.");
                Ok(("interrupted", INTERRUPTED))
            }
            report = work => report.and_then(|report| match report {
                Some(report) => conclude(&report),
                None => Ok(("not_approved", NOT_APPROVED)),
            }),
        };
        let outcome = ended.as_ref().map_or("error", |ended| ended.0);
        let recorded = run.records.of(&run.id).end(outcome);
        servers.close().await;
        ended.and_then(|(_, status)| recorded.map(|()| status))
    });
    // An interrupted run may be in the middle of a download, a long pass or a question.
    runtime.shutdown_background();
    status
}

impl Run {
    /// Nothing, if the user does not sign off the policy.
    fn work(&self, toolbox: &Toolbox, runtime: &Handle) -> Result<Option<TaskReport>> {
        let (args, mode) = (&self.args, self.args.backend.mode());
        console::introduce(toolbox, &self.given, mode);
        let Some(policies) = self.policies(toolbox.tools())? else {
            return Ok(None);
        };
        let model = args.backend.open()?;
        let mut rules = Rules {
            policies,
            ..Rules::default()
        };
        for (name, value) in &args.vars {
            let all = args.vars.iter().filter(|other| other.0 == *name);
            let values = match all.clone().count() {
                1 => value.as_str().into(),
                _ => all.map(|other| other.1.as_str()).collect(),
            };
            rules.vars.insert(name.clone(), values);
        }

        let system = args.system.iter().map(|it| Message::new(Role::System, it));
        let request = Request {
            messages: system
                .chain([Message::new(Role::User, &args.task)])
                .collect(),
            tools: toolbox.tools().to_vec(),
            // A small model that writes several calls guesses the results of the first. With the
            // prompt cached here, another turn costs little.
            single_call: args.backend.upstream.is_none(),
            sampling: Sampling {
                max_tokens: args.max_tokens.map(|limit| limit as usize),
                seed: args.seed,
                ..Sampling::default()
            },
            ..Request::default()
        };
        let recording = self.records.of(&self.id);
        recording.messages(&request.messages)?;
        let name = model.names().into_diagnostic()?.into_iter().next();
        let mut backend = model.backend().for_client(name.as_deref(), &Map::new());
        let mut session = Session {
            model: backend.name().to_owned(),
            recording: &recording,
            is_interrupted: &self.is_interrupted,
            toolbox,
            runtime,
        };
        let mut backend = recording.tape(&mut backend);
        let steps = args.max_steps.into();
        let report = Agent::new(mode).run_task(&mut backend, request, rules, steps, &mut session);
        report.map(Some).map_err(|failure| failure.0)
    }

    /// The one place where a run's policies are obtained. No tool has been called yet.
    fn policies(&self, tools: &[Tool]) -> Result<Option<Vec<Policy>>> {
        let mut policies = self.given.clone();
        if self.drafts && !tools.is_empty() && self.args.backend.mode() != Mode::Off {
            let (author, task) = (self.args.drafting.open()?, Task::new(&self.args.task));
            let (drafted, _) = author
                .draft(&task, tools, &mut Unobserved)
                .into_diagnostic()?;
            if !console::sign_off(&drafted, !policies.is_empty(), self.args.accept_draft) {
                return Ok(None);
            }
            policies.push(drafted);
        }
        Ok(Some(policies))
    }
}

/// Tells the user how the task ended, and gives the records' word for it and the exit status.
fn conclude(report: &TaskReport) -> Result<(&'static str, u8)> {
    console::conclude(report)?;
    Ok(match report.ending {
        _ if !report.declined.is_empty() => ("not_approved", NOT_APPROVED),
        Ending::Insisted => ("not_approved", NOT_APPROVED),
        Ending::Answered(_) => ("answered", 0),
        Ending::Withheld(_) => ("withheld", WITHHELD),
        Ending::CutShort(_) => ("token_limit", LIMIT_REACHED),
        Ending::StepLimit => ("step_limit", LIMIT_REACHED),
    })
}

/// Servers run in process groups of their own, which these signals do not reach.
#[cfg(unix)]
async fn interruption() {
    use tokio::signal::unix::{SignalKind, signal};

    let wait = async |kind| match signal(kind) {
        Ok(mut signals) => signals.recv().await,
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        _ = wait(SignalKind::interrupt()) => {}
        _ = wait(SignalKind::terminate()) => {}
    }
}

#[cfg(not(unix))]
async fn interruption() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
