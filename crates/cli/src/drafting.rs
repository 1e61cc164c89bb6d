//! Where a command's policy comes from when the user wrote none: rules, or a selector's model.

use std::path::PathBuf;
use std::time::Duration;

use coda_agent::{Observer, Upstream};
use coda_conversation::Tool;
use coda_draft::{DraftError, Drafter, Form, Profile, Record, Selector, Task};
use coda_engine::Quantize;
use coda_policy::Policy;
use miette::{Context, IntoDiagnostic};

use crate::backend::{self, Model};

/// Not the upstream's key, which would go to another server.
const SELECTOR_KEY: &str = "CODA_SELECTOR_API_KEY";
const SELECTOR_TIMEOUT: Duration = Duration::from_secs(600);

/// The options that say how policies are drafted.
#[derive(Default, clap::Args)]
#[group(id = "drafting")]
#[command(next_help_heading = "Drafting")]
pub struct Args {
    /// What the tools do and which of their results can be trusted; may be repeated
    #[arg(long, value_name = "FILE")]
    pub profile: Vec<PathBuf>,

    /// Have a model draft: the URL of an OpenAI-compatible server, whose key is read from
    /// CODA_SELECTOR_API_KEY, or a model to run here
    #[arg(long, value_name = "URL")]
    pub selector: Option<String>,

    /// The model to ask that server for [default: the first listed]
    #[arg(long, value_name = "NAME", requires = "selector")]
    pub selector_model: Option<String>,

    /// Have the selector write whole policies, and not only choose the tools
    #[arg(long, requires = "selector")]
    pub selector_writes: bool,
}

/// Drafts policies. Threads can share it.
pub enum Author {
    /// With no model.
    Rules(Drafter),
    /// With a model.
    Model(Selector, Box<Model>),
}

/// The policies in the files among `--policy`'s values, and whether `auto` is among them.
pub fn load_policies(values: &[PathBuf]) -> miette::Result<(Vec<Policy>, bool)> {
    let files = values.iter().filter(|path| path.as_os_str() != "auto");
    let policies: Vec<Policy> = files.map(Policy::load).collect::<Result<_, _>>()?;
    let drafts = policies.len() < values.len();
    Ok((policies, drafts))
}

impl Args {
    /// Whether any of them was given.
    pub fn are_given(&self) -> bool {
        self.selector.is_some() || !self.profile.is_empty()
    }

    /// Reads the profiles.
    pub fn drafter(&self) -> miette::Result<Drafter> {
        let add = |all: Profile, path| all.and(Profile::load(path)?);
        let profile = self.profile.iter().try_fold(Profile::default(), add);
        Ok(Drafter::new(profile.into_diagnostic()?))
    }

    /// Also loads the selector's model, if it runs here.
    pub fn open(&self) -> miette::Result<Author> {
        let drafter = self.drafter()?;
        let Some(name) = &self.selector else {
            return Ok(Author::Rules(drafter));
        };
        let model = if name.contains(':') && !std::path::Path::new(name).exists() {
            let key = std::env::var(SELECTOR_KEY)
                .ok()
                .filter(|key| !key.trim().is_empty());
            let server = Upstream::new(name, key.as_deref(), SELECTOR_TIMEOUT);
            let server = server.into_diagnostic().context("cannot use --selector")?;
            Model::Upstream(match &self.selector_model {
                Some(model) => server.with_model(model),
                None => server,
            })
        } else {
            miette::ensure!(
                self.selector_model.is_none(),
                "--selector-model is for a --selector that is a URL"
            );
            let engine = backend::load(name, Quantize::default())?;
            Model::Local {
                name: name.clone(),
                engine: Box::new(engine.into()),
            }
        };
        let form = if self.selector_writes {
            Form::Full
        } else {
            Form::Paper
        };
        Ok(Author::Model(Selector::new(drafter, form), model.into()))
    }
}

impl Author {
    /// The policy for `task`, and what it cost if a model was asked.
    pub fn draft(
        &self,
        task: &Task,
        tools: &[Tool],
        observer: &mut dyn Observer,
    ) -> Result<(Policy, Option<Record>), DraftError> {
        match self {
            Self::Rules(drafter) => Ok((drafter.draft(task, tools)?, None)),
            Self::Model(selector, model) => {
                let selected = selector.select(&mut model.backend(), task, tools, observer)?;
                Ok((selected.policy, Some(selected.record)))
            }
        }
    }
}
