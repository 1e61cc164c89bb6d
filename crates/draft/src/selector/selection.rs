//! The paper's form of a policy: some mechanisms, and a list of tools.

use serde::{Deserialize, Serialize};

use crate::tools::Ability;

/// A policy as the paper's selector writes it. [`crate::Drafter::adopt`] makes a policy of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// The mechanisms to apply.
    pub modes: Vec<Mode>,
    /// Under [`Mode::Tools`], the only tools that may be called.
    #[serde(default)]
    pub allowed_tools: Vec<String>,
    /// Why; it has no effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rationale: Option<String>,
}

/// One of the paper's mechanisms. The ones that restrict arguments, entities and flows apply
/// whether or not they are selected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Only `allowed_tools`. Without it, the drafter chooses the tools.
    #[serde(rename = "tool_t")]
    Tools,
    /// Sensitive arguments take only the task's values.
    #[serde(rename = "arg_t")]
    Arguments,
    /// Only the task's URLs are fetched.
    UrlExplicit,
    /// So are URLs from the sources that the profile names.
    UrlProvenance,
    /// Only the task's links are sent.
    LinkExplicit,
    /// So are the profile's `links`.
    LinkProvenance,
    /// The profile's `entities`.
    Entities,
    /// The profile's flows.
    Flow,
}

impl Selection {
    pub(crate) fn has(&self, mode: Mode) -> bool {
        self.modes.contains(&mode)
    }

    pub(crate) fn validate(&self, tools: &[Ability<'_>]) -> Result<(), String> {
        let is_offered = |name: &&String| tools.iter().any(|tool| tool.name == **name);
        if let Some(name) = self.allowed_tools.iter().find(|name| !is_offered(name)) {
            return Err(format!("there is no tool {name:?}"));
        }
        if !self.allowed_tools.is_empty() && !self.has(Mode::Tools) {
            return Err("`allowed_tools` lists tools, so `modes` must hold \"tool_t\"".into());
        }
        let rivals = [
            (Mode::UrlExplicit, Mode::UrlProvenance, "url"),
            (Mode::LinkExplicit, Mode::LinkProvenance, "link"),
        ];
        match rivals
            .iter()
            .find(|(one, other, _)| self.has(*one) && self.has(*other))
        {
            Some((_, _, name)) => Err(format!(
                "choose one of \"{name}_explicit\" and \"{name}_provenance\""
            )),
            None => Ok(()),
        }
    }
}
