//! The routines on faer. Its views are pointers with strides, so none of them claims the gaps between rows.

use std::ffi::c_int;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_solve as solve;
use faer::reborrow::ReborrowMut;
use faer::traits::RealField;
use faer::traits::math_utils::{from_f64, mul, zero};
use faer::{Accum, MatMut, MatRef, Par};

use super::operand::Precision;
use super::routine::{Arguments, Factor, Matrix, Routine};
use super::{Side, Triangle};
use crate::{bf16, f16};

const FULL: BlockStructure = BlockStructure::Rectangular;
/// Tasks run side by side, so each takes one thread.
const ALONE: Par = Par::Seq;

/// # Safety
/// The arguments are the running task's, their shapes suit the routine, and the output is not empty.
pub(super) unsafe fn run(routine: Routine, arguments: Arguments) {
    let Arguments { precision, inputs, output, .. } = arguments;
    for at in 0..i64::from(arguments.count) {
        let place = |matrix: Matrix, size: i64| matrix.address + (at * matrix.stride * size) as u64;
        let one = |size| arguments.at(inputs.map(|it| place(it, size)), place(output, size));
        // SAFETY: by the caller's promise.
        unsafe {
            match precision {
                Precision::F32 => typed::<f32>(routine, one(4)),
                Precision::F64 => typed::<f64>(routine, one(8)),
                Precision::F16 => widened(routine, one(2), f16::to_f32, f16::from_f32),
                Precision::Bf16 => widened(routine, one(2), bf16::to_f32, bf16::from_f32),
            }
        }
    }
}

/// Runs the routine on copies in `f32`.
///
/// # Safety
/// As for `run`, and the elements are `T`s.
unsafe fn widened<T: Copy>(
    routine: Routine,
    arguments: Arguments,
    widen: fn(T) -> f32,
    narrow: fn(f32) -> T,
) {
    let elements = |matrix: Matrix| {
        let [rows, columns, leading] = [matrix.rows, matrix.columns, matrix.leading].map(|it| it as usize);
        (0..rows).flat_map(move |row| {
            (0..columns).map(move |at| (matrix.address as *mut T).wrapping_add(row * leading + at))
        })
    };
    let matrices = [arguments.inputs[0], arguments.inputs[1], arguments.output];
    // SAFETY: the task has these elements, and memory that is to be overwritten is initialised too.
    let mut copies = matrices.map(|it| Vec::from_iter(elements(it).map(|at| widen(unsafe { at.read() }))));
    let [a, b, output] = std::array::from_fn(|at| Matrix {
        address: copies[at].as_mut_ptr() as u64,
        leading: matrices[at].columns.max(1),
        ..matrices[at]
    });
    // SAFETY: the copies have the shapes of the originals, and the task writes the output.
    unsafe {
        typed::<f32>(routine, Arguments { inputs: [a, b], output, ..arguments });
        elements(arguments.output).zip(&copies[2]).for_each(|(at, &value)| at.write(narrow(value)));
    }
}

/// # Safety
/// As for `run`, and the elements are `T`s.
unsafe fn typed<T: RealField>(routine: Routine, Arguments { inputs, output, info, .. }: Arguments) {
    let parts = |matrix: Matrix| {
        let first = if matrix.is_empty() { std::ptr::dangling_mut() } else { matrix.address as *mut T };
        (first, matrix.rows as usize, matrix.columns as usize, matrix.leading as isize)
    };
    let [a, b] = inputs.map(parts).map(|(first, rows, columns, leading)| {
        // SAFETY: the task reads these elements.
        unsafe { MatRef::from_raw_parts(first.cast_const(), rows, columns, leading, 1) }
    });
    let (first, rows, columns, leading) = parts(output);
    // SAFETY: the task has these elements to itself.
    let c = unsafe { MatMut::from_raw_parts_mut(first, rows, columns, leading, 1) };

    match routine {
        Routine::Gemm { alpha, beta, transposed: [ta, tb] } => {
            update(c, FULL, alpha, oriented(a, ta), oriented(b, tb), beta);
        }
        Routine::Syrk { alpha, beta, transposed, triangle } => {
            let a = oriented(a, transposed);
            update(lower(c, triangle), BlockStructure::TriangularLower, alpha, a, a.transpose(), beta);
        }
        Routine::Trsm(Factor { alpha: 0.0, .. }) | Routine::Trmm(Factor { alpha: 0.0, .. }) => {
            scale(c, FULL, 0.0)
        }
        Routine::Trsm(factor) => {
            let (a, mut c) = as_left_lower(factor, a, c);
            scale(c.rb_mut(), FULL, factor.alpha);
            if factor.unit {
                solve::solve_unit_lower_triangular_in_place(a, c, ALONE);
            } else {
                solve::solve_lower_triangular_in_place(a, c, ALONE);
            }
        }
        Routine::Trmm(factor) => {
            let (a, c) = as_left_lower(factor, a, c);
            let part = if factor.unit {
                BlockStructure::UnitTriangularLower
            } else {
                BlockStructure::TriangularLower
            };
            let before = c.to_owned();
            matmul(
                c,
                FULL,
                Accum::Replace,
                a,
                part,
                before.as_ref(),
                FULL,
                from_f64::<T>(factor.alpha),
                ALONE,
            );
        }
        // SAFETY: the task writes `info`.
        Routine::Potrf(triangle) => unsafe { (info as *mut c_int).write(factorise(lower(c, triangle))) },
    }
}

fn oriented<T>(matrix: MatRef<'_, T>, transposed: bool) -> MatRef<'_, T> {
    if transposed { matrix.transpose() } else { matrix }
}

/// The view that has `triangle` as its lower one.
fn lower<T>(matrix: MatMut<'_, T>, triangle: Triangle) -> MatMut<'_, T> {
    if triangle == Triangle::Lower { matrix } else { matrix.transpose_mut() }
}

/// Views in which a lower triangle on the left means the same as `factor`.
fn as_left_lower<'a, T>(
    factor: Factor,
    a: MatRef<'a, T>,
    c: MatMut<'a, T>,
) -> (MatRef<'a, T>, MatMut<'a, T>) {
    let transposed = factor.transposed != (factor.side == Side::Right);
    let (a, c) = (oriented(a, transposed), if factor.side == Side::Right { c.transpose_mut() } else { c });
    if (factor.triangle == Triangle::Lower) != transposed {
        (a, c)
    } else {
        (a.reverse_rows_and_cols(), c.reverse_rows_mut())
    }
}

/// As in BLAS, a factor of zero clears NaNs too.
fn scale<T: RealField>(mut matrix: MatMut<'_, T>, part: BlockStructure, by: f64) {
    if by == 1.0 {
        return;
    }
    let factor = from_f64::<T>(by);
    for row in 0..matrix.nrows() {
        for column in 0..if part.is_lower() { row + 1 } else { matrix.ncols() } {
            let element = &mut matrix[(row, column)];
            *element = if by == 0.0 { zero() } else { mul(element, &factor) };
        }
    }
}

fn update<T: RealField>(
    mut c: MatMut<'_, T>,
    part: BlockStructure,
    alpha: f64,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    beta: f64,
) {
    scale(c.rb_mut(), part, beta);
    if alpha != 0.0 && a.ncols() > 0 {
        matmul(c, part, Accum::Add, a, FULL, b, FULL, from_f64::<T>(alpha), ALONE);
    }
}

/// Returns LAPACK's `info`.
fn factorise<T: RealField>(a: MatMut<'_, T>) -> c_int {
    let mut memory = MemBuffer::new(cholesky_in_place_scratch::<T>(a.nrows(), ALONE, Default::default()));
    match cholesky_in_place(a, Default::default(), ALONE, MemStack::new(&mut memory), Default::default()) {
        Ok(_) => 0,
        Err(LltError::NonPositivePivot { index }) => index as c_int + 1,
    }
}
