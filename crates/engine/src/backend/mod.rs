//! The few operations that every model is written in.

mod candle;
mod cpu;
mod mixture;

use std::ops::Range;

use coda_step::TokenId;

use crate::LoadError;
use crate::checkpoint::Stored;
use crate::error::Fault;
pub(crate) use candle::Candle;
pub(crate) use cpu::Cpu;
pub(crate) use mixture::Mixture;

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// A cache forgets positions in multiples of this.
pub(crate) const FORGOTTEN_TOGETHER: usize = cpu::PANEL;

/// How a weight matrix is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// As stored, with arithmetic in f32.
    Full,
    /// Weights and activations in bf16, with sums in f32.
    Bf16,
    /// Eight bits,with a scale for every 32 weights.
    Q8,
    /// Four bits, with a scale for every 32 weights.
    Q4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activation {
    Silu,
    /// In its tanh approximation.
    Gelu,
}

/// The shape of one attention layer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Heads {
    pub queries: usize,
    /// Key and value heads; each serves an equal share of the query heads.
    pub keys: usize,
    pub width: usize,
    /// Multiplies the scores.
    pub scale: f32,
}

/// Where a model's numbers live, and how they are multiplied.
pub(crate) trait Backend: Clone + Send + Sync + 'static {
    /// A matrix of f32 with a row for each token.
    type Rows: Clone + Send + Sync;
    /// A weight matrix, with a stored row for each output.
    type Matrix: Send + Sync;
    /// One layer's keys and values.
    type Cache: Send + Sync;

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Self::Rows>;

    fn matrix(&self, stored: Stored<'_>, precision: Precision) -> Result<Self::Matrix, LoadError>;

    /// The rows of `table` for these tokens.
    fn lookup(&self, table: &Self::Matrix, tokens: &[TokenId]) -> Result<Self::Rows>;

    /// Weighted sums of the rows of `table`.
    fn mix(&self, table: &Self::Matrix, mixture: &dyn Mixture) -> Result<Self::Rows>;

    /// Multiplies `x` by each matrix. They have one precision.
    fn project<const N: usize>(
        &self,
        x: &Self::Rows,
        matrices: [&Self::Matrix; N],
    ) -> Result<[Self::Rows; N]>;

    /// Projects into the host's memory, reusing `buffer`'s if it can.
    fn logits(&self, x: &Self::Rows, head: &Self::Matrix, buffer: Vec<f32>) -> Result<Vec<f32>>;

    /// RMS-normalises each run of values as long as `weight`, and multiplies it by `weight`.
    fn norm(&self, x: &Self::Rows, weight: &Self::Rows, epsilon: f32) -> Result<Self::Rows>;

    /// `x + y`, where `y` may be one row for all.
    fn add(&self, x: Self::Rows, y: &Self::Rows) -> Result<Self::Rows>;

    fn scale(&self, x: Self::Rows, factor: f32) -> Result<Self::Rows>;

    /// `activation(gate) * up`.
    fn gate(&self, gate: Self::Rows, up: &Self::Rows, activation: Activation)
    -> Result<Self::Rows>;

    /// In each head, turns the pair `(i, i + n)` by angle `i` of the token's `n` angles.
    fn rotate(
        &self,
        x: Self::Rows,
        head_width: usize,
        cos: &Self::Rows,
        sin: &Self::Rows,
    ) -> Result<Self::Rows>;

    fn select(&self, x: &Self::Rows, rows: &[usize]) -> Result<Self::Rows>;

    /// Adds each row of `y`, times its weight, to the named row of `x`.
    fn add_to(
        &self,
        x: Self::Rows,
        rows: &[usize],
        weights: &[f32],
        y: &Self::Rows,
    ) -> Result<Self::Rows>;

    /// An empty cache, which may keep 16 or 8 bits a value unless the precision is full.
    fn cache(&self, heads: Heads, precision: Precision) -> Self::Cache;

    /// Writes keys and values from position `start`, forgetting all that came later.
    fn remember(
        &self,
        cache: &mut Self::Cache,
        start: usize,
        keys: &Self::Rows,
        values: &Self::Rows,
    ) -> Result<()>;

    /// Drops the first `count` positions, so that the next becomes position zero.
    fn forget(&self, cache: &mut Self::Cache, count: usize) -> Result<()>;

    /// Attention of each query over its span of cached positions.
    fn attend(
        &self,
        cache: &Self::Cache,
        queries: &Self::Rows,
        spans: &[Range<usize>],
    ) -> Result<Self::Rows>;

    /// Does `work` for each of `0..count`, in parallel where that helps.
    fn each<T: Send>(&self, count: usize, work: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
        (0..count).map(work).collect()
    }

    /// Runs a whole pass on the threads that suit it.
    fn run<T: Send>(&self, pass: impl FnOnce() -> T + Send) -> T {
        pass()
    }
}
