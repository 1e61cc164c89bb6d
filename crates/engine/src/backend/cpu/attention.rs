//! Attention over a cache that is already laid out as panels, and grows in place.

use std::ops::Range;

use rayon::prelude::*;

use super::float::{self, Element, Pair};
use super::{PANEL, Rows, grain};
use crate::backend::{Heads, Precision};
use crate::simd::{self, vectorized};

/// About this many pairs of a token and a query head share a reading of the cache.
const QUERIES: usize = 32;

pub(crate) struct Cache {
    shape: Heads,
    heads: Kept,
}

enum Kept {
    F32(Vec<Head<f32>>),
    Bf16(Vec<Head<Pair>>),
    Bytes(Vec<Head<[i8; 2]>>),
}

#[derive(Clone)]
struct Head<T> {
    /// For each 32 positions, a panel with a row for each element of a key.
    keys: Vec<[T; PANEL]>,
    /// For each 32 dimensions, a panel with a row for each position, or pair of them.
    values: Vec<Vec<[T; PANEL]>>,
    /// For integers, what each position's key and value are to be multiplied by.
    scales: [Vec<f32>; 2],
}

impl Cache {
    pub(super) fn new(shape: Heads, precision: Precision) -> Self {
        let heads = match precision {
            Precision::Full => Kept::F32(vec![Head::new(shape.width); shape.keys]),
            Precision::Bf16 | Precision::Q8 => Kept::Bf16(vec![Head::new(shape.width); shape.keys]),
            Precision::Q4 => Kept::Bytes(vec![Head::new(shape.width); shape.keys]),
        };
        Self { shape, heads }
    }

    pub(super) fn remember(&mut self, start: usize, keys: &Rows, values: &Rows) {
        match &mut self.heads {
            Kept::F32(heads) => remember(heads, start, keys, values),
            Kept::Bf16(heads) => remember(heads, start, keys, values),
            Kept::Bytes(heads) => remember(heads, start, keys, values),
        }
    }

    pub(super) fn forget(&mut self, count: usize) {
        let width = self.shape.width;
        match &mut self.heads {
            Kept::F32(heads) => forget(heads, count, width),
            Kept::Bf16(heads) => forget(heads, count, width),
            Kept::Bytes(heads) => forget(heads, count, width),
        }
    }

    pub(super) fn attend(&self, queries: &Rows, spans: &[Range<usize>]) -> Rows {
        match &self.heads {
            Kept::F32(heads) => attend(heads, self.shape, queries, spans),
            Kept::Bf16(heads) => attend(heads, self.shape, queries, spans),
            Kept::Bytes(heads) => attend(heads, self.shape, queries, spans),
        }
    }
}

fn remember<T: Element>(heads: &mut [Head<T>], start: usize, keys: &Rows, values: &Rows) {
    let width = keys.width / heads.len();
    let worthwhile = super::TASK_VALUES.div_ceil(4 * keys.count().max(1) * width);
    heads
        .par_iter_mut()
        .enumerate()
        .with_min_len(grain(worthwhile))
        .for_each(|(index, head)| {
            let part = index * width..(index + 1) * width;
            let rows = (0..keys.count())
                .map(|row| (&keys.row(row)[part.clone()], &values.row(row)[part.clone()]));
            vectorized(
                #[inline(always)]
                || head.write(start, width, rows),
            );
        });
}

fn forget<T: Element>(heads: &mut [Head<T>], count: usize, width: usize) {
    for head in heads {
        head.keys.drain(..count / PANEL * width.div_ceil(T::LANES));
        for panel in &mut head.values {
            panel.drain(..count / T::LANES);
        }
        for scales in head.scales.iter_mut().filter(|_| T::RANGE.is_some()) {
            scales.drain(..count);
        }
    }
}

fn attend<T: Element>(
    heads: &[Head<T>],
    shape: Heads,
    queries: &Rows,
    spans: &[Range<usize>],
) -> Rows {
    let sharing = shape.queries / shape.keys;
    let (strip_width, tokens) = (sharing * shape.width, QUERIES.div_ceil(sharing));
    let mut output = queries.clone();
    output
        .strips(strip_width)
        .into_par_iter()
        .zip(heads)
        .with_min_len(grain(1))
        .for_each(|(mut strip, head)| {
            strip
                .par_chunks_mut(tokens)
                .zip(spans.par_chunks(tokens))
                .with_min_len(grain(1))
                .for_each(|(rows, spans)| {
                    let spans = spans
                        .iter()
                        .flat_map(|span| std::iter::repeat_n(span.clone(), sharing));
                    let mut vectors: Vec<f32> =
                        rows.iter().flat_map(|row| row.iter().copied()).collect();
                    head.attend(&mut vectors, &spans.collect::<Vec<_>>(), shape);
                    for (row, result) in rows.iter_mut().zip(vectors.chunks_exact(strip_width)) {
                        row.copy_from_slice(result);
                    }
                });
        });
    output
}

impl<T: Element> Head<T> {
    fn new(width: usize) -> Self {
        Self {
            keys: Vec::new(),
            scales: Default::default(),
            values: vec![Vec::new(); width.div_ceil(PANEL)],
        }
    }

    /// Keeps each key and value, from position `start`, and nothing after them.
    #[inline(always)]
    fn write<'r>(
        &mut self,
        start: usize,
        width: usize,
        rows: impl ExactSizeIterator<Item = (&'r [f32], &'r [f32])>,
    ) {
        let (end, depth) = (start + rows.len(), width.div_ceil(T::LANES));
        self.keys
            .resize(end.div_ceil(PANEL) * depth, [T::zeroed(); PANEL]);
        self.values
            .iter_mut()
            .for_each(|panel| panel.truncate(start.div_ceil(T::LANES)));
        let mut packed = Vec::with_capacity(depth);
        self.scales
            .iter_mut()
            .for_each(|scales| scales.truncate(start));
        let mut scaled = [Vec::new(), Vec::new()];
        for (position, (mut key, mut value)) in (start..).zip(rows) {
            if let Some(range) = T::RANGE {
                for ((vector, scaled), scales) in
                    [key, value].iter().zip(&mut scaled).zip(&mut self.scales)
                {
                    scales.push(fit(vector, range, scaled));
                }
                (key, value) = (&scaled[0], &scaled[1]);
            }
            packed.clear();
            float::pack(key, &mut packed);
            for (row, &element) in self.keys[position / PANEL * depth..]
                .iter_mut()
                .zip(&packed)
            {
                row[position % PANEL] = element;
            }
            for (panel, part) in self.values.iter_mut().zip(value.chunks(PANEL)) {
                float::push(panel, position, part);
            }
        }
    }

    /// Replaces each query in `vectors` with its result.
    fn attend(
        &self,
        vectors: &mut [f32],
        spans: &[Range<usize>],
        Heads { width, scale, .. }: Heads,
    ) {
        let start = spans.iter().map(|span| span.start).min().unwrap_or(0) / PANEL * PANEL;
        let end = spans.iter().map(|span| span.end).max().unwrap_or(0);
        // An odd number of panels, so that rows do not fall on the same cache sets.
        let panels = (end - start).div_ceil(PANEL);
        let stride = panels | 1;

        let mut scores = vec![[0.0; PANEL]; spans.len() * stride];
        let mut sums = vec![[0.0; PANEL]; spans.len()];
        let (queries, depth) = float::pack_rows(vectors, width);
        let keys = self.keys[start / PANEL * depth..].chunks_exact(depth);
        for (index, panel) in keys.take(panels).enumerate() {
            sums.fill([0.0; PANEL]);
            T::accumulate(&queries, depth, panel, &mut sums);
            for (scores, sums) in scores.chunks_exact_mut(stride).zip(&sums) {
                scores[index] = *sums;
            }
        }

        let (scores, stride) = (scores.as_flattened_mut(), stride * PANEL);
        for (scores, span) in scores.chunks_exact_mut(stride).zip(spans) {
            scores[..span.start - start].fill(0.0);
            scores[span.end - start..].fill(0.0);
            let factors = self
                .scales
                .each_ref()
                .map(|it| it.get(span.clone()).unwrap_or_default());
            softmax(
                &mut scores[span.start - start..span.end - start],
                scale,
                factors,
            );
        }

        let (weights, stride) = float::pack_rows(scores, stride);
        let seen = start / T::LANES..end.div_ceil(T::LANES);
        for (index, panel) in self.values.iter().enumerate() {
            sums.fill([0.0; PANEL]);
            T::accumulate(&weights, stride, &panel[seen.clone()], &mut sums);
            for (vector, sums) in vectors.chunks_exact_mut(width).zip(&sums) {
                vector[index * PANEL..]
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(value, sum)| *value = *sum);
            }
        }
    }
}

/// Stretches `vector` to `range` in `scaled`, and returns the factor that undoes it.
#[inline(always)]
fn fit(vector: &[f32], range: f32, scaled: &mut Vec<f32>) -> f32 {
    let step = simd::magnitude(vector) / range;
    let factor = simd::reciprocal(step);
    scaled.clear();
    scaled.extend(vector.iter().map(|value| value * factor));
    step
}

/// Multiplies the scores by the first `factors` and the weights by the second, where there are any.
fn softmax(scores: &mut [f32], scale: f32, factors: [&[f32]; 2]) {
    vectorized(
        #[inline(always)]
        || {
            multiply(scores, factors[0]);
            let peak = simd::max(scores);
            for score in scores.iter_mut() {
                *score = simd::exp((*score - peak) * scale);
            }
            let factor = simd::sum(scores, |weight| weight).recip();
            for score in scores.iter_mut() {
                *score *= factor;
            }
            multiply(scores, factors[1]);
        },
    );
}

#[inline(always)]
fn multiply(values: &mut [f32], factors: &[f32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn forgetting_changes_no_bit_of_what_is_still_seen() {
        let mut generator = SmallRng::seed_from_u64(5);
        let mut random = |count: usize, width: usize| Rows {
            values: (0..count * width).map(|_| generator.random()).collect(),
            width,
        };
        let shape = Heads {
            queries: 4,
            keys: 2,
            width: 41,
            scale: 1.0,
        };
        let (keys, values, queries) = (random(150, 82), random(150, 82), random(2, 164));
        for precision in [Precision::Full, Precision::Q8, Precision::Q4] {
            let mut cache = Cache::new(shape, precision);
            cache.remember(0, &keys, &values);
            let before = cache.attend(&queries, &[64..149, 101..150]);
            cache.forget(64);
            let after = cache.attend(&queries, &[0..85, 37..86]);
            assert_eq!(before.values, after.values);
        }
    }
}
