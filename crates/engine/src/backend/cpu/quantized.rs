//! Weights of 8 or 4 bits against activations of 8, each with a scale for every 32 inputs.
//!
//! A block holds 32 inputs of a panel's 32 outputs, in lines of 64 bytes: a line of bf16 scales,
//! then the weights plus 128, four inputs at a time. At 8 bits such a quad takes two lines, each
//! with the four bytes of 16 outputs. At 4 bits those two lines share one, as its low and high
//! nibbles, and a nibble stands for the top half of a byte.

use bytemuck::Pod;
use half::bf16;

use super::PANEL;
use super::float::{self, Element, Pair};
use crate::simd::{ROUNDER, magnitude, reciprocal, vectorized};

/// Inputs that share a scale.
pub(super) const GROUP: usize = 32;
const PAIRS: usize = GROUP / 2;
pub(super) const QUADS: usize = GROUP / 4;
pub(super) const Q8_LINES: usize = 1 + 2 * QUADS;
pub(super) const Q4_LINES: usize = 1 + QUADS;

pub(super) type Line = [u8; 64];
pub(super) type Block<const LINES: usize> = [Line; LINES];

/// One token's activations for one group of inputs.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Group {
    pub quads: [[i8; 4]; QUADS],
    pub scale: f32,
    /// Takes the weights' offset of 128 out of a dot product.
    pub correction: i32,
}

/// Quantises rows of `width` activations: every row's first group, then every row's second, and so on.
pub(super) fn activations(rows: &[f32], width: usize) -> Vec<Group> {
    let count = rows.len() / width;
    let mut groups = vec![Group::default(); count * width.div_ceil(GROUP)];
    vectorized(
        #[inline(always)]
        || {
            for (row, values) in rows.chunks_exact(width).enumerate() {
                for (index, values) in values.chunks(GROUP).enumerate() {
                    let values = padded(values);
                    let scale = magnitude(&values) / 127.0;
                    let levels = levels(&values, reciprocal(scale));
                    groups[index * count + row] = Group {
                        quads: bytemuck::cast(levels),
                        scale,
                        correction: -128
                            * levels.iter().map(|&level| i32::from(level)).sum::<i32>(),
                    };
                }
            }
        },
    );
    groups
}

/// Quantises up to a panel's rows, each of `stride` pairs of weights.
pub(super) fn pack<const LINES: usize>(rows: &[Pair], stride: usize, panel: &mut [Block<LINES>]) {
    vectorized(
        #[inline(always)]
        || {
            for (index, block) in panel.iter_mut().enumerate() {
                // With the outputs side by side, no step has to look across a vector.
                let mut columns = [[Pair(0); PANEL]; PAIRS];
                for (output, row) in (0..PANEL).zip(rows.chunks_exact(stride)) {
                    for (column, pair) in columns
                        .iter_mut()
                        .zip(padded::<_, PAIRS>(&row[index * PAIRS..]))
                    {
                        column[output] = pair;
                    }
                }
                pack_block(&columns, block);
            }
        },
    );
}

#[inline(always)]
fn pack_block<const LINES: usize>(columns: &[[Pair; PANEL]; PAIRS], block: &mut Block<LINES>) {
    let (mut scales, mut factors) = ([0_u16; PANEL], [0.0; PANEL]);
    for (output, extreme) in extremes(columns).into_iter().enumerate() {
        // Four bits run from -8 to 7, so there the extreme takes the longer end.
        let (scale, unit) = match LINES {
            Q8_LINES => (extreme.abs() / 127.0, 1.0),
            _ => (extreme / -128.0, 16.0),
        };
        let mut narrow = Pair(0);
        narrow.set(0, scale);
        (scales[output], factors[output]) = (narrow.0 as u16, reciprocal(narrow.get(0) * unit));
    }
    block[0] = bytemuck::cast(scales);

    for (quad, pairs) in columns.as_chunks::<2>().0.iter().enumerate() {
        let mut words = [0_u32; PANEL];
        for input in 0..4 {
            for output in 0..PANEL {
                let level = pairs[input / 2][output].get(input % 2) * factors[output];
                // A scale is rounded by too little to take a level past 127.5 or 8.5.
                let rounded = match LINES {
                    Q8_LINES => level + (ROUNDER + 128.0),
                    _ => (if level > 7.0 { 7.0 } else { level }) + (ROUNDER + 8.0),
                };
                words[output] |= (rounded.to_bits() & 0xFF) << (8 * input);
            }
        }
        let [first, second]: [Line; 2] = bytemuck::cast(words);
        if LINES == Q8_LINES {
            (block[1 + 2 * quad], block[2 + 2 * quad]) = (first, second);
        } else {
            for ((both, low), high) in block[1 + quad].iter_mut().zip(first).zip(second) {
                *both = low | high << 4;
            }
        }
    }
}

/// Each output's weight of the largest magnitude. Comparing bits lets a NaN win, so that it
/// reaches the logits.
#[inline(always)]
fn extremes(columns: &[[Pair; PANEL]; PAIRS]) -> [f32; PANEL] {
    // The sign goes last, where it only breaks a tie, for the positive.
    const SIGN: u16 = 0x8000;
    let mut ranks = [0; 2 * PANEL];
    for column in columns {
        for (rank, bits) in ranks.iter_mut().zip(bytemuck::cast_slice::<_, u16>(column)) {
            *rank = (bits ^ SIGN).rotate_left(1).max(*rank);
        }
    }
    let mut extremes = [0.0; PANEL];
    for (extreme, &[even, odd]) in extremes.iter_mut().zip(ranks.as_chunks().0) {
        *extreme = bf16::from_bits(even.max(odd).rotate_right(1) ^ SIGN).get(0);
    }
    extremes
}

/// The first `N` values, with zeros for any that are missing.
#[inline(always)]
fn padded<T: Pod, const N: usize>(values: &[T]) -> [T; N] {
    values.first_chunk().copied().unwrap_or_else(|| {
        let mut group = [T::zeroed(); N];
        group[..values.len()].copy_from_slice(values);
        group
    })
}

/// The nearest bytes to `values` times `factor`.
#[inline(always)]
fn levels(values: &[f32; GROUP], factor: f32) -> [i8; GROUP] {
    let mut levels = [0; GROUP];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = ((value * factor).clamp(-128.0, 127.0) + ROUNDER).to_bits() as i8;
    }
    levels
}

#[inline(always)]
fn scales<const LINES: usize>(block: &Block<LINES>) -> [bf16; PANEL] {
    bytemuck::cast(block[0])
}

/// One output's four weights in a quad, as the bytes of a word.
#[inline(always)]
fn word<const LINES: usize>(block: &Block<LINES>, quad: usize, half: usize, output: usize) -> u32 {
    let read = |line: &Line| u32::from_le_bytes(line.as_chunks().0[output]);
    if LINES == Q8_LINES {
        read(&block[1 + 2 * quad + half])
    } else {
        (read(&block[1 + quad]) << (4 - 4 * half)) & 0xF0F0_F0F0
    }
}

/// The weights of one output.
#[inline(always)]
pub(super) fn read_row<const LINES: usize>(panel: &[Block<LINES>], output: usize, row: &mut [f32]) {
    for (block, values) in panel.iter().zip(row.chunks_mut(GROUP)) {
        let scale = bf16::from_ne_bytes(block[0].as_chunks().0[output]).get(0);
        let mut bytes = [[0; 4]; QUADS];
        for (quad, bytes) in bytes.iter_mut().enumerate() {
            *bytes = word(block, quad, output / 16, output % 16).to_le_bytes();
        }
        for (value, &byte) in values.iter_mut().zip(bytes.as_flattened()) {
            *value = (f32::from(byte) - 128.0) * scale;
        }
    }
}

/// Adds the products of `activations`, which has a row for each of `sums`, with a panel.
pub(super) fn accumulate<const LINES: usize>(
    activations: &[Group],
    panel: &[Block<LINES>],
    sums: &mut [[f32; PANEL]],
) {
    #[cfg(target_arch = "x86_64")]
    if super::vnni::accumulate(activations, panel, sums)
        || super::avx2::accumulate(activations, panel, sums)
    {
        return;
    }
    accumulate_portably(activations, panel, sums);
}

/// The same sums to the last bit, since a group's dot product is an integer that f32 holds exactly.
pub(super) fn accumulate_portably<const LINES: usize>(
    activations: &[Group],
    panel: &[Block<LINES>],
    sums: &mut [[f32; PANEL]],
) {
    vectorized(
        #[inline(always)]
        || {
            let mut weights = [[0.0; PANEL]; GROUP];
            for (block, groups) in panel.iter().zip(activations.chunks_exact(sums.len())) {
                for (input, weights) in weights.iter_mut().enumerate() {
                    for (half, weights) in weights.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                        for (output, weight) in weights.iter_mut().enumerate() {
                            let byte = word(block, input / 4, half, output) >> (8 * (input % 4));
                            *weight = f32::from(byte as u8);
                        }
                    }
                }
                let scales = scales(block);
                for (group, sums) in groups.iter().zip(sums.iter_mut()) {
                    let mut dots = [group.correction as f32; PANEL];
                    for (&level, weights) in group.quads.as_flattened().iter().zip(&weights) {
                        dots = float::fused(f32::from(level), weights, 0, dots);
                    }
                    for ((sum, dot), scale) in sums.iter_mut().zip(dots).zip(&scales) {
                        *sum = dot.mul_add(scale.get(0) * group.scale, *sum);
                    }
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// The sums from the portable kernel, which every other that this CPU can run must equal.
    fn agreed<const LINES: usize>(groups: &[Group], panel: &[Block<LINES>]) -> Vec<[f32; PANEL]> {
        let start = vec![[0.5; PANEL]; groups.len() / panel.len()];
        let mut portable = start.clone();
        accumulate_portably(groups, panel, &mut portable);
        #[cfg(target_arch = "x86_64")]
        for kernel in [
            super::super::vnni::accumulate,
            super::super::avx2::accumulate,
        ] {
            let mut sums = start.clone();
            assert!(!kernel(groups, panel, &mut sums) || sums == portable);
        }
        portable
    }

    /// Checks the kernels against plain arithmetic on the dequantised numbers.
    fn check<const LINES: usize>(levels: f32) {
        let mut generator = SmallRng::seed_from_u64(7);
        for (count, width) in [(1, 32), (2, 5), (3, 70), (9, 704), (21, 33), (64, 96)] {
            let mut random = |n: usize| {
                let number = |_| bf16::from_f32(generator.random_range(-1.0..1.0)).to_f32();
                (0..n).map(number).collect()
            };
            let (weights, x): (Vec<f32>, Vec<f32>) = (random(PANEL * width), random(count * width));
            let mut panel = vec![[[0; 64]; LINES]; width.div_ceil(GROUP)];
            let (pairs, stride) = float::pack_rows(&weights, width);
            pack(&pairs, stride, &mut panel);
            let groups = activations(&x, width);
            let products = agreed(&groups, &panel);

            for (output, weights) in weights.chunks(width).enumerate() {
                let mut kept = vec![0.0; width];
                read_row(&panel, output, &mut kept);
                assert!(
                    kept.iter()
                        .zip(weights)
                        .all(|(a, b)| (a - b).abs() < 1.01 / levels)
                );
                for (row, sums) in products.iter().enumerate() {
                    let mut expected = 0.5;
                    for (input, weight) in kept.iter().enumerate() {
                        let group = groups[input / GROUP * count + row];
                        let value =
                            f32::from(group.quads.as_flattened()[input % GROUP]) * group.scale;
                        assert!((value - x[row * width + input]).abs() < 0.51 / 127.0);
                        expected += value * weight;
                    }
                    assert!((sums[output] - expected).abs() < 1e-4);
                }
            }
        }
    }

    /// Each bf16 from 1e-30 to 1e30 as a group's extreme, against activations that are extreme too.
    fn check_extremes<const LINES: usize>() {
        let groups = activations(&[[1.0; GROUP], [-1.0; GROUP]].concat(), GROUP);
        for bits in bf16::from_f32(1e-30).to_bits()..bf16::from_f32(1e30).to_bits() {
            let size = bf16::from_bits(bits).to_f32();
            let mut weights = [[size; GROUP], [-size; GROUP], [-size; GROUP]];
            weights[2][0] = size;
            let (pairs, stride) = float::pack_rows(weights.as_flattened(), GROUP);
            let mut panel = [[[0; 64]; LINES]];
            pack(&pairs, stride, &mut panel);
            agreed(&groups, &panel);
            for (output, weights) in weights.iter().enumerate() {
                let mut kept = [0.0; GROUP];
                read_row(&panel, output, &mut kept);
                let mut shares = kept.iter().zip(weights).map(|(kept, weight)| kept / weight);
                assert!(shares.all(|share| (0.87..1.01).contains(&share)), "{size}");
            }
        }
    }

    #[test]
    fn no_level_or_sum_overflows() {
        check_extremes::<Q8_LINES>();
        check_extremes::<Q4_LINES>();
    }

    #[test]
    fn kernels_agree_at_eight_bits() {
        check::<Q8_LINES>(254.0);
    }

    #[test]
    fn kernels_agree_at_four_bits() {
        check::<Q4_LINES>(8.0);
    }
}
