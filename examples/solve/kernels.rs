//! The declarations of `kernels.cu`, and their CPU twins. A number on the device is a slice of one.

use std::sync::LazyLock;

use cutask::{Module, kernel};

static MODULE: LazyLock<Module> = LazyLock::new(|| include_str!("kernels.cu").into());

/// Why the loop ends. The device holds it as a `u32`.
pub mod verdict {
    pub const RUNNING: u32 = 0;
    pub const CONVERGED: u32 = 1;
    pub const OVERFLOWED: u32 = 2;
    /// The divisor of α vanished.
    pub const PIVOT: u32 = 3;
    pub const RHO: u32 = 4;
    pub const OMEGA: u32 = 5;
}

kernel! {
    /// y = A·x, for compressed rows.
    // SAFETY: the source checks each index that it reads against the slices that it indexes.
    pub unsafe fn multiply(starts: &[u64], columns: &[u32], values: &[f64], x: &[f64], y: &mut [f64]);
    cuda = MODULE.clone();
    host = |starts, columns, values, x, y| {
        for (y, row) in y.iter_mut().zip(starts.windows(2)) {
            *y = (row[0] as usize..row[1] as usize).map(|k| values[k] * x[columns[k] as usize]).sum();
        }
    };
}

kernel! {
    /// Parts that add up to x·y, or to |x|·|y|.
    // SAFETY: its loops stay below the lengths, and they fill `parts`.
    pub unsafe fn products(absolute: bool, x: &[f64], y: &[f64], parts: &out [f64]);
    cuda = MODULE.clone();
    host = |absolute, x, y, parts| {
        parts.fill(0.0);
        parts[0] = x.iter().zip(y).map(|(x, y)| if absolute { (x * y).abs() } else { x * y }).sum();
    };
}

kernel! {
    // SAFETY: its loop stays below the length, and it writes `out[0]` only if there is one.
    pub unsafe fn total(parts: &[f64], out: &mut [f64]);
    cuda = MODULE.clone();
    host = |parts, out| out[0] = parts.iter().sum();
}

kernel! {
    /// y += sign·a·x
    // SAFETY: its loop stays below both lengths, and it reads `a[0]` only if there is one.
    pub unsafe fn axpy(sign: f64, a: &[f64], x: &[f64], y: &mut [f64]);
    cuda = MODULE.clone();
    host = |sign, a, x, y| y.iter_mut().zip(x).for_each(|(y, x)| *y += sign * a[0] * x);
}

kernel! {
    /// y = x + a·y
    // SAFETY: its loop stays below both lengths, and it reads `a[0]` only if there is one.
    pub unsafe fn xpay(x: &[f64], a: &[f64], y: &mut [f64]);
    cuda = MODULE.clone();
    host = |x, a, y| y.iter_mut().zip(x).for_each(|(y, x)| *y = x + a[0] * *y);
}

kernel! {
    /// Dividing by zero gives zero, so that the iteration that breaks down leaves the solution intact.
    // SAFETY: it touches only first elements, if there are any.
    pub unsafe fn divide(top: &[f64], bottom: &[f64], out: &mut [f64]);
    cuda = MODULE.clone();
    host = |top, bottom, out| out[0] = if bottom[0] == 0.0 { 0.0 } else { top[0] / bottom[0] };
}

kernel! {
    /// Ends the loop for `reason` if `value` is lost in the rounding of `scale`.
    // SAFETY: it touches only first elements, if there are any.
    pub unsafe fn guard(value: &[f64], scale: &[f64], reason: u32, verdict: &mut [u32]);
    cuda = MODULE.clone();
    host = |value, scale, reason, verdict| {
        if verdict[0] == verdict::RUNNING && value[0].abs() <= f64::EPSILON * scale[0].abs() {
            verdict[0] = reason;
        }
    };
}

kernel! {
    /// Notes the square of the residual, and ends the loop if it is small enough or not finite.
    // SAFETY: it checks the index into `history`, and else touches only first elements, if there are any.
    pub unsafe fn judge(goal: f64, square: &[f64], history: &mut [f64], count: &mut [u64], verdict: &mut [u32]);
    cuda = MODULE.clone();
    host = |goal, square, history, count, verdict| {
        history[count[0] as usize] = square[0];
        count[0] += 1;
        if square[0] <= goal {
            verdict[0] = verdict::CONVERGED;
        } else if !square[0].is_finite() {
            verdict[0] = verdict::OVERFLOWED;
        }
    };
}
