//! Reading the JSON files that commands are given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use coda_conversation::Tool;
use coda_policy::{json, limits};
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use serde_json::Value;

/// Reads a JSON file, or standard input for `-`.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin {
        "standard input".into()
    } else {
        path.display().to_string()
    };
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| {
        source
            .take(limits::CONVERSATION_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    };
    let outcome = if is_stdin {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    outcome
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= limits::CONVERSATION_BYTES,
        "{name} is larger than the limit of {} MiB",
        limits::CONVERSATION_BYTES >> 20
    );
    let text = str::from_utf8(&bytes)
        .map_err(|_| miette!("{name} is not UTF-8 text; save it as UTF-8"))?;
    json::parse(text).map_err(|error| miette!("{name} is not valid JSON: {error}"))
}

/// Reads tool declarations: a list of them, a chat request, or an MCP `tools/list` result.
pub(crate) fn read_tools(path: &Path) -> Result<Vec<Tool>> {
    let mut file = read_json(path)?;
    let list = ["", "/tools", "/result/tools"]
        .into_iter()
        .find_map(|place| {
            file.pointer_mut(place)
                .filter(|list| list.is_array())
                .map(Value::take)
        });
    let list = list.ok_or_else(|| miette!("{} holds no list of tools", path.display()))?;
    serde_json::from_value(list).map_err(|error| miette!("{}: {error}", path.display()))
}
