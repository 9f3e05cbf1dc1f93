//! The untyped state behind a `Data` or a `Token`.

use std::borrow::{Borrow, Cow};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::node::Turn;
use super::{Core, Node, Recorded, Use};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::order::{Copies, History, Mode, Queue, Site, Ticket, Tickets};
use crate::threads::Brief;

pub(crate) struct Cell {
    pub bytes: usize,
    /// Its host copy is always pinned.
    pub pinned: bool,
    /// The recorded scope in which it was made, or zero.
    pub born: u64,
    pub state: Brief<State>,
    /// The runtime that first accepted a task on it.
    pub core: OnceLock<Arc<Core>>,
}

pub(crate) struct State {
    pub queue: Queue<Arc<Node>>,
    /// Turns among the parts of replays that have their turn in `queue`.
    inner: Option<Box<Queue<Arc<Node>>>>,
    pub history: History,
    pub copies: Copies<Buffer>,
    /// The first cause, while the contents are those of a failed task.
    pub mark: Option<Error>,
    /// The mark is that of bad input which left the contents whole. It stops only the tasks that were
    /// submitted before the user saw it.
    pub soft: bool,
    /// It has contents, or a task that writes them has been submitted.
    pub promised: bool,
    /// While one task allocates or fills a copy: the others that are waiting for that.
    pub settling: Option<Vec<Arc<Node>>>,
    pub name: Option<Cow<'static, str>>,
}

/// A cell's first contents.
pub(crate) enum Start {
    Nothing,
    Zeros,
    Host(Buffer),
}

/// What a task did to the data that it had its turn on.
#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    /// Nothing.
    Withdrawn,
    /// It only kept order, up to the ticket.
    Ordered(Ticket),
    /// It ran at the site, and is over at the ticket or else now.
    Ran(Site, Option<Ticket>),
    /// It was going to write the host's copy whole, and gave up.
    Abandoned,
    /// It failed, and whatever it did issue is over at the ticket.
    Failed(&'a Error, Option<(Site, Ticket)>),
}

impl Cell {
    pub fn new(bytes: usize, start: Start, pinned: bool) -> Arc<Self> {
        let promised = bytes == 0 || !matches!(start, Start::Nothing);
        let mut copies = Copies::new(matches!(start, Start::Zeros));
        if let Start::Host(buffer) = start {
            copies.attach(Site::Host, buffer);
            copies.written(Some(Site::Host));
        }
        let (queue, history) = (Queue::new(), History::default());
        let state = State {
            queue,
            inner: None,
            history,
            copies,
            mark: None,
            soft: false,
            promised,
            settling: None,
            name: None,
        };
        Arc::new(Self {
            bytes,
            pinned,
            born: Recorded::scope(),
            state: Brief::new(state),
            core: OnceLock::new(),
        })
    }

    pub fn describe(&self) -> String {
        self.state.lock().describe(self)
    }

    pub fn check_owner(&self, core: &Arc<Core>) -> Result<()> {
        if self.is_foreign_to(core) { Err(self.state.lock().foreign(self)) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn is_foreign_to(&self, core: &Arc<Core>) -> bool {
        self.core.get().is_some_and(|owner| !Arc::ptr_eq(owner, core))
    }

    /// A copy of what data that no runtime has accepted holds, unless a guard is writing it.
    pub fn first_contents(self: &Arc<Self>) -> Result<Start> {
        let mut state = self.state.lock();
        if state.copies.is_zeros() {
            return Ok(Start::Zeros);
        }
        let from = state.copies.valid_at(Site::Host).map(|(buffer, _)| buffer.address());
        let Some(from) = from.filter(|_| state.queue.try_enter(Mode::Read)) else {
            return Ok(Start::Nothing);
        };
        drop(state);
        let copy = Buffer::zeroed(self.bytes).inspect(|copy| {
            // SAFETY: the new block is ours alone, and the turn keeps writers off the old one.
            unsafe { (copy.address() as *mut u8).copy_from_nonoverlapping(from as *const u8, self.bytes) };
        });
        let mut turn = Turn::default();
        Use::new(self, Mode::Read, 0).release(Effect::Withdrawn, &mut turn);
        turn.finish();
        copy.map(Start::Host)
    }

    pub fn rename(&self, name: Cow<'static, str>) {
        self.state.lock().name = Some(name);
    }

    pub fn name(&self) -> Option<String> {
        self.state.lock().name.as_deref().map(str::to_owned)
    }
}

impl State {
    #[inline]
    pub(super) fn turns(&mut self, inner: bool) -> &mut Queue<Arc<Node>> {
        if inner { self.inner.get_or_insert_with(|| Box::new(Queue::new())) } else { &mut self.queue }
    }

    #[cold]
    pub(super) fn foreign(&self, cell: &Cell) -> Error {
        Error::invalid(format!(
            "{} belongs to another runtime; read it there and make new data",
            self.describe(cell)
        ))
    }

    /// How errors speak of the data.
    pub fn describe(&self, cell: &Cell) -> String {
        match &self.name {
            Some(name) => format!("`{name}`"),
            None if cell.bytes == 0 => "a token or empty data".into(),
            None => format!("unnamed data of {} bytes", cell.bytes),
        }
    }
}

impl<C: Borrow<Arc<Cell>>> Use<C> {
    /// Ends the task's turn on the data.
    #[inline]
    pub(super) fn release(&self, effect: Effect<'_>, turn: &mut Turn) {
        let mut guard = self.cell.borrow().state.lock();
        let state = &mut *guard;
        // Dropped after the lock, because it can hold a user's error.
        let mut cleared = None;
        match effect {
            Effect::Withdrawn | Effect::Failed(_, None) => {}
            Effect::Ordered(ticket) | Effect::Failed(_, Some((_, ticket))) => {
                state.history.record(self.mode, Some(ticket))
            }
            Effect::Abandoned => {
                state.history.record(self.mode, None);
                state.copies.written(None);
            }
            Effect::Ran(site, ticket) => {
                state.history.record(self.mode, ticket);
                if self.mode.writes() {
                    state.copies.written(Some(site));
                    cleared = state.mark.take();
                }
            }
        }
        if let Effect::Failed(cause, issued) = effect
            && self.mode.writes()
        {
            state.soft = self.spares
                && cause.kind() == ErrorKind::InvalidInput
                && (state.soft || state.mark.is_none());
            // Other kernels of a replay may have written it.
            if let Some((site, _)) = issued.filter(|&(site, _)| state.copies.valid_at(site).is_some()) {
                state.copies.written(Some(site));
            }
            cleared = state.mark.replace(cause.clone());
        }
        state.turns(self.inner).leave(self.mode, |node| turn.unblock(node));
        drop(guard);
        drop(cleared);
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        let Some(core) = self.core.get() else { return };
        let state = self.state.get_mut();
        let buffers: SmallVec<[Buffer; 2]> = state.copies.drain().collect();
        if crate::exit::forked() {
            // Another thread may have held a pool's lock at the fork.
            return std::mem::forget(buffers);
        }
        let mut users = Tickets::default();
        state.history.hazards(Mode::Write, &mut users);
        let quick = !buffers.iter().any(Buffer::is_slow_to_drop);
        if !buffers.is_empty() {
            core.retire(users, buffers, quick);
        }
    }
}
