//! Flows to submit tasks to, and the futures that they return.

mod cancel;
mod descriptor;
mod fence;
mod host;
mod origin;
mod permit;
mod pipeline;
mod resident;
mod stream;
mod task;
mod terms;
mod times;

use std::fmt;
use std::sync::Arc;

pub use cancel::CancelOnDrop;
pub use fence::Fence;
pub use permit::Permit;
pub use pipeline::Pipeline;
pub use resident::Resident;
pub use stream::StreamContext;
pub use task::Task;
pub use times::Times;

use crate::backend::Priority;
use crate::code::{Grid, KernelRef};
use crate::data::{Data, Element};
use crate::error::{Error, Result};
use crate::kernel::call::{Call, UncheckedCall};
use crate::order::Mode;
use crate::place::Place;
use crate::schedule::{
    Barrier, Credit, FlowState, Job, KernelOp, Op, Recorder, Scheduler, Target, Terms, UseList, Uses, Work,
};

/// A handle to submit tasks to, typically one per request. Opening one costs no driver call.
///
/// A flow does not order its tasks: their data does. It is the scope of a [`fence`](Self::fence) and of
/// [`cancel`](Self::cancel), and gives its tasks a place and a priority. Clones, and the handles from
/// [`on`](Self::on), [`named`](Self::named) and [`priority`](Self::priority), are the same flow.
///
/// Submitting never blocks, and any thread may do it. An `Err` from it is a refusal, which has changed
/// nothing. Dropping a flow leaves its tasks running.
#[derive(Clone)]
pub struct Flow {
    state: Arc<FlowState>,
    place: Place,
    /// Absent if the place is missing, or is chosen for each task.
    target: Option<Target>,
    priority: Priority,
    terms: Terms,
    batches: bool,
    name: Option<&'static str>,
    credit: Option<Arc<Credit>>,
    recorder: Option<Arc<Recorder>>,
}

impl Flow {
    pub(crate) fn new(scheduler: &Arc<Scheduler>) -> Self {
        let state = FlowState::new(Arc::clone(scheduler), None);
        Self {
            state,
            place: Place::default(),
            target: Some(Target::default()),
            priority: Priority::default(),
            terms: Terms::default(),
            batches: true,
            name: None,
            credit: None,
            recorder: None,
        }
    }

    /// A handle whose tasks run at `place`.
    #[must_use]
    pub fn on(&self, place: impl Into<Place>) -> Self {
        let place = place.into();
        Self { target: place.definite(self.scheduler()).ok(), place, ..self.clone() }
    }

    /// A handle whose tasks have this name in errors, instead of their kernel's or their kind's. What differs
    /// from request to request belongs in a `tracing` span.
    #[must_use]
    pub fn named(&self, name: &'static str) -> Self {
        Self { name: Some(name), ..self.clone() }
    }

    /// A handle whose tasks have this priority, on the host and on the device.
    #[must_use]
    pub fn priority(&self, priority: Priority) -> Self {
        Self { priority, ..self.clone() }
    }

    /// A handle whose kernels are never [batched](crate::Builder::batching): each goes to the device by itself, and
    /// its future resolves when it ends. Use it for kernels that wait for the host, or for each other.
    #[must_use]
    pub fn unbatched(&self) -> Self {
        Self { batches: false, ..self.clone() }
    }

    /// Submits a kernel. It runs after every earlier task that it conflicts with.
    ///
    /// A kernel that was not [prepared](crate::Runtime::prepare) is compiled first, on another thread.
    #[track_caller]
    pub fn launch(&self, call: Call<'_>, grid: Grid) -> Result<Task> {
        let origin = self.origin(call.kernel.name, || Ok(()))?;
        let Call { kernel, words, ref arguments, ref extra, variables, check } = call;
        let op = KernelOp { kernel, words, grid, variables, check };
        let mut job = Job::new(UseList::new(), Work::Op(Op::Kernel(op)));
        // One by one, which spares copying the lists' unused room.
        for &used in arguments {
            job.uses.push(used);
        }
        for used in extra {
            job.uses.push(used.borrowed());
        }
        self.submit_job(origin, &mut job)
    }

    /// Submits a kernel that takes raw pointers.
    ///
    /// # Safety
    /// With these arguments and this grid, the kernel and its twin touch only the data that they are
    /// given, and write only what is declared as written.
    #[inline]
    #[track_caller]
    pub unsafe fn launch_unchecked(&self, call: UncheckedCall<'_>, grid: Grid) -> Result<Task> {
        self.launch(call.0, grid)
    }

    /// Starts copying `data` to the flow's place, so that a later task finds it there.
    #[track_caller]
    pub fn prefetch<T: Element>(&self, data: &Data<T>) -> Result<Task> {
        let mut uses = Uses::default();
        uses.push(data.view(), Mode::Read);
        self.submit(self.origin("prefetch", || Ok(()))?, &uses, Work::Prefetch)
    }

    #[track_caller]
    pub(crate) fn prepare(&self, kernel: &KernelRef) -> Result<Task> {
        let origin = self.origin(kernel.name, || Ok(()))?;
        self.submit(origin, &Uses::default(), Work::Prepare(kernel.clone()))
    }

    /// Completes when every task submitted to this flow so far has.
    ///
    /// A flow keeps its first failure, and every fence returns it until it is
    /// [cleared](Self::clear_failure).
    pub fn fence(&self) -> Fence {
        let barrier = match self.recorder {
            Some(_) => Barrier::failed(task::recorded("a fence")),
            None => self.state.barrier(),
        };
        Fence::new(Arc::clone(self.scheduler()), barrier)
    }

    /// Makes the flow's later tasks wait for `fence`, on the device wherever that is possible.
    ///
    /// If the fence fails, so do they, until the failure is [cleared](Self::clear_failure).
    #[track_caller]
    pub fn wait_for(&self, fence: &Fence) -> Result<()> {
        self.unrecorded("wait_for", "a fence is reached only once; wait for it before the replay")?;
        let origin = self.origin("wait_for", || fence.check_runtime(self.scheduler()))?;
        let mut uses = Uses::default();
        uses.push(self.gate(), Mode::Write);
        self.submit(origin, &uses, Work::After(fence.barrier())).map(drop)
    }

    /// Stops every task of the flow that has not reached the device, apart from [uncancellable](Self::uncancellable)
    /// ones, and refuses new ones for good.
    ///
    /// A running async host task is dropped at its next `await`. What the stopped tasks would have
    /// written counts as failed, so tasks that read it fail too, in any flow. Their errors name that data.
    pub fn cancel(&self) {
        self.state.cancel();
    }

    /// Whether the flow has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.state.is_cancelled()
    }

    /// Takes the flow's first failure, so that later fences do not return it.
    #[track_caller]
    pub fn clear_failure(&self) -> Option<Error> {
        let failure = self.state.take_failure()?;
        if let (Some(gate), Ok(origin)) = (self.state.gate.get(), self.origin("clear_failure", || Ok(()))) {
            let mut uses = Uses::default();
            uses.push(gate, Mode::Overwrite);
            // A flow that refuses this refuses all that it would let through.
            let _ = self.submit(origin, &uses, Work::Reset);
        }
        Some(failure.seen())
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Flow");
        out.field("place", &self.place).field("priority", &self.priority).field("name", &self.name);
        out.field("cancelled", &self.is_cancelled()).finish()
    }
}
