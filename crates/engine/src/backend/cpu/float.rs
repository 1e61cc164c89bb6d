//! The floating-point kernel, for unquantised weights and for attention.

use bytemuck::Pod;
use half::bf16;

use super::PANEL;
use crate::simd::{has_avx512, vectorized};

/// A type that numbers are kept in. Arithmetic is always in f32.
pub(super) trait Element: Pod + Send + Sync {
    fn narrow(value: f32) -> Self;

    fn widen(self) -> f32;
}

impl Element for f32 {
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }

    /// A plain shift: the library's conversion branches on NaN, and does not vectorise.
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// `sums[row] += x[row * stride + k] * panel[k]`, for each `k` in order.
pub(super) fn accumulate<T: Element>(
    x: &[f32],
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
    x: &[f32],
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
                for row in 0..ROWS {
                    held[row] = fused(rows[row][k], weights, held[row]);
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
    mut sums: [f32; PANEL],
) -> [f32; PANEL] {
    for column in 0..PANEL {
        sums[column] = factor.mul_add(weights[column].widen(), sums[column]);
    }
    sums
}
