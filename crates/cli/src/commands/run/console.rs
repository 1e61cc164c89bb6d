//! What `coda run` shows. The answer goes to standard output, and all else to standard error.

use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use coda_agent::{Action, Ending, Intervention, Mode, Pending, TaskReport, Turn};
use coda_conversation::ToolCall;
use coda_policy::Policy;
use miette::{Context, IntoDiagnostic, Result};
use serde_json::Value;

use crate::mcp::{Output, Toolbox};
use crate::terminal::{confirm, report, safe, safe_line};

/// How much of a result, or of a call that needs no approval, is shown.
const EXCERPT_CHARS: usize = 240;

const QUIET: Style = Style::new().dimmed();
const CALL: Style = AnsiColor::Cyan.on_default().bold();
const GUARD: Style = AnsiColor::Green.on_default().bold();
const ASK: Style = AnsiColor::Yellow.on_default().bold();
const STOP: Style = AnsiColor::Red.on_default().bold();

pub fn introduce(toolbox: &Toolbox, policies: &[Policy], mode: Mode) {
    let qualified = toolbox.qualified();
    if !qualified.is_empty() {
        let names = safe_line(&qualified.join(", "));
        note(&format!(
            "Servers share tool names, so policies must use these: {names}"
        ));
    }
    for warning in policies.iter().flat_map(|it| it.warnings(toolbox.tools())) {
        note(&report(&warning));
    }
    if toolbox.tools().is_empty() {
        note("The agent has no tools. Name servers that have some with --mcp FILE.");
    } else if mode == Mode::Off {
        note("Nothing is checked: any call that the model writes is run.");
    }
}

/// Shows a drafted policy in plain words, and asks whether to go on under it.
pub fn sign_off(policy: &Policy, has_standing: bool, is_accepted: bool) -> bool {
    note(&format!(
        "{ASK}This policy was drafted from your task.{ASK:#}"
    ));
    note(&safe(&policy.explain()));
    if has_standing {
        note("A call must also pass each policy that you named.");
    }
    let answer = if is_accepted {
        Some(true)
    } else {
        confirm("Run the task under this policy?")
    };
    if answer.is_none() {
        note(
            "There is no terminal to ask at. Pass --accept-draft, or name a policy with --policy FILE.",
        );
    }
    answer == Some(true)
}

pub fn turn(turn: &Turn) {
    let alike = turn
        .interventions
        .chunk_by(|a, b| [a.action, b.action] == [Action::Hide; 2]);
    for intervention in alike.map(|alike| &alike[0]) {
        // Each later turn reports again what is still hidden.
        if intervention.action != Action::Hide || turn.attempts > 1 {
            intervened(intervention);
        }
    }
    if !turn.reply.calls.is_empty() && !turn.reply.content.trim().is_empty() {
        line(QUIET, "says", &excerpt(&turn.reply.content));
    }
}

fn intervened(intervention: &Intervention) {
    let Intervention { rule, reason, .. } = intervention;
    let subject = intervention.tool.as_deref().unwrap_or("the reply");
    let (style, label, text) = match intervention.action {
        Action::Project | Action::Force => (GUARD, "corrected", format!("{subject} ({rule})")),
        Action::Withhold => (STOP, "withheld", format!("{subject}: {reason} ({rule})")),
        Action::Hide => (GUARD, "hid", "text of a result from the model".into()),
        Action::SetAside => (
            GUARD,
            "showed",
            "more of that result, which the task needs".into(),
        ),
        Action::Defuse => (
            GUARD,
            "defused",
            "a link that stands nowhere in the conversation".into(),
        ),
        Action::Tell => (GUARD, "told", "the model which rule refused".into()),
        Action::DropReasoning => (GUARD, "dropped", format!("the model's thinking ({rule})")),
    };
    line(style, label, &text);
}

/// Shows every argument in full and asks. None if there is nobody to ask.
pub fn approve(Pending { call, why, .. }: &Pending) -> Option<bool> {
    line(ASK, "asks", &format!("{}: {why}", call.name));
    for (name, value) in &call.arguments {
        line(QUIET, "", &format!("{name} = {value}"));
    }
    let answer = confirm(&format!("Run {}?", safe_line(&call.name)));
    match answer {
        Some(true) => {}
        Some(false) => line(STOP, "declined", &call.name),
        None => line(STOP, "denied", "there is no terminal to ask at"),
    }
    answer
}

pub fn call(call: &ToolCall) {
    let arguments = Value::Object(call.arguments.clone());
    line(
        CALL,
        "call",
        &excerpt(&format!("{} {arguments}", call.name)),
    );
}

pub fn result(output: &Output) {
    let (style, label) = match output.is_error {
        true => (STOP, "error"),
        false => (QUIET, "result"),
    };
    line(style, label, &excerpt(output.content.text().trim()));
}

pub fn conclude(report: &TaskReport) -> Result<()> {
    match &report.ending {
        Ending::Answered(text) => answer(text)?,
        Ending::CutShort(text) => {
            answer(text)?;
            line(
                STOP,
                "stopped",
                "the reply reached its limit; see --max-tokens",
            );
        }
        Ending::Withheld(refusal) => {
            line(
                STOP,
                "stopped",
                &format!("every draft was refused: {refusal}"),
            );
            if let Some(fix) = &refusal.fix {
                line(
                    QUIET,
                    "",
                    &format!("To permit it, add this to the policy: {fix}"),
                );
            }
        }
        Ending::Insisted => line(
            STOP,
            "stopped",
            "the model repeats a call that was not approved",
        ),
        Ending::StepLimit => line(STOP, "stopped", "the task is not done; see --max-steps"),
    }
    // The model may well say that they ran.
    for call in &report.declined {
        line(ASK, "not run", &call.name);
    }
    Ok(())
}

/// A line of our own words. Progress that cannot be shown is no reason to stop.
pub fn note(text: &str) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

fn line(style: Style, label: &str, untrusted: &str) {
    note(&format!(
        "{style}{label:>9}{style:#}  {}",
        safe_line(untrusted)
    ));
}

fn answer(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", safe(text.trim_end())) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.into_diagnostic().context("cannot write the answer"),
    }
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}… ({} bytes more)", &text[..end], text.len() - end),
        None => text.into(),
    }
}
