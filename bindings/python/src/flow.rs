//! Flows, which take all tasks, and their fences.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use cutask::dynamic::{self, AxisReduction, Reduction};
use cutask::{Priority, Task};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::access::Access;
use crate::block::Block;
use crate::call::submitting;
use crate::convert::{Count, Seconds, StreamHandle, choice, count, value};
use crate::data::{Data, Tile};
use crate::direct::StreamFlow;
use crate::error::{Result, exception, invalid};
use crate::graph::{Bodies, Condition, Graph, GraphCache, Scalar};
use crate::grid::Grid;
use crate::kernel::Call;
use crate::operands::{Inputs, selection};
use crate::place::{Place, PlaceGrid, Position};
use crate::process::{Handle, Owned};
use crate::records::Times;
use crate::waitable::{Waitable, nothing, output};
use crate::{functions, helper};

/// A handle to submit tasks to, typically one per request. Their data orders them, and the flow is the scope of `fence` and
/// `cancel`.
///
/// Submitting never blocks. An exception from it is a refusal, which has changed nothing.
#[pyclass(frozen, subclass, weakref, module = "cutask")]
pub struct Flow {
    flow: Handle<cutask::Flow>,
    /// So that exit finds the runtime.
    pub runtime: Handle<Arc<cutask::Runtime>>,
}

impl Flow {
    pub fn new(flow: cutask::Flow, runtime: &Arc<cutask::Runtime>) -> Self {
        Self { flow: Handle::new(flow), runtime: Handle::new(Arc::clone(runtime)) }
    }

    pub fn core(&self) -> Result<&cutask::Flow> {
        self.flow.get()
    }

    /// Another handle on the same runtime.
    pub fn with(&self, flow: cutask::Flow) -> Result<Self> {
        Ok(Self::new(flow, self.runtime.get()?))
    }

    #[inline]
    pub fn submit(
        &self,
        py: Python<'_>,
        submit: impl FnOnce(&cutask::Flow) -> Result<Task>,
    ) -> Result<Waitable> {
        submitting(py, || submit(self.flow.get()?).map(Waitable::task))
    }

    fn reduce(&self, py: Python<'_>, reduction: Reduction<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.submit(py, |flow| Ok(dynamic::reduce(flow, reduction, x.core()?, out.core()?)?))
    }

    /// A negative axis counts from the last.
    fn reduce_along(
        &self,
        reduction: AxisReduction,
        x: &Data,
        axis: &Bound<'_, PyAny>,
        out: &Data,
    ) -> Result<Waitable> {
        let (py, x) = (axis.py(), x.core()?);
        self.submit(py, |flow| {
            let from_end = axis
                .extract::<isize>()
                .ok()
                .filter(|&it| it < 0)
                .and_then(|it| x.shape().len().checked_add_signed(it));
            Ok(dynamic::reduce_along(
                flow,
                reduction,
                x,
                from_end.map_or_else(|| count(axis), Ok)?,
                out.core()?,
            )?)
        })
    }

    fn recording<T>(
        &self,
        py: Python<'_>,
        record: impl FnOnce(&cutask::Flow, &Bodies) -> cutask::Result<T>,
    ) -> Result<T> {
        let (flow, bodies) = (self.flow.get()?, Bodies::new(self)?);
        submitting(py, || bodies.finish(record(flow, &bodies)))
    }
}

#[pymethods]
impl Flow {
    /// A handle whose tasks run at `place`.
    fn on(&self, place: &Place) -> Result<Self> {
        self.with(self.flow.get()?.on(&place.0))
    }

    /// A handle whose tasks have this name in errors and traces.
    fn named(&self, name: &str) -> Result<Self> {
        self.with(self.flow.get()?.named(dynamic::intern_name(name)?))
    }

    /// A handle whose tasks have the priority "low", "normal" or "high".
    fn priority(&self, priority: &str) -> Result<Self> {
        let all = [("low", Priority::Low), ("normal", Priority::Normal), ("high", Priority::High)];
        self.with(self.flow.get()?.priority(choice(priority, &all)?))
    }

    /// A handle whose kernels are never batched.
    fn unbatched(&self) -> Result<Self> {
        self.with(self.flow.get()?.unbatched())
    }

    /// A handle whose tasks, once accepted, are past cancelling and deadlines.
    fn uncancellable(&self) -> Result<Self> {
        self.with(self.flow.get()?.uncancellable())
    }

    /// A handle whose tasks fail, unrun, if they have not begun at this time of `time.monotonic()`.
    fn deadline(&self, deadline: &Bound<'_, PyAny>) -> Result<Self> {
        let Seconds(left) = deadline.sub(helper!(deadline.py(), "time", "monotonic")?.call0()?)?.extract()?;
        self.with(self.flow.get()?.deadline(Instant::now() + left))
    }

    /// A handle whose tasks are timed.
    fn timed(&self) -> Result<Self> {
        self.with(self.flow.get()?.timed())
    }

    /// The `Times` of this timed handle's tasks, once all that have been submitted to the flow are over.
    fn times(&self) -> Result<Waitable> {
        let times = self.flow.get()?.times();
        Ok(Waitable::new(async { times.await.map(|it| output(Times::from(it))) }))
    }

    /// Waits for room under `max_held`, and yields a handle whose next `tasks` submissions are not refused as overloaded.
    fn reserve(&self, py: Python<'_>, tasks: Count) -> Result<Waitable> {
        let (flow, runtime) = (self.flow.get()?.clone(), Arc::clone(self.runtime.get()?));
        Waitable::driven(py, async move {
            flow.reserve(tasks.0).await.map(|it| output(Self::new(it.clone(), &runtime)))
        })
    }

    /// Completes when every task submitted to this flow so far has, and raises the flow's first failure.
    fn fence<'py>(&self, py: Python<'py>) -> Result<Bound<'py, Fence>> {
        Fence::new(py, self.flow.get()?.fence())
    }

    /// Makes the flow's later tasks wait for `fence`.
    fn wait_for(&self, py: Python<'_>, fence: &Fence) -> Result<()> {
        submitting(py, || Ok(self.flow.get()?.wait_for(fence.0.get()?)?))
    }

    /// Stops every task that has not reached the device, cancels running coroutines, and refuses new tasks for good.
    fn cancel(&self) -> Result<()> {
        self.flow.get().map(cutask::Flow::cancel)
    }

    /// A context that gives this flow, and cancels it on the way out unless it has been disarmed.
    fn cancel_on_drop<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        helper!(this.py(), "cutask._loop", "CancelOnDrop")?.call1((this,))
    }

    #[getter]
    fn is_cancelled(&self) -> Result<bool> {
        Ok(self.flow.get()?.is_cancelled())
    }

    /// Takes the flow's first failure, so that later fences do not raise it.
    fn clear_failure<'py>(&self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        submitting(py, || {
            Ok(self.flow.get()?.clear_failure().map(|error| exception(py, &error)).transpose()?)
        })
    }

    /// Submits a kernel.
    fn launch(&self, py: Python<'_>, call: &Call, grid: &Grid) -> Result<Waitable> {
        self.submit(py, |flow| call.launch(flow, grid.0))
    }

    /// Sets each element of `out` to a map's value at that position.
    fn map(&self, py: Python<'_>, call: &Call, out: &Data) -> Result<Waitable> {
        self.submit(py, |flow| call.map(flow, out.core()?))
    }

    /// Submits a function or a coroutine, which is given a NumPy view for each array. The waitable yields its result.
    #[pyo3(signature = (function, /, *access))]
    fn host(&self, function: &Bound<'_, PyAny>, access: &Bound<'_, PyTuple>) -> Result<Waitable> {
        submitting(access.py(), || functions::host(self.flow.get()?, function, Access::list(access)?))
    }

    /// Submits a function that is given a `StreamContext` on a worker thread, and puts work on its stream.
    #[pyo3(signature = (function, /, *access))]
    fn stream_task<'py>(
        &self,
        function: Bound<'py, PyAny>,
        access: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyAny>> {
        submitting(access.py(), || functions::stream_task(self.flow.get()?, function, Access::list(access)?))
    }

    /// A block, for `with` or `async with`. Entering waits until it can be issued, and leaving never waits for the GPU.
    #[pyo3(signature = (*access))]
    fn stream(&self, access: &Bound<'_, PyTuple>) -> Result<Block> {
        Ok(Block::new(self.flow.get()?.clone(), Access::list(access)?))
    }

    /// A new flow whose tasks come after the work on one of your streams, or go into its capture.
    fn on_stream<'py>(&self, stream: Bound<'py, PyAny>) -> Result<Bound<'py, StreamFlow>> {
        let (py, handle) = (stream.py(), stream.extract::<StreamHandle>()?);
        // SAFETY: the flow keeps the stream's object, and the rest is the user's promise.
        let inner = submitting(py, || Ok(unsafe { self.flow.get()?.on_stream(handle.pointer()) }?))?;
        let base = PyClassInitializer::from(self.with((*inner).clone())?);
        Ok(Bound::new(py, base.add_subclass(StreamFlow::new(inner, stream.into())))?)
    }

    /// Starts copying `data` to the flow's place.
    fn prefetch(&self, py: Python<'_>, data: &Data) -> Result<Waitable> {
        self.submit(py, |flow| Ok(data.core()?.prefetch(flow)?))
    }

    /// Copies `data` to the flow's place. It is not evicted while the result, or its waitable, is kept.
    fn keep_resident(&self, py: Python<'_>, data: &Data) -> Result<Waitable> {
        #[pyclass(frozen, module = "cutask")]
        struct Resident {
            _kept: Handle<cutask::Resident>,
        }
        let kept = submitting(py, || Ok(data.core()?.keep_resident(self.flow.get()?)))?;
        Waitable::driven(py, async { kept.await.map(|it| output(Resident { _kept: Handle::new(it) })) })
    }

    /// Overwrites every element.
    fn fill(&self, data: &Data, value: &Bound<'_, PyAny>) -> Result<Waitable> {
        let (py, data) = (value.py(), data.core()?);
        self.submit(py, |flow| Ok(dynamic::fill(flow, data, &self::value(value, data.dtype())?)?))
    }

    /// Copies data into other data of its shape, or each of a list, tuple or dict into its counterpart.
    fn copy(&self, py: Python<'_>, source: Inputs, target: Inputs) -> Result<Waitable> {
        self.submit(py, |flow| Ok(flow.copy(&source.0, &target.0)?))
    }

    /// Writes `source` into `target`, starting at `offset` along `axis`. The offset can be a `Scalar` of uint64.
    fn copy_at(
        &self,
        source: &Data,
        target: &Data,
        axis: Count,
        offset: &Bound<'_, PyAny>,
    ) -> Result<Waitable> {
        let (from, to) = (source.core()?, target.core()?);
        self.submit(offset.py(), |flow| match offset.cast::<Scalar>().map(|it| it.get().0.typed::<usize>()) {
            Ok(Some(scalar)) => Ok(dynamic::copy_at(flow, from, to, axis.0, &scalar)?),
            Ok(None) => Err(invalid(
                "the offset is a scalar of another type; make it with `Scalar(value, \"uint64\")`",
            )),
            Err(_) => Ok(dynamic::copy_at(flow, from, to, axis.0, count(offset)?)?),
        })
    }

    fn copy_tile(&self, py: Python<'_>, source: &Tile, target: &Tile) -> Result<Waitable> {
        self.submit(py, |flow| Ok(dynamic::copy_tile(flow, source.0.get()?, target.0.get()?)?))
    }

    /// Copies what `selection` chooses into new data. Lists on several axes choose every combination of their indices.
    fn get(&self, source: &Data, selection: &Bound<'_, PyAny>) -> Result<Data> {
        let (py, from) = (selection.py(), source.core()?);
        submitting(py, || Ok(dynamic::get(self.flow.get()?, from, self::selection(selection, from)?)?.into()))
    }

    /// Like `get`, but overwrites `target`.
    fn get_into(&self, source: &Data, selection: &Bound<'_, PyAny>, target: &Data) -> Result<Waitable> {
        let (py, from) = (selection.py(), source.core()?);
        self.submit(py, |flow| {
            Ok(dynamic::get_into(flow, from, self::selection(selection, from)?, target.core()?)?)
        })
    }

    /// Writes `values` to what `selection` chooses.
    fn set(&self, target: &Data, selection: &Bound<'_, PyAny>, values: &Data) -> Result<Waitable> {
        let (py, to) = (selection.py(), target.core()?);
        self.submit(py, |flow| Ok(dynamic::set(flow, to, self::selection(selection, to)?, values.core()?)?))
    }

    /// Writes one value to all that `selection` chooses.
    fn set_all(
        &self,
        target: &Data,
        selection: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
    ) -> Result<Waitable> {
        let (to, py) = (target.core()?, value.py());
        let (chosen, value) = (self::selection(selection, to)?, self::value(value, to.dtype())?);
        self.submit(py, |flow| Ok(dynamic::set_all(flow, to, chosen, &value)?))
    }

    /// Overwrites the one element of `out`, as do `dot`, `norm`, `min` and `max`.
    fn sum(&self, py: Python<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.reduce(py, Reduction::Sum, x, out)
    }

    fn dot(&self, py: Python<'_>, x: &Data, y: &Data, out: &Data) -> Result<Waitable> {
        self.reduce(py, Reduction::Dot(y.core()?), x, out)
    }

    fn norm(&self, py: Python<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.reduce(py, Reduction::Norm, x, out)
    }

    fn min(&self, py: Python<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.reduce(py, Reduction::Min, x, out)
    }

    fn max(&self, py: Python<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.reduce(py, Reduction::Max, x, out)
    }

    /// Overwrites `out`, which has the shape of `x` without `axis` or with 1 there, as do the next four.
    fn sum_along(&self, x: &Data, axis: &Bound<'_, PyAny>, out: &Data) -> Result<Waitable> {
        self.reduce_along(AxisReduction::Sum, x, axis, out)
    }

    fn min_along(&self, x: &Data, axis: &Bound<'_, PyAny>, out: &Data) -> Result<Waitable> {
        self.reduce_along(AxisReduction::Min, x, axis, out)
    }

    fn max_along(&self, x: &Data, axis: &Bound<'_, PyAny>, out: &Data) -> Result<Waitable> {
        self.reduce_along(AxisReduction::Max, x, axis, out)
    }

    fn argmin(&self, x: &Data, axis: &Bound<'_, PyAny>, out: &Data) -> Result<Waitable> {
        self.reduce_along(AxisReduction::Argmin, x, axis, out)
    }

    /// The first of equals wins, and so does the first NaN. `out` has integers of 32 or 64 bits.
    fn argmax(&self, x: &Data, axis: &Bound<'_, PyAny>, out: &Data) -> Result<Waitable> {
        self.reduce_along(AxisReduction::Argmax, x, axis, out)
    }

    /// Overwrites `values` with the `k` greatest along the last axis, the greatest first, and `indices` with their positions.
    fn top_k(&self, py: Python<'_>, x: &Data, k: Count, values: &Data, indices: &Data) -> Result<Waitable> {
        self.submit(py, |flow| Ok(dynamic::top_k(flow, x.core()?, k.0, values.core()?, indices.core()?)?))
    }

    /// Sets each element of `out` to the sum of `x` up to and including that position.
    fn inclusive_scan(&self, py: Python<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.submit(py, |flow| Ok(dynamic::inclusive_scan(flow, x.core()?, out.core()?)?))
    }

    /// Sets each element of `out` to the sum of `x` before that position.
    fn exclusive_scan(&self, py: Python<'_>, x: &Data, out: &Data) -> Result<Waitable> {
        self.submit(py, |flow| Ok(dynamic::exclusive_scan(flow, x.core()?, out.core()?)?))
    }

    /// Calls `body` at once, with a flow that records its tasks. The waitable yields their `Graph`.
    fn record(&self, body: &Bound<'_, PyAny>) -> Result<Waitable> {
        let (flow, bodies) = (self.flow.get()?, Rc::new(Bodies::new(self)?));
        // The future's type names the closure's, which therefore borrows nothing.
        let (own, function) = (Rc::clone(&bodies), body.clone().unbind());
        let call =
            move |flow: &cutask::Flow| Python::attach(|py| own.call(function.bind(py), flow, None).map(drop));
        let graph = submitting(body.py(), || bodies.finish(Ok(flow.record(call))))?;
        Waitable::driven(body.py(), async { graph.await.map(|graph| output(Graph(Handle::new(graph)))) })
    }

    /// Submits the graph's tasks as one.
    fn replay(&self, py: Python<'_>, graph: &Graph) -> Result<Waitable> {
        self.submit(py, |flow| Ok(flow.replay(graph.0.get()?)?))
    }

    /// Calls `body` as a recording, submits its tasks as one replay of a cached graph, and returns its result.
    fn cached<'py>(&self, cache: &GraphCache, body: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let cache = cache.0.get()?;
        self.recording(body.py(), |flow, bodies| flow.cached(cache, |flow| bodies.call(body, flow, None)))
    }

    /// Runs the tasks of `body` so many times. Like each body, it is called once, to record them.
    fn repeat(&self, count: Count, body: &Bound<'_, PyAny>) -> Result<Waitable> {
        let task = self.recording(body.py(), |flow, bodies| {
            flow.repeat(count.0 as u64, |it| bodies.call(body, it, None))
        });
        task.map(Waitable::task)
    }

    /// Runs the tasks of `body` while `condition` holds, at most `cap` times. Its one record has `iterations` and `capped`.
    fn repeat_while(
        &self,
        condition: &Condition,
        cap: Count,
        body: &Bound<'_, PyAny>,
    ) -> Result<Option<Data>> {
        let (py, condition) = (body.py(), condition.core()?);
        let status = self.recording(py, |flow, bodies| {
            flow.repeat_while(condition, cap.0 as u64, |it| bodies.call(body, it, None))
        })?;
        Ok(dynamic::Data::of(&status).map(Data::from))
    }

    /// Runs the tasks of `then` if `condition` holds.
    fn when(&self, condition: &Condition, then: &Bound<'_, PyAny>) -> Result<Waitable> {
        let condition = condition.core()?;
        self.recording(then.py(), |flow, bodies| flow.when(condition, |it| bodies.call(then, it, None)))
            .map(Waitable::task)
    }

    /// Runs the tasks of `then` if `condition` holds, and else those of `otherwise`.
    fn branch(
        &self,
        condition: &Condition,
        then: &Bound<'_, PyAny>,
        otherwise: &Bound<'_, PyAny>,
    ) -> Result<Waitable> {
        let condition = condition.core()?;
        let task = self.recording(then.py(), |flow, bodies| {
            flow.branch(condition, |it| bodies.call(then, it, None), |it| bodies.call(otherwise, it, None))
        });
        task.map(Waitable::task)
    }

    /// Calls `body(flow, position)` for each position of the grid, and submits all their tasks or none.
    fn across(&self, grid: &PlaceGrid, body: &Bound<'_, PyAny>) -> Result<Waitable> {
        let task = self.recording(body.py(), |flow, bodies| {
            flow.across(&grid.0, |flow, at| bodies.call(body, flow, Some(Position::new(&grid.0, at))))
        });
        task.map(Waitable::task)
    }
}

/// Completes when all tasks that a flow or a runtime had when it was made are over.
#[pyclass(frozen, extends = Waitable, module = "cutask")]
pub struct Fence(Handle<cutask::Fence>);

impl Fence {
    pub fn new(py: Python<'_>, fence: cutask::Fence) -> Result<Bound<'_, Self>> {
        let base = PyClassInitializer::from(Waitable::task(fence.clone()));
        Ok(Bound::new(py, base.add_subclass(Self(Handle::new(fence))))?)
    }
}

#[pymethods]
impl Fence {
    /// Makes one of your streams wait for the fence on the device. Wait for the result before you put work there.
    fn before(&self, stream: Bound<'_, PyAny>) -> Result<Waitable> {
        // SAFETY: the future keeps the stream's object.
        let ordered = unsafe { self.0.get()?.before(stream.extract::<StreamHandle>()?.pointer()) };
        let (py, stream) = (stream.py(), Owned::from(stream));
        Waitable::driven(py, async move { ordered.await.inspect(|()| drop(stream)).map(nothing) })
    }
}
