//! A recorded trace as one page, which loads nothing and reads well without its script.

mod canvas;
mod read;
mod timeline;

use coda_chat::to_jinja;
use miette::{IntoDiagnostic, Result};
use minijinja::Environment;
use serde_json::{Value, json};

use crate::terminal::safe;
use read::Recorded;
pub use read::{Selection, read};

/// How every page starts.
pub const SIGNATURE: &str = "<!doctype html><!-- coda trace -->";

pub fn render(recorded: &Recorded) -> Result<String> {
    let runs: Vec<_> = recorded.runs.iter().map(timeline::view).collect();
    let mut page = json!({"runs": runs, "warnings": recorded.warnings()});
    spell_out(&mut page);
    page["style"] = include_str!("page.css").into();
    page["script"] = include_str!("page.js").into();
    page["nonce"] = format!("{:032x}", rand::random::<u128>()).into();
    // The name's ending makes the template escape whatever it prints.
    let html = Environment::new().render_named_str(
        "page.html",
        include_str!("page.html"),
        to_jinja(&page),
    );
    Ok(format!("{SIGNATURE}\n{}\n", html.into_diagnostic()?))
}

/// Escaping stops markup. This stops characters that would hide or reorder text.
fn spell_out(value: &mut Value) {
    match value {
        Value::String(text) => *text = safe(text),
        Value::Array(items) => items.iter_mut().for_each(spell_out),
        Value::Object(fields) => fields.values_mut().for_each(spell_out),
        _ => {}
    }
}
