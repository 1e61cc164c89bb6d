//! Reading, writing and describing policies.

pub(crate) mod document;
pub(crate) mod error;
mod explain;
mod lint;
pub(crate) mod syntax;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use coda_conversation::Tool;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;
use sha2::{Digest, Sha256};

use self::document::Document;
pub use self::error::PolicyError;
use self::error::Text;
use crate::limits;
use crate::rules::Rules;

/// A policy, checked and compiled. Cloning one is cheap.
#[derive(Debug, Clone)]
pub struct Policy(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    tree: Value,
    text: Option<Text>,
    document: Document,
    rules: Rules,
    hash: String,
}

impl Policy {
    /// Reads a file of TOML or, if it starts with `{`, of JSON.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let name = path.as_ref().display().to_string();
        let unreadable =
            |error| PolicyError::plain(format!("cannot read the policy {name}: {error}"));
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(unreadable)?;
        file.take(limits::POLICY_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
        refuse_size(bytes.len())?;
        let content = str::from_utf8(&bytes).map_err(|_| {
            PolicyError::plain(format!(
                "the policy {name} is not UTF-8 text; save it as UTF-8"
            ))
        })?;
        let is_json = content
            .trim_start_matches('\u{feff}')
            .trim_start()
            .starts_with('{');
        Self::from_text(name, content, is_json)
    }

    /// Reads TOML.
    pub fn from_toml(text: &str) -> Result<Self, PolicyError> {
        refuse_size(text.len())?;
        Self::from_text("the policy".into(), text, false)
    }

    /// Reads the JSON form, which has the same shape.
    pub fn from_json(tree: &Value) -> Result<Self, PolicyError> {
        refuse_depth(tree)?;
        refuse_size(tree.to_string().len())?;
        Self::compile(tree.clone(), None)
    }

    /// The policy as TOML, without its comments.
    pub fn to_toml(&self) -> String {
        syntax::write(&self.0.tree)
    }

    /// The policy in its JSON form.
    pub fn to_json(&self) -> &Value {
        &self.0.tree
    }

    /// SHA-256, in hexadecimal, of the JSON form with its keys sorted. Comments, layout and the
    /// choice of format do not change it.
    pub fn hash(&self) -> &str {
        &self.0.hash
    }

    /// What the policy allows, in plain words.
    pub fn explain(&self) -> String {
        explain::explain(&self.0.document, &self.0.rules)
    }

    /// Rules that can never match and, if `tools` is not empty, rules that do not fit the tools.
    pub fn warnings(&self, tools: &[Tool]) -> Vec<PolicyError> {
        let problems = lint::lint(&self.0.document, &self.0.rules, tools);
        let located = |problem| PolicyError::of(problem, self.0.text.as_ref()).into_warning();
        problems
            .iter()
            .take(limits::WARNINGS)
            .map(located)
            .collect()
    }

    /// The JSON Schema of the language, for editors.
    pub fn json_schema() -> Value {
        let settings =
            SchemaSettings::draft07().with_transform(RecursiveTransform(document::without_null));
        settings
            .into_generator()
            .into_root_schema_for::<Document>()
            .to_value()
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.0.rules
    }

    fn from_text(name: String, content: &str, is_json: bool) -> Result<Self, PolicyError> {
        let content = content
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .into();
        let text = Text {
            name,
            content,
            is_json,
        };
        let tree = syntax::parse(&text)?;
        refuse_depth(&tree)?;
        Self::compile(tree, Some(text))
    }

    fn compile(mut tree: Value, text: Option<Text>) -> Result<Self, PolicyError> {
        let located = |problem| PolicyError::of(&problem, text.as_ref());
        let document = syntax::read(&mut tree).map_err(located)?;
        let rules = Rules::compile(&document).map_err(located)?;
        let hash = Sha256::digest(syntax::normal_form(&tree).to_string())
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Ok(Self(Arc::new(Loaded {
            tree,
            text,
            document,
            rules,
            hash,
        })))
    }
}

fn refuse_size(bytes: usize) -> Result<(), PolicyError> {
    if bytes > limits::POLICY_BYTES {
        let limit = limits::POLICY_BYTES >> 20;
        return Err(PolicyError::plain(format!(
            "the policy is larger than the limit of {limit} MiB"
        )));
    }
    Ok(())
}

fn refuse_depth(tree: &Value) -> Result<(), PolicyError> {
    if limits::too_deep(tree) {
        return Err(PolicyError::plain(format!(
            "the policy nests more than {} levels",
            limits::DEPTH
        )));
    }
    Ok(())
}
