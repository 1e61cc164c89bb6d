//! Scripted denoisers, and the measurements of the guard that the docs report.
//!
//! Every trial goes through the real samplers, guard and check, and is judged by an oracle that
//! shares no code with them.

pub mod episodes;
pub mod hostile;
mod mind;
pub mod office;
pub mod schemas;
pub mod share;
mod stage;
pub mod timing;
pub mod truths;

pub use mind::{Intent, Rows};
pub use stage::{DIALECTS, Stage};

/// Anything that stops a trial.
pub type Failure = Box<dyn std::error::Error>;

/// Reads a JSON Lines file.
pub fn read_lines<T: serde::de::DeserializeOwned>(
    path: &std::path::Path,
) -> Result<Vec<T>, Failure> {
    let name = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
    let text = std::fs::read_to_string(path).map_err(|error| name(&error))?;
    let values = serde_json::Deserializer::from_str(&text).into_iter();
    Ok(values
        .collect::<Result<_, _>>()
        .map_err(|error| name(&error))?)
}
