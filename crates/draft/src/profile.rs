//! What the operator says about tools, once, for every task.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use coda_policy::{Policy, limits};
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::tools::{Effect, Role};

/// Which tools read, what each argument is for, and which results can be trusted. It overrides
/// what the drafter would guess, and says nothing about any one task.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    version: Option<u64>,
    read: Vec<String>,
    tool: BTreeMap<String, ToolProfile>,
    pub(crate) source: BTreeMap<String, Source>,
    pub(crate) links: Option<Map<String, Value>>,
    pub(crate) entities: Option<Map<String, Value>>,
    pub(crate) flow: Vec<Map<String, Value>>,
}

/// Why a profile cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ProfileError(String);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolProfile {
    effect: Option<Effect>,
    /// More words by which users ask for the tool.
    pub verbs: Vec<String>,
    /// More words for what it acts on.
    pub nouns: Vec<String>,
    /// Every call asks.
    pub confirm: bool,
    /// What it writes stays on this machine, so its text may hold any link.
    pub local: Option<bool>,
    #[serde(deserialize_with = "kinds_or_tables")]
    pub args: BTreeMap<String, ArgumentProfile>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArgumentProfile {
    pub kind: Role,
    /// The sources that may fill it where the task gives no value.
    #[serde(default)]
    pub from: Vec<String>,
    /// For a choice, the words that stand for each value.
    #[serde(default)]
    pub words: BTreeMap<String, Vec<String>>,
}

/// A source of the policy language, and when a task may draw on it.
#[derive(Debug, Clone, Deserialize)]
pub struct Source {
    /// Only rows in which this field holds something that the task names.
    pub named_by: Option<String>,
    /// Only for a task that has one of these words.
    #[serde(default)]
    pub when: Vec<String>,
    #[serde(flatten)]
    pub definition: Map<String, Value>,
}

impl Profile {
    /// Reads a file of TOML or, if it starts with `{`, of JSON.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ProfileError> {
        let name = path.as_ref().display().to_string();
        let mut text = String::new();
        let limit = limits::POLICY_BYTES as u64 + 1;
        let read = File::open(path).and_then(|file| file.take(limit).read_to_string(&mut text));
        read.map_err(|error| ProfileError(format!("cannot read the profile {name}: {error}")))?;
        let text = text.trim_start_matches('\u{feff}');
        let profile = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(text)
                .map_err(fault)
                .and_then(Self::checked),
            false => Self::from_toml(text),
        };
        profile.map_err(|error| ProfileError(format!("the profile {name} is not valid: {error}")))
    }

    /// Reads TOML.
    pub fn from_toml(text: &str) -> Result<Self, ProfileError> {
        if text.len() > limits::POLICY_BYTES - 3 {
            return Err(fault("it is larger than the limit of 1 MiB"));
        }
        toml::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(fault)
            .and_then(Self::checked)
    }

    /// Reads the JSON form, which has the same shape.
    pub fn from_json(tree: &Value) -> Result<Self, ProfileError> {
        Self::deserialize(tree)
            .map_err(fault)
            .and_then(Self::checked)
    }

    /// Both profiles as one, for an agent that has the tools of both.
    pub fn and(mut self, other: Self) -> Result<Self, ProfileError> {
        let tool = other.tool.keys().find(|name| self.tool.contains_key(*name));
        let source = other
            .source
            .keys()
            .find(|name| self.source.contains_key(*name));
        let links = self
            .links
            .as_ref()
            .and(other.links.as_ref())
            .map(|_| "links");
        let entities = self
            .entities
            .as_ref()
            .and(other.entities.as_ref())
            .map(|_| "entities");
        if let Some(name) = tool.or(source).map(String::as_str).or(links).or(entities) {
            return Err(fault(format!("two profiles define `{name}`")));
        }
        self.read.extend(other.read);
        self.tool.extend(other.tool);
        self.source.extend(other.source);
        self.flow.extend(other.flow);
        self.links = self.links.or(other.links);
        self.entities = self.entities.or(other.entities);
        self.checked()
    }

    pub(crate) fn tool(&self, name: &str) -> &ToolProfile {
        static NOTHING: LazyLock<ToolProfile> = LazyLock::new(ToolProfile::default);
        self.tool.get(name).unwrap_or(&NOTHING)
    }

    pub(crate) fn effect(&self, name: &str) -> Option<Effect> {
        let reads = self.read.iter().any(|read| read == name);
        self.tool(name).effect.or(reads.then_some(Effect::Read))
    }

    fn checked(self) -> Result<Self, ProfileError> {
        if let Some(version) = self.version.filter(|version| *version != 1) {
            return Err(fault(format!(
                "this release reads version 1, not {version}"
            )));
        }
        if let Some(glob) = self
            .read
            .iter()
            .chain(self.tool.keys())
            .find(|name| name.contains(['*', '?']))
        {
            return Err(fault(format!(
                "`{glob}` is a glob; a profile names each tool"
            )));
        }
        if let Some(name) = self
            .read
            .iter()
            .find(|name| self.effect(name) != Some(Effect::Read))
        {
            return Err(fault(format!(
                "`{name}` is in `read`, but has another `effect`"
            )));
        }
        for (tool, told) in &self.tool {
            for (path, argument) in &told.args {
                if let Some(name) = argument
                    .from
                    .iter()
                    .find(|name| !self.source.contains_key(*name))
                {
                    return Err(fault(format!(
                        "tool.{tool}.args.{path}: there is no source `{name}`"
                    )));
                }
            }
        }
        // The parts that are in the policy language are checked by it.
        let sources = self
            .source
            .iter()
            .map(|(name, source)| (name.clone(), source.definition.clone().into()));
        let mut tree = json!({"source": Map::from_iter(sources), "flow": self.flow});
        for (key, table) in [("links", &self.links), ("entities", &self.entities)] {
            if let Some(table) = table {
                tree[key] = table.clone().into();
            }
        }
        Policy::from_json(&tree).map_err(fault)?;
        Ok(self)
    }
}

fn fault(cause: impl ToString) -> ProfileError {
    ProfileError(cause.to_string().trim_end().to_owned())
}

/// `to = "email"` is short for `to = { kind = "email" }`.
fn kinds_or_tables<'de, D: Deserializer<'de>>(
    source: D,
) -> Result<BTreeMap<String, ArgumentProfile>, D::Error> {
    let read = |(path, written): (String, Value)| {
        let table = if written.is_string() {
            json!({"kind": written})
        } else {
            written
        };
        let argument = ArgumentProfile::deserialize(table.into_deserializer());
        let argument = argument.map_err(|error| D::Error::custom(format!("`{path}`: {error}")))?;
        Ok((path, argument))
    };
    BTreeMap::deserialize(source)?
        .into_iter()
        .map(read)
        .collect()
}
