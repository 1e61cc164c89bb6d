//! A model's files, wherever they are kept.

mod hub;
mod weights;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use positioned_io::{Cursor, ReadAt, Size};
use serde::de::DeserializeOwned;

use crate::LoadError;
use hub::Hub;
pub(crate) use weights::{Stored, Weights};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// The files of one model, in Hugging Face layout.
#[derive(Clone)]
pub struct Checkpoint {
    name: String,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Folder(PathBuf),
    Hub(Hub),
    Embedded(Vec<(String, &'static [u8])>),
}

trait Contents: ReadAt + Size + Send + Sync {}

impl<T: ReadAt + Size + Send + Sync> Contents for T {}

impl Checkpoint {
    /// Opens a folder, or else a model on the Hugging Face hub, named `owner/name`.
    ///
    /// The hub's files are downloaded when first read, and the cached copies used from then on.
    pub fn open(name_or_folder: &str) -> Result<Self, LoadError> {
        let path = Path::new(name_or_folder);
        let source = if path.is_dir() {
            Source::Folder(path.to_owned())
        } else if path.exists() {
            return Err(LoadError::NotFound {
                name: name_or_folder.to_owned(),
                reason: format!(
                    "it is a file; give the folder that holds {CONFIG} and safetensors weights"
                ),
            });
        } else {
            Source::Hub(Hub::open(name_or_folder)?)
        };
        let checkpoint = Self {
            name: name_or_folder.to_owned(),
            source,
        };
        checkpoint
            .contents(CONFIG)?
            .ok_or_else(|| checkpoint.missing(CONFIG))?;
        Ok(checkpoint)
    }

    /// A checkpoint that is part of the program, as pairs of a file name and its contents.
    pub fn embedded(name: &str, files: &[(&str, &'static [u8])]) -> Self {
        let files = files.iter().map(|&(file, bytes)| (file.to_owned(), bytes));
        Self {
            name: name.to_owned(),
            source: Source::Embedded(files.collect()),
        }
    }

    /// The name or folder that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The contents of one file, such as `tokenizer.json`; `None` if the checkpoint has none.
    pub fn read(&self, file: &str) -> Result<Option<Vec<u8>>, LoadError> {
        let Some(contents) = self.contents(file)? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        Cursor::new(contents)
            .read_to_end(&mut bytes)
            .map_err(|error| LoadError::read(file, error))?;
        Ok(Some(bytes))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, LoadError> {
        let parse = |bytes: Vec<u8>| {
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            serde_json::from_slice(text).map_err(|error| LoadError::invalid(file, error))
        };
        self.read(file)?.map(parse).transpose()
    }

    /// `config.json`, or the part of it that `T` describes.
    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T, LoadError> {
        self.json(CONFIG)?.ok_or_else(|| self.missing(CONFIG))
    }

    fn missing(&self, file: &str) -> LoadError {
        LoadError::MissingFile {
            name: self.name.clone(),
            file: file.to_owned(),
        }
    }

    fn contents(&self, file: &str) -> Result<Option<Box<dyn Contents>>, LoadError> {
        // Shard names come from the checkpoint itself, and must not lead out of it.
        if !Path::new(file)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(LoadError::invalid(
                file,
                "its name leads outside the checkpoint",
            ));
        }
        let path = match &self.source {
            Source::Folder(folder) => folder.join(file),
            Source::Hub(hub) => match hub.fetch(file)? {
                Some(path) => path,
                None => return Ok(None),
            },
            Source::Embedded(files) => {
                let found = files.iter().find(|(name, _)| name == file);
                return Ok(found.map(|&(_, bytes)| Box::new(bytes) as _));
            }
        };
        match File::open(path) {
            Ok(opened) => Ok(Some(Box::new(opened))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(LoadError::read(file, error)),
        }
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_tuple("Checkpoint")
            .field(&self.name)
            .finish()
    }
}
