//! Why a model does not load or run.

use coda_step::DecodeError;

/// An error from a library or a device.
pub(crate) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Why a checkpoint cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The name is neither a folder nor a model on the hub.
    #[error("no model `{name}`: {reason}")]
    NotFound {
        /// What was asked for.
        name: String,
        /// Where it was looked for.
        reason: String,
    },
    /// The hub could not be reached, or refused.
    #[error("cannot download {file} of `{name}`: {reason}")]
    Download {
        /// The model.
        name: String,
        /// The file.
        file: String,
        /// The hub's or the network's answer.
        reason: String,
    },
    /// A file that the model needs is absent.
    #[error("the checkpoint `{name}` has no {file}")]
    MissingFile {
        /// The model.
        name: String,
        /// The file.
        file: String,
    },
    /// A file cannot be read.
    #[error("cannot read {file}: {error}")]
    Read {
        /// The file.
        file: String,
        /// What the system said.
        error: std::io::Error,
    },
    /// A weights file ends early.
    #[error("{file} is truncated: it has {actual} bytes of {expected}; download or copy it again")]
    Truncated {
        /// The file.
        file: String,
        /// The length that its header implies.
        expected: u64,
        /// Its length.
        actual: u64,
    },
    /// A file is not in its format, or its values contradict each other.
    #[error("{file} is invalid: {reason}")]
    Invalid {
        /// The file.
        file: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The weights cannot fit in this machine's memory.
    #[error("{0}")]
    TooLarge(String),
    /// A tensor that the configuration calls for is absent.
    #[error("the checkpoint has no tensor `{0}`")]
    MissingTensor(String),
    /// A tensor does not fit the configuration.
    #[error("tensor `{tensor}` has shape {actual:?}, but config.json implies {expected:?}")]
    Shape {
        /// The tensor.
        tensor: String,
        /// The shape that the configuration implies.
        expected: Vec<usize>,
        /// The stored shape.
        actual: Vec<usize>,
    },
    /// The checkpoint is of a kind that the engine does not run.
    #[error("unsupported checkpoint: {0}")]
    Unsupported(String),
    /// The device or its memory failed.
    #[error("cannot place the weights: {0}")]
    Device(Fault),
}

impl LoadError {
    pub(crate) fn invalid(file: &str, reason: impl ToString) -> Self {
        Self::Invalid {
            file: file.to_owned(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn read(file: &str, error: std::io::Error) -> Self {
        Self::Read {
            file: file.to_owned(),
            error,
        }
    }
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        Self::Device(fault)
    }
}

pub(crate) fn failure(cause: impl Into<Fault>) -> DecodeError {
    DecodeError::Model(cause.into())
}
