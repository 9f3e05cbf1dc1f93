//! The crate's one error type.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::label::Label;

/// An error quotes at most this many tasks that passed a failure on. Past that it quotes only the first cause.
const QUOTED: u8 = 3;

/// A result whose error is cutask's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that a task's closure can return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, in terms that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call breaks a rule: an aliased write, a bad grid, a shape that overflows.
    InvalidInput,
    /// Data was read before anything wrote it.
    NoContents,
    /// The GPU, device, library or executor that was asked for is not there.
    Unavailable,
    /// The place cannot run this task: it has no code for it, or lacks a feature.
    Unsupported,
    /// CUDA source did not compile, or an image did not load.
    Compile,
    /// A kernel's declaration disagrees with its CUDA code.
    Signature,
    /// Device, pinned or ordinary memory ran out.
    OutOfMemory,
    /// Too many tasks are waiting on the host.
    Overloaded,
    /// A driver call failed. The device is still usable.
    Driver,
    /// The device has failed and stays failed.
    DeviceFault,
    /// A task's closure returned an error or panicked.
    Task,
    /// The task's flow was cancelled, or its executor dropped it.
    Cancelled,
    /// A task waited for something that waits for the task itself.
    Deadlock,
    /// A task cannot wait, because its stream is being captured, and it would have to.
    NotReady,
    /// The runtime has been shut down.
    Shutdown,
    /// A deadline has passed.
    Timeout,
}

/// A refusal or a failure. It is one pointer wide and cheap to clone.
///
/// A task that fails because its input failed has the [kind](Self::kind) of the first cause, and
/// quotes that cause in its message.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    task: Option<Label>,
    code: Option<u32>,
    cause: Cause,
    seen: AtomicBool,
    /// How many tasks the failure has passed through.
    tasks: u8,
    /// The failure of the first of them, unless that is this one.
    first: Option<Error>,
}

enum Cause {
    None,
    Ours(Error),
    Foreign(BoxError),
}

impl Error {
    /// Wraps an error of your own, to return it from a recording. [`downcast_ref`](Self::downcast_ref)
    /// gets it back.
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self::from_user(error.into())
    }

    /// Like [`other`](Self::other), with a kind of your choice. A task whose closure returns it fails as that kind.
    pub fn of_kind(kind: ErrorKind, error: impl Into<BoxError>) -> Self {
        let error = error.into();
        Self::build(kind, error.to_string(), None, None, Cause::Foreign(error))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The `CUresult` behind the error, if the driver reported it.
    pub fn driver_code(&self) -> Option<u32> {
        self.chain().find_map(|error| error.0.code)
    }

    /// The name of the task that was refused or failed.
    pub fn task(&self) -> Option<&str> {
        self.0.task.map(|label| label.name)
    }

    /// Where that task was submitted.
    pub fn call_site(&self) -> Option<&'static Location<'static>> {
        self.0.task.and_then(|label| label.site.location())
    }

    /// The file and line of that, also if it is a [line](crate::dynamic::SourceLine) in another language.
    pub fn file_and_line(&self) -> Option<(&'static str, u32)> {
        self.0.task.map(|label| label.site.file_and_line())
    }

    /// The error that a task's closure returned, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match &self.root().0.cause {
            Cause::Foreign(error) => {
                error.downcast_ref().or_else(|| error.downcast_ref::<Self>()?.downcast_ref())
            }
            _ => None,
        }
    }

    fn build(kind: ErrorKind, message: String, task: Option<Label>, code: Option<u32>, cause: Cause) -> Self {
        let inner = match &cause {
            Cause::None => None,
            Cause::Ours(error) => Some(error),
            Cause::Foreign(error) => error.downcast_ref(),
        };
        let tasks = inner.map_or(0, |inner| inner.0.tasks).saturating_add(task.is_some().into());
        let first =
            inner.and_then(|inner| inner.0.first.clone().or_else(|| inner.0.task.map(|_| inner.clone())));
        Self(Arc::new(Inner { kind, message, task, code, cause, seen: AtomicBool::new(false), tasks, first }))
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, message.into(), None, None, Cause::None)
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[cold]
    pub(crate) fn driver(kind: ErrorKind, code: u32, message: impl Into<String>) -> Self {
        Self::build(kind, message.into(), None, Some(code), Cause::None)
    }

    /// An error that a user's closure returned.
    #[cold]
    pub(crate) fn from_user(error: BoxError) -> Self {
        let error = error.downcast::<Self>().map_or_else(|error| error, |ours| Box::new(ours.abridged()));
        let ours = error.downcast_ref::<Self>();
        let (kind, code) = ours.map_or((ErrorKind::Task, None), |ours| (ours.kind(), ours.driver_code()));
        Self::build(kind, error.to_string(), None, code, Cause::Foreign(error))
    }

    #[cold]
    pub(crate) fn from_panic(payload: Box<dyn std::any::Any + Send>) -> Self {
        let text = payload
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("no message");
        Self::new(ErrorKind::Task, format!("it panicked: {text}"))
    }

    /// Puts `context` in front of the message.
    #[cold]
    pub(crate) fn context(self, context: impl Into<String>) -> Self {
        self.reclassify(self.kind(), context)
    }

    /// Puts `context` in front of the message and changes the kind.
    #[cold]
    pub(crate) fn reclassify(&self, kind: ErrorKind, context: impl Into<String>) -> Self {
        Self::build(kind, context.into(), None, None, Cause::Ours(self.clone()))
    }

    /// Names the task, and what happened to it: "was refused", "failed".
    #[cold]
    pub(crate) fn in_task(self, label: Label, what: &str) -> Self {
        Self::build(self.kind(), format!("task {label} {what}"), Some(label), None, Cause::Ours(self))
    }

    /// The error of the task that this has ended.
    pub(crate) fn ending(self, label: Label) -> Self {
        let what = if self.kind() == ErrorKind::Cancelled { "was cancelled" } else { "failed" };
        self.in_task(label, what)
    }

    /// The error to pass on to one more task, whose size does not grow with the chain behind it.
    #[cold]
    pub(crate) fn abridged(self) -> Self {
        let Some(first) = self.0.first.as_ref().filter(|_| self.0.tasks > QUOTED) else { return self };
        let mut short = first.reclassify(self.kind(), "after a chain of tasks that passed it on");
        Arc::get_mut(&mut short.0).into_iter().for_each(|inner| inner.tasks = u8::MAX);
        short
    }

    /// Whether both are clones of one error.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Notes that the user was handed this error, so that shutdown does not report it again.
    pub(crate) fn seen(self) -> Self {
        self.root().0.seen.store(true, Ordering::Relaxed);
        self
    }

    pub(crate) fn was_seen(&self) -> bool {
        self.root().0.seen.load(Ordering::Relaxed)
    }

    /// The error that this one wraps.
    pub(crate) fn inner_cause(&self) -> Option<Self> {
        self.chain().nth(1).cloned()
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |error| match &error.0.cause {
            Cause::Ours(cause) => Some(cause),
            _ => None,
        })
    }

    fn root(&self) -> &Self {
        self.chain().last().unwrap_or(self)
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.cause {
            Cause::Ours(cause) => write!(f, ": {cause}"),
            _ => Ok(()),
        }
    }
}

// `main` prints its error with `Debug`, where a compiler log has to stay readable.
impl fmt::Debug for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Inner {
    // The message already quotes every cause down to the user's own error.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.cause {
            Cause::None => None,
            Cause::Ours(cause) => cause.source(),
            Cause::Foreign(cause) => cause.source(),
        }
    }
}
