//! Dense linear algebra on [`Tile`]s, as tasks: cuBLAS and cuSOLVER on a GPU, and faer on the CPU.
//!
//! Matrices are row-major, as tiles are. Shapes are checked at submission, and every call can be recorded.
//! The package's `docs/linalg.md` has an example.

mod api;
mod batched;
mod check;
mod choice;
mod cuda;
mod handles;
mod host;
mod operand;
mod routine;

pub use batched::gemm_batched;
pub use handles::{with_cublas, with_cusolver};
pub use operand::{Float, Matrices, Operand, Real, Side, Triangle, Triangular, each_transposed, transposed};

use self::routine::{Factor, Routine, dimensions, square};
use crate::{Data, Error, Flow, Grid, Result, Task, Tile};

/// Submits `c = alpha · a · b + beta · c`. If `beta` is zero, `c` needs no contents. Halves are multiplied and
/// added in `f32`.
#[track_caller]
pub fn gemm<'a, T: Float>(
    flow: &Flow,
    alpha: T,
    a: impl Into<Operand<'a, T>>,
    b: impl Into<Operand<'a, T>>,
    beta: T,
    c: &Tile<T>,
) -> Result<Task> {
    let (a, b, alpha, beta) = (a.into(), b.into(), alpha.into(), beta.into());
    let flow = checked(flow, "gemm", &[a.tile, b.tile, c], || product(a.shape(), b.shape(), c.shape()))?;
    let routine = Routine::Gemm { alpha, beta, transposed: [a.transposed, b.transposed] };
    routine.submit(&flow, [a.tile, b.tile], c, [])
}

/// Submits `c = alpha · a · aᵀ + beta · c`, for one triangle of `c`. The rest of `c` is left as it is.
#[track_caller]
pub fn syrk<'a, T: Real>(
    flow: &Flow,
    alpha: T,
    a: impl Into<Operand<'a, T>>,
    beta: T,
    triangle: Triangle,
    c: &Tile<T>,
) -> Result<Task> {
    let (a, alpha, beta) = (a.into(), alpha.into(), beta.into());
    let [rows, columns] = a.shape();
    let flow = checked(flow, "syrk", &[a.tile, c], || product([rows, columns], [columns, rows], c.shape()))?;
    Routine::Syrk { alpha, beta, transposed: a.transposed, triangle }.submit(&flow, [a.tile], c, [])
}

/// Submits `b = alpha · a⁻¹ · b`, or `b = alpha · b · a⁻¹` with `a` on the right.
///
/// As in BLAS, a zero on the diagonal is no error, and gives infinities or NaNs.
#[track_caller]
pub fn trsm<T: Real>(flow: &Flow, side: Side, alpha: T, a: Triangular<'_, T>, b: &Tile<T>) -> Result<Task> {
    let flow = checked(flow, "trsm", &[a.tile, b], || applies(side, a.tile.shape(), b.shape()))?;
    Routine::Trsm(Factor::new(side, alpha, &a)).submit(&flow, [a.tile], b, [])
}

/// Submits `b = alpha · a · b`, or `b = alpha · b · a` with `a` on the right.
#[track_caller]
pub fn trmm<T: Real>(flow: &Flow, side: Side, alpha: T, a: Triangular<'_, T>, b: &Tile<T>) -> Result<Task> {
    let flow = checked(flow, "trmm", &[a.tile, b], || applies(side, a.tile.shape(), b.shape()))?;
    Routine::Trmm(Factor::new(side, alpha, &a)).submit(&flow, [a.tile], b, [])
}

/// Replaces one triangle of a symmetric matrix with its Cholesky factor: `a = L · Lᵀ`, or `a = Uᵀ · U`.
///
/// The other triangle does not affect the factor, and its values are unspecified afterwards. If the matrix is
/// not positive definite, the task fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) and names the
/// minor, and so do the tasks that read `a`. Only those wait for that verdict.
#[track_caller]
pub fn potrf<T: Real>(flow: &Flow, triangle: Triangle, a: &Tile<T>) -> Result<Task> {
    factorise(flow, triangle, a, true)
}

/// Like [`potrf`], but the tasks that read `a` do not wait on the host for the verdict, and do not fail with it.
///
/// If the matrix is not positive definite, only this task and the flow's fences fail, and `a` holds unspecified
/// numbers. So await one of those before trusting what is computed from `a`.
#[track_caller]
pub fn potrf_ahead<T: Real>(flow: &Flow, triangle: Triangle, a: &Tile<T>) -> Result<Task> {
    factorise(flow, triangle, a, false)
}

#[track_caller]
fn factorise<T: Real>(flow: &Flow, triangle: Triangle, a: &Tile<T>, guards: bool) -> Result<Task> {
    let flow = checked(flow, "potrf", &[a], || square(a.shape()))?;
    let info = Data::unwritten(1)?.named("info");
    let whole = flow.reserve_now(flow.origin("potrf", || Ok(()))?, 2)?;
    Routine::Potrf(triangle).submit(&whole, [], a, [&info])?;
    whole.launch(check::call(&info, &a.rectangle().into_bytes(), size_of::<T>(), guards), Grid::new(1, 256))
}

/// The handle to submit to, which names its tasks `kind` unless the caller has named them.
#[track_caller]
fn checked<T>(
    flow: &Flow,
    kind: &'static str,
    tiles: &[&Tile<T>],
    shapes: impl FnOnce() -> Result<()>,
) -> Result<Flow> {
    let origin =
        flow.origin(kind, || tiles.iter().copied().try_for_each(dimensions).and_then(|()| shapes()))?;
    Ok(flow.named(origin.label.name))
}

fn product([m, k]: [usize; 2], [rows, n]: [usize; 2], result: [usize; 2]) -> Result<()> {
    let problem = if k != rows {
        "give the second as many rows as the first has columns".to_owned()
    } else if result != [m, n] {
        format!("the result needs the shape {m} × {n}, not {} × {}", result[0], result[1])
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("it multiplies {m} × {k} by {rows} × {n}; {problem}")))
}

fn applies(side: Side, a: [usize; 2], b: [usize; 2]) -> Result<()> {
    square(a)?;
    match side {
        Side::Left => product(a, b, b),
        Side::Right => product(b, a, b),
    }
}
