//! The CPU backend.
//!
//! Weights are kept once, in the layout that their kernel reads. Every kernel treats each token
//! alike whatever others are in the pass, so a reply does not depend on what was cached.

mod arena;
mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod float;
mod matrix;
mod mix;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod quantized;
mod spares;
#[cfg(target_arch = "x86_64")]
mod vnni;

use std::ops::Range;
use std::sync::Arc;

use coda_step::TokenId;
use rayon::prelude::*;

use super::{Activation, Backend, Heads, Mixture, Precision, Result};
use crate::LoadError;
use crate::checkpoint::Stored;
use crate::simd::{self, vectorized};
use arena::Arena;
use attention::Cache;
use matrix::Matrix;

/// Outputs that a kernel computes side by side. A panel is the weights of that many outputs.
pub(super) const PANEL: usize = 32;

/// The fewest values that are worth another thread's time in an element-wise operation.
const TASK_VALUES: usize = 1 << 15;

/// A model with fewer parameters runs on its caller's thread: waking others costs more than it saves.
const POOLED_PARAMETERS: usize = 20_000_000;

#[derive(Debug, Clone)]
pub(crate) struct Cpu {
    is_pooled: bool,
    arena: Arc<Arena>,
}

impl Cpu {
    pub fn new(parameters: usize) -> Self {
        Self {
            is_pooled: parameters >= POOLED_PARAMETERS,
            arena: Arc::default(),
        }
    }
}

/// The fewest items for one task. Outside the pool, work is never split and so wakes no thread.
fn grain(items: usize) -> usize {
    rayon::current_thread_index().map_or(usize::MAX, |_| items)
}

#[derive(Debug)]
pub(crate) struct Rows {
    values: Vec<f32>,
    width: usize,
}

impl Rows {
    fn zeros(count: usize, width: usize) -> Self {
        let mut values = spares::take(count * width);
        values.resize(count * width, 0.0);
        Self { values, width }
    }

    fn count(&self) -> usize {
        self.values.len() / self.width
    }

    fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    /// Changes each row, given its index. Mark `change` `#[inline(always)]` to have it vectorised.
    fn update(mut self, change: impl Fn(usize, &mut [f32]) + Sync) -> Self {
        let rows = self.values.par_chunks_exact_mut(self.width).enumerate();
        rows.with_min_len(grain(TASK_VALUES.div_ceil(self.width)))
            .for_each(|(index, row)| {
                vectorized(
                    #[inline(always)]
                    || change(index, row),
                );
            });
        self
    }

    /// Cuts the matrix into strips of `width` columns, each a list of its part of every row.
    fn strips(&mut self, width: usize) -> Vec<Vec<&mut [f32]>> {
        let count = self.count();
        let mut strips = Vec::new();
        strips.resize_with(self.width.div_ceil(width), || Vec::with_capacity(count));
        for row in self.values.chunks_exact_mut(self.width) {
            for (strip, part) in strips.iter_mut().zip(row.chunks_mut(width)) {
                strip.push(part);
            }
        }
        strips
    }
}

impl Clone for Rows {
    fn clone(&self) -> Self {
        let mut values = spares::take(self.values.len());
        values.extend_from_slice(&self.values);
        Self { values, ..*self }
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        spares::give(std::mem::take(&mut self.values));
    }
}

impl Backend for Cpu {
    type Rows = Rows;
    type Matrix = Matrix;
    type Cache = Cache;

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Rows> {
        Ok(Rows { values, width })
    }

    fn matrix(&self, stored: Stored<'_>, precision: Precision) -> Result<Matrix, LoadError> {
        Matrix::load(stored, precision, &self.arena)
    }

    fn lookup(&self, table: &Matrix, tokens: &[TokenId]) -> Result<Rows> {
        let rows = Rows::zeros(tokens.len(), table.inputs);
        Ok(rows.update(|index, row| table.read_row(tokens[index] as usize, row)))
    }

    fn mix(&self, table: &Matrix, mixture: &dyn Mixture) -> Result<Rows> {
        Ok(mix::mix(table, mixture))
    }

    fn project<const N: usize>(&self, x: &Rows, matrices: [&Matrix; N]) -> Result<[Rows; N]> {
        let mut products = matrices.map(|matrix| Rows::zeros(x.count(), matrix.outputs));
        matrix::multiply(x, &matrices, &mut products);
        Ok(products)
    }

    fn logits(&self, x: &Rows, head: &Matrix, mut buffer: Vec<f32>) -> Result<Vec<f32>> {
        buffer.resize(x.count() * head.outputs, 0.0);
        let mut products = [self.upload(buffer, head.outputs)?];
        matrix::multiply(x, &[head], &mut products);
        Ok(std::mem::take(&mut products[0].values))
    }

    fn norm(&self, x: &Rows, weight: &Rows, epsilon: f32) -> Result<Rows> {
        Ok(x.clone().update(
            #[inline(always)]
            |_, row| {
                for run in row.chunks_exact_mut(weight.width) {
                    let mean_square = simd::sum(run, |value| value * value) / weight.width as f32;
                    let factor = (mean_square + epsilon).sqrt().recip();
                    for (value, weight) in run.iter_mut().zip(&weight.values) {
                        *value = *value * factor * weight;
                    }
                }
            },
        ))
    }

    fn add(&self, x: Rows, y: &Rows) -> Result<Rows> {
        let count = y.count();
        Ok(x.update(
            #[inline(always)]
            |index, row| add_scaled(row, y.row(index % count), 1.0),
        ))
    }

    fn scale(&self, mut x: Rows, factor: f32) -> Result<Rows> {
        x.values.iter_mut().for_each(|value| *value *= factor);
        Ok(x)
    }

    fn gate(&self, gate: Rows, up: &Rows, activation: Activation) -> Result<Rows> {
        // Both activations are `x * sigmoid(linear * x + cubic * x^3)`.
        let (linear, cubic): (f32, f32) = match activation {
            Activation::Silu => (1.0, 0.0),
            Activation::Gelu => (1.595_769, 1.595_769 * 0.044_715),
        };
        Ok(gate.update(
            #[inline(always)]
            |index, row| {
                for (x, up) in row.iter_mut().zip(up.row(index)) {
                    *x *= simd::sigmoid(*x * (cubic * *x).mul_add(*x, linear)) * up;
                }
            },
        ))
    }

    fn rotate(&self, x: Rows, head_width: usize, cos: &Rows, sin: &Rows) -> Result<Rows> {
        Ok(x.update(
            #[inline(always)]
            |index, row| {
                for head in row.chunks_exact_mut(head_width) {
                    let (first, second) = head.split_at_mut(cos.width);
                    let angles = cos.row(index).iter().zip(sin.row(index));
                    for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(angles) {
                        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                    }
                }
            },
        ))
    }

    fn select(&self, x: &Rows, rows: &[usize]) -> Result<Rows> {
        let rows: Vec<&[f32]> = rows.iter().map(|&row| x.row(row)).collect();
        self.upload(rows.concat(), x.width)
    }

    fn add_to(&self, mut x: Rows, rows: &[usize], weights: &[f32], y: &Rows) -> Result<Rows> {
        for (index, (row, &weight)) in rows.iter().zip(weights).enumerate() {
            add_scaled(&mut x.values[row * x.width..], y.row(index), weight);
        }
        Ok(x)
    }

    fn cache(&self, heads: Heads, precision: Precision) -> Cache {
        Cache::new(heads, precision)
    }

    fn remember(&self, cache: &mut Cache, start: usize, keys: &Rows, values: &Rows) -> Result<()> {
        cache.remember(start, keys, values);
        Ok(())
    }

    fn forget(&self, cache: &mut Cache, count: usize) -> Result<()> {
        cache.forget(count);
        Ok(())
    }

    fn attend(&self, cache: &Cache, queries: &Rows, spans: &[Range<usize>]) -> Result<Rows> {
        Ok(cache.attend(queries, spans))
    }

    fn each<T: Send>(&self, count: usize, work: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
        (0..count)
            .into_par_iter()
            .with_max_len(1)
            .with_min_len(grain(1))
            .map(work)
            .collect()
    }

    /// From inside the pool, an operation need not wake a thread to start, nor sleep to wait.
    fn run<T: Send>(&self, pass: impl FnOnce() -> T + Send) -> T {
        let result = if self.is_pooled {
            rayon::scope(|_| pass())
        } else {
            pass()
        };
        spares::release();
        result
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32], terms: &[f32], weight: f32) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term * weight;
    }
}
