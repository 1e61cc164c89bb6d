//! The backend on candle's tensors, which is how a model runs on a GPU.

use std::ops::Range;

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{D, DType, Device, IndexOp, Module, Tensor};
use coda_step::TokenId;

use super::{Activation, Backend, Heads, Mixture, Precision, Result};
use crate::LoadError;
use crate::checkpoint::Stored;

/// Tokens whose embeddings are widened at once to be mixed.
const MIXED_TOKENS: usize = 1 << 14;

#[derive(Debug, Clone)]
pub(crate) struct Candle(pub Device);

pub(crate) struct Matrix {
    weights: QMatMul,
    /// The type that its input must have.
    dtype: DType,
    outputs: usize,
    inputs: usize,
}

pub(crate) struct Cache {
    heads: Heads,
    /// Keys and values, each `[heads, capacity, width]`.
    kept: [Option<Tensor>; 2],
}

impl Candle {
    fn indices(&self, rows: &[usize]) -> Result<Tensor> {
        let rows = rows.iter().map(|&row| row as u32);
        Ok(Tensor::from_iter(rows, &self.0)?)
    }

    fn place(&self, values: Vec<f32>, stored: Stored<'_>, precision: Precision) -> Result<Matrix> {
        let format = match precision {
            Precision::Full | Precision::Bf16 => None,
            Precision::Q8 => Some(GgmlDType::Q8_0),
            Precision::Q4 => Some(GgmlDType::Q4_0),
        };
        // Quantising would turn a NaN into a zero, and hide it.
        let format = format.filter(|format| {
            stored.width.is_multiple_of(format.block_size())
                && values.iter().all(|value| value.is_finite())
        });
        let dtype = match format {
            None if stored.is_bf16() || precision == Precision::Bf16 => DType::BF16,
            _ => DType::F32,
        };
        let host = Tensor::from_vec(values, (stored.rows, stored.width), &Device::Cpu)?;
        let weights = match format {
            Some(format) => QMatMul::from_qtensor(QTensor::quantize_onto(&host, format, &self.0)?)?,
            None => QMatMul::Tensor(host.to_dtype(dtype)?.to_device(&self.0)?),
        };
        Ok(Matrix {
            weights,
            dtype,
            outputs: stored.rows,
            inputs: stored.width,
        })
    }
}

impl Matrix {
    fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        let product = self.weights.forward(&x.to_dtype(self.dtype)?)?;
        Ok(match self.weights {
            // A quantised product reads a NaN as zero. Adding zero times the row brings it back.
            QMatMul::QTensor(_) => product.broadcast_add(&(x.sum_keepdim(1)? * 0.0)?)?,
            _ => product.to_dtype(DType::F32)?,
        })
    }
}

impl Backend for Candle {
    type Rows = Tensor;
    type Matrix = Matrix;
    type Cache = Cache;

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Tensor> {
        let shape = (values.len() / width, width);
        Ok(Tensor::from_vec(values, shape, &self.0)?)
    }

    fn matrix(&self, stored: Stored<'_>, precision: Precision) -> Result<Matrix, LoadError> {
        Ok(self.place(stored.values()?, stored, precision)?)
    }

    fn lookup(&self, table: &Matrix, tokens: &[TokenId]) -> Result<Tensor> {
        let rows = table.weights.embedding(&Tensor::new(tokens, &self.0)?)?;
        Ok(rows.to_dtype(DType::F32)?)
    }

    fn mix(&self, table: &Matrix, mixture: &dyn Mixture) -> Result<Tensor> {
        let mut total = Tensor::zeros((mixture.rows(), table.inputs), DType::F32, &self.0)?;
        for start in (0..table.outputs).step_by(MIXED_TOKENS) {
            if let Some(stretch) = mixture.stretch(start..table.outputs.min(start + MIXED_TOKENS)) {
                let weights = self.upload(stretch.weights, stretch.tokens.len())?;
                let sums = weights.matmul(&self.lookup(table, &stretch.tokens)?)?;
                total = total.index_add(&self.indices(&stretch.rows)?, &sums, 0)?;
            }
        }
        Ok(total)
    }

    fn project<const N: usize>(&self, x: &Tensor, matrices: [&Matrix; N]) -> Result<[Tensor; N]> {
        let mut products = matrices.map(|_| x.clone());
        for (product, matrix) in products.iter_mut().zip(matrices) {
            *product = matrix.multiply(x)?;
        }
        Ok(products)
    }

    fn logits(&self, x: &Tensor, head: &Matrix, _: Vec<f32>) -> Result<Vec<f32>> {
        Ok(head.multiply(x)?.flatten_all()?.to_vec1()?)
    }

    fn norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        let runs = x.reshape(((), weight.elem_count()))?;
        let normed = candle_nn::ops::rms_norm(&runs, &weight.flatten_all()?, epsilon)?;
        Ok(normed.reshape(x.shape())?)
    }

    fn add(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        Ok(x.broadcast_add(y)?)
    }

    fn scale(&self, x: Tensor, factor: f32) -> Result<Tensor> {
        Ok((x * f64::from(factor))?)
    }

    fn gate(&self, gate: Tensor, up: &Tensor, activation: Activation) -> Result<Tensor> {
        let activated = match activation {
            Activation::Silu => gate.silu()?,
            Activation::Gelu => gate.gelu()?,
        };
        Ok((activated * up)?)
    }

    fn rotate(&self, x: Tensor, head_width: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (tokens, pairs) = cos.dims2()?;
        let heads = x.reshape((1, tokens, (), head_width))?;
        let turning = heads.narrow(D::Minus1, 0, 2 * pairs)?.contiguous()?;
        let mut turned = candle_nn::rotary_emb::rope_thd(&turning, cos, sin)?;
        if 2 * pairs < head_width {
            let still = heads.narrow(D::Minus1, 2 * pairs, head_width - 2 * pairs)?;
            turned = Tensor::cat(&[turned, still.contiguous()?], D::Minus1)?;
        }
        Ok(turned.reshape(x.shape())?)
    }

    fn select(&self, x: &Tensor, rows: &[usize]) -> Result<Tensor> {
        Ok(x.index_select(&self.indices(rows)?, 0)?)
    }

    fn add_to(&self, x: Tensor, rows: &[usize], weights: &[f32], y: &Tensor) -> Result<Tensor> {
        let weighted = y.broadcast_mul(&self.upload(weights.to_vec(), 1)?)?;
        Ok(x.index_add(&self.indices(rows)?, &weighted, 0)?)
    }

    fn cache(&self, heads: Heads, _: Precision) -> Cache {
        let kept = [None, None];
        Cache { heads, kept }
    }

    fn remember(
        &self,
        cache: &mut Cache,
        start: usize,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<()> {
        let (heads, end) = (cache.heads, start + keys.dim(0)?);
        for (kept, new) in cache.kept.iter_mut().zip([keys, values]) {
            let buffer = match kept.clone() {
                Some(buffer) if buffer.dim(1)? >= end => buffer,
                outgrown => {
                    let shape = (heads.keys, end + end / 2, heads.width);
                    let buffer = Tensor::zeros(shape, DType::F32, &self.0)?;
                    if let Some(outgrown) = outgrown {
                        buffer.slice_set(&outgrown, 1, 0)?;
                    }
                    buffer
                }
            };
            let by_head = new
                .reshape(((), heads.keys, heads.width))?
                .transpose(0, 1)?;
            buffer.slice_set(&by_head.contiguous()?, 1, start)?;
            *kept = Some(buffer);
        }
        Ok(())
    }

    fn forget(&self, cache: &mut Cache, count: usize) -> Result<()> {
        for kept in cache.kept.iter_mut().flatten() {
            *kept = kept.i((.., count..))?.force_contiguous()?;
        }
        Ok(())
    }

    fn attend(&self, cache: &Cache, queries: &Tensor, spans: &[Range<usize>]) -> Result<Tensor> {
        let (heads, tokens) = (cache.heads, spans.len());
        let [Some(keys), Some(values)] = &cache.kept else {
            return Err("attention over an empty cache".into());
        };
        let start = spans.iter().map(|span| span.start).min().unwrap_or(0);
        let end = spans.iter().map(|span| span.end).max().unwrap_or(0);
        let seen = |kept: &Tensor| kept.narrow(1, start, end - start)?.contiguous();
        let mut mask = vec![f32::NEG_INFINITY; tokens * (end - start)];
        for (row, span) in mask.chunks_exact_mut(end - start).zip(spans) {
            row[span.start - start..span.end - start].fill(0.0);
        }

        // Query heads that share a key head are stacked, so that the cache is not repeated.
        let stacked = (queries * f64::from(heads.scale))?
            .reshape((tokens, heads.queries, heads.width))?
            .transpose(0, 1)?
            .reshape((heads.keys, (), heads.width))?;
        let scores = stacked.matmul(&seen(keys)?.t()?)?;
        let masked = (scores.reshape((heads.queries, tokens, ()))?)
            .broadcast_add(&self.upload(mask, end - start)?)?;
        let weights = candle_nn::ops::softmax_last_dim(&masked)?.reshape(scores.shape())?;
        let attended = (weights.matmul(&seen(values)?)?)
            .reshape((heads.queries, tokens, heads.width))?
            .transpose(0, 1)?;
        Ok(attended.reshape(queries.shape())?)
    }
}
