//! Communicators.

use std::sync::Arc;

use cutask::nccl::{self, Builder, Id, Reduction};
use cutask_bindings::ranks::{Operation, Ranks};
use pyo3::prelude::*;

use crate::convert::{Count, Seconds, choice};
use crate::data::Data;
use crate::error::{Result, invalid};
use crate::flow::Flow;
use crate::place::Place;
use crate::process::Handle;
use crate::runtime::Runtime;
use crate::waitable::{Waitable, nothing, output};

/// One rank of a group that exchanges data through NCCL. Its operations are tasks, which run in the order of their submission.
///
/// It is up to you that all ranks submit matching ones, of the same kind, type and length. NCCL does not check that, and can
/// write out of bounds. A `reduction` is "sum", "product", "min", "max" or "mean".
#[pyclass(frozen, module = "cutask")]
pub struct Communicator(Handle<Ranks>);

fn reduction(name: &str) -> Result<Reduction> {
    use Reduction::{Max, Mean, Min, Product, Sum};
    Ok(choice(name, &[("sum", Sum), ("product", Product), ("min", Min), ("max", Max), ("mean", Mean)])?)
}

impl Communicator {
    fn start(
        runtime: &Bound<'_, Runtime>,
        builder: Builder,
        timeout: Option<Seconds>,
        place: Option<Place>,
    ) -> Result<Waitable> {
        let builder = timeout.into_iter().fold(builder, |builder, it| builder.timeout(it.0));
        let builder = place.into_iter().fold(builder, |builder, it| builder.place(it.0));
        runtime.get().drive(runtime.py(), |runtime: Arc<cutask::Runtime>| async move {
            // SAFETY: the class's documentation passes the promise on.
            unsafe { builder.connect(&runtime) }.await.map(|ranks| output(Self(Handle::new(ranks.into()))))
        })
    }

    fn submit(&self, flow: &Bound<'_, Flow>, operation: Operation, [x, out]: [&Data; 2]) -> Result<Waitable> {
        flow.get()
            .submit(flow.py(), |flow| Ok(self.0.get()?.submit(flow, operation, [x.core()?, out.core()?])?))
    }
}

#[pymethods]
impl Communicator {
    /// Connects this process as the rank that torchrun, mpirun or srun has made it. `timeout` is in seconds.
    #[staticmethod]
    #[pyo3(signature = (runtime, *, timeout=None, place=None))]
    fn from_env(
        runtime: &Bound<'_, Runtime>,
        timeout: Option<Seconds>,
        place: Option<Place>,
    ) -> Result<Waitable> {
        Self::start(runtime, nccl::Communicator::from_env()?, timeout, place)
    }

    /// Makes the bytes that the ranks of one communicator pass to `connect`.
    #[staticmethod]
    fn new_id(py: Python<'_>, runtime: &Runtime) -> Result<Waitable> {
        runtime.drive(py, |runtime| async move { Id::new(&runtime).await.map(|id| output(id.to_bytes())) })
    }

    /// Connects `rank` of the `size` ranks that share `id`.
    #[staticmethod]
    #[pyo3(signature = (runtime, id, rank, size, *, timeout=None, place=None))]
    fn connect(
        runtime: &Bound<'_, Runtime>,
        id: &[u8],
        rank: Count,
        size: Count,
        timeout: Option<Seconds>,
        place: Option<Place>,
    ) -> Result<Waitable> {
        let wrong = |_| invalid(format!("`id` has {} bytes; pass the {} from `new_id`", id.len(), Id::LEN));
        let id = Id::from_bytes(id.try_into().map_err(wrong)?);
        Self::start(runtime, nccl::Communicator::builder(id, rank.0, size.0), timeout, place)
    }

    #[getter]
    fn rank(&self) -> Result<usize> {
        Ok(self.0.get()?.rank)
    }

    #[getter]
    fn size(&self) -> Result<usize> {
        Ok(self.0.get()?.size)
    }

    /// Where its operations run.
    #[getter]
    fn place(&self) -> Result<Place> {
        Ok(Place(self.0.get()?.place.clone()))
    }

    /// Overwrites every rank's `out` with the ranks' `x`, combined element by element.
    #[pyo3(signature = (flow, x, out, reduction="sum"))]
    fn all_reduce(&self, flow: &Bound<'_, Flow>, x: &Data, out: &Data, reduction: &str) -> Result<Waitable> {
        self.submit(flow, Operation::AllReduce(self::reduction(reduction)?), [x, out])
    }

    #[pyo3(signature = (flow, x, reduction="sum"))]
    fn all_reduce_in_place(&self, flow: &Bound<'_, Flow>, x: &Data, reduction: &str) -> Result<Waitable> {
        self.submit(flow, Operation::AllReduceInPlace(self::reduction(reduction)?), [x, x])
    }

    /// Like `all_reduce`, but only the `out` of `root` is overwritten.
    fn reduce(
        &self,
        flow: &Bound<'_, Flow>,
        x: &Data,
        out: &Data,
        reduction: &str,
        root: Count,
    ) -> Result<Waitable> {
        self.submit(flow, Operation::Reduce(self::reduction(reduction)?, root.0), [x, out])
    }

    /// Like `all_reduce`, but each rank's `out` gets only its part of the result.
    #[pyo3(signature = (flow, x, out, reduction="sum"))]
    fn reduce_scatter(
        &self,
        flow: &Bound<'_, Flow>,
        x: &Data,
        out: &Data,
        reduction: &str,
    ) -> Result<Waitable> {
        self.submit(flow, Operation::ReduceScatter(self::reduction(reduction)?), [x, out])
    }

    /// Overwrites every other rank's `x` with that of `root`.
    fn broadcast(&self, flow: &Bound<'_, Flow>, x: &Data, root: Count) -> Result<Waitable> {
        self.submit(flow, Operation::Broadcast(root.0), [x, x])
    }

    /// Overwrites `out` with all the ranks' `x`, by rank.
    fn all_gather(&self, flow: &Bound<'_, Flow>, x: &Data, out: &Data) -> Result<Waitable> {
        self.submit(flow, Operation::AllGather, [x, out])
    }

    /// Sends each rank its part of `x`, and overwrites `out` with what arrives, by rank.
    fn all_to_all(&self, flow: &Bound<'_, Flow>, x: &Data, out: &Data) -> Result<Waitable> {
        self.submit(flow, Operation::AllToAll, [x, out])
    }

    fn send(&self, flow: &Bound<'_, Flow>, x: &Data, to: Count) -> Result<Waitable> {
        self.submit(flow, Operation::Send(to.0), [x, x])
    }

    fn receive(&self, flow: &Bound<'_, Flow>, out: &Data, source: Count) -> Result<Waitable> {
        self.submit(flow, Operation::Receive(source.0), [out, out])
    }

    /// Sends and receives at the same time.
    fn exchange(
        &self,
        flow: &Bound<'_, Flow>,
        x: &Data,
        to: Count,
        out: &Data,
        source: Count,
    ) -> Result<Waitable> {
        self.submit(flow, Operation::Exchange(to.0, source.0), [x, out])
    }

    /// Completes when every rank has come this far in the communicator's operations.
    fn barrier(&self, py: Python<'_>, flow: &Flow) -> Result<Waitable> {
        flow.submit(py, |flow| Ok(self.0.get()?.with(|ranks| ranks.barrier(flow))?))
    }

    /// Breaks the communicator, and fails its unfinished operations.
    fn abort(&self) -> Result<()> {
        self.0.get().map(Ranks::abort)
    }

    /// Waits for the operations, and frees the communicator. Wait for it before the process exits.
    fn close(&self, py: Python<'_>) -> Result<Waitable> {
        let closed = self.0.get()?.close()?;
        Waitable::driven(py, async { closed.await.map(nothing) })
    }
}
