//! Reductions along one axis, and the greatest elements of rows.

mod partial;
mod plan;
mod top_k;
mod twin;

use std::sync::LazyLock;

use self::partial::Partial;
use self::plan::Plan;
use super::number::{AxisIndex, Ordered, Summable, Type};
use super::reduce::Op;
use crate::Module;
use crate::data::{Data, Untyped};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::Use;

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::built_in(include_str!("../../ptx/axis.ptx")));

// SAFETY, for all four: only `Flow::reduce_along` launches them, with the plan of their input and its grid. Their `out`
// has room for the result, or for that of each segment.

crate::kernel! {
    unsafe fn sum_rows(plan: Plan, x: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    host = twin::first;
}

crate::kernel! {
    unsafe fn extreme_of_rows(plan: Plan, x: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    host = twin::first;
}

crate::kernel! {
    unsafe fn reduce_columns(plan: Plan, x: &[u8], out: &out [u8]);
    cuda = MODULE.clone();
    host = twin::first;
}

crate::kernel! {
    unsafe fn finish_axis(plan: Plan, x: &[Partial], out: &out [u8]);
    cuda = MODULE.clone();
    host = twin::second;
}

/// Reductions along an axis. Each overwrites `out`, which has the shape of `x` without that axis, or with 1 there. On one
/// backend, the same elements in the same shape always give the same bits.
impl Flow {
    /// Adds up along `axis`, as [`sum`](Self::sum) does. An empty axis gives zeros.
    #[track_caller]
    pub fn sum_along<T: Summable>(&self, x: &Data<T>, axis: usize, out: &Data<T::Sum>) -> Result<Task> {
        self.reduce_along("sum_along", Op::Sum, (x.untyped(), T::__CUTASK_TYPE), axis, (out.untyped(), None))
    }

    /// Finds the least elements along `axis`, as [`min`](Self::min) does.
    #[track_caller]
    pub fn min_along<T: Ordered>(&self, x: &Data<T>, axis: usize, out: &Data<T>) -> Result<Task> {
        self.reduce_along("min_along", Op::Min, (x.untyped(), T::__CUTASK_TYPE), axis, (out.untyped(), None))
    }

    /// Finds the greatest elements along `axis`, as [`max`](Self::max) does.
    #[track_caller]
    pub fn max_along<T: Ordered>(&self, x: &Data<T>, axis: usize, out: &Data<T>) -> Result<Task> {
        self.reduce_along("max_along", Op::Max, (x.untyped(), T::__CUTASK_TYPE), axis, (out.untyped(), None))
    }

    /// Finds where along `axis` the [greatest](Self::max) element is. The first of equals wins, and so does the first NaN.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Data, Runtime};
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let scores = Data::from([1.0, 7.0, 7.0, 9.0, f32::NAN, 0.0]).reshape([2, 3])?;
    /// let best = Data::<u32>::unwritten(2)?;
    /// flow.argmax(&scores, 1, &best)?;
    /// assert_eq!(*best.read().await?, [1, 1]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn argmax<T: Ordered, I: AxisIndex>(&self, x: &Data<T>, axis: usize, out: &Data<I>) -> Result<Task> {
        let out = (out.untyped(), Some(I::__CUTASK_TYPE));
        self.reduce_along("argmax", Op::Max, (x.untyped(), T::__CUTASK_TYPE), axis, out)
    }

    /// Like [`argmax`](Self::argmax), for the least element.
    #[track_caller]
    pub fn argmin<T: Ordered, I: AxisIndex>(&self, x: &Data<T>, axis: usize, out: &Data<I>) -> Result<Task> {
        let out = (out.untyped(), Some(I::__CUTASK_TYPE));
        self.reduce_along("argmin", Op::Min, (x.untyped(), T::__CUTASK_TYPE), axis, out)
    }

    /// `result` has positions of the type `index`, or else the type that `op` makes of the input's.
    #[track_caller]
    pub(crate) fn reduce_along(
        &self,
        kind: &'static str,
        op: Op,
        (input, element): (Untyped<'_>, Type),
        axis: usize,
        (result, index): (Untyped<'_>, Option<Type>),
    ) -> Result<Task> {
        let (x, out) = (Data::bytes_of(input.view), Data::bytes_of(result.view));
        let origin = self.origin(kind, || {
            let len = check_axis(input.shape, axis, result.shape)?;
            if len == 0 && op != Op::Sum {
                return Err(Error::invalid(format!(
                    "axis {axis} of `x` is empty; give it at least one element"
                )));
            }
            index.map_or(Ok(()), |index| check_index(index, len))?;
            self.check_data(&[Use::new(x.view(), Mode::Read, 0), Use::new(out.view(), Mode::Overwrite, 0)])
        })?;
        // The other axes of empty data can multiply to anything.
        let count = |axes: &[usize]| if result.len == 0 { 0 } else { axes.iter().product() };
        let parts = if element == element.real() { 1 } else { 2 };
        let shape = [count(&input.shape[..axis]), input.shape[axis], count(&input.shape[axis + 1..]) * parts];
        let plan = Plan::new(op, element.real(), index.map_or(0, |it| it.width() as u32), shape);
        let start = |to| match op {
            _ if !plan.has_packs() => reduce_columns(plan, &x, to),
            Op::Sum => sum_rows(plan, &x, to),
            _ => extreme_of_rows(plan, &x, to),
        };
        if plan.segments == 1 || result.len == 0 {
            return self.named(origin.label.name).launch(start(&out), plan.grid());
        }
        let partials =
            Data::unwritten([plan.outer, plan.segments as usize, plan.inner])?.named("partial results");
        let (whole, second) = (self.reserve_now(origin, 2)?.named(origin.label.name), plan.over_segments());
        whole.launch(start(&Data::bytes_of(partials.view())), plan.grid())?;
        whole.launch(finish_axis(second, &partials, &out), second.grid())
    }
}

/// Returns the axis's length.
fn check_axis(shape: &[usize], axis: usize, result: &[usize]) -> Result<usize> {
    let Some(&len) = shape.get(axis) else {
        let rank = shape.len();
        return Err(Error::invalid(format!(
            "`x` has the shape {shape:?}, and so no axis {axis}; use one below {rank}"
        )));
    };
    let (before, after) = (&shape[..axis], &shape[axis + 1..]);
    match result.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)) {
        Some([] | [1]) => Ok(len),
        _ => Err(Error::invalid(format!(
            "`out` has the shape {result:?}; for axis {axis} of {shape:?}, give it {:?} or {:?}",
            [before, after].concat(),
            [before, &[1], after].concat()
        ))),
    }
}

fn check_index(index: Type, len: usize) -> Result<()> {
    if len.saturating_sub(1) as u128 >> (8 * index.width() - usize::from(index.is_signed())) == 0 {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the positions along an axis of {len} do not fit their type; use one of 64 bits"
    )))
}
