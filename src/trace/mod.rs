//! Seeing what happened: a timeline, the task graph, and NVTX ranges.

pub(crate) mod dot;
mod json;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod timeline;
mod writer;

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

pub(crate) use timeline::{Stamp, Timeline, Track, Work};

use self::dot::Dot;
use self::timeline::Entry;
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::Ticket;
use crate::threads::Mutex;

/// The most tasks that the task graph keeps.
const MAX_TASKS: usize = 100_000;

/// The id of a join is that of its last task, with a serial number from this bit on.
const JOIN: u32 = 40;

/// What a runtime notes about its tasks. Without one, it notes nothing.
pub(crate) struct Tracer {
    tasks: AtomicUsize,
    joins: AtomicUsize,
    graph: Option<Mutex<Graph>>,
    pub timeline: Option<Timeline>,
}

#[derive(Default)]
struct Graph {
    dot: Dot,
    /// The members of each join that no task has come after yet, and that is therefore not drawn.
    joins: HashMap<usize, Vec<usize>>,
}

/// One task that is being traced.
pub(crate) struct Traced {
    pub id: usize,
    label: Label,
    /// The name of the submitter's span.
    span: Option<&'static str>,
    /// The tasks that it depends on. The last of a join stands for all.
    after: Vec<usize>,
    /// When it began to run on the host.
    pub began: Option<Instant>,
    tracer: Arc<Tracer>,
}

fn last_task(node: usize) -> usize {
    node & ((1 << JOIN) - 1)
}

impl Tracer {
    /// Blocks.
    pub fn start(file: Option<&Path>, graph: bool) -> Result<Option<Arc<Self>>> {
        let (timeline, graph) = (file.map(Timeline::start).transpose()?, graph.then(Mutex::default));
        let [tasks, joins] = Default::default();
        Ok((timeline.is_some() || graph.is_some()).then(|| Arc::new(Self { tasks, joins, graph, timeline })))
    }

    /// Whether it needs the names of data and places.
    pub fn has_graph(&self) -> bool {
        self.graph.is_some()
    }

    /// Notes an empty node that comes after `members`, and returns its id.
    pub fn join(&self, members: &[usize]) -> usize {
        let serial = self.joins.fetch_add(1, Ordering::Relaxed) % (usize::MAX >> JOIN) + 1;
        let id = serial << JOIN | members.iter().copied().map(last_task).max().unwrap_or(0);
        if let Some(graph) = self.graph.as_ref().filter(|_| self.tasks.load(Ordering::Relaxed) < MAX_TASKS) {
            graph.lock().joins.insert(id, members.to_vec());
        }
        id
    }

    /// Notes a task that has its place in the order, `after` some nodes, each with the name of the data between
    /// them. It will run at `place`, or on the host if there is none.
    pub fn task(
        self: &Arc<Self>,
        label: Label,
        place: Option<String>,
        mut after: Vec<(usize, Option<String>)>,
    ) -> Box<Traced> {
        let id = self.tasks.fetch_add(1, Ordering::Relaxed);
        let span = tracing::Span::current().metadata().map(|it| it.name());
        after.sort_unstable();
        after.dedup();
        if let Some(graph) = self.graph.as_ref().filter(|_| id < MAX_TASKS) {
            let Graph { dot, joins } = &mut *graph.lock();
            dot.task(id, label, place.as_deref(), span);
            let mut edges: VecDeque<_> =
                after.iter().map(|(earlier, data)| (*earlier, id, data.as_deref())).collect();
            while let Some((from, to, data)) = edges.pop_front() {
                dot.edge(from, to, data);
                if let Some(members) = joins.remove(&from) {
                    dot.join(from);
                    edges.extend(members.into_iter().map(|member| (member, from, data)));
                }
            }
        }
        let after = after.into_iter().map(|(earlier, _)| last_task(earlier)).collect();
        Box::new(Traced { id, label, span, after, began: None, tracer: Arc::clone(self) })
    }

    pub fn task_graph(tracer: Option<&Self>) -> Result<String> {
        let Some((tracer, graph)) = tracer.and_then(|tracer| Some((tracer, tracer.graph.as_ref()?))) else {
            let message = "the runtime keeps no task graph; turn `Builder::task_graph` on";
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let mut dot = graph.lock().dot.clone();
        if let more @ 1.. = tracer.tasks.load(Ordering::Relaxed).saturating_sub(MAX_TASKS) {
            dot.note(&format!("and {more} later tasks"));
        }
        Ok(dot.finish("tasks"))
    }
}

impl Traced {
    /// It has left the host, for a lane if it has a ticket. This comes before its dependents are let go.
    #[cold]
    pub fn end(self: Box<Self>, ticket: Option<Ticket>) {
        if let Some(timeline) = &Arc::clone(&self.tracer).timeline {
            timeline.send(Entry::Task(self, ticket, Instant::now()));
        }
    }
}

/// An NVTX range on this thread, with the feature `nvtx`.
pub(crate) struct Range(());

impl Range {
    #[inline]
    pub fn new(_label: Label) -> Self {
        #[cfg(feature = "nvtx")]
        nvtx::range_push!("{}", _label.name.replace('\0', " "));
        Self(())
    }
}

#[cfg(feature = "nvtx")]
impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
