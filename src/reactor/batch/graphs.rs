//! The graphs of the batches that repeat.

use std::sync::Arc;

use super::super::{Branches, Timeline, branches};
use super::OnWorker;
use super::members::{Batch, Member, positions};
use super::seen::Seen;
use crate::backend::graph::{Action, Executable, OwnedLaunch, Vertex};
use crate::backend::{Code, Driver, Geometry, Stream};
use crate::error::{Error, Result};
use crate::order::Ticket;
use crate::threads::{Mutex, rank};

/// The most weight that an engine keeps. A graph weighs its branches, each of which has a tenth of a MiB on the device.
pub(crate) const KEPT: usize = 1024;
pub(crate) const LIGHTEST: usize = 2;
/// The most graphs that are made at once.
const BUILDING: usize = 4;
/// Only a graph that so many batches have not used gives way. A cycle longer than the cache would else replace every
/// graph before its use.
const UNUSED: u64 = 4096;

pub(super) struct Graphs {
    state: Mutex<State>,
    /// The batches that have come once.
    seen: Seen,
    /// Held while a graph is made, so that its code stays loaded.
    making: Mutex<(), { rank::EXECUTABLE }>,
    driver: Arc<dyn Driver>,
}

#[derive(Default)]
struct State {
    /// Those that no thread is patching.
    graphs: Vec<Graph>,
    /// That of all of them.
    weight: usize,
    /// The batch that is to get the next, if it has members.
    wanted: Batch,
    /// The keys of those that are being made.
    building: Vec<u64>,
    /// Ticks with each batch.
    clock: u64,
    /// Ticks when code is forgotten.
    generation: u64,
}

pub(super) struct Graph {
    key: u64,
    executable: Executable,
    weight: usize,
    _branches: Branches,
    /// What the executable holds.
    vertices: Vec<Vertex>,
    /// Its last replay, and the clock then.
    last: Option<Ticket>,
    used: u64,
}

fn weight(vertices: &[Vertex]) -> usize {
    branches::count(vertices).max(LIGHTEST)
}

impl State {
    fn has_room(&self, weight: usize) -> bool {
        self.weight + weight <= KEPT
    }
}

impl Graph {
    fn is_unused(&self, clock: u64) -> bool {
        self.used + UNUSED < clock
    }

    fn launches(&self) -> impl Iterator<Item = &OwnedLaunch> {
        self.vertices
            .iter()
            .filter_map(|it| if let Action::Launch(launch) = &it.action { Some(launch) } else { None })
    }

    /// Whether patching can make it the batch. Keys can collide.
    fn fits(&self, batch: &Batch) -> bool {
        let fits = |((vertex, held), member): ((&Vertex, &OwnedLaunch), &Member)| {
            let launch = batch.launch(member);
            let fixed = |it: Geometry| (it.cluster, it.dependent);
            (held.code.id(), fixed(held.geometry), held.words.len(), &*held.offsets)
                == (launch.code.id(), fixed(launch.geometry), launch.words.len(), launch.offsets)
                && vertex.after.iter().copied().eq(positions(member.after))
        };
        self.key == batch.key
            && self.vertices.len() == batch.members.len()
            && self.vertices.iter().zip(self.launches()).zip(&batch.members).all(fits)
    }

    /// Patches the nodes that differ from the batch, and launches it. An error means that nothing was launched.
    ///
    /// # Safety
    /// As for [`Driver::launch`], for each member, and the graph was taken for this batch.
    pub unsafe fn replay(&mut self, driver: &dyn Driver, stream: Stream, batch: &Batch) -> Result<()> {
        for (position, (vertex, member)) in self.vertices.iter_mut().zip(&batch.members).enumerate() {
            let launch = batch.launch(member);
            if let Action::Launch(held) = &mut vertex.action
                && (held.geometry != launch.geometry || *held.words != *launch.words)
            {
                held.geometry = launch.geometry;
                held.words.copy_from_slice(launch.words);
                // SAFETY: by the caller's promise, and whoever takes a graph has it alone.
                let patched = unsafe { driver.update(self.executable, position, &vertex.action) };
                // It no longer holds what it is said to, so it is left to be replaced.
                patched.inspect_err(|_| self.key = !batch.key)?;
            }
        }
        // SAFETY: the same.
        unsafe { driver.replay(stream, self.executable) }
    }
}

impl Graphs {
    pub fn new(driver: &Arc<dyn Driver>) -> Self {
        let (seen, making) = Default::default();
        let state = State {
            graphs: Vec::with_capacity(KEPT / LIGHTEST),
            wanted: Batch::with_room(),
            ..State::default()
        };
        Self { state: Mutex::new(state), seen, making, driver: Arc::clone(driver) }
    }

    /// A graph for a batch on `lane`. Without one, it asks for one if the batch has come before.
    ///
    /// A graph never overlaps itself, so one that is in flight on another lane would tie the two together.
    pub fn take(&self, batch: &Batch, lane: usize, is_complete: impl Fn(Ticket) -> bool) -> Option<Graph> {
        let mut state = self.state.lock();
        state.clock += 1;
        let (is_idle, clock) = (|graph: &Graph| graph.last.is_none_or(&is_complete), state.clock);
        let find = |picked: &dyn Fn(&Graph) -> bool| {
            state.graphs.iter().position(|it| it.key == batch.key && picked(it) && it.fits(batch))
        };
        // The lane's own is likely to need the fewest patches.
        if let Some(at) = find(&|it| it.last.is_some_and(|it| it.lane() == lane)).or_else(|| find(&is_idle)) {
            return Some(Graph { used: clock, ..state.graphs.swap_remove(at) });
        }
        if self.seen.add(batch.key) && state.wanted.members.is_empty() && !state.building.contains(&batch.key)
        {
            state.wanted.copy_launches(batch);
        }
        None
    }

    /// Has a worker make the graph that was asked for, if there is room. The reactor calls it, to spare submitters.
    pub fn start_wanted(&self, on_worker: &OnWorker) {
        let mut state = self.state.lock();
        if state.wanted.members.is_empty() {
            return;
        }
        let (key, generation, vertices) = (state.wanted.key, state.generation, state.wanted.vertices());
        let has_room =
            state.has_room(weight(&vertices)) || state.graphs.iter().any(|it| it.is_unused(state.clock));
        state.wanted.clear();
        if has_room && state.building.len() < BUILDING {
            state.building.push(key);
            drop(state);
            on_worker(Box::new(move |timeline| {
                timeline.batches.iter().for_each(|it| it.graphs.make(timeline, key, &vertices, generation))
            }));
        }
    }

    pub fn give_back(&self, graph: Graph, last: Ticket) {
        self.state.lock().graphs.push(Graph { last: Some(last), ..graph });
    }

    /// Without the graph, its batches go on as single launches. Blocks.
    fn make(&self, timeline: &Timeline, key: u64, vertices: &[Vertex], generation: u64) {
        let (_making, weight) = (self.making.lock(), weight(vertices));
        let (clock, has_room) = (self.state.lock().clock, || self.state.lock().has_room(weight));
        if !has_room() {
            self.destroy(|it| it.is_unused(clock) && it.last.is_none_or(|last| timeline.has_reached(last)));
        }
        let made = || {
            let is_current = self.state.lock().generation == generation;
            let _branches =
                (is_current && has_room()).then(|| timeline.spare_branches(vertices)).flatten()?;
            let no_capture =
                &mut |_, _, _: &mut dyn FnMut() -> _| Err(Error::invalid("a batch captures nothing"));
            // SAFETY: the words are those of launches, and their code has not been forgotten.
            let executable = unsafe { self.driver.instantiate(vertices, no_capture) }.ok()?;
            Some(Graph {
                key,
                executable,
                weight,
                _branches,
                vertices: vertices.to_vec(),
                last: None,
                used: clock,
            })
        };
        let (graph, mut state) = (made(), self.state.lock());
        state.building.retain(|&other| other != key);
        state.weight += graph.as_ref().map_or(0, |graph| graph.weight);
        state.graphs.extend(graph);
    }

    /// Destroys the graphs that have `picked` code, and whose last replay `is_over`. Blocks.
    pub fn forget(&self, picked: &dyn Fn(&Code) -> bool, is_over: impl Fn(Ticket) -> bool) {
        let _making = self.making.lock();
        let mut state = self.state.lock();
        state.generation += 1;
        state.wanted.clear();
        drop(state);
        self.destroy(|graph| {
            graph.last.is_none_or(&is_over) && graph.launches().any(|launch| picked(&launch.code))
        });
    }

    /// None of the `picked` ones is in flight.
    fn destroy(&self, picked: impl Fn(&Graph) -> bool) {
        let mut state = self.state.lock();
        let gone = Vec::from_iter(state.graphs.extract_if(.., |graph| picked(graph)));
        state.weight -= gone.iter().map(|graph| graph.weight).sum::<usize>();
        drop(state);
        // SAFETY: by the caller's promise, and they have left the list.
        gone.iter().for_each(|graph| unsafe { self.driver.destroy_graph(graph.executable) });
    }
}
