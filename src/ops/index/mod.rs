//! Gathering from and scattering to an array of any rank.

mod check;
mod kernels;
mod launch;
mod plan;
mod select;

use std::sync::Arc;

pub use select::{Select, Selection};

use self::plan::Planned;
use self::select::Selects;
use crate::Call;
use crate::data::{Data, Element, Untyped};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::moves::fill::Value;
use crate::moves::pieces::{COPY_BATCHES, FILL_BATCHES};
use crate::order::Mode;
use crate::schedule::{ArrayView, Origin, Start};
use crate::shape::Shape;

impl Flow {
    /// Copies what `selection` chooses of `from` into new data.
    ///
    /// Lists on several axes choose every combination of their indices. A bad index is refused, unless it is in
    /// a list on the device: then the task fails, and reading the result gives that error.
    ///
    /// ```
    /// use cutask::{Data, Runtime, Select};
    ///
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// let flow = Runtime::new().await?.flow();
    /// let x = Data::from_iter(0..12).reshape([3, 4])?;
    /// let corners = flow.get(&x, ([2, 0], Select::step(.., 3)))?;
    /// assert_eq!(corners.shape(), [2, 2]);
    /// assert_eq!(*corners.read().await?, [8, 11, 0, 3]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn get<T: Element>(&self, from: &Data<T>, selection: impl Selection) -> Result<Data<T>> {
        self.get_any(from.untyped(), selection).map(|(view, shape, len)| Data::new(view, shape, len))
    }

    /// Returns the new array, its shape and its number of elements.
    #[track_caller]
    pub(crate) fn get_any(
        &self,
        from: Untyped<'_>,
        selection: impl Selection,
    ) -> Result<(Arc<ArrayView>, Shape, usize)> {
        let (origin, planned) = self.plan("get", from, selection.selects(), None)?;
        let len = planned.shape.elements(from.element.size)?;
        let to = ArrayView::new(len * from.element.size, Start::Nothing, false);
        self.gather(origin, &planned, from.view, &to, |call| call)?;
        Ok((to, planned.shape, len))
    }

    /// Like [`get`](Self::get), but overwrites `to`, which has the shape of what is chosen. A bad index leaves
    /// it as it was.
    #[track_caller]
    pub fn get_into<T: Element>(
        &self,
        from: &Data<T>,
        selection: impl Selection,
        to: &Data<T>,
    ) -> Result<Task> {
        self.get_into_any(from.untyped(), selection, to.untyped())
    }

    /// Both have one type.
    #[track_caller]
    pub(crate) fn get_into_any(
        &self,
        from: Untyped<'_>,
        selection: impl Selection,
        to: Untyped<'_>,
    ) -> Result<Task> {
        let (origin, planned) = self.plan("get_into", from, selection.selects(), Some(to))?;
        self.gather(origin, &planned, from.view, to.view, |call| call.sparing())
    }

    /// Writes `values` to what `selection` chooses of `to`. They have the shape that [`get`](Self::get) gives.
    ///
    /// A bad index is refused, unless it is in a list on the device: then the task fails. Either way nothing
    /// is written.
    ///
    /// Where a list repeats an index, each number of up to eight bytes there gets one of the values meant for
    /// it. Which one is unspecified, and can differ between the elements of a row and the fields of an element.
    #[track_caller]
    pub fn set<T: Element>(&self, to: &Data<T>, selection: impl Selection, values: &Data<T>) -> Result<Task> {
        self.set_any(to.untyped(), selection, values.untyped())
    }

    /// Both have one type.
    #[track_caller]
    pub(crate) fn set_any(
        &self,
        to: Untyped<'_>,
        selection: impl Selection,
        values: Untyped<'_>,
    ) -> Result<Task> {
        let (origin, mut planned) = self.plan("set", to, selection.selects(), Some(values))?;
        planned.plan.scatter = 1;
        let (kernel, grid) = match kernels::long_grid(&planned.plan, [values.view, to.view]) {
            Some(grid) => (kernels::set_long::kernel(), grid),
            None => (kernels::set::kernel(), planned.grid(COPY_BATCHES)),
        };
        let (from, to) = (Data::bytes_of(values.view), Data::bytes_of(to.view));
        // SAFETY: these are the parameters of both kernels. The plan is for `to`, and `from` has the shape that it chooses.
        let call = unsafe { planned.call(kernel, &[(&from, Mode::Read), (&to, Mode::Write)], &[]) };
        planned.launch(self, origin, call.sparing(), grid)
    }

    /// Like [`set`](Self::set), with one value for all that is chosen.
    #[track_caller]
    pub fn set_all<T: Element>(&self, to: &Data<T>, selection: impl Selection, value: T) -> Result<Task> {
        self.set_all_any(to.untyped(), selection, bytemuck::bytes_of(&value))
    }

    /// `value` is one element.
    #[track_caller]
    pub(crate) fn set_all_any(
        &self,
        to: Untyped<'_>,
        selection: impl Selection,
        value: &[u8],
    ) -> Result<Task> {
        let (origin, planned) = self.plan("set_all", to, selection.selects(), None)?;
        let (to, value) = (Data::bytes_of(to.view), Value::new(value));
        let pattern = bytemuck::cast_slice(std::slice::from_ref(&value.pattern));
        // SAFETY: these are its parameters, and the plan is for `to`.
        let mut call = unsafe { planned.call(kernels::set_all::kernel(), &[(&to, Mode::Write)], pattern) };
        value.attach(&mut call);
        planned.launch(self, origin, call.sparing(), planned.grid(FILL_BATCHES))
    }

    /// Refuses a selection that does not fit `indexed`, or whose shape is not that of `packed`.
    #[track_caller]
    fn plan(
        &self,
        kind: &'static str,
        indexed: Untyped<'_>,
        selects: Selects,
        packed: Option<Untyped<'_>>,
    ) -> Result<(Origin<'_>, Planned)> {
        let origin = self.origin(kind, || Ok(()))?;
        let refused = |error: Error| error.in_task(origin.label, "was refused");
        let planned = Planned::new(indexed.shape, indexed.element.size, selects)
            .map_err(|error| refused(error.context(format!("cannot index {}", indexed.view.describe()))))?;
        if let Some(packed) = packed.filter(|packed| packed.shape != planned.shape.axes()) {
            let (name, has, needs) = (packed.view.describe(), packed.shape, &planned.shape);
            return Err(refused(Error::invalid(format!(
                "the selection has the shape {needs:?}, but {name} has {has:?}; give it that shape"
            ))));
        }
        Ok((origin, planned))
    }

    /// `planned` is for `from`, and `to` has its shape.
    #[track_caller]
    fn gather(
        &self,
        origin: Origin<'_>,
        planned: &Planned,
        from: &Arc<ArrayView>,
        to: &Arc<ArrayView>,
        declare: fn(Call<'_>) -> Call<'_>,
    ) -> Result<Task> {
        let staged = kernels::staged_grid(&planned.plan, self.scheduler().device_at(origin.target));
        let (kernel, grid) = match (staged, kernels::long_grid(&planned.plan, [from, to])) {
            (Some(grid), _) => (kernels::get_staged::kernel(), grid),
            (_, Some(grid)) => (kernels::get_long::kernel(), grid),
            _ => (kernels::get::kernel(), planned.grid(COPY_BATCHES)),
        };
        let (from, to) = (Data::bytes_of(from), Data::bytes_of(to));
        // SAFETY: these are the parameters of all three, and both callers have the plan from `Self::plan`.
        let call = unsafe { planned.call(kernel, &[(&from, Mode::Read), (&to, Mode::Overwrite)], &[]) };
        planned.launch(self, origin, declare(call), grid)
    }
}
