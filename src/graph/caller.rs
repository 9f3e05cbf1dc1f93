//! Flows on a stream that belongs to the caller, who may be capturing it.

use std::ffi::c_void;
use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;

use crate::backend::Stream;
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::{self, Captured, Footprint, Recorder, Recording, Target, Terms, Uses, Work};

/// A [`Flow`] whose tasks come after the work on a caller's stream, from [`Flow::on_stream`].
#[derive(Debug)]
#[must_use = "join it, or the stream will not wait for its tasks"]
pub struct StreamFlow {
    flow: Flow,
    stream: Stream,
}

/// Keeps the memory and code of captured tasks alive. Hold it for as long as the captured graph can run.
pub struct Joined {
    /// For the stream's device.
    flow: Flow,
    captured: Option<(Recording, Captured)>,
}

impl Flow {
    /// Opens a new flow at this one's place, whose tasks come after the work now on `stream`, a `CUstream`.
    /// [`StreamFlow::join`] then makes the stream wait for them.
    ///
    /// While the stream is being captured, the flow records, and joining puts its tasks into the capture.
    ///
    /// # Safety
    /// The stream is in the context of the flow's place. Until the join has completed it stays
    /// alive, and no capture on it begins or ends.
    ///
    /// A graph that captures the tasks runs only while their [`Joined`] is held, and while no other work
    /// uses their data in conflict.
    #[track_caller]
    pub unsafe fn on_stream(&self, stream: *mut c_void) -> Result<StreamFlow> {
        let origin = self.unrecorded("on_stream", "a recording has no streams; open the flow outside it")?;
        let (stream, driver) =
            (Stream(stream as usize), &self.scheduler().engines[origin.target.engine].driver);
        let refused = |error: Error| error.in_task(origin.label, "was refused");
        if self.scheduler().device_at(origin.target).backend != Backend::Cuda {
            return Err(refused(Error::new(
                ErrorKind::Unsupported,
                "the CPU backend has no CUDA streams; use a plain flow",
            )));
        }
        self.scheduler().check_open().map_err(refused)?;
        // The stream has to be able to wait for them, so they and all before them go to the device at once.
        let flow = self.sibling().at(origin.target).demanding(Terms::URGENT);
        // SAFETY: the caller vouches for the stream.
        if unsafe { driver.is_capturing(stream) }.map_err(refused)? {
            return Ok(StreamFlow { flow: flow.recording_on(&Recorder::new()), stream });
        }
        // SAFETY: the same, and it is not capturing.
        let mark = unsafe { schedule::mark(driver, stream) }.map_err(refused)?;
        let mut uses = Uses::default();
        uses.push(flow.gate(), Mode::Write);
        flow.submit(flow.origin("on_stream", || Ok(()))?, &uses, Work::Follow(mark))?;
        Ok(StreamFlow { flow, stream })
    }
}

impl StreamFlow {
    /// Makes the stream wait for all of the flow's tasks. It completes when they have been issued, which
    /// is at once unless one is held on the host, and does not wait for them to run.
    ///
    /// Under capture, the tasks enter the capture with their true dependencies before this returns. None can
    /// be held there, so all are refused as [`NotReady`](ErrorKind::NotReady) unless their kernels are
    /// prepared, what they read is on the device, and earlier tasks on their data are complete.
    pub fn join(self) -> impl Future<Output = Result<Joined>> + Send + use<> {
        let Self { flow, stream } = self;
        let target = Target { data: None, ..flow.target().unwrap_or_default() };
        let captured = flow.recorder().map(|recorder| {
            let recording = recorder.take()?.finish();
            // SAFETY: `on_stream` was promised that the capture goes on, and that `Joined` outlives it.
            let scratch = unsafe { schedule::capture(flow.scheduler(), target, stream, &recording) }?;
            Ok::<_, Error>((recording, scratch))
        });
        let mut barrier = flow.state().barrier();
        async move {
            let captured = captured.transpose()?;
            let (mut tickets, failure) = poll_fn(|cx| schedule::poll_barrier(&mut barrier, cx)).await?;
            // A task that has failed leaves no ticket, and its work can still be queued.
            let timelines = &flow.scheduler().timelines;
            tickets.extend(
                failure.iter().flat_map(|_| timelines.tails()).filter(|&it| timelines.known(it).is_ok()),
            );
            if captured.is_none() {
                // SAFETY: `on_stream` was promised that the stream lives until now.
                unsafe { timelines.follow(target.engine, stream, &tickets) }?;
            }
            // A launch that has been made must never be refused as late.
            failure.map_or_else(
                || Ok(Joined { flow: flow.sibling().without_deadline(), captured }),
                |error| Err(error.seen()),
            )
        }
    }
}

impl Deref for StreamFlow {
    type Target = Flow;

    fn deref(&self) -> &Flow {
        &self.flow
    }
}

impl Joined {
    /// Tells the runtime that the captured graph has been launched on `stream`, which it cannot see by
    /// itself. Later tasks and guards then wait for that launch, and fetch what it wrote.
    ///
    /// # Safety
    /// `stream` is a live `CUstream` of the same context, and is not being captured.
    #[track_caller]
    pub unsafe fn launched(&self, stream: *mut c_void) -> Result<Task> {
        // SAFETY: by the caller's promise, and the flow is done with the stream when this returns.
        let flow = unsafe { self.flow.on_stream(stream) }?.flow;
        let captured =
            self.captured.as_ref().map(|(it, _)| Footprint::of(&it.tape, it.tape.all()).resolve(&it.views));
        let mut uses = captured.transpose()?.unwrap_or_default();
        uses.push(flow.gate(), Mode::Read);
        flow.submit(flow.origin("launched", || Ok(()))?, &uses, Work::Reset)
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // A launch that `launched` announced may still be using the scratch memory.
        let scheduler = Arc::clone(self.flow.scheduler());
        if let Some(captured) = self.captured.take() {
            scheduler.retire(scheduler.timelines.tails().collect(), captured, false);
        }
    }
}

impl fmt::Debug for Joined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joined").field("captured", &self.captured.is_some()).finish()
    }
}
