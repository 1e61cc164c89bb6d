//! Drafting by rule.

use std::collections::HashSet;

use coda_agent::BackendError;
use coda_conversation::Tool;
use coda_policy::{Policy, PolicyError};
use serde_json::{Value, json};

use crate::extend::extend;
use crate::plan::{Plan, plan};
use crate::request::Request;
use crate::tools::Ability;
use crate::{Profile, Selection, Task};

/// Bytes in all the turns of a task.
const TASK_BYTES: usize = 4 << 20;
/// The order in which a policy's parts are written.
const PARTS: [&str; 9] = [
    "version",
    "task",
    "read",
    "otherwise",
    "links",
    "entities",
    "source",
    "allow",
    "flow",
];

/// Drafts policies with no model.
#[derive(Debug, Clone, Default)]
pub struct Drafter {
    profile: Profile,
}

/// Why there is no policy. Nothing may be called then.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DraftError {
    /// The task is past the limit.
    #[error("the task is larger than the limit of {} MiB", TASK_BYTES >> 20)]
    TooLong,
    /// A rule for one would cover the other.
    #[error("two tools are named {0:?}")]
    DuplicateTool(String),
    /// The profile was written for another version of the tool, or has a slip.
    #[error(
        "the profile describes the argument {argument:?} of {tool:?}, which has no such argument"
    )]
    UnknownArgument {
        /// The tool.
        tool: String,
        /// The argument that it lacks.
        argument: String,
    },
    /// The policy language cannot hold the draft.
    #[error("these tools cannot be given a policy")]
    Unwritable(#[from] PolicyError),
    /// A selection does not fit the tools, or contradicts itself.
    #[error("the selection is not valid: {0}")]
    BadSelection(String),
    /// None of the selector's answers was valid.
    #[error("the selector gave no valid answer in {} tries; of the last: {why}", .record.attempts)]
    Refused {
        /// What was wrong with the last one.
        why: String,
        /// What the tries cost.
        record: crate::Record,
    },
    /// The selector's model failed.
    #[error("the selector failed")]
    Backend(#[from] BackendError),
    /// The observer lost interest.
    #[error("drafting was cancelled")]
    Cancelled,
}

impl Drafter {
    /// A drafter that goes by `profile` wherever it has something to say.
    pub fn new(profile: Profile) -> Self {
        Self { profile }
    }

    /// The policy for `task`. The same task and tools always give the same policy.
    pub fn draft(&self, task: &Task, tools: &[Tool]) -> Result<Policy, DraftError> {
        self.by_turn(task, tools, |_, request, tools| {
            Ok(plan(request, tools, &self.profile, None))
        })
    }

    /// The policy that a selection in the paper's form stands for. Its arguments are bound as in
    /// [`Self::draft`], whatever its modes say.
    pub fn adopt(
        &self,
        selection: &Selection,
        task: &Task,
        tools: &[Tool],
    ) -> Result<Policy, DraftError> {
        self.by_turn(task, tools, |_, request, tools| {
            selection
                .validate(tools)
                .map_err(DraftError::BadSelection)?;
            Ok(plan(request, tools, &self.profile, Some(selection)))
        })
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Plans each turn from its own text, and puts the plans together.
    pub(crate) fn by_turn(
        &self,
        task: &Task,
        tools: &[Tool],
        mut plan: impl FnMut(&str, &Request, &[Ability<'_>]) -> Result<Plan, DraftError>,
    ) -> Result<Policy, DraftError> {
        if task.turns().iter().map(String::len).sum::<usize>() > TASK_BYTES {
            return Err(DraftError::TooLong);
        }
        let mut names = HashSet::new();
        if let Some(twin) = tools.iter().find(|tool| !names.insert(&tool.name)) {
            return Err(DraftError::DuplicateTool(twin.name.clone()));
        }
        // A name that a policy would read as a glob stays out of it.
        let nameable = tools.iter().filter(|tool| {
            !tool.name.contains(['*', '?', ',', '{', '[']) && tool.name.trim() == tool.name
        });
        let tools: Vec<Ability<'_>> = nameable
            .map(|tool| Ability::of(tool, &self.profile))
            .collect::<Result<_, _>>()?;
        let mut tree: Option<Value> = None;
        for text in task.turns() {
            let request = Request::read(text);
            let later = plan(text, &request, &tools)?;
            match &mut tree {
                Some(earlier) => extend(earlier, later, &request, &tools, &self.profile),
                None => tree = Some(later.tree),
            }
        }
        let tree = tree.unwrap_or_else(|| json!({"version": 1}));
        let is_said = |part: &Value| !part.is_null() && *part != json!([]) && *part != json!({});
        let parts = PARTS
            .into_iter()
            .filter(|key| is_said(&tree[key]))
            .map(|key| (key, tree[key].clone()));
        Ok(Policy::from_json(&parts.collect())?)
    }
}
