//! Run-time choice of vector instructions, and arithmetic that the compiler can vectorise.

const LANES: usize = 16;

/// Runs `body` compiled for the widest vectors that this CPU has.
///
/// Only code inlined into it benefits, so mark the closure `#[inline(always)]`.
#[cfg_attr(
    target_arch = "x86_64",
    expect(unsafe_code, reason = "calls code built for detected features")
)]
#[inline(always)]
pub(crate) fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if has_avx512() {
            // SAFETY: the features were just detected.
            return unsafe { avx512(body) };
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the features were just detected.
            return unsafe { avx2(body) };
        }
    }
    body()
}

/// Whether [`vectorized`] code has 32 registers of 16 floats.
#[inline]
pub(crate) fn has_avx512() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Starts to bring these bytes into the cache, on processors where Rust can ask for that.
#[cfg_attr(
    target_arch = "x86_64",
    expect(unsafe_code, reason = "calls an intrinsic")
)]
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, bytes: usize) {
    for _line in (0..bytes).step_by(64).map(|at| start.wrapping_add(at)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction, and it faults on no address.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(_line.cast());
        }
    }
}

/// Adding this to a small float leaves the nearest integer in the low bits of the sum.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// `e^x` to within 3e-7 of its value; zero below -80, and NaN for NaN.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let bounded = x.clamp(-80.0, 88.0);
    let rounded = bounded.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let power = rounded - ROUNDER;
    let rest = power.mul_add(-LN_2.1, power.mul_add(-LN_2.0, bounded));
    let mut series = 1.0_f32 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let scale = f32::from_bits((rounded.to_bits() << 23).wrapping_add(1.0_f32.to_bits()));
    if x < -80.0 { 0.0 } else { series * scale }
}

/// The logistic function.
#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// The sum of `term` over `values`.
#[inline(always)]
pub(crate) fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce(values, 0.0, term, |a, b| a + b)
}

/// The greatest of `values`, passing over NaN.
#[inline(always)]
pub(crate) fn max(values: &[f32]) -> f32 {
    reduce(
        values,
        f32::NEG_INFINITY,
        |x| x,
        |a, b| if b > a { b } else { a },
    )
}

/// The largest magnitude. Comparing bits lets a NaN win, so that it reaches the logits.
#[inline(always)]
pub(crate) fn magnitude(values: &[f32]) -> f32 {
    f32::from_bits(
        values
            .iter()
            .fold(0, |largest, value| largest.max(value.abs().to_bits())),
    )
}

/// The factor that divides by a quantiser's `step`; zero for a group with nothing in it.
#[inline(always)]
pub(crate) fn reciprocal(step: f32) -> f32 {
    if step.is_normal() { step.recip() } else { 0.0 }
}

/// Folds in independent lanes, since the compiler may not reorder float arithmetic itself.
#[inline(always)]
fn reduce(
    values: &[f32],
    unit: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (chunks, tail) = values.as_chunks::<LANES>();
    let mut lanes = [unit; LANES];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(value));
        }
    }
    // Hidden from the optimiser, which would otherwise narrow the loop above to suit this fold.
    let mut total = unit;
    for lane in std::hint::black_box(lanes) {
        total = join(total, lane);
    }
    for &value in tail {
        total = join(total, term(value));
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_agrees_with_the_standard_library() {
        for step in -8000..8800 {
            let x = step as f32 / 100.0;
            let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 3e-7, "exp({x}) is off by {error}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }
}
