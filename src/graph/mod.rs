//! Recording tasks once, and replaying them as one.

mod across;
mod batch;
mod cache;
mod caller;
mod control;
mod dot;
mod drive;
mod overlap;
mod program;
mod recorder;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::NoUninit;
pub use cache::GraphCache;
pub use caller::{Joined, StreamFlow};
pub use control::{Condition, LoopStatus, Number};
use parking_lot::Mutex;
pub(crate) use recorder::Recorder;

use self::program::{Program, Snapshot, Streams};
use self::recorder::{Recording, Runs};
use crate::code::scalar::Scalar;
use crate::data::{Data, Element, Inputs, pair};
use crate::error::{Error, ErrorKind, Result};
use crate::flow::{Flow, Task};
use crate::schedule::tape::{Op, Views};
use crate::schedule::{ArrayView, Start};

/// Recorded tasks, from [`Flow::record`]. A [replay](Flow::replay) runs them all as one task.
///
/// The graph keeps its data alive, and a clone is the same graph. Dropping it runs nothing, and leaves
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
    /// The data as it was recorded, by which users name it.
    recorded: Views,
    /// The temporaries that this instance writes, unless they are bound, by number.
    temporaries: BTreeMap<u32, Arc<ArrayView>>,
    current: Mutex<Snapshot>,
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
        let recorded = self.unrecorded("record", refusal).and_then(|_| self.tape(Runs::Repeatedly, body));
        let scheduler = Arc::clone(self.scheduler());
        async move {
            let ((), Recording { tape, views, temporaries }) = recorded?;
            let program = Program::new(&scheduler, &tape, Streams::Captured);
            let snapshot = Snapshot { program, tape: Arc::new(tape), views: Arc::clone(&views) };
            let seat = scheduler.seat().await;
            let warm = move || {
                let _seat = seat;
                snapshot.warm().map(|()| snapshot)
            };
            let warmed = scheduler.workers.ask(warm).await;
            let snapshot =
                warmed.map_err(|_| Error::new(ErrorKind::Task, "instantiating the graph panicked"))??;
            Ok(Graph::new(views, temporaries, snapshot))
        }
    }

    /// Submits the graph's tasks as one, ordered against other work by all the data that they use. They
    /// run at the places that they were recorded for.
    ///
    /// In a recording, this records the graph's tasks with its current inputs.
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Result<Task> {
        let snapshot = graph.0.current.lock().clone();
        let Some(recorder) = self.recorder() else { return snapshot.submit(self, "replay") };
        // One that has been bound to the user's data is a temporary no more.
        let own =
            graph.0.temporaries.iter().filter(|&(&number, view)| snapshot.views[number as usize].is(view));
        snapshot.record(self, recorder, &Vec::from_iter(own.map(|(&number, _)| number)))
    }

    /// Submits the tasks of `body` all or not at all, as a graph that runs once.
    #[track_caller]
    pub(crate) fn as_one_task(
        &self,
        kind: &'static str,
        body: impl FnOnce(&Flow) -> Result<()>,
    ) -> Result<Task> {
        if self.recorder().is_some() {
            let label = self.origin(kind, |_| Ok(()))?.label;
            return body(self).map(|()| self.recorded(label));
        }
        let ((), Recording { tape, views, .. }) = self.tape(Runs::Once, body)?;
        let program = Program::new(self.scheduler(), &tape, Streams::Captured);
        Snapshot { program, tape: Arc::new(tape), views }.submit(self, kind)
    }
}

impl Graph {
    /// Makes later replays use `other` in place of the data that was `recorded`, with nothing copied.
    /// Its parts move along.
    ///
    /// Types and shapes have to match. If any input does not, the error names it and nothing changes.
    pub fn bind<I: Inputs + ?Sized>(&self, recorded: &I, other: &I) -> Result<()> {
        let scheduler = Arc::clone(&self.0.current.lock().program.scheduler);
        let mut changes = Vec::new();
        for (recorded, other) in pair(recorded, other)? {
            let named = |error: Error| error.context(format!("cannot bind {}", recorded.describe()));
            other.view.check_owner(&scheduler).map_err(named)?;
            let moved = overlap::rebase(&self.0.recorded, recorded.view, other.view).map_err(named)?;
            if moved.is_empty() {
                return Err(named(unused()));
            }
            changes.extend(moved);
        }
        let mut current = self.0.current.lock();
        let mut views = current.views.to_vec();
        for (number, view) in changes {
            views[number] = view;
        }
        let _old = std::mem::replace(&mut current.views, views.into());
        drop(current);
        Ok(())
    }

    /// The data that replays now use in place of `recorded`, such as an instance's own temporary. A recorded task
    /// has to use exactly that data, not only its parts.
    pub fn bound<T: Element>(&self, recorded: &Data<T>) -> Result<Data<T>> {
        let number =
            self.number_of(recorded.view()).map_err(|error| error.context(recorded.view().describe()))?;
        Ok(recorded.over(Arc::clone(&self.0.current.lock().views[number])))
    }

    /// Makes later replays pass `value` wherever `scalar` was passed.
    pub fn set<T: NoUninit>(&self, scalar: &Scalar<T>, value: T) -> Result<()> {
        let mut current = self.0.current.lock();
        let mut places = Vec::new();
        for (at, item) in current.tape.0.iter().enumerate() {
            let Op::Kernel { variables, .. } = &item.op else { continue };
            for variable in variables.iter().filter(|variable| variable.id == scalar.id()) {
                variable
                    .check(&value)
                    .map_err(|error| error.context(format!("cannot set {scalar} for task {}", item.label)))?;
                places.push((at, *variable));
            }
        }
        if places.is_empty() {
            return Err(Error::invalid(format!(
                "the graph does not use {scalar}; pass it by reference while recording"
            )));
        }
        let tape = Arc::make_mut(&mut current.tape);
        for (at, variable) in places {
            if let Op::Kernel { words, .. } = &mut tape.0[at].op {
                variable.write(&value, words);
            }
        }
        Ok(())
    }

    /// Another graph of the same tasks and current inputs, with temporaries of its own. Its inputs change
    /// separately, and it is instantiated at its first replay.
    #[must_use]
    pub fn instance(&self) -> Self {
        let Shared { recorded, temporaries, current } = &*self.0;
        let Snapshot { program, tape, views } = current.lock().clone();
        let mut views = views.to_vec();
        for &number in temporaries.keys() {
            let old = &recorded[number as usize];
            let new = ArrayView::new(old.bytes, Start::Nothing, old.pinned);
            new.scheduler.get_or_init(|| Arc::clone(&program.scheduler));
            old.name().into_iter().for_each(|name| new.rename(name.into()));
            // A new array of the same size takes any parts.
            for (number, view) in overlap::rebase(recorded, old, &new).into_iter().flatten() {
                views[number] = view;
            }
        }
        let program = Program::new(&program.scheduler, &tape, Streams::Captured);
        let snapshot = Snapshot { program, tape, views: views.into() };
        Self::new(Arc::clone(recorded), temporaries.keys().copied(), snapshot)
    }

    fn new(recorded: Views, temporaries: impl IntoIterator<Item = u32>, snapshot: Snapshot) -> Self {
        let own = |number| (number, Arc::clone(&snapshot.views[number as usize]));
        let temporaries = temporaries.into_iter().map(own).collect();
        Self(Arc::new(Shared { recorded, temporaries, current: Mutex::new(snapshot) }))
    }

    fn number_of(&self, view: &Arc<ArrayView>) -> Result<usize> {
        self.0.recorded.iter().position(|recorded| recorded.is(view)).ok_or_else(unused)
    }
}

fn unused() -> Error {
    Error::invalid("no recorded task uses it; name the data as it was recorded")
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.0.current.lock().tape.0.len();
        f.debug_struct("Graph").field("tasks", &tasks).field("data", &self.0.recorded.len()).finish()
    }
}
