//! The floating-point kernel, for unquantised weights, attention and self-conditioning.

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::PANEL;
use crate::simd::{ROUNDER, has_avx512, prefetch, vectorized};

/// The fewest rows for which widening a panel pays.
const WIDENED_FROM: usize = 4;

/// A type that the weights of one or two neighbouring inputs are kept in. Sums are always f32.
pub(super) trait Element: Pod + Send + Sync {
    /// What the activations of those inputs are kept in.
    type Input: Element;
    const LANES: usize = 1;
    /// For integers, the magnitude that values must be scaled to.
    const RANGE: Option<f32> = None;

    fn set(&mut self, lane: usize, value: f32);

    fn get(self, lane: usize) -> f32;

    /// `sums[row] += x[row * stride + k] * panel[k]`, for each `k` in order.
    fn accumulate(
        x: &[Self::Input],
        stride: usize,
        panel: &[[Self; PANEL]],
        sums: &mut [[f32; PANEL]],
    ) {
        accumulate_portably(x, stride, panel, sums);
    }
}

impl Element for f32 {
    type Input = Self;

    #[inline(always)]
    fn set(&mut self, _: usize, value: f32) {
        *self = value;
    }

    #[inline(always)]
    fn get(self, _: usize) -> f32 {
        self
    }
}

impl Element for bf16 {
    type Input = f32;

    #[inline(always)]
    fn set(&mut self, _: usize, value: f32) {
        *self = Self::from_f32(value);
    }

    /// A plain shift: the library's conversion branches on NaN, and does not vectorise.
    #[inline(always)]
    fn get(self, _: usize) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// Two bf16, the first in the low half, as the dot-product instruction reads them.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Pair(pub u32);

impl Element for Pair {
    type Input = Self;
    const LANES: usize = 2;

    /// Rounds to the nearest even, without a branch.
    #[inline(always)]
    fn set(&mut self, lane: usize, value: f32) {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16;
        let narrow = if value.is_nan() { 0x7FC0 } else { rounded };
        self.0 = self.0 & (0xFFFF_0000 >> (16 * lane)) | narrow << (16 * lane);
    }

    #[inline(always)]
    fn get(self, lane: usize) -> f32 {
        f32::from_bits(self.0 << (16 - 16 * lane) & 0xFFFF_0000)
    }

    fn accumulate(x: &[Self], stride: usize, panel: &[[Self; PANEL]], sums: &mut [[f32; PANEL]]) {
        #[cfg(target_arch = "x86_64")]
        if super::pairs::accumulate(x, stride, panel, sums) {
            return;
        }
        accumulate_portably(x, stride, panel, sums);
    }
}

/// Two whole numbers of a byte each. bf16 holds them exactly, so they use its kernel.
impl Element for [i8; 2] {
    type Input = Pair;
    const LANES: usize = 2;
    const RANGE: Option<f32> = Some(127.0);

    #[inline(always)]
    fn set(&mut self, lane: usize, value: f32) {
        self[lane] = (value + ROUNDER).to_bits() as i8;
    }

    #[inline(always)]
    fn get(self, lane: usize) -> f32 {
        // By shifts, which vectorise where picking a byte does not.
        let both = i32::from(i16::from_le_bytes(bytemuck::cast(self)));
        (both << (24 - 8 * lane) >> 24) as f32
    }

    #[cfg(target_arch = "x86_64")]
    fn accumulate(x: &[Pair], stride: usize, panel: &[[Self; PANEL]], sums: &mut [[f32; PANEL]]) {
        const ROWS: usize = 32;
        if !super::pairs::is_available() {
            return accumulate_portably(x, stride, panel, sums);
        }
        let mut widened = [[Pair(0); PANEL]; ROWS];
        for (index, part) in panel.chunks(ROWS).enumerate() {
            vectorized(
                #[inline(always)]
                || {
                    let bytes = bytemuck::cast_slice::<_, u16>(part);
                    for (pair, &both) in widened.as_flattened_mut().iter_mut().zip(bytes) {
                        let [low, high] =
                            both.to_ne_bytes().map(|it| f32::from(it as i8).to_bits());
                        *pair = Pair(high | low >> 16);
                    }
                },
            );
            Pair::accumulate(&x[index * ROWS..], stride, &widened[..part.len()], sums);
        }
    }
}

/// Appends `values` to `packed`, with a zero after them if they end inside an element.
#[inline(always)]
pub(super) fn pack<T: Element>(values: &[f32], packed: &mut Vec<T>) {
    let start = packed.len();
    packed.resize(start + values.len().div_ceil(T::LANES), T::zeroed());
    let (elements, whole) = (&mut packed[start..], values.chunks_exact(T::LANES));
    if let [last] = *whole.remainder() {
        elements[values.len() / T::LANES].set(0, last);
    }
    for (element, lanes) in elements.iter_mut().zip(whole) {
        for (lane, &value) in lanes.iter().enumerate() {
            element.set(lane, value);
        }
    }
}

/// Packs each row of `width` values, and returns the rows with their new width.
pub(super) fn pack_rows<T: Element>(rows: &[f32], width: usize) -> (Vec<T>, usize) {
    let stride = width.div_ceil(T::LANES);
    let mut packed = Vec::with_capacity(rows.len() / width * stride);
    vectorized(
        #[inline(always)]
        || {
            for row in rows.chunks_exact(width) {
                pack(row, &mut packed);
            }
        },
    );
    (packed, stride)
}

/// Writes the weights of input `index`, which must be the next, at the end of a growing panel.
#[inline(always)]
pub(super) fn push<T: Element>(panel: &mut Vec<[T; PANEL]>, index: usize, weights: &[f32]) {
    panel.resize(index / T::LANES + 1, [T::zeroed(); PANEL]);
    for (element, &weight) in panel[index / T::LANES].iter_mut().zip(weights) {
        element.set(index % T::LANES, weight);
    }
}

fn accumulate_portably<T: Element>(
    x: &[T::Input],
    stride: usize,
    panel: &[[T; PANEL]],
    sums: &mut [[f32; PANEL]],
) {
    let is_narrow = size_of::<T>() < T::LANES * size_of::<f32>();
    if is_narrow && sums.len() >= WIDENED_FROM && !has_avx512() {
        accumulate_widened(x, stride, panel, sums);
    } else {
        accumulate_tiles(x, stride, panel, sums);
    }
}

/// The same sums, with each number widened once. Sixteen registers hold too few rows to hide the
/// cost of doing it in every tile.
fn accumulate_widened<T: Element>(
    x: &[T::Input],
    stride: usize,
    panel: &[[T; PANEL]],
    sums: &mut [[f32; PANEL]],
) {
    const DEPTH: usize = 64;
    const ROWS: usize = 4;
    #[repr(align(64))]
    struct Wide([[f32; PANEL]; DEPTH], [[f32; DEPTH]; ROWS]);
    let Wide(weights, inputs) = &mut Wide([[0.0; _]; _], [[0.0; _]; _]);
    for (index, part) in panel.chunks(DEPTH / T::LANES).enumerate() {
        let weights = &mut weights[..part.len() * T::LANES];
        vectorized(
            #[inline(always)]
            || {
                for (lanes, narrow) in weights.chunks_exact_mut(T::LANES).zip(part) {
                    // Keeps the optimiser from vectorising across rows, with gathers.
                    let narrow = *std::hint::black_box(narrow);
                    for (lane, wide) in lanes.iter_mut().rev().enumerate() {
                        for column in 0..PANEL {
                            wide[column] = narrow[column].get(lane);
                        }
                    }
                }
                // Each batch fetches its share of the weights that follow these.
                let share = size_of_val(part).div_ceil(sums.len().div_ceil(ROWS));
                let next = part.as_ptr_range().end.cast::<u8>();
                for (batch, sums) in sums.chunks_mut(ROWS).enumerate() {
                    prefetch(next.wrapping_add(batch * share), share);
                    for (row, wide) in (batch * ROWS..).zip(&mut inputs[..sums.len()]) {
                        let narrow = &x[row * stride + index * DEPTH / T::LANES..][..part.len()];
                        for (lanes, narrow) in wide.chunks_exact_mut(T::LANES).zip(narrow) {
                            for (lane, wide) in lanes.iter_mut().rev().enumerate() {
                                *wide = narrow.get(lane);
                            }
                        }
                    }
                    accumulate_tiles::<f32>(inputs.as_flattened(), DEPTH, weights, sums);
                }
            },
        );
    }
}

fn accumulate_tiles<T: Element>(
    x: &[T::Input],
    stride: usize,
    panel: &[[T; PANEL]],
    sums: &mut [[f32; PANEL]],
) {
    let mut row = 0;
    while row < sums.len() {
        let (x, sums) = (&x[row * stride..], &mut sums[row..]);
        row += match sums.len() {
            8.. if has_avx512() => tile::<T, 8>(x, stride, panel, sums),
            4.. if has_avx512() => tile::<T, 4>(x, stride, panel, sums),
            2.. => tile::<T, 2>(x, stride, panel, sums),
            _ => tile::<T, 1>(x, stride, panel, sums),
        };
    }
}

/// Does as many rows as have their sums fit in registers, and returns that number.
fn tile<T: Element, const ROWS: usize>(
    x: &[T::Input],
    stride: usize,
    panel: &[[T; PANEL]],
    sums: &mut [[f32; PANEL]],
) -> usize {
    vectorized(
        #[inline(always)]
        || {
            let mut rows = [&x[..panel.len()]; ROWS];
            let mut held = [[0.0; PANEL]; ROWS];
            for row in 0..ROWS {
                rows[row] = &x[row * stride..][..panel.len()];
                held[row] = sums[row];
            }
            for (k, weights) in panel.iter().enumerate() {
                for lane in (0..T::LANES).rev() {
                    for row in 0..ROWS {
                        held[row] = fused(rows[row][k].get(lane), weights, lane, held[row]);
                    }
                }
            }
            sums[..ROWS].copy_from_slice(&held);
        },
    );
    ROWS
}

#[inline(always)]
pub(super) fn fused<T: Element>(
    factor: f32,
    weights: &[T; PANEL],
    lane: usize,
    mut sums: [f32; PANEL],
) -> [f32; PANEL] {
    for column in 0..PANEL {
        sums[column] = factor.mul_add(weights[column].get(lane), sums[column]);
    }
    sums
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn a_pair_rounds_as_the_library_does() {
        let mut generator = SmallRng::seed_from_u64(3);
        let ties = [0x3F80_8000, 0x3F81_8000, 0x7F7F_FFFF, 0x7F80_0000, u32::MAX];
        for bits in (0..10_000).map(|_| generator.random()).chain(ties) {
            let (value, mut pair) = (f32::from_bits(bits), Pair(0x4000_4000));
            let (lane, expected) = (bits as usize >> 20 & 1, bf16::from_f32(value).to_f32());
            pair.set(lane, value);
            assert!(pair.get(lane) == expected || pair.get(lane).is_nan() && value.is_nan());
            assert_eq!(pair.get(1 - lane), 2.0);
        }
    }

    #[test]
    fn both_kernels_for_pairs_agree_with_plain_arithmetic() {
        let mut generator = SmallRng::seed_from_u64(7);
        for (count, width) in (1..=27).zip([1, 2, 5, 64, 301].into_iter().cycle()) {
            let mut random = |n: usize| -> Vec<f32> {
                let number = |_| bf16::from_f32(generator.random_range(-1.0..1.0)).to_f32();
                (0..n).map(number).collect()
            };
            let (weights, x) = (random(width * PANEL), random(count * width));
            let mut panel = Vec::new();
            for (index, weights) in weights.chunks(PANEL).enumerate() {
                push::<Pair>(&mut panel, index, weights);
            }
            let (packed, stride) = pack_rows(&x, width);
            for kernel in [Pair::accumulate, accumulate_portably::<Pair>] {
                let mut sums = vec![[0.5; PANEL]; count];
                kernel(&packed, stride, &panel, &mut sums);
                for (index, sum) in sums.as_flattened().iter().enumerate() {
                    let (row, column) = (index / PANEL, index % PANEL);
                    let terms =
                        (0..width).map(|k| x[row * width + k] * weights[k * PANEL + column]);
                    assert!((sum - 0.5 - terms.sum::<f32>()).abs() < 1e-4);
                }
            }
        }
    }
}
