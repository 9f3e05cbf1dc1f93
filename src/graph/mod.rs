//! Recording tasks once, and replaying them as one.

mod across;
mod batch;
mod cache;
mod caller;
mod condition;
mod control;
mod dot;
mod drive;
mod inputs;
mod program;
mod record;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytemuck::NoUninit;
pub use cache::GraphCache;
pub use caller::{Joined, StreamFlow};
pub use condition::{Condition, Number};
pub use control::LoopStatus;

use self::inputs::{Identity, Keys};
use self::program::{Program, Snapshot, Streams};
use self::record::Runs;
use crate::code::scalar::Scalar;
use crate::data::{Data, Element, Inputs, pair};
use crate::error::{Error, ErrorKind, Result};
use crate::flow::{Flow, Task};
use crate::schedule::{ArrayView, Start};
use crate::threads::{Mutex, rank};

/// Recorded tasks, from [`Flow::record`]. A [replay](Flow::replay) runs them all as one task.
///
/// The graph keeps the data that it now uses alive, and a clone is the same graph. Dropping it runs nothing, and leaves
/// replays that are in flight alone. Its replays run one at a time; [`instance`](Self::instance) makes
/// another that can run beside it.
///
/// ```
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// use cutask::{Data, Runtime, Scalar};
///
/// let flow = Runtime::new().await?.flow();
/// let (token, cache, position) = (Data::from([7]), Data::zeros(3)?, Scalar::new(0));
/// let append = flow.record(|flow| flow.copy_at(&token, &cache, 0, &position)).await?;
/// flow.replay(&append)?;
///
/// append.bind(&token, &Data::from([9]))?;
/// append.set(&position, 2)?;
/// flow.replay(&append)?;
/// assert_eq!(*cache.read().await?, [7, 0, 9]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

struct Shared {
    temporaries: Vec<Temporary>,
    current: Mutex<(Snapshot, Keys), { rank::GRAPH }>,
}

/// An array that one instance writes, unless it is bound to other data.
struct Temporary {
    number: u32,
    own: Identity,
    size: usize,
    pinned: bool,
    name: Option<String>,
}

impl Temporary {
    fn of(number: u32, array: &Arc<ArrayView>) -> Self {
        Self { number, own: Identity::of(array), size: array.size, pinned: array.pinned, name: array.name() }
    }
}

impl Flow {
    /// Calls `body` at once, with a flow that records its tasks instead of running them. The future loads
    /// their kernels and instantiates the graph.
    ///
    /// Data that `body` makes is a temporary, which starts afresh at each replay as it would at each
    /// call. What `body` returns is dropped. An error or a panic in it leaves all data as it was.
    #[track_caller]
    pub fn record<F, R>(&self, body: F) -> impl Future<Output = Result<Graph>> + Send + use<F, R>
    where
        F: FnOnce(&Flow) -> Result<R>,
    {
        let body = |flow: &Flow| body(flow).map(drop);
        let refusal = "a recording cannot be awaited inside another; record it first, and replay it here";
        let recorded = self.unrecorded("record", refusal).and_then(|_| self.draft(Runs::Repeatedly, body));
        let scheduler = Arc::clone(self.scheduler());
        async move {
            let ((), draft) = recorded?;
            let permit = Arc::clone(&scheduler.memory_waits).acquire_owned().await;
            let owner = Arc::clone(&scheduler);
            let make = move || {
                let (recording, _permit) = (draft.finish(), permit);
                let numbers = BTreeSet::from_iter(&recording.temporaries).into_iter();
                let temporaries =
                    numbers.map(|&number| Temporary::of(number, &recording.views[number as usize])).collect();
                let recorded = recording.views.iter().map(Identity::of).collect();
                let snapshot = Snapshot::new(&owner, recording, Streams::Captured);
                snapshot.warm().map(|()| Graph::new(recorded, temporaries, snapshot))
            };
            scheduler
                .workers
                .ask(make)
                .await
                .map_err(|_| Error::new(ErrorKind::Task, "instantiating the graph panicked"))?
        }
    }

    /// Submits the graph's tasks as one, ordered against other work by all the data that they use. They
    /// run at the places that they were recorded for.
    ///
    /// In a recording, this records the graph's tasks with its current inputs.
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Result<Task> {
        let snapshot = graph.snapshot();
        let Some(recorder) = self.recorder() else { return snapshot.submit(self, "replay") };
        // One that has been bound to the user's data is a temporary no more.
        let own = graph.0.temporaries.iter().filter(|it| it.own.is(&snapshot.views[it.number as usize]));
        snapshot.record(self, recorder, own.map(|temporary| temporary.number))
    }

    /// Submits the tasks of `body` all or not at all, as a graph that runs once.
    #[track_caller]
    pub(crate) fn as_one_task(
        &self,
        kind: &'static str,
        body: impl FnOnce(&Flow) -> Result<()>,
    ) -> Result<Task> {
        if self.recorder().is_some() {
            let label = self.origin(kind, || Ok(()))?.label;
            return body(self).map(|()| self.recorded(label));
        }
        let ((), draft) = self.draft(Runs::Once, body)?;
        Snapshot::new(self.scheduler(), draft.finish(), Streams::Captured).submit(self, kind)
    }
}

impl Graph {
    /// Makes later replays use `other` in place of the data that was `recorded`, with nothing copied. Its parts move
    /// along, and the graph lets go of the data that it used until now.
    ///
    /// Data that was not recorded but has been bound names the inputs that it is bound to. Types and shapes have to
    /// match. If any input does not, the error names it and nothing changes.
    pub fn bind<I: Inputs + ?Sized>(&self, recorded: &I, other: &I) -> Result<()> {
        // Declared first, so that the old data is dropped after the lock.
        let (pairs, mut changes) = (pair(recorded, other)?, Vec::new());
        let (Snapshot { program, views, .. }, keys) = &mut *self.0.current.lock();
        for (recorded, other) in pairs {
            let named = |error: Error| error.context(format!("cannot bind {}", recorded.describe()));
            other.data.view.check_owner(&program.scheduler).map_err(named)?;
            let moved =
                keys.moved(views, &Identity::of(recorded.data.view), other.data.view).map_err(named)?;
            if moved.is_empty() {
                return Err(named(unused()));
            }
            changes.extend(moved);
        }
        keys.apply(views, &mut changes);
        Ok(())
    }

    /// The data that replays now use in place of `recorded`, such as an instance's own temporary. A recorded task
    /// has to use exactly that data, not only its parts.
    pub fn bound<T: Element>(&self, recorded: &Data<T>) -> Result<Data<T>> {
        self.bound_view(recorded.view()).map(|view| recorded.over(view))
    }

    pub(crate) fn bound_view(&self, view: &Arc<ArrayView>) -> Result<Arc<ArrayView>> {
        let (Snapshot { views, .. }, keys) = &mut *self.0.current.lock();
        let exact =
            keys.find(views, &Identity::of(view)).into_iter().find(|(_, region)| *region == view.region);
        let (number, _) = exact.ok_or_else(|| unused().context(view.describe()))?;
        Ok(Arc::clone(&views[number as usize]))
    }

    /// Makes later replays pass `value` wherever `scalar` was passed.
    pub fn set<T: NoUninit>(&self, scalar: &Scalar<T>, value: T) -> Result<()> {
        self.set_bytes(scalar.id(), scalar, bytemuck::bytes_of(&value))
    }

    /// `value` is as long as the scalar.
    pub(crate) fn set_bytes(&self, id: u64, scalar: &dyn fmt::Display, value: &[u8]) -> Result<()> {
        let (Snapshot { tape, values, .. }, _) = &mut *self.0.current.lock();
        if values.set(tape, id, scalar, value)? {
            return Ok(());
        }
        Err(Error::invalid(format!("the graph does not use {scalar}; pass it by reference while recording")))
    }

    /// Another graph of the same tasks and current inputs, with temporaries of its own. Its inputs change
    /// separately, and it is instantiated at its first replay.
    #[must_use]
    pub fn instance(&self) -> Self {
        let (mut snapshot, recorded) = (self.snapshot(), Arc::clone(&self.0.current.lock().1.recorded));
        let (mut keys, scheduler) = (Keys::new(Arc::clone(&recorded)), &snapshot.program.scheduler);
        let renew = |Temporary { number, size, pinned, name, .. }: &Temporary| {
            let new = ArrayView::owned(scheduler, *size, Start::Nothing, *pinned);
            name.iter().for_each(|name| new.rename(name.clone().into()));
            // A new array of the same size takes any parts.
            let mut changes =
                keys.moved(&snapshot.views, &recorded[*number as usize], &new).unwrap_or_default();
            keys.apply(&mut snapshot.views, &mut changes);
            Temporary::of(*number, &new)
        };
        let temporaries = self.0.temporaries.iter().map(renew).collect();
        snapshot.program = Program::new(scheduler, &snapshot.tape, Streams::Captured);
        Self::new(recorded, temporaries, snapshot)
    }

    fn new(recorded: Arc<[Identity]>, temporaries: Vec<Temporary>, snapshot: Snapshot) -> Self {
        Self(Arc::new(Shared { temporaries, current: Mutex::new((snapshot, Keys::new(recorded))) }))
    }

    fn snapshot(&self) -> Snapshot {
        self.0.current.lock().0.clone()
    }
}

fn unused() -> Error {
    Error::invalid("no recorded task uses it; name the data as it was recorded")
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Snapshot { tape, views, .. } = self.snapshot();
        f.debug_struct("Graph").field("tasks", &tape.items.len()).field("data", &views.len()).finish()
    }
}
