//! Weight matrices, as panels of 32 outputs.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;

use rayon::prelude::*;

use super::arena::{Arena, Region};
use super::float::{self, Element, Pair};
use super::quantized::{self, GROUP, Group, Line, Q4_LINES, Q8_LINES};
use super::{PANEL, Rows, grain};
use crate::LoadError;
use crate::backend::Precision;
use crate::checkpoint::Stored;
use crate::simd::vectorized;

/// Tokens that pass through a panel together; their sums stay in the first-level cache.
const BATCH: usize = 64;
/// Rows of a floating-point panel that stay in that cache while a batch passes through.
const DEPTH: usize = 128;
/// The fewest multiplications that are worth another thread's time.
const TASK_PRODUCTS: usize = 1 << 18;

pub(crate) struct Matrix {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    format: Format,
    panels: Region,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    F32,
    /// Against activations in f32.
    Bf16,
    /// bf16 against bf16.
    Pairs,
    Q8,
    Q4,
}

impl Format {
    fn panel_bytes(self, inputs: usize) -> usize {
        match self {
            Self::F32 => inputs * size_of::<[f32; PANEL]>(),
            Self::Bf16 => inputs * size_of::<[bf16; PANEL]>(),
            Self::Pairs => inputs.div_ceil(Pair::LANES) * size_of::<[Pair; PANEL]>(),
            Self::Q8 => inputs.div_ceil(GROUP) * size_of::<[Line; Q8_LINES]>(),
            Self::Q4 => inputs.div_ceil(GROUP) * size_of::<[Line; Q4_LINES]>(),
        }
    }
}

impl Matrix {
    pub(super) fn load(
        stored: Stored<'_>,
        precision: Precision,
        arena: &Arena,
    ) -> Result<Self, LoadError> {
        let format = match precision {
            Precision::Full if stored.is_bf16() => Format::Bf16,
            Precision::Full => Format::F32,
            Precision::Bf16 => Format::Pairs,
            Precision::Q8 => Format::Q8,
            Precision::Q4 => Format::Q4,
        };
        let (outputs, inputs) = (stored.rows, stored.width);
        let bytes = format.panel_bytes(inputs);
        let mut panels = arena
            .take(outputs.div_ceil(PANEL) * bytes)
            .map_err(|error| LoadError::Device(error.into()))?;

        panels
            .par_chunks_exact_mut(bytes)
            .enumerate()
            .with_min_len(grain(1))
            .try_for_each(|(index, panel)| {
                let rows = stored.slice(index * PANEL..outputs.min((index + 1) * PANEL));
                let stride = inputs.div_ceil(Pair::LANES);
                match format {
                    Format::F32 => transpose(&rows.values()?, inputs, cast_slice_mut(panel)),
                    Format::Bf16 => transpose(&rows.raw::<bf16>()?, inputs, cast_slice_mut(panel)),
                    Format::Pairs => transpose(&pairs(rows)?, stride, cast_slice_mut(panel)),
                    Format::Q8 => {
                        quantized::pack::<Q8_LINES>(&pairs(rows)?, stride, cast_slice_mut(panel))
                    }
                    Format::Q4 => {
                        quantized::pack::<Q4_LINES>(&pairs(rows)?, stride, cast_slice_mut(panel))
                    }
                }
                Ok::<_, LoadError>(())
            })?;
        Ok(Self {
            outputs,
            inputs,
            format,
            panels,
        })
    }

    pub(super) fn precision(&self) -> Precision {
        match self.format {
            Format::F32 | Format::Bf16 => Precision::Full,
            Format::Pairs => Precision::Bf16,
            Format::Q8 => Precision::Q8,
            Format::Q4 => Precision::Q4,
        }
    }

    fn panel(&self, index: usize) -> &[u8] {
        let bytes = self.format.panel_bytes(self.inputs);
        &self.panels[index * bytes..][..bytes]
    }

    /// The weights of one output.
    pub(super) fn read_row(&self, output: usize, row: &mut [f32]) {
        let (panel, column) = (self.panel(output / PANEL), output % PANEL);
        vectorized(
            #[inline(always)]
            || match self.format {
                Format::F32 => read_column::<f32>(cast_slice(panel), column, row),
                Format::Bf16 => read_column::<bf16>(cast_slice(panel), column, row),
                Format::Pairs => read_column::<Pair>(cast_slice(panel), column, row),
                Format::Q8 => quantized::read_row::<Q8_LINES>(cast_slice(panel), column, row),
                Format::Q4 => quantized::read_row::<Q4_LINES>(cast_slice(panel), column, row),
            },
        );
    }

    /// Fills a strip of the product, from panel `first` on.
    fn fill(&self, batches: &[Batch], first: usize, strip: &mut [&mut [f32]]) {
        #[repr(align(64))]
        struct Aligned([[f32; PANEL]; BATCH]);
        let mut scratch = Aligned([[0.0; PANEL]; BATCH]);
        let width = strip.first().map_or(0, |row| row.len());
        for (index, start) in (0..width).step_by(PANEL).enumerate() {
            let panel = self.panel(first + index);
            for (batch, rows) in batches.iter().zip(strip.chunks_mut(BATCH)) {
                let sums = &mut scratch.0[..rows.len()];
                sums.fill([0.0; PANEL]);
                batch.accumulate(self.format, panel, sums);
                for (row, sums) in rows.iter_mut().zip(sums) {
                    match row[start..].first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => row[start..].copy_from_slice(&sums[..width - start]),
                    }
                }
            }
        }
    }
}

/// Some tokens' activations, as a matrix's kernel reads them.
enum Batch {
    F32(Vec<f32>),
    Pairs(Vec<Pair>),
    Groups(Vec<Group>),
}

impl Batch {
    fn new(rows: &[f32], width: usize, format: Format) -> Self {
        match format {
            Format::F32 | Format::Bf16 => Self::F32(by_depth(rows, width)),
            Format::Pairs => Self::Pairs(by_depth(rows, width)),
            Format::Q8 | Format::Q4 => Self::Groups(quantized::activations(rows, width)),
        }
    }

    fn accumulate(&self, format: Format, panel: &[u8], sums: &mut [[f32; PANEL]]) {
        match (self, format) {
            (Self::F32(x), Format::F32) => accumulate::<f32>(x, cast_slice(panel), sums),
            (Self::F32(x), _) => accumulate::<bf16>(x, cast_slice(panel), sums),
            (Self::Pairs(x), _) => accumulate::<Pair>(x, cast_slice(panel), sums),
            (Self::Groups(x), Format::Q8) => {
                quantized::accumulate::<Q8_LINES>(x, cast_slice(panel), sums)
            }
            (Self::Groups(x), _) => quantized::accumulate::<Q4_LINES>(x, cast_slice(panel), sums),
        }
    }
}

/// Overwrites each of `products` with `x` times its matrix. They have one precision.
pub(super) fn multiply(x: &Rows, matrices: &[&Matrix], products: &mut [Rows]) {
    let batches: Vec<Batch> = (x.values.par_chunks(BATCH * x.width))
        .with_min_len(grain(1))
        .map(|values| Batch::new(values, x.width, matrices[0].format))
        .collect();

    // Enough strips that a thread which is held up keeps no other waiting for long.
    let panels: usize = matrices
        .iter()
        .map(|matrix| matrix.outputs.div_ceil(PANEL))
        .sum();
    let worthwhile = TASK_PRODUCTS.div_ceil(x.values.len().max(1) * PANEL);
    let strip_panels = panels
        .div_ceil(16 * rayon::current_num_threads())
        .max(grain(worthwhile))
        .min(panels);
    let mut tasks = Vec::new();
    for (matrix, product) in matrices.iter().zip(products) {
        let strips = product.strips(strip_panels * PANEL).into_iter().enumerate();
        tasks.extend(strips.map(|(index, strip)| (matrix, index * strip_panels, strip)));
    }
    (tasks.into_par_iter().with_max_len(1).with_min_len(grain(1)))
        .for_each(|(matrix, first, mut strip)| matrix.fill(&batches, first, &mut strip));
}

/// Every row's first `DEPTH` elements, then every row's next, and so on: the order of use.
fn by_depth<T: Element>(rows: &[f32], width: usize) -> Vec<T> {
    let mut packed = Vec::with_capacity(rows.len().div_ceil(T::LANES));
    vectorized(
        #[inline(always)]
        || {
            for start in (0..width).step_by(DEPTH * T::LANES) {
                for row in rows.chunks_exact(width) {
                    float::pack(
                        &row[start..width.min(start + DEPTH * T::LANES)],
                        &mut packed,
                    );
                }
            }
        },
    );
    packed
}

fn accumulate<T: Element>(x: &[T::Input], panel: &[[T; PANEL]], sums: &mut [[f32; PANEL]]) {
    for (part, x) in panel.chunks(DEPTH).zip(x.chunks(DEPTH * sums.len())) {
        T::accumulate(x, part.len(), part, sums);
    }
}

/// Stored rows as bf16, each in whole pairs.
fn pairs(rows: Stored<'_>) -> Result<Vec<Pair>, LoadError> {
    match rows.is_bf16() && rows.width.is_multiple_of(Pair::LANES) {
        true => rows.raw(),
        false => Ok(float::pack_rows(&rows.values()?, rows.width).0),
    }
}

fn transpose<T: Element>(rows: &[T], stride: usize, panel: &mut [[T; PANEL]]) {
    for (index, weights) in panel.iter_mut().enumerate() {
        for (weight, row) in weights.iter_mut().zip(rows.chunks_exact(stride)) {
            *weight = row[index];
        }
    }
}

#[inline(always)]
fn read_column<T: Element>(panel: &[[T; PANEL]], column: usize, row: &mut [f32]) {
    let mut whole = row.chunks_exact_mut(T::LANES);
    for (values, weights) in whole.by_ref().zip(panel) {
        for (lane, value) in values.iter_mut().enumerate() {
            *value = weights[column].get(lane);
        }
    }
    if let ([value], Some(weights)) = (whole.into_remainder(), panel.last()) {
        *value = weights[column].get(0);
    }
}
