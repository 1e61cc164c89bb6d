//! The bf16 kernel for AVX-512, which multiplies twice as fast as f32.

#![expect(
    unsafe_code,
    reason = "needs instructions that are detected at run time"
)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::PANEL;
use super::float::Pair;

/// The most rows whose sums fit in registers beside the weights.
const ROWS: usize = 12;

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16")
}

/// Does what [`super::float::Element::accumulate`] promises; false if this CPU cannot.
pub(super) fn accumulate(
    x: &[Pair],
    stride: usize,
    panel: &[[Pair; PANEL]],
    sums: &mut [[f32; PANEL]],
) -> bool {
    let available = is_available();
    if available {
        // SAFETY: the features were just detected.
        unsafe { kernel(x, stride, panel, sums) };
    }
    available
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn kernel(x: &[Pair], stride: usize, panel: &[[Pair; PANEL]], sums: &mut [[f32; PANEL]]) {
    let tiles = sums.len().div_ceil(ROWS).max(1);
    // The weights that follow these are wanted next. Every tile fetches its share of them, so
    // that the memory is never idle.
    let mut ahead = Ahead {
        next: panel.as_ptr_range().end.cast(),
        step: size_of::<[Pair; PANEL]>().div_ceil(2 * tiles),
    };
    let rows = sums.len().div_ceil(tiles).max(1);
    for (index, sums) in sums.chunks_mut(rows).enumerate() {
        let x = &x[index * rows * stride..];
        macro_rules! dispatch {
            ($($count:literal)*) => {
                match sums.len() {
                    $($count => tile::<$count>(x, stride, panel, sums, &mut ahead),)*
                    _ => tile::<ROWS>(x, stride, panel, sums, &mut ahead),
                }
            };
        }
        dispatch!(1 2 3 4 5 6 7 8 9 10 11);
    }
}

struct Ahead {
    next: *const i8,
    step: usize,
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bf16")]
fn tile<const N: usize>(
    x: &[Pair],
    stride: usize,
    panel: &[[Pair; PANEL]],
    sums: &mut [[f32; PANEL]],
    ahead: &mut Ahead,
) {
    let mut rows = [&x[..panel.len()]; N];
    let mut held = [[_mm512_setzero_ps(); 2]; N];
    for row in 0..N {
        rows[row] = &x[row * stride..][..panel.len()];
        // SAFETY: both types are 32 floats.
        held[row] = unsafe { transmute::<[f32; PANEL], [__m512; 2]>(sums[row]) };
    }
    for (k, &weights) in panel.iter().enumerate() {
        for _ in 0..2 {
            _mm_prefetch::<_MM_HINT_T1>(ahead.next);
            ahead.next = ahead.next.wrapping_add(ahead.step);
        }
        // SAFETY: both types are 128 bytes, of which any bits are valid.
        let weights = unsafe { transmute::<[Pair; PANEL], [__m512bh; 2]>(weights) };
        for row in 0..N {
            let inputs = _mm512_set1_epi32(rows[row][k].0.cast_signed());
            // SAFETY: both types are 64 bytes, of which any bits are valid.
            let inputs = unsafe { transmute::<__m512i, __m512bh>(inputs) };
            for half in 0..2 {
                held[row][half] = _mm512_dpbf16_ps(held[row][half], weights[half], inputs);
            }
        }
    }
    for row in 0..N {
        // SAFETY: as above.
        sums[row] = unsafe { transmute::<[__m512; 2], [f32; PANEL]>(held[row]) };
    }
}
