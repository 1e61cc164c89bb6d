//! Where a command's drafts come from: a model run here, or an upstream server.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use coda_agent::{
    Attempt, Backend, BackendError, Draft, Local, Mode, Observer, Upstream, UpstreamError,
};
use coda_chat::Chat;
use coda_engine::{Checkpoint, Device, Engine, Quantize};
use miette::{Context, IntoDiagnostic};
use serde_json::{Map, Value};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// Not `OPENAI_API_KEY`, which would go to whichever server was named.
const UPSTREAM_KEY: &str = "CODA_UPSTREAM_API_KEY";

/// The options that choose a model and how it is guarded.
#[derive(clap::Args)]
#[group(id = "backend")]
#[command(next_help_heading = "Model")]
pub struct Args {
    /// A name on the Hugging Face hub, a folder, or the bundled `pocket` or `pocket-llada`
    #[arg(long, value_name = "NAME", default_value = DEFAULT_MODEL)]
    pub model: String,

    /// How to store the weights: auto, none, bf16, q8 or q4
    #[arg(long, value_name = "Q", default_value_t)]
    pub quantize: Quantize,

    /// Where the model runs: auto, cpu, candle-cpu, cuda or metal
    #[arg(
        long,
        value_name = "DEVICE",
        default_value_t,
        conflicts_with = "upstream"
    )]
    pub device: Device,

    /// Use an OpenAI-compatible server, and check its replies afterwards. Its key is read from
    /// CODA_UPSTREAM_API_KEY
    #[arg(long, value_name = "URL", conflicts_with_all = ["model", "quantize"])]
    pub upstream: Option<String>,

    /// The model to ask the upstream for [default: the client's choice, or the first listed]
    #[arg(long, value_name = "NAME", requires = "upstream")]
    pub upstream_model: Option<String>,

    /// How long the upstream may take over one draft
    #[arg(long, value_name = "SECONDS", default_value_t = 300, requires = "upstream",
          value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub upstream_timeout: u64,

    /// When the policy is enforced
    #[arg(long, value_name = "MODE", default_value_t,
          value_parser = PossibleValuesParser::new(Mode::ALL.map(Mode::name))
              .try_map(|name| name.parse::<Mode>()))]
    pub enforce: Mode,
}

impl Args {
    /// The enforcement asked for. A turn reports the one that its backend could really run.
    pub fn mode(&self) -> Mode {
        self.enforce
    }

    /// Loads the model, downloading it if need be. An upstream is not contacted yet.
    pub fn open(&self) -> miette::Result<Model> {
        let Some(url) = &self.upstream else {
            return Ok(Model::Local {
                name: self.model.clone(),
                engine: Box::new(Mutex::new(load_on(
                    &self.model,
                    self.quantize,
                    self.device,
                )?)),
            });
        };
        let key = std::env::var(UPSTREAM_KEY).ok();
        let key = key.as_deref().filter(|key| !key.trim().is_empty());
        let timeout = Duration::from_secs(self.upstream_timeout);
        let upstream = Upstream::new(url, key, timeout).into_diagnostic()?;
        Ok(Model::Upstream(match &self.upstream_model {
            Some(name) => upstream.with_model(name),
            None => upstream,
        }))
    }
}

/// Loads a bundled model, a folder or a model on the hub.
pub fn load(name: &str, quantize: Quantize) -> miette::Result<Local<Engine>> {
    load_on(name, quantize, Device::Auto)
}

/// [`load`], onto a device of the caller's choice.
pub fn load_on(name: &str, quantize: Quantize, device: Device) -> miette::Result<Local<Engine>> {
    let load = || -> miette::Result<_> {
        let checkpoint = match bundled(name) {
            Some(checkpoint) => checkpoint,
            None => Checkpoint::open(name).into_diagnostic()?,
        };
        // The small files first, so that a fault in one is found before a long download.
        let read = |file| checkpoint.read(file).into_diagnostic();
        let chat = Chat::new(
            &read("tokenizer.json")?.context("it has no tokenizer.json")?,
            read("tokenizer_config.json")?.as_deref(),
            read("chat_template.jinja")?.as_deref(),
        );
        let chat = chat.into_diagnostic()?;
        let engine = Engine::load_on(&checkpoint, quantize, device).into_diagnostic()?;
        let chat = chat.with_context(engine.context());
        Ok(Local::new(engine, chat))
    };
    load().with_context(|| format!("cannot load the model `{name}`"))
}

fn bundled(name: &str) -> Option<Checkpoint> {
    macro_rules! embed {
        ($folder:literal) => {
            embed!($folder: "chat_template.jinja", "config.json", "generation_config.json",
                   "model.safetensors", "tokenizer.json", "tokenizer_config.json")
        };
        ($folder:literal: $($file:literal),*) => {
            &[$(($file, include_bytes!(concat!("../../../models/", $folder, "/", $file)))),*]
        };
    }
    let files: &[(&str, &'static [u8])] = match name {
        "pocket" => embed!("pocket-gemma"),
        "pocket-llada" => embed!("pocket-llada"),
        _ => return None,
    };
    Some(Checkpoint::embedded(name, files))
}

/// An opened model, which threads can share.
pub enum Model {
    /// It runs here, one draft at a time.
    Local {
        /// What it was opened by.
        name: String,
        /// The model, with its cache.
        engine: Box<Mutex<Local<Engine>>>,
    },
    /// Another server runs it.
    Upstream(Upstream),
}

/// One caller's way to a [`Model`].
pub enum Handle<'a> {
    /// The model's name, and the model.
    Local(&'a str, &'a Mutex<Local<Engine>>),
    /// The server, with this caller's choices.
    Upstream(Upstream),
}

impl Model {
    /// The backend to pass to a turn.
    pub fn backend(&self) -> Handle<'_> {
        match self {
            Self::Local { name, engine } => Handle::Local(name, engine),
            Self::Upstream(upstream) => Handle::Upstream(upstream.clone()),
        }
    }

    /// The names that it goes by.
    pub fn names(&self) -> Result<Vec<String>, UpstreamError> {
        match self {
            Self::Local { name, .. } => Ok(vec![name.clone()]),
            Self::Upstream(upstream) => match upstream.model() {
                Some(name) => Ok(vec![name.into()]),
                None => upstream.models(),
            },
        }
    }
}

impl Handle<'_> {
    /// Takes on a client's choice of model, unless the operator made one, and its sampling fields.
    #[must_use]
    pub fn for_client(self, model: Option<&str>, fields: &Map<String, Value>) -> Self {
        let Self::Upstream(mut upstream) = self else {
            return self;
        };
        if let (None, Some(name)) = (upstream.model(), model) {
            upstream = upstream.with_model(name);
        }
        Self::Upstream(upstream.with_options(fields))
    }

    /// The model that writes the drafts; empty until an upstream's has been looked up.
    pub fn name(&self) -> &str {
        match self {
            Self::Local(name, _) => name,
            Self::Upstream(upstream) => upstream.model().unwrap_or_default(),
        }
    }
}

impl Backend for Handle<'_> {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        match self {
            Self::Local(_, engine) => {
                // A panic costs its own turn. Whatever the next one drafts is still checked.
                let mut engine = engine.lock().unwrap_or_else(PoisonError::into_inner);
                engine.draft(attempt, observer)
            }
            Self::Upstream(upstream) => upstream.draft(attempt, observer),
        }
    }
}
