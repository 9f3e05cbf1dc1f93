//! Many products of one shape, as one task.

use std::ffi::c_int;

use super::routine::{Arguments, Matrix, Routine};
use super::{Float, Matrices, product};
use crate::{Data, Error, Flow, Result, Task};

/// Submits `c[i] = alpha · a[i] · b[i] + beta · c[i]`, for each matrix of `c`. If `beta` is zero, `c` needs no contents.
///
/// The last two axes of each are those of its matrices. A factor has the same axes before them as `c`, or has none and is
/// used for every product. Halves are multiplied and added in `f32`.
#[track_caller]
pub fn gemm_batched<'a, T: Float>(
    flow: &Flow,
    alpha: f64,
    a: impl Into<Matrices<'a, T>>,
    b: impl Into<Matrices<'a, T>>,
    beta: f64,
    c: &Data<T>,
) -> Result<Task> {
    let (a, b, mut shapes) = (a.into(), b.into(), Arguments::default());
    let origin = flow.origin("gemm_batched", || {
        let batch = &c.shape()[..c.shape().len().saturating_sub(2)];
        let [(left, x), (right, y)] = [matrices("a", &a, batch)?, matrices("b", &b, batch)?];
        let (output, z) = matrices("c", &c.into(), batch)?;
        product(x, y, z)?;
        let count = if c.is_empty() { 0 } else { fit(batch.iter().product())? };
        shapes =
            Arguments { precision: T::__CUTASK_PRECISION, count, inputs: [left, right], output, info: 0 };
        Ok(())
    })?;
    let routine = Routine::Gemm { alpha, beta, transposed: [a.transposed, b.transposed] };
    let access = ([a.data.read(), b.data.read()], if beta == 0.0 { c.overwrite() } else { c.write() });
    // SAFETY: as in `Routine::submit`.
    unsafe {
        flow.named(origin.label.name).stream_task(access, move |context, (inputs, output)| {
            Ok(routine.run(context, shapes.at(inputs.map(|it| it.address()), output.address()))?)
        })
    }
}

/// The first of the matrices as it lies, and its shape as a factor.
fn matrices<T>(name: &str, given: &Matrices<'_, T>, batch: &[usize]) -> Result<(Matrix, [usize; 2])> {
    let shape = given.data.shape();
    let &[ref own @ .., rows, columns] = shape else {
        return Err(Error::invalid(format!("`{name}` has the shape {shape:?}; give it at least two axes")));
    };
    if !own.is_empty() && own != batch {
        return Err(Error::invalid(format!(
            "`{name}` has {own:?} matrices, but `c` has {batch:?}; give it as many, or only two axes"
        )));
    }
    let (height, width) = (fit(rows)?, fit(columns)?);
    let stride = if own.is_empty() { 0 } else { i64::from(height) * i64::from(width) };
    let matrix = Matrix { address: 0, rows: height, columns: width, leading: width.max(1), stride };
    Ok((matrix, if given.transposed { [columns, rows] } else { [rows, columns] }))
}

fn fit(count: usize) -> Result<c_int> {
    c_int::try_from(count)
        .map_err(|_| Error::invalid(format!("it has {count} rows, columns or matrices; use fewer than 2³¹")))
}
