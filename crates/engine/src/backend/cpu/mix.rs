//! Weighted sums of a matrix's stored rows. They cost little where the weights are few, and need
//! no transposed copy of the matrix where they are not.

use rayon::prelude::*;

use super::float::{self, Element, Pair};
use super::matrix::Matrix;
use super::{PANEL, Rows, add_scaled, grain};
use crate::backend::{Mixture, Precision};
use crate::simd::vectorized;

/// Stored rows that are mixed at once.
const STRETCH: usize = 256;
/// A fixed number of parts keeps the order of additions the same on every machine.
const PARTS: usize = 8;

pub(super) fn mix(table: &Matrix, mixture: &dyn Mixture) -> Rows {
    let starts: Vec<usize> = (0..table.outputs).step_by(STRETCH).collect();
    let parts = starts
        .par_chunks(starts.len().div_ceil(PARTS))
        .with_min_len(grain(1));
    let part = match table.precision() {
        Precision::Full => part::<f32>,
        _ => part::<Pair>,
    };
    let parts: Vec<Rows> = parts.map(|starts| part(table, mixture, starts)).collect();
    let mut total = Rows::zeros(mixture.rows(), table.inputs);
    for part in parts {
        add_scaled(&mut total.values, &part.values, 1.0);
    }
    total
}

/// Mixes the stretch of stored rows from each of `starts`.
fn part<T: Element>(table: &Matrix, mixture: &dyn Mixture, starts: &[usize]) -> Rows {
    let mut row = vec![[0.0; PANEL]; table.inputs.div_ceil(PANEL)];
    let mut panels: Vec<Vec<[T; PANEL]>> = vec![Vec::new(); row.len()];
    // By panel, so that the sums of one product lie together.
    let mut totals = vec![vec![[0.0; PANEL]; mixture.rows()]; row.len()];
    let mut some = Vec::new();
    for &start in starts {
        let Some(stretch) = mixture.stretch(start..table.outputs.min(start + STRETCH)) else {
            continue;
        };
        panels.iter_mut().for_each(Vec::clear);
        for (index, &token) in stretch.tokens.iter().enumerate() {
            table.read_row(token as usize, &mut row.as_flattened_mut()[..table.inputs]);
            vectorized(
                #[inline(always)]
                || {
                    for (panel, weights) in panels.iter_mut().zip(&row) {
                        float::push(panel, index, weights);
                    }
                },
            );
        }
        let (weights, stride) = float::pack_rows(&stretch.weights, stretch.tokens.len());
        for (panel, totals) in panels.iter().zip(&mut totals) {
            if stretch.rows.len() == totals.len() {
                T::accumulate(&weights, stride, panel, totals);
                continue;
            }
            some.clear();
            some.extend(stretch.rows.iter().map(|&row| totals[row]));
            T::accumulate(&weights, stride, panel, &mut some);
            for (&row, sums) in stretch.rows.iter().zip(&some) {
                totals[row] = *sums;
            }
        }
    }
    Rows::zeros(mixture.rows(), table.inputs).update(|index, row| {
        for (part, totals) in row.chunks_mut(PANEL).zip(&totals) {
            part.copy_from_slice(&totals[index][..part.len()]);
        }
    })
}
