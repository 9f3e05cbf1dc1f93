//! The routines on cuBLAS and cuSOLVER.
//!
//! Those go by columns, so they see each tile transposed. Every equation is therefore transposed too: factors
//! change places, and so do the sides and the triangles.

use std::ffi::c_void;

use super::api::{Flag, Library};
use super::handles::{blas, solver};
use super::operand::Precision;
use super::routine::{Arguments, Factor, Matrix, Routine};
use super::{Side, Triangle};
use crate::{Result, StreamContext};

// As in `cublas_api.h`.
const COMPUTE_32F: Flag = 68;
const COMPUTE_64F: Flag = 70;
const ANY_ALGORITHM: Flag = -1;

/// # Safety
/// The arguments are the running task's, and their shapes suit the routine.
pub(super) unsafe fn run(context: &StreamContext<'_>, routine: Routine, arguments: Arguments) -> Result<()> {
    let Arguments { precision, count, inputs: [a, b], output: c, info } = arguments;
    let double = precision == Precision::F64;
    let (m, n) = (c.columns, c.rows);
    let ([pa, pb, pc], [lda, ldb, ldc]) = ([a, b, c].map(pointer), [a, b, c].map(|matrix| matrix.leading));
    let inner = |transposed| if transposed { a.rows } else { a.columns };
    let number = |value: f64| if double { Number { double: value } } else { Number { single: value as f32 } };

    match routine {
        Routine::Gemm { alpha, beta, transposed: [ta, tb] } => blas(context, |api, handle| {
            let (k, element, compute) =
                (inner(ta), precision as Flag, if double { COMPUTE_64F } else { COMPUTE_32F });
            let (alpha, beta, ta, tb) = (number(alpha), number(beta), ta.into(), tb.into());
            let (alpha, beta) = (alpha.at(), beta.at());
            // SAFETY: by the caller's promise. The numbers are read before the call returns.
            #[rustfmt::skip]
            let status = unsafe {
                match count {
                    1 => (api.gemm)(
                        handle, tb, ta, m, n, k, alpha, pb, element, ldb, pa, element, lda,
                        beta, pc, element, ldc, compute, ANY_ALGORITHM,
                    ),
                    _ => (api.gemm_batched)(
                        handle, tb, ta, m, n, k, alpha, pb, element, ldb, b.stride, pa, element, lda, a.stride,
                        beta, pc, element, ldc, c.stride, count, compute, ANY_ALGORITHM,
                    ),
                }
            };
            api.check(status)
        }),
        Routine::Syrk { alpha, beta, transposed, triangle } => blas(context, |api, handle| {
            let (syrk, k) = (if double { api.dsyrk } else { api.ssyrk }, inner(transposed));
            let (alpha, beta, operation) = (number(alpha), number(beta), (!transposed).into());
            // SAFETY: the same.
            api.check(unsafe {
                syrk(handle, fill(triangle), operation, n, k, alpha.at(), pa, lda, beta.at(), pc, ldc)
            })
        }),
        Routine::Trsm(factor) => blas(context, |api, handle| {
            let trsm = if double { api.dtrsm } else { api.strsm };
            let ([side, fill, operation, unit], alpha) = (flags(factor), number(factor.alpha));
            // SAFETY: the same.
            api.check(unsafe {
                trsm(handle, side, fill, operation, unit, m, n, alpha.at(), pa, lda, pc, ldc)
            })
        }),
        Routine::Trmm(factor) => blas(context, |api, handle| {
            let trmm = if double { api.dtrmm } else { api.strmm };
            let ([side, fill, operation, unit], alpha) = (flags(factor), number(factor.alpha));
            // SAFETY: the same, and cuBLAS allows the result in the place of the second factor.
            api.check(unsafe {
                trmm(handle, side, fill, operation, unit, m, n, alpha.at(), pa, lda, pc, ldc, pc, ldc)
            })
        }),
        Routine::Potrf(triangle) => solver(context, |api, handle| {
            let (size, potrf) =
                if double { (api.dpotrf_size, api.dpotrf) } else { (api.spotrf_size, api.spotrf) };
            let mut len = 0;
            // SAFETY: by the caller's promise, and the last pointer is to a local.
            api.check(unsafe { size(handle, fill(triangle), n, pc, ldc, &mut len) })?;
            let work = context.scratch::<f64>(len.max(1) as usize)?.as_mut_ptr().cast();
            // SAFETY: by the caller's promise. The workspace has room for `len` elements of either type.
            api.check(unsafe { potrf(handle, fill(triangle), n, pc, ldc, work, len, info as *mut _) })
        }),
    }
}

#[repr(C)]
union Number {
    single: f32,
    double: f64,
}

impl Number {
    fn at(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

fn pointer(matrix: Matrix) -> *mut c_void {
    matrix.address as *mut c_void
}

/// `CUBLAS_FILL_MODE_UPPER` is 1.
fn fill(triangle: Triangle) -> Flag {
    (triangle == Triangle::Lower).into()
}

/// `CUBLAS_SIDE_RIGHT`, `CUBLAS_OP_T` and `CUBLAS_DIAG_UNIT` are 1.
fn flags(factor: Factor) -> [Flag; 4] {
    [(factor.side == Side::Left).into(), fill(factor.triangle), factor.transposed.into(), factor.unit.into()]
}
