//! `coda_guard.draft_policy`.

use std::error::Error;
use std::path::PathBuf;

use coda::drafting::Args;
use coda_agent::Unobserved;
use coda_conversation::Tool;
use coda_draft::Task;
use pyo3::prelude::*;

use crate::convert::{bad_input, causes, from_python};
use crate::policy::Policy;

/// Drafts a policy from what the user typed, as `coda policy draft` does.
///
/// `task` is a string, or a list of the user's turns: never a tool's output. `profile` is a path or
/// a list of paths. `selector`, the URL of an OpenAI-compatible server or a model to run here, has
/// a model choose the tools, or with `selector_writes` write the whole policy.
#[pyfunction]
#[pyo3(signature = (
    task, tools, *, profile=None, selector=None, selector_model=None, selector_writes=false
))]
pub fn draft_policy(
    task: &Bound<'_, PyAny>,
    tools: &Bound<'_, PyAny>,
    profile: Option<&Bound<'_, PyAny>>,
    selector: Option<String>,
    selector_model: Option<String>,
    selector_writes: bool,
) -> PyResult<Policy> {
    let turns: Vec<String> = task
        .extract()
        .map(|one| vec![one])
        .or_else(|_| task.extract())?;
    if turns.iter().all(|turn| turn.trim().is_empty()) {
        return Err(bad_input("the task is empty"));
    }
    if selector.is_none() && (selector_model.is_some() || selector_writes) {
        return Err(bad_input(
            "`selector_model` and `selector_writes` need a `selector`",
        ));
    }
    let paths = |given: &Bound<'_, PyAny>| {
        let one = given.extract::<PathBuf>();
        one.map(|path| vec![path]).or_else(|_| given.extract())
    };
    let options = Args {
        profile: profile.map(paths).transpose()?.unwrap_or_default(),
        selector,
        selector_model,
        selector_writes,
    };
    let tools: Vec<Tool> = from_python(tools, "tools")?;
    task.py().detach(|| {
        let author = options.open().map_err(|error| explain(error.as_ref()))?;
        let task = turns.into_iter().fold(Task::default(), Task::then);
        let drafted = author.draft(&task, &tools, &mut Unobserved);
        Ok(Policy(drafted.map_err(|error| explain(&error))?.0))
    })
}

/// A `ValueError` that gives each cause in turn.
fn explain(error: &(dyn Error + 'static)) -> PyErr {
    bad_input(causes(error))
}
