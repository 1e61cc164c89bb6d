//! The quantised kernel for AVX2.
//!
//! Its product of bytes saturates at 16 bits. A group of nibbles stays below that, but whole bytes
//! do not, so those are widened first. A block is unpacked once for all the tokens of a batch.

#![expect(
    unsafe_code,
    reason = "needs instructions that are detected at run time"
)]

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast, cast_mut, cast_ref};

use super::PANEL;
use super::quantized::{Block, Group, Q8_LINES, QUADS};
use crate::simd::prefetch;

/// How far ahead of the weights in use to start fetching, in lines.
const LOOKAHEAD: usize = 48;
/// Tokens whose activations are widened at a time.
const WIDENED: usize = 16;

/// A word for each output of a panel.
type Words = [__m256i; PANEL / 8];
type Floats = [__m256; PANEL / 8];

/// Does what [`super::quantized::accumulate`] promises; false if this CPU cannot.
pub(super) fn accumulate<const LINES: usize>(
    activations: &[Group],
    panel: &[Block<LINES>],
    sums: &mut [[f32; PANEL]],
) -> bool {
    let available = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    if available {
        // SAFETY: the features were just detected.
        unsafe { kernel(activations, panel, sums) };
    }
    available
}

#[target_feature(enable = "avx2,fma")]
fn kernel<const LINES: usize>(
    activations: &[Group],
    panel: &[Block<LINES>],
    sums: &mut [[f32; PANEL]],
) {
    let mut widened = Zeroable::zeroed();
    for (block, groups) in panel.iter().zip(activations.chunks_exact(sums.len())) {
        prefetch(
            block.as_ptr().wrapping_add(LOOKAHEAD).cast(),
            size_of_val(block),
        );
        let mut scales = Floats::zeroed();
        for (scale, narrow) in scales.iter_mut().zip(cast::<_, [__m128i; 4]>(block[0])) {
            *scale = cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(narrow)));
        }
        if LINES == Q8_LINES {
            bytes(block, &scales, groups, sums, &mut widened);
        } else {
            nibbles(block, &scales, groups, sums);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn bytes<const LINES: usize>(
    block: &Block<LINES>,
    scales: &Floats,
    groups: &[Group],
    sums: &mut [[f32; PANEL]],
    widened: &mut [[__m256i; 2]; WIDENED],
) {
    // For each quad, its even inputs and its odd ones.
    let mut weights = [[Words::zeroed(); 2]; QUADS];
    for (quad, [even, odd]) in weights.iter_mut().enumerate() {
        let words: Words = cast([block[1 + 2 * quad], block[2 + 2 * quad]]);
        for part in 0..words.len() {
            even[part] = _mm256_and_si256(words[part], _mm256_set1_epi16(0xFF));
            odd[part] = _mm256_srli_epi16::<8>(words[part]);
        }
    }
    for (groups, sums) in groups.chunks(WIDENED).zip(sums.chunks_mut(WIDENED)) {
        for (widened, group) in widened.iter_mut().zip(groups) {
            let quads = cast(group.quads);
            *widened = [
                _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(quads)),
                _mm256_srai_epi16::<8>(quads),
            ];
        }
        for ((widened, group), sums) in widened.iter().zip(groups).zip(sums) {
            let inputs: &[[i32; QUADS]; 2] = cast_ref(widened);
            let mut dots: Words = [_mm256_set1_epi32(group.correction); _];
            for (quad, weights) in weights.iter().enumerate() {
                for (weights, inputs) in weights.iter().zip(inputs) {
                    let inputs = _mm256_set1_epi32(inputs[quad]);
                    for (dot, &weights) in dots.iter_mut().zip(weights) {
                        *dot = _mm256_add_epi32(*dot, _mm256_madd_epi16(inputs, weights));
                    }
                }
            }
            add_scaled(sums, dots, scales, group);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn nibbles<const LINES: usize>(
    block: &Block<LINES>,
    scales: &Floats,
    groups: &[Group],
    sums: &mut [[f32; PANEL]],
) {
    let mut weights = [Words::zeroed(); QUADS];
    for (quad, weights) in weights.iter_mut().enumerate() {
        let both: [__m256i; 2] = cast(block[1 + quad]);
        for (part, both) in both.into_iter().enumerate() {
            let low = |bytes| _mm256_and_si256(bytes, _mm256_set1_epi8(0x0F));
            (weights[part], weights[2 + part]) = (low(both), low(_mm256_srli_epi16::<4>(both)));
        }
    }
    for (group, sums) in groups.iter().zip(sums) {
        let mut dots = Words::zeroed();
        for (weights, quad) in weights.iter().zip(group.quads) {
            let inputs = _mm256_set1_epi32(cast(quad));
            for (dot, &weights) in dots.iter_mut().zip(weights) {
                *dot = _mm256_add_epi16(*dot, _mm256_maddubs_epi16(weights, inputs));
            }
        }
        for dot in &mut dots {
            // A nibble stands for the top half of a byte.
            let whole = _mm256_madd_epi16(*dot, _mm256_set1_epi16(16));
            *dot = _mm256_add_epi32(whole, _mm256_set1_epi32(group.correction));
        }
        add_scaled(sums, dots, scales, group);
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_scaled(sums: &mut [f32; PANEL], dots: Words, scales: &Floats, group: &Group) {
    let sums: &mut [[f32; 8]; PANEL / 8] = cast_mut(sums);
    for ((sums, dots), &scales) in sums.iter_mut().zip(dots).zip(scales) {
        let scales = _mm256_mul_ps(scales, _mm256_set1_ps(group.scale));
        *sums = cast(_mm256_fmadd_ps(
            _mm256_cvtepi32_ps(dots),
            scales,
            cast(*sums),
        ));
    }
}
