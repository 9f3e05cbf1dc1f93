//! Reductions into one element.

mod twin;

use std::sync::LazyLock;

use bytemuck::NoUninit;

use super::number::{Normed, Ordered, Summable, Type};
use super::operands::{check_shapes, check_single};
use crate::data::{Data, Untyped};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::Use;
use crate::{Grid, Module};

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::built_in(include_str!("../ptx/reduce.ptx")));

// As in reduce.h.
const THREADS: usize = 256;
const BATCH_BYTES: usize = 16 << 10;
const MAX_BLOCKS: usize = 4096;
const TOTAL_BYTES: usize = 24;

/// One block is through this many batches before a second launch would be.
const SINGLE_BLOCK_BATCHES: usize = 8;

/// `Op` in reduce.h.
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub(crate) enum Op {
    Sum,
    Dot,
    Norm,
    Min,
    Max,
}

// SAFETY, for all four: only `Flow::reduce` launches them, with inputs of one length and of the type. Their
// `out` is the result for a grid of one block, and else has room for a total from each.

crate::kernel! {
    unsafe fn add_up(op: Op, element: Type, x: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    host = |op, element, x, out| twin::reduce(op, element, x, x, out);
}

crate::kernel! {
    unsafe fn extreme(op: Op, element: Type, x: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    host = |op, element, x, out| twin::reduce(op, element, x, x, out);
}

crate::kernel! {
    unsafe fn dot(element: Type, x: &[u8], y: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    host = |element, x, y, out| twin::reduce(Op::Dot, element, x, y, out);
}

crate::kernel! {
    unsafe fn finish(op: Op, element: Type, totals: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    // The other twins do the whole job, and leave the result at the start.
    host = |_, _, totals, out| out.copy_from_slice(&totals[..out.len()]);
}

/// Reductions. Each overwrites the one element of `out`, which a [`Condition`](crate::Condition) can test
/// and a [`map!`](crate::map) can take. On one backend, the same elements always give the same bits.
impl Flow {
    /// Adds up the elements of `x`. Integers wrap around, and empty data gives zero.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Data, Runtime};
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let (x, total) = (Data::from([1.0f32, 2.0, 4.0]), Data::unwritten(1)?);
    /// flow.sum(&x, &total)?;
    /// assert_eq!(total.read().await?[0], 7.0);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn sum<T: Summable>(&self, x: &Data<T>, out: &Data<T::Sum>) -> Result<Task> {
        self.reduce("sum", Op::Sum, T::__CUTASK_TYPE, [x.untyped(), x.untyped()], out.untyped())
    }

    /// Adds up the products of the elements of `x` and `y`, which have the same shape. A complex `x` is
    /// conjugated. Integers wrap around, and empty data gives zero.
    #[track_caller]
    pub fn dot<T: Summable>(&self, x: &Data<T>, y: &Data<T>, out: &Data<T::Sum>) -> Result<Task> {
        self.reduce("dot", Op::Dot, T::__CUTASK_TYPE, [x.untyped(), y.untyped()], out.untyped())
    }

    /// Finds the Euclidean norm of `x`, also where its squares would overflow or underflow. Empty data gives
    /// zero.
    #[track_caller]
    pub fn norm<T: Normed>(&self, x: &Data<T>, out: &Data<T::Norm>) -> Result<Task> {
        self.reduce("norm", Op::Norm, T::__CUTASK_TYPE, [x.untyped(), x.untyped()], out.untyped())
    }

    /// Finds the least element of `x`, or NaN if there is one. `-0.0` is less than `0.0`, and empty data is
    /// refused.
    #[track_caller]
    pub fn min<T: Ordered>(&self, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        self.reduce("min", Op::Min, T::__CUTASK_TYPE, [x.untyped(), x.untyped()], out.untyped())
    }

    /// Finds the greatest element of `x`, or NaN if there is one. `0.0` is greater than `-0.0`, and empty
    /// data is refused.
    #[track_caller]
    pub fn max<T: Ordered>(&self, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        self.reduce("max", Op::Max, T::__CUTASK_TYPE, [x.untyped(), x.untyped()], out.untyped())
    }

    /// `result` has the type that `op` makes of the inputs'.
    #[track_caller]
    pub(crate) fn reduce(
        &self,
        kind: &'static str,
        op: Op,
        element: Type,
        inputs: [Untyped<'_>; 2],
        result: Untyped<'_>,
    ) -> Result<Task> {
        let ([x, y], out) = (inputs.map(|input| Data::bytes_of(input.view)), Data::bytes_of(result.view));
        let origin = self.origin(kind, || {
            check_shapes(["x", "y"], inputs.map(|input| input.shape))?;
            check_single("out", result.len)?;
            if x.is_empty() && matches!(op, Op::Min | Op::Max) {
                return Err(Error::invalid(format!(
                    "empty data has no {kind}; give it at least one element"
                )));
            }
            self.check_data(
                &[(&x, Mode::Read), (&y, Mode::Read), (&out, Mode::Overwrite)]
                    .map(|(it, mode)| Use::new(it.view(), mode, 0)),
            )
        })?;
        let element = if op == Op::Norm { element.real() } else { element };
        let start = |to| match op {
            Op::Sum | Op::Norm => add_up(op, element, &x, to),
            Op::Min | Op::Max => extreme(op, element, &x, to),
            Op::Dot => dot(element, &x, &y, to),
        };
        let batches = x.len().div_ceil(BATCH_BYTES);
        if batches <= SINGLE_BLOCK_BATCHES {
            return self.named(origin.label.name).launch(start(&out), Grid::new(1, THREADS));
        }
        let blocks = batches.min(MAX_BLOCKS);
        let totals = Data::unwritten(blocks * TOTAL_BYTES)?.named("partial results");
        let whole = self.reserve_now(origin, 2)?.named(origin.label.name);
        whole.launch(start(&totals), Grid::new(blocks, THREADS))?;
        whole.launch(finish(op, element, &totals, &out), Grid::new(1, THREADS))
    }
}
