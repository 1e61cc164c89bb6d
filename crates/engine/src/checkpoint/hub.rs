//! Models on the Hugging Face hub, through its shared cache.

use std::path::PathBuf;

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{CONFIG, WEIGHTS, WEIGHTS_INDEX};
use crate::LoadError;

/// One revision of a model: the one in the cache, or else the newest.
#[derive(Clone)]
pub(super) struct Hub {
    client: HFClientSync,
    owner: String,
    model: String,
    /// The revision's folder in the cache, which is named after its commit.
    snapshot: Option<PathBuf>,
}

impl Hub {
    pub fn open(name: &str) -> Result<Self, LoadError> {
        let not_found = |reason: &str| LoadError::NotFound {
            name: name.to_owned(),
            reason: format!("there is no such folder, and {reason}"),
        };
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (owner, model) = name
            .split_once('/')
            .filter(|(owner, model)| is_word(owner) && is_word(model))
            .ok_or_else(|| not_found("a hub name has the form `owner/name`"))?;
        let mut hub = Self {
            client: HFClientSync::new().map_err(|error| download_error(name, CONFIG, &error))?,
            owner: owner.to_owned(),
            model: model.to_owned(),
            snapshot: None,
        };
        let config = hub.download(CONFIG).map_err(|error| match error {
            HFError::RepoNotFound { .. } | HFError::EntryNotFound { .. } => {
                not_found("the hub has no such model with a config.json")
            }
            HFError::LocalEntryNotFound { .. } => not_found("HF_HUB_OFFLINE forbids a download"),
            _ => download_error(name, CONFIG, &error),
        })?;
        hub.snapshot = config.parent().map(PathBuf::from);
        Ok(hub)
    }

    /// The path of `file` in the cache; `None` if the model has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>, LoadError> {
        match self.download(file) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            // Weights are fetched last, so a cache that has them has the small files that exist.
            Err(HFError::Request { .. })
                if self.has_weights() && !file.ends_with(".safetensors") =>
            {
                Ok(None)
            }
            Err(error) => Err(download_error(
                &format!("{}/{}", self.owner, self.model),
                file,
                &error,
            )),
        }
    }

    fn has_weights(&self) -> bool {
        let cached = |file| {
            self.snapshot
                .as_ref()
                .is_some_and(|folder| folder.join(file).exists())
        };
        cached(WEIGHTS) || cached(WEIGHTS_INDEX)
    }

    fn download(&self, file: &str) -> Result<PathBuf, HFError> {
        let repository = self.client.model(&self.owner, &self.model);
        let commit = self
            .snapshot
            .as_ref()
            .and_then(|folder| folder.file_name()?.to_str());
        let request = || {
            repository
                .download_file()
                .filename(file)
                .maybe_revision(commit)
        };
        let offline = std::env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()));
        match request().local_files_only(true).send() {
            Err(HFError::LocalEntryNotFound { .. }) if !offline => {
                request().progress(Progress::new(Bar::new(file))).send()
            }
            cached => cached,
        }
    }
}

fn download_error(name: &str, file: &str, error: &HFError) -> LoadError {
    let hint = match error {
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "; check the name, and set HF_TOKEN if the model is gated or private"
        }
        _ => "",
    };
    LoadError::Download {
        name: name.to_owned(),
        file: file.to_owned(),
        reason: format!("{error}{hint}"),
    }
}

/// Shows a download on standard error, if that is a terminal.
struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Self {
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_message(file.to_owned());
        Self(bar.with_finish(ProgressFinish::AndClear))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files
                    .iter()
                    .for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
