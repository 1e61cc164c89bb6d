//! Safetensors files, read a few rows at a time so that loading needs no room of its own.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use bytemuck::Pod;
use half::f16;
use half::slice::HalfFloatSliceExt;
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;

use super::{Checkpoint, Contents, WEIGHTS, WEIGHTS_INDEX};
use crate::LoadError;

/// The format's own limit on the length of a header.
const MAX_HEADER: u64 = 100_000_000;

/// Every tensor of a checkpoint.
pub(crate) struct Weights(Vec<Shard>);

struct Shard {
    file: String,
    contents: Box<dyn Contents>,
    metadata: Metadata,
    /// Where the header ends.
    start: u64,
}

/// A stored tensor, or some of its rows, seen as a matrix over its last dimension.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    shard: &'a Shard,
    dtype: Dtype,
    offset: u64,
    pub rows: usize,
    pub width: usize,
}

impl Weights {
    pub fn open(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        // As in transformers, a single file wins over an index. A hub that cannot be reached
        // cannot say that there is no single file, so a cached index then stands.
        let single = checkpoint.contents(WEIGHTS);
        if let Ok(Some(contents)) = single {
            return Ok(Self(vec![Shard::open(WEIGHTS, contents)?]));
        }
        let Some(index) = checkpoint.json::<Index>(WEIGHTS_INDEX)? else {
            single?;
            return Err(checkpoint.missing(&format!("{WEIGHTS} or {WEIGHTS_INDEX}")));
        };
        let files: BTreeSet<String> = index.weight_map.into_values().collect();
        let open = |file: &String| {
            let contents = checkpoint
                .contents(file)?
                .ok_or_else(|| checkpoint.missing(file))?;
            Shard::open(file, contents)
        };
        files.iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    /// How many numbers are stored, less those for images, which are never loaded.
    pub fn parameters(&self) -> usize {
        let tensors = self.0.iter().flat_map(|shard| shard.metadata.tensors());
        tensors
            .filter(|(name, _)| !name.contains("vision"))
            .map(|(_, tensor)| tensor.shape.iter().product::<usize>())
            .sum()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|shard| shard.metadata.info(name).is_some())
    }

    /// The tensor `name`, which must have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Stored<'_>, LoadError> {
        let (shard, info) = (self.0.iter())
            .find_map(|shard| Some((shard, shard.metadata.info(name)?)))
            .ok_or_else(|| LoadError::MissingTensor(name.to_owned()))?;
        if !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(LoadError::Unsupported(format!(
                "tensor `{name}` is {:?}; weights must be f32, f16 or bf16, and are quantised on load",
                info.dtype
            )));
        }
        if info.shape != shape {
            return Err(LoadError::Shape {
                tensor: name.to_owned(),
                expected: shape.to_vec(),
                actual: info.shape.clone(),
            });
        }
        Ok(Stored {
            shard,
            dtype: info.dtype,
            offset: shard.start + info.data_offsets.0 as u64,
            rows: shape.iter().rev().skip(1).product(),
            width: shape.last().copied().unwrap_or(1),
        })
    }
}

impl Shard {
    fn open(file: &str, contents: Box<dyn Contents>) -> Result<Self, LoadError> {
        let unreadable = |error| LoadError::read(file, error);
        let actual = contents.size().map_err(unreadable)?.unwrap_or(0);
        let require = |expected: u64| match actual < expected {
            true => Err(LoadError::Truncated {
                file: file.to_owned(),
                expected,
                actual,
            }),
            false => Ok(()),
        };

        let mut length = [0; 8];
        require(8)?;
        contents.read_exact_at(0, &mut length).map_err(unreadable)?;
        if &length == b"version " {
            return Err(LoadError::invalid(
                file,
                "it is a Git LFS pointer; run `git lfs pull`",
            ));
        }
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER {
            return Err(LoadError::invalid(
                file,
                "it is not in the safetensors format",
            ));
        }
        let start = 8 + length;
        require(start)?;
        let mut header = vec![0; length as usize];
        contents.read_exact_at(8, &mut header).map_err(unreadable)?;
        let metadata: Metadata =
            serde_json::from_slice(&header).map_err(|error| LoadError::invalid(file, error))?;
        require(start.saturating_add(metadata.data_len() as u64))?;
        Ok(Self {
            file: file.to_owned(),
            contents,
            metadata,
            start,
        })
    }
}

impl Stored<'_> {
    /// Only these rows.
    pub fn slice(self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows, "the rows are within the tensor");
        Self {
            offset: self.offset + (rows.start * self.width * (self.dtype.bitsize() / 8)) as u64,
            rows: rows.len(),
            ..self
        }
    }

    pub fn is_bf16(&self) -> bool {
        self.dtype == Dtype::BF16
    }

    /// Reads the values, row after row.
    pub fn values(&self) -> Result<Vec<f32>, LoadError> {
        // The library's conversion of bf16 branches on NaN, and does not vectorise.
        let widen = |bits: u16| f32::from_bits(u32::from(bits) << 16);
        Ok(match self.dtype {
            Dtype::BF16 => self.raw()?.into_iter().map(widen).collect(),
            Dtype::F16 => self.raw::<f16>()?.to_f32_vec(),
            _ => self.raw()?,
        })
    }

    /// Reads the stored bytes as `T`. Threads may read one file at once.
    pub fn raw<T: Pod>(&self) -> Result<Vec<T>, LoadError> {
        let bytes = self.rows * self.width * (self.dtype.bitsize() / 8);
        let mut values = vec![T::zeroed(); bytes / size_of::<T>()];
        (self.shard.contents)
            .read_exact_at(self.offset, bytemuck::cast_slice_mut(&mut values))
            .map_err(|error| LoadError::read(&self.shard.file, error))?;
        Ok(values)
    }
}
