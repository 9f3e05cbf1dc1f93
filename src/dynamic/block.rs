//! Stream tasks that the caller opens and closes, in place of a closure.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{Holder, Stream};
use crate::data::{Access, Addresses};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::schedule::{self, Accepted, Job, OpenRequest, OpenTask, Scheduler, Uses, Work};

/// Submits a stream task with no closure, which takes its place in the order now.
///
/// The future gives its [`Block`], its spans and its own future once it can be issued: on a GPU with a stream that
/// waits for its predecessors, and on the CPU after them. A recording refuses it, as it runs only once.
///
/// A place lends eight streams at a time to its blocks and stream tasks, and four at a high or a low priority. Others wait
/// for one of those to end, and a block has its stream even before its future is polled. Waiting so inside the
/// [holders](Holder::enter) of them all gives [`Deadlock`](crate::ErrorKind::Deadlock).
///
/// ```
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// use cutask::{Data, Place, Runtime, dynamic};
///
/// let (flow, x) = (Runtime::new().await?.flow().on(Place::host()), Data::from([1u8]));
/// // SAFETY: it writes only `x`, before the block is closed.
/// unsafe {
///     let (block, span, task) = dynamic::open_block(&flow, x.write())?.await?;
///     *span.as_mut_ptr() += 1;
///     block.close();
///     task.await?;
/// }
/// assert_eq!(*x.read().await?, [2]);
/// # Ok(()) }
/// ```
///
/// # Safety
/// As for [`Flow::stream_task`], with the end of the block for that of the closure.
#[track_caller]
pub unsafe fn open_block<A: Access>(flow: &Flow, access: A) -> Result<Opening<A>> {
    let mut origin = flow.unrecorded("block", "it runs only once; use `stream_task`")?;
    let mut uses = Uses::default();
    access.declare(&mut uses);
    let mut job = Job::new(uses.borrowed(), Work::Open);
    flow.choose_device(&mut origin, &job);
    let (request, task) = match schedule::submit(Some(flow.state()), flow.credit(), &origin, &mut job)? {
        Accepted::Held(task) => (Some(OpenRequest::new(Arc::clone(&task))), Accepted::Held(task)),
        failed => (None, failed),
    };
    let task = Some(Task::new(Arc::clone(flow.state()), origin.label, task));
    Ok(Opening { access, request, task, scheduler: Arc::clone(flow.scheduler()) })
}

/// The wait for a [`Block`], from [`open_block`]. Dropping it withdraws the task, and leaves its data as it was.
#[must_use = "dropping it withdraws the task"]
pub struct Opening<A> {
    access: A,
    /// Absent if the task has failed at once.
    request: Option<OpenRequest>,
    task: Option<Task>,
    scheduler: Arc<Scheduler>,
}

/// A stream task that is open. It is past cancelling, any thread can end it, and dropping it fails it.
///
/// It makes no context current: [`Runtime::enter`](crate::Runtime::enter) does that.
#[must_use = "close it, or its task fails"]
pub struct Block {
    open: OpenTask,
    scheduler: Arc<Scheduler>,
}

impl<A> Unpin for Opening<A> {}

impl<A: Access> Future for Opening<A> {
    type Output = Result<(Block, A::Spans, Task)>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { access, request, task, scheduler } = &mut *self;
        scheduler.check_process()?;
        let opened = match (request, task.as_mut()) {
            (Some(request), _) => Some(ready!(request.poll(cx)).map_err(Error::seen)?),
            (None, Some(task)) => ready!(Pin::new(task).poll(cx)).map(|()| None)?,
            (None, None) => None,
        };
        let (open, task) =
            opened.zip(task.take()).ok_or_else(|| Error::invalid("the block has ended already"))?;
        let spans = access.spans(&mut Addresses(open.addresses().iter()));
        Poll::Ready(Ok((Block { open, scheduler: Arc::clone(scheduler) }, spans, task)))
    }
}

impl Block {
    /// The stream to put work on. The CPU has none, and there the caller does the work itself.
    pub fn stream(&self) -> Option<Stream> {
        self.open
            .stream()
            .and_then(|(engine, stream)| Stream::new(&self.scheduler.engines[engine].driver, stream))
    }

    /// What names it in deadlock checks.
    pub fn holder(&self) -> Holder {
        self.open.holder()
    }

    /// Ends the block. Its task is complete when the work on its stream is, which this does not wait for.
    pub fn close(mut self) {
        self.open.finish(Ok(()));
    }

    /// Ends the block after an error that the caller has seen. What it writes counts as failed until it is overwritten,
    /// and work that is on its stream still ends before the memory is reused.
    pub fn fail(mut self, cause: Error) {
        self.open.finish(Err(cause.seen()));
    }
}

impl<A> fmt::Debug for Opening<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Opening").field(&self.task).finish()
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Block").field(&self.holder()).finish()
    }
}
