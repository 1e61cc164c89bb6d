//! The quantised kernel for AVX-512 VNNI.
//!
//! A block's weights stay in 16 registers while every token passes through, so they are read from
//! memory, and their nibbles unpacked, once.

#![expect(
    unsafe_code,
    reason = "needs instructions that are detected at run time"
)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::PANEL;
use super::quantized::{Block, Group, Line, Q8_LINES, QUADS};
use crate::simd::prefetch;

/// How far ahead of the weights in use to start fetching, in lines.
const LOOKAHEAD: usize = 192;

/// Does what [`super::quantized::accumulate`] promises; false if this CPU cannot.
pub(super) fn accumulate<const LINES: usize>(
    activations: &[Group],
    panel: &[Block<LINES>],
    sums: &mut [[f32; PANEL]],
) -> bool {
    let available = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni");
    if available {
        // SAFETY: the features were just detected.
        unsafe { kernel(activations, panel, sums) };
    }
    available
}

#[target_feature(enable = "avx512f,avx512vnni")]
fn kernel<const LINES: usize>(
    activations: &[Group],
    panel: &[Block<LINES>],
    sums: &mut [[f32; PANEL]],
) {
    let high_nibbles = _mm512_set1_epi8(0xF0_u8 as i8);
    for (block, groups) in panel.iter().zip(activations.chunks_exact(sums.len())) {
        prefetch(
            block.as_ptr().wrapping_add(LOOKAHEAD).cast(),
            size_of_val(block),
        );
        let mut weights = [[_mm512_setzero_si512(); 2]; QUADS];
        for (quad, weights) in weights.iter_mut().enumerate() {
            *weights = if LINES == Q8_LINES {
                [vector(block[1 + 2 * quad]), vector(block[2 + 2 * quad])]
            } else {
                let nibbles = vector(block[1 + quad]);
                let low = _mm512_and_si512(_mm512_slli_epi32::<4>(nibbles), high_nibbles);
                [low, _mm512_and_si512(nibbles, high_nibbles)]
            };
        }
        let widen =
            |half| _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(half)));
        let scales = vector(block[0]);
        let scales = [
            widen(_mm512_castsi512_si256(scales)),
            widen(_mm512_extracti64x4_epi64::<1>(scales)),
        ];

        let (group_pairs, last_group) = groups.as_chunks::<2>();
        let (sum_pairs, last_sums) = sums.as_chunks_mut::<2>();
        for (groups, sums) in group_pairs.iter().zip(sum_pairs) {
            tokens(&weights, &scales, groups, sums);
        }
        if let (Some(groups), Some(sums)) =
            (last_group.first_chunk::<1>(), last_sums.first_chunk_mut())
        {
            tokens(&weights, &scales, groups, sums);
        }
    }
}

/// Interleaves `N` tokens, since each dot product waits on the one before.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn tokens<const N: usize>(
    weights: &[[__m512i; 2]; QUADS],
    scales: &[__m512; 2],
    groups: &[Group; N],
    sums: &mut [[f32; PANEL]; N],
) {
    let mut dots = [[_mm512_setzero_si512(); 2]; N];
    for token in 0..N {
        dots[token] = [_mm512_set1_epi32(groups[token].correction); 2];
    }
    for (quad, weights) in weights.iter().enumerate() {
        for token in 0..N {
            let inputs = _mm512_set1_epi32(bytemuck::cast(groups[token].quads[quad]));
            for half in 0..2 {
                dots[token][half] = _mm512_dpbusd_epi32(dots[token][half], weights[half], inputs);
            }
        }
    }
    for token in 0..N {
        // SAFETY: both types are 32 floats, of which any bits are valid.
        let mut totals = unsafe { transmute::<[f32; PANEL], [__m512; 2]>(sums[token]) };
        for half in 0..2 {
            let scale = _mm512_mul_ps(scales[half], _mm512_set1_ps(groups[token].scale));
            totals[half] =
                _mm512_fmadd_ps(_mm512_cvtepi32_ps(dots[token][half]), scale, totals[half]);
        }
        // SAFETY: as above.
        sums[token] = unsafe { transmute::<[__m512; 2], [f32; PANEL]>(totals) };
    }
}

#[inline(always)]
fn vector(line: Line) -> __m512i {
    // SAFETY: both types are 64 bytes, of which any bits are valid.
    unsafe { transmute(line) }
}
