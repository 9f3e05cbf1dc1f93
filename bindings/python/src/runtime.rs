//! The runtime.

use std::sync::{Arc, Weak};
use std::time::Duration;

use cutask::Backend;
use cutask::dynamic::{self, DType};
use parking_lot::Mutex;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::submitting;
use crate::convert::{Axes, Count, RawHandle, Seconds, StreamHandle, Type};
use crate::data::{Data, or_float};
use crate::direct::{Entered, Stream};
use crate::error::{Result, exception};
use crate::flow::{Fence, Flow};
use crate::kernel::Kernel;
use crate::memory::Elements;
use crate::partition::{Partition, Placement};
use crate::place::{Place, PlaceGrid, Split};
use crate::process::{self, Handle};
use crate::records::{Counters, Device, Report, Usage};
use crate::view::{Scope, View};
use crate::waitable::{Output, Waitable, nothing, output};

static RUNTIMES: Mutex<Vec<Weak<cutask::Runtime>>> = Mutex::new(Vec::new());

/// The number of GPUs that can be used, or 0 on any trouble. It never raises, and its first call can take seconds.
#[pyfunction]
pub fn cuda_device_count(py: Python<'_>) -> usize {
    if process::is_forked() { 0 } else { py.detach(cutask::device_count) }
}

/// Stops the held tasks of every runtime.
pub fn stop_all(py: Python<'_>) {
    let runtimes = Vec::from_iter(RUNTIMES.lock().iter().filter_map(Weak::upgrade));
    if let Some(executor) = (!runtimes.is_empty()).then(process::executor).and_then(Result::ok) {
        py.detach(|| {
            runtimes.iter().for_each(|it| drop(executor.block_on(it.shutdown_within(Duration::ZERO))))
        });
    }
}

/// Owns the devices: all GPUs, or the CPU if there is none. `Runtime(**options)` blocks, and `Runtime.new` is waitable.
///
/// Leaving its `with` or `async with` shuts it down.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Runtime(Handle<Arc<cutask::Runtime>>);

impl Runtime {
    pub fn drive<F>(&self, py: Python<'_>, start: impl FnOnce(Arc<cutask::Runtime>) -> F) -> Result<Waitable>
    where
        F: Future<Output = cutask::Result<Output>> + Send + 'static,
    {
        submitting(py, || Waitable::driven(py, start(Arc::clone(self.0.get()?))))
    }
}

#[pymethods]
impl Runtime {
    #[new]
    #[pyo3(signature = (**options))]
    fn blocking(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> Result<Py<Self>> {
        Ok(Self::start(py, options)?.block(py, None)?.extract(py).map_err(PyErr::from)?)
    }

    #[staticmethod]
    #[pyo3(name = "new", signature = (**options))]
    fn start(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> Result<Waitable> {
        process::executor()?;
        let builder = crate::options::builder(options)?;
        Waitable::driven(py, async {
            let runtime = Arc::new(builder.build().await?);
            let mut all = RUNTIMES.lock();
            all.retain(|it| it.strong_count() > 0);
            all.push(Arc::downgrade(&runtime));
            Ok(output(Self(Handle::new(runtime))))
        })
    }

    /// Opens a flow on the first device.
    fn flow(&self) -> Result<Flow> {
        self.0.get().map(|runtime| Flow::new(runtime.flow(), runtime))
    }

    /// "cuda" or "host".
    #[getter]
    fn backend(&self) -> Result<String> {
        Ok(self.0.get()?.backend().to_string())
    }

    #[getter]
    fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.0.get()?.devices().iter().cloned().map(Device).collect())
    }

    /// What has run so far, and where.
    fn report(&self) -> Result<Report> {
        Ok(Report(self.0.get()?.report()))
    }

    /// What it is doing now.
    fn counters(&self) -> Result<Counters> {
        Ok(Counters(self.0.get()?.counters()))
    }

    /// How much memory a place uses now. The default is the first device.
    #[pyo3(signature = (place=None))]
    fn usage(&self, place: Option<&Place>) -> Result<Usage> {
        Ok(Usage(self.0.get()?.usage(&place.map(|it| it.0.clone()).unwrap_or_default())?))
    }

    /// The tasks so far and their dependencies, in Graphviz's DOT language. It needs the option `task_graph`.
    fn task_graph(&self) -> Result<String> {
        Ok(self.0.get()?.task_graph()?)
    }

    /// Compiles, checks and loads a kernel or a map, so that its first launch does not wait.
    fn prepare(&self, py: Python<'_>, kernel: &Kernel) -> Result<Waitable> {
        let prepared = submitting(py, || Ok(kernel.kernel.get()?.prepare(self.0.get()?)))?;
        Ok(Waitable::new(async { prepared.await.map(nothing) }))
    }

    /// Zeroed data whose host copy is pinned, so that devices copy it at full speed.
    #[pyo3(signature = (shape, dtype=None))]
    fn pinned(&self, shape: Axes, dtype: Option<Type>) -> Result<Data> {
        Ok(dynamic::Data::pinned(self.0.get()?, or_float(dtype), &shape.0[..])?.into())
    }

    /// Borrows an array's host or device memory, with no copy. Leave the array alone until `give_back` or shutdown.
    fn adopt(&self, array: &Bound<'_, PyAny>) -> Result<Data> {
        submitting(array.py(), || crate::adopt::adopt(self.0.get()?, array))
    }

    /// Completes when every task submitted so far has.
    fn fence<'py>(&self, py: Python<'py>) -> Result<Bound<'py, Fence>> {
        Fence::new(py, self.0.get()?.fence())
    }

    /// The same for the tasks of one device.
    fn device_fence<'py>(&self, py: Python<'py>, index: Count) -> Result<Bound<'py, Fence>> {
        Fence::new(py, self.0.get()?.device_fence(index.0)?)
    }

    /// Yields the error of a device when it fails, or a `ShutdownError` when the runtime ends.
    fn device_failure(&self, index: Count) -> Result<Waitable> {
        let failure = self.0.get()?.device_failure(index.0);
        Ok(Waitable::new(async {
            let error = failure.await;
            Ok::<Output, _>(Box::new(move |py| Ok(exception(py, &error)?.unbind())))
        }))
    }

    /// What runs a place's tasks.
    fn device_of(&self, place: &Place) -> Result<Device> {
        Ok(Device(self.0.get()?.device_of(&place.0)?.clone()))
    }

    /// Splits a device into green contexts of at least `processors` SMs each, and the rest.
    fn split(&self, py: Python<'_>, device: Count, groups: Count, processors: Count) -> Result<Waitable> {
        let processors = processors.0.try_into().unwrap_or(u32::MAX);
        self.drive(py, async move |runtime| {
            runtime.split(device.0, groups.0, processors).await.map(Split).map(output)
        })
    }

    /// Yields a place whose tasks run in a `CUcontext` of yours, which has to outlive them.
    fn adopt_context(&self, py: Python<'_>, device: Count, context: RawHandle) -> Result<Waitable> {
        // SAFETY: a raw handle is the user's promise.
        let place = unsafe { self.0.get()?.adopt_context(device.0, context.0 as _) };
        Waitable::driven(py, async { place.await.map(Place).map(output) })
    }

    /// A context in which the place is this thread's current one.
    fn enter(&self, place: &Place) -> Result<Entered> {
        Ok(Entered(Handle::new((Arc::clone(self.0.get()?), place.0.clone()))))
    }

    /// A stream of the place that no task uses while you keep it. The CPU has none.
    fn stream(&self, py: Python<'_>, place: &Place) -> Result<Option<Stream>> {
        let runtime = self.0.get()?;
        let pooled = py.detach(|| runtime.stream(&place.0))?;
        Ok(dynamic::Stream::of_pooled(&pooled).map(|stream| Stream::new(&stream, Some(pooled))))
    }

    /// Whether one of your streams is being captured.
    fn is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the caller's stream lives through this call.
        Ok(unsafe { self.0.get()?.is_capturing(stream.pointer()) }?)
    }

    /// Yields a `View` of memory at the place, with unspecified contents, which no task knows. The default type is bytes.
    #[pyo3(signature = (place, shape, dtype=None))]
    fn allocate(&self, py: Python<'_>, place: &Place, shape: Axes, dtype: Option<Type>) -> Result<Waitable> {
        let (dtype, place, shape) = (dtype.map_or(DType::U8, |it| it.0), place.0.clone(), shape.0);
        let bytes = dynamic::Data::unwritten(dtype, &shape[..])?.len() * dtype.size();
        let device = self.0.get()?.device_of(&place.data_place())?;
        let ordinal = (device.backend() == Backend::Cuda).then(|| device.ordinal());
        self.drive(py, async move |runtime| {
            let memory = runtime.allocate(&place, bytes).await?;
            let elements =
                Elements { address: memory.address(), dtype, shape, leading: None, writable: true };
            Ok(output(View::new(elements, &Arc::new(Scope::lasting(ordinal, Handle::new(memory))))))
        })
    }

    /// Yields zeroed data in one address range, whose blocks lie on the places of a grid.
    fn composite(
        &self,
        py: Python<'_>,
        shape: Axes,
        dtype: Type,
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<Waitable> {
        let (grid, partition) = (grid.0.clone(), partition.0.clone());
        self.drive(py, async move |runtime| {
            dynamic::Data::composite(&runtime, dtype.0, &shape.0[..], &grid, &partition)
                .await
                .map(Data::from)
                .map(output)
        })
    }

    /// Predicts what `composite` would do.
    fn evaluate(
        &self,
        py: Python<'_>,
        shape: Axes,
        dtype: Type,
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<Placement> {
        let runtime = self.0.get()?;
        Ok(Placement(
            py.detach(|| dynamic::Data::evaluate(runtime, dtype.0, &shape.0, &grid.0, &partition.0))?,
        ))
    }

    /// Gives cached memory back to the system.
    fn trim(&self, py: Python<'_>) -> Result<Waitable> {
        self.drive(py, async |runtime| {
            runtime.trim().await;
            Ok(nothing(()))
        })
    }

    /// Refuses new tasks, waits for all others, writes adopted arrays back, and yields the report.
    ///
    /// It raises the first failure that nobody has seen.
    fn shutdown(&self, py: Python<'_>) -> Result<Waitable> {
        self.drive(py, async |runtime| runtime.shutdown().await.map(Report).map(output))
    }

    /// Like `shutdown`, but after so many seconds it stops every task that is on the host, and raises `TimeoutError`.
    fn shutdown_within(&self, py: Python<'_>, seconds: Seconds) -> Result<Waitable> {
        self.drive(py, async move |runtime| runtime.shutdown_within(seconds.0).await.map(Report).map(output))
    }

    fn __enter__(this: Py<Self>) -> Result<Py<Self>> {
        process::check().map(|()| this)
    }

    fn __aenter__(this: Py<Self>) -> Result<Waitable> {
        Self::__enter__(this).map(output).map(Waitable::ready)
    }

    #[pyo3(signature = (class, exception, traceback, /))]
    fn __exit__(
        &self,
        class: &Bound<'_, PyAny>,
        exception: Option<&Bound<'_, PyAny>>,
        traceback: &Bound<'_, PyAny>,
    ) -> Result<()> {
        self.__aexit__(class, exception, traceback)?.block(class.py(), None).map(drop)
    }

    /// An exception that is on its way is not replaced. Ctrl-C, exit and cancelling wait only a moment for the tasks.
    #[pyo3(signature = (class, exception, _traceback, /))]
    fn __aexit__(
        &self,
        class: &Bound<'_, PyAny>,
        exception: Option<&Bound<'_, PyAny>>,
        _traceback: &Bound<'_, PyAny>,
    ) -> Result<Waitable> {
        let is_ordinary = exception.map(|it| it.is_instance_of::<PyException>());
        self.drive(class.py(), async move |runtime| {
            let ended = match is_ordinary {
                Some(false) => runtime.shutdown_within(Duration::from_millis(200)).await,
                _ => runtime.shutdown().await,
            };
            if is_ordinary.is_none() { ended.map(drop) } else { Ok(()) }.map(nothing)
        })
    }

    fn __repr__(&self) -> Result<String> {
        Ok(format!(
            "<Runtime on {}>",
            Vec::from_iter(self.0.get()?.devices().iter().map(ToString::to_string)).join(", ")
        ))
    }
}
