//! Weight matrices, as panels of 32 outputs.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use memmap2::MmapMut;
use rayon::prelude::*;

use super::float::{self, Element};
use super::quantized::{self, GROUP, Group, Line, Q4_LINES, Q8_LINES};
use super::{PANEL, Rows, add_scaled, grain};
use crate::LoadError;
use crate::backend::{Mixture, Precision};
use crate::checkpoint::Stored;
use crate::simd::vectorized;

/// Tokens that pass through a panel together; their sums stay in the first-level cache.
const BATCH: usize = 64;
/// Inputs of a floating-point panel that stay in that cache while a batch passes through.
const DEPTH: usize = 256;
/// The fewest multiplications that are worth another thread's time.
const TASK_PRODUCTS: usize = 1 << 18;

pub(crate) struct Matrix {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    format: Format,
    /// An anonymous map is aligned, zeroed, and may use huge pages.
    panels: MmapMut,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    F32,
    Bf16,
    Q8,
    Q4,
}

impl Format {
    fn panel_bytes(self, inputs: usize) -> usize {
        match self {
            Self::F32 => inputs * size_of::<[f32; PANEL]>(),
            Self::Bf16 => inputs * size_of::<[bf16; PANEL]>(),
            Self::Q8 => inputs.div_ceil(GROUP) * size_of::<[Line; Q8_LINES]>(),
            Self::Q4 => inputs.div_ceil(GROUP) * size_of::<[Line; Q4_LINES]>(),
        }
    }
}

impl Matrix {
    pub(super) fn load(stored: Stored<'_>, precision: Precision) -> Result<Self, LoadError> {
        let format = match precision {
            Precision::Full if stored.is_bf16() => Format::Bf16,
            Precision::Full => Format::F32,
            Precision::Q8 => Format::Q8,
            Precision::Q4 => Format::Q4,
        };
        let (outputs, inputs) = (stored.rows, stored.width);
        let bytes = format.panel_bytes(inputs);
        let mut panels = MmapMut::map_anon(outputs.div_ceil(PANEL) * bytes)
            .map_err(|error| LoadError::Device(error.into()))?;
        // Only a hint: without it a pass is a little slower.
        #[cfg(target_os = "linux")]
        let _ = panels.advise(memmap2::Advice::HugePage);

        panels
            .par_chunks_exact_mut(bytes)
            .enumerate()
            .with_min_len(grain(1))
            .try_for_each(|(index, panel)| {
                let rows = stored
                    .slice(index * PANEL..outputs.min((index + 1) * PANEL))
                    .values()?;
                match format {
                    Format::F32 => transpose::<f32>(&rows, cast_slice_mut(panel)),
                    Format::Bf16 => transpose::<bf16>(&rows, cast_slice_mut(panel)),
                    Format::Q8 => quantized::pack::<Q8_LINES>(&rows, inputs, cast_slice_mut(panel)),
                    Format::Q4 => quantized::pack::<Q4_LINES>(&rows, inputs, cast_slice_mut(panel)),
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
                Format::Q8 => quantized::read_row::<Q8_LINES>(cast_slice(panel), column, row),
                Format::Q4 => quantized::read_row::<Q4_LINES>(cast_slice(panel), column, row),
            },
        );
    }

    /// Fills a strip of the product, from panel `first` on.
    fn fill(&self, batches: &[Batch<'_>], first: usize, strip: &mut [&mut [f32]]) {
        #[repr(align(64))]
        struct Aligned([[f32; PANEL]; BATCH]);
        let mut scratch = Aligned([[0.0; PANEL]; BATCH]);
        let width = strip.first().map_or(0, |row| row.len());
        for (index, start) in (0..width).step_by(PANEL).enumerate() {
            let panel = self.panel(first + index);
            for (batch, rows) in batches.iter().zip(strip.chunks_mut(BATCH)) {
                let sums = &mut scratch.0[..rows.len()];
                sums.fill([0.0; PANEL]);
                match self.format {
                    Format::F32 => accumulate::<f32>(batch.values, cast_slice(panel), sums),
                    Format::Bf16 => accumulate::<bf16>(batch.values, cast_slice(panel), sums),
                    Format::Q8 => {
                        quantized::accumulate::<Q8_LINES>(&batch.groups, cast_slice(panel), sums)
                    }
                    Format::Q4 => {
                        quantized::accumulate::<Q4_LINES>(&batch.groups, cast_slice(panel), sums)
                    }
                }
                for (row, sums) in rows.iter_mut().zip(sums) {
                    match row[start..].first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => row[start..].copy_from_slice(&sums[..width - start]),
                    }
                }
            }
        }
    }

    /// Weighted sums of the stored rows. It costs little where the weights are few, and needs no
    /// transposed copy of the matrix where they are not.
    pub(super) fn mix(&self, mixture: &dyn Mixture) -> Rows {
        /// A fixed number of parts keeps the order of additions the same on every machine.
        const PARTS: usize = 16;
        let starts: Vec<usize> = (0..self.outputs).step_by(DEPTH).collect();
        let parts = starts
            .par_chunks(starts.len().div_ceil(PARTS))
            .with_min_len(grain(1));
        let parts: Vec<Rows> = parts.map(|starts| self.mix_part(mixture, starts)).collect();
        let mut total = Rows::zeros(mixture.rows(), self.inputs);
        for part in parts {
            add_scaled(&mut total.values, &part.values, 1.0);
        }
        total
    }

    /// Mixes the `DEPTH` stored rows from each of `starts`.
    fn mix_part(&self, mixture: &dyn Mixture, starts: &[usize]) -> Rows {
        let mut total = Rows::zeros(mixture.rows(), self.inputs);
        let mut row = vec![[0.0; PANEL]; self.inputs.div_ceil(PANEL)];
        let mut panels = vec![Vec::new(); row.len()];
        let mut sums = Vec::new();
        for &start in starts {
            let Some(stretch) = mixture.stretch(start..self.outputs.min(start + DEPTH)) else {
                continue;
            };
            panels.iter_mut().for_each(Vec::clear);
            for &token in &stretch.tokens {
                self.read_row(token as usize, &mut row.as_flattened_mut()[..self.inputs]);
                panels
                    .iter_mut()
                    .zip(&row)
                    .for_each(|(panel, part)| panel.push(*part));
            }
            for (index, panel) in panels.iter().enumerate() {
                sums.clear();
                sums.resize(stretch.rows.len(), [0.0; PANEL]);
                float::accumulate(&stretch.weights, panel.len(), panel, &mut sums);
                for (&row, sums) in stretch.rows.iter().zip(&sums) {
                    let row = &mut total.values[row * self.inputs..][..self.inputs];
                    add_scaled(&mut row[index * PANEL..], sums, 1.0);
                }
            }
        }
        total
    }
}

/// Some tokens' activations, also quantised if the weights are.
struct Batch<'a> {
    values: &'a [f32],
    groups: Vec<Group>,
}

/// Overwrites each of `products` with `x` times its matrix.
pub(super) fn multiply(x: &Rows, matrices: &[&Matrix], products: &mut [Rows]) {
    let is_quantized = matrices
        .iter()
        .any(|matrix| matches!(matrix.format, Format::Q8 | Format::Q4));
    let batches: Vec<Batch<'_>> = (x.values.par_chunks(BATCH * x.width))
        .with_min_len(grain(1))
        .map(|values| Batch {
            values,
            groups: if is_quantized {
                quantized::activations(values, x.width)
            } else {
                Vec::new()
            },
        })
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

fn accumulate<T: Element>(x: &[f32], panel: &[[T; PANEL]], sums: &mut [[f32; PANEL]]) {
    for (index, part) in panel.chunks(DEPTH).enumerate() {
        float::accumulate(&x[index * DEPTH..], panel.len(), part, sums);
    }
}

fn transpose<T: Element>(rows: &[f32], panel: &mut [[T; PANEL]]) {
    for (column, row) in rows.chunks_exact(panel.len()).enumerate() {
        for (weights, &value) in panel.iter_mut().zip(row) {
            weights[column] = T::narrow(value);
        }
    }
}

#[inline(always)]
fn read_column<T: Element>(panel: &[[T; PANEL]], column: usize, row: &mut [f32]) {
    for (value, weights) in row.iter_mut().zip(panel) {
        *value = weights[column].widen();
    }
}
