//! Reductions on the CPU.

use std::cmp::Ordering;
use std::ops::{Add, Range};

use bytemuck::{Pod, bytes_of, cast_slice};
use half::{bf16, f16};
use num_complex::Complex;

use super::Op;
use crate::ops::number::Type;

/// Puts the result at the start of `out`. Only a dot product uses `y`.
pub(super) fn reduce(op: Op, element: Type, x: &[u8], y: &[u8], out: &mut [u8]) {
    macro_rules! integers {
        ($type:ty) => {{
            let (x, y): (&[$type], &[$type]) = (cast_slice(x), cast_slice(y));
            let result = match op {
                Op::Min => x.iter().copied().fold(<$type>::MAX, Ord::min),
                Op::Max => x.iter().copied().fold(<$type>::MIN, Ord::max),
                Op::Dot => x.iter().zip(y).map(|(x, y)| x.wrapping_mul(*y)).fold(0, <$type>::wrapping_add),
                Op::Sum | Op::Norm => x.iter().copied().fold(0, <$type>::wrapping_add),
            };
            put(result, out)
        }};
    }
    match element {
        Type::U8 => integers!(u8),
        Type::U16 => integers!(u16),
        Type::U32 => integers!(u32),
        Type::U64 => integers!(u64),
        Type::I8 => integers!(i8),
        Type::I16 => integers!(i16),
        Type::I32 => integers!(i32),
        Type::I64 => integers!(i64),
        Type::F16 => floats::<f16>(op, cast_slice(x), cast_slice(y), out),
        Type::Bf16 => floats::<bf16>(op, cast_slice(x), cast_slice(y), out),
        Type::F32 => floats::<f32>(op, cast_slice(x), cast_slice(y), out),
        Type::F64 => floats::<f64>(op, cast_slice(x), cast_slice(y), out),
        Type::C32 => {
            let sum = complex::<f32>(op, cast_slice(x), cast_slice(y));
            put([sum.re as f32, sum.im as f32], out);
        }
        Type::C64 => put(complex::<f64>(op, cast_slice(x), cast_slice(y)), out),
    }
}

fn put(result: impl Pod, out: &mut [u8]) {
    out[..size_of_val(&result)].copy_from_slice(bytes_of(&result));
}

fn floats<T: Pod + Into<f64>>(op: Op, x: &[T], y: &[T], out: &mut [u8]) {
    let result = match op {
        Op::Min => return put(extreme(x, Ordering::Less), out),
        Op::Max => return put(extreme(x, Ordering::Greater), out),
        Op::Sum => pairwise(0..x.len(), &|at| x[at].into()),
        Op::Dot => pairwise(0..x.len(), &|at| x[at].into() * y[at].into()),
        Op::Norm => norm(x),
    };
    if size_of::<T>() == size_of::<f64>() { put(result, out) } else { put(result as f32, out) }
}

fn complex<T: Pod + Into<f64>>(op: Op, x: &[Complex<T>], y: &[Complex<T>]) -> Complex<f64> {
    let wide = |z: Complex<T>| Complex::<f64>::new(z.re.into(), z.im.into());
    pairwise(0..x.len(), &|at| if op == Op::Dot { wide(x[at]).conj() * wide(y[at]) } else { wide(x[at]) })
}

fn extreme<T: Pod + Into<f64>>(x: &[T], wanted: Ordering) -> T {
    let better = |best: T, next: T| {
        let (old, new): (f64, f64) = (best.into(), next.into());
        if !old.is_nan() && (new.is_nan() || new.total_cmp(&old) == wanted) { next } else { best }
    };
    x.iter().copied().reduce(better).unwrap_or(T::zeroed())
}

fn norm<T: Pod + Into<f64>>(x: &[T]) -> f64 {
    let largest = x.iter().fold(0.0, |largest: f64, &x| largest.max(x.into().abs()));
    // A power of two, so that scaling rounds nothing.
    let scale = match largest {
        1e100.. => 0.5f64.powi(600),
        ..1e-100 => 2f64.powi(600),
        _ => 1.0,
    };
    pairwise(0..x.len(), &|at| (x[at].into() * scale).powi(2)).sqrt() / scale
}

/// The error grows only with the logarithm of the length.
fn pairwise<T: Add<Output = T> + Default>(range: Range<usize>, term: &impl Fn(usize) -> T) -> T {
    if range.len() <= 64 {
        return range.map(term).fold(T::default(), T::add);
    }
    let middle = range.start.midpoint(range.end);
    pairwise(range.start..middle, term) + pairwise(middle..range.end, term)
}
