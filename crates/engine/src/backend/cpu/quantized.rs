//! Weights of 8 or 4 bits against activations of 8, each with a scale for every 32 inputs.
//!
//! A block holds 32 inputs of a panel's 32 outputs, in lines of 64 bytes: a line of bf16 scales,
//! then the weights plus 128, four inputs at a time. At 8 bits such a quad takes two lines, each
//! with the four bytes of 16 outputs. At 4 bits those two lines share one, as its low and high
//! nibbles, and a nibble stands for the top half of a byte.

use half::bf16;

use super::PANEL;
use super::float::{self, Element, Pair};
use crate::simd::{ROUNDER, magnitude, reciprocal, vectorized};

/// Inputs that share a scale.
pub(super) const GROUP: usize = 32;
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
                    let levels = levels(&values, reciprocal(scale), 127.0);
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

/// Quantises up to a panel's rows of `width` weights into zeroed blocks.
pub(super) fn pack<const LINES: usize>(rows: &[f32], width: usize, panel: &mut [Block<LINES>]) {
    vectorized(
        #[inline(always)]
        || {
            // A step at a time for a whole row, since each step of a group waits on the last.
            let mut scales = vec![0.0; panel.len()];
            let mut factors = scales.clone();
            for (output, values) in rows.chunks_exact(width).enumerate() {
                for (scale, values) in scales.iter_mut().zip(values.chunks(GROUP)) {
                    *scale = extreme::<LINES>(&padded(values));
                }
                for (scale, factor) in scales.iter_mut().zip(&mut factors) {
                    let (top, unit) = if LINES == Q8_LINES {
                        (127.0, 1.0)
                    } else {
                        (-128.0, 16.0)
                    };
                    let mut narrow = Pair(0);
                    narrow.set(0, *scale / top);
                    *scale = narrow.get(0);
                    *factor = reciprocal(*scale * unit);
                }
                let groups = values.chunks(GROUP).zip(scales.iter().zip(&factors));
                for (block, (values, (scale, &factor))) in panel.iter_mut().zip(groups) {
                    let scale = (scale.to_bits() >> 16) as u16;
                    block[0][2 * output..][..2].copy_from_slice(&scale.to_ne_bytes());
                    pack_group(&padded(values), factor, output, block);
                }
            }
        },
    );
}

/// The largest magnitude. Four bits run from -8 to 7, so there it keeps its sign, and takes the
/// longer end.
#[inline(always)]
fn extreme<const LINES: usize>(values: &[f32; GROUP]) -> f32 {
    let largest = magnitude(values);
    let is_positive = |any, &value| any | (value == largest);
    if LINES == Q8_LINES || values.iter().fold(false, is_positive) {
        largest
    } else {
        -largest
    }
}

#[inline(always)]
fn pack_group<const LINES: usize>(
    values: &[f32; GROUP],
    factor: f32,
    output: usize,
    block: &mut Block<LINES>,
) {
    let (half, start) = (output / 16 % 2, output % 16 * 4);
    let levels = levels(values, factor, if LINES == Q8_LINES { 127.0 } else { 7.0 });
    let bytes = levels.map(|level| match LINES {
        Q8_LINES => level as u8 ^ 0x80,
        _ => ((level + 8) as u8) << (4 * half),
    });
    for (quad, &bytes) in bytes.as_chunks::<4>().0.iter().enumerate() {
        if LINES == Q8_LINES {
            block[1 + 2 * quad + half][start..start + 4].copy_from_slice(&bytes);
        } else {
            let kept = &mut block[1 + quad].as_chunks_mut().0[output % 16];
            *kept = (u32::from_ne_bytes(*kept) | u32::from_ne_bytes(bytes)).to_ne_bytes();
        }
    }
}

#[inline(always)]
fn padded(values: &[f32]) -> [f32; GROUP] {
    values.try_into().unwrap_or_else(|_| {
        let mut group = [0.0; GROUP];
        group[..values.len()].copy_from_slice(values);
        group
    })
}

/// The nearest whole numbers to `values` times `factor`,from `-highest - 1` to `highest`.
#[inline(always)]
fn levels(values: &[f32; GROUP], factor: f32, highest: f32) -> [i8; GROUP] {
    let mut levels = [0; GROUP];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = ((value * factor).clamp(-highest - 1.0, highest) + ROUNDER).to_bits() as i8;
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
    if super::vnni::accumulate(activations, panel, sums) {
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

    /// Checks both kernels against plain arithmetic on the dequantised numbers.
    fn check<const LINES: usize>(levels: f32) {
        let mut generator = SmallRng::seed_from_u64(7);
        for (count, width) in [(1, 32), (2, 5), (3, 70), (9, 704), (64, 96)] {
            let mut random = |n: usize| (0..n).map(|_| generator.random_range(-1.0..1.0)).collect();
            let (weights, x): (Vec<f32>, Vec<f32>) = (random(PANEL * width), random(count * width));
            let mut panel = vec![[[0; 64]; LINES]; width.div_ceil(GROUP)];
            pack(&weights, width, &mut panel);
            let groups = activations(&x, width);
            let mut fast = vec![[0.5; PANEL]; count];
            let mut portable = fast.clone();
            accumulate(&groups, &panel, &mut fast);
            accumulate_portably(&groups, &panel, &mut portable);
            assert_eq!(fast, portable);

            for (output, weights) in weights.chunks(width).enumerate() {
                let mut kept = vec![0.0; width];
                read_row(&panel, output, &mut kept);
                assert!(
                    kept.iter()
                        .zip(weights)
                        .all(|(a, b)| (a - b).abs() < 1.01 / levels)
                );
                for (row, sums) in fast.iter().enumerate() {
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

    #[test]
    fn kernels_agree_at_eight_bits() {
        check::<Q8_LINES>(254.0);
    }

    #[test]
    fn kernels_agree_at_four_bits() {
        check::<Q4_LINES>(8.0);
    }
}
