//! What all parts of one array share: its memory at each site, and its state.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

use super::blocks::Block;
use super::frozen::Frozen;
use super::recorded::Recorded;
use super::state::State;
use crate::memory::Buffer;
use crate::order::{Contents, Mode, Needs, Region, Site, Source, Tickets};
use crate::partition::Placement;
use crate::schedule::engine::Scheduler;
use crate::schedule::wait::Running;
use crate::threads::{Mutex, SpinLock, rank};

/// In the order in which a launch reads them.
#[repr(C)]
pub(crate) struct Array {
    pub size: usize,
    /// The runtime that first accepted a task on it.
    pub(super) owner: OnceLock<Arc<Scheduler>>,
    pub(super) anchor: Option<Box<Anchor>>,
    pub frozen: Frozen,
    pub state: SpinLock<State, { rank::ARRAY }>,
    /// Its host copy is pinned.
    pub pinned: bool,
    /// The recorded scope in which it was made, or zero.
    pub born: u64,
    /// Tells it from the arrays that had its address just before.
    pub(super) serial: u16,
    /// That of its tiles.
    pub(super) pitch: OnceLock<usize>,
    pub(super) name: Mutex<Option<Cow<'static, str>>>,
}

/// Memory that an array has for good, as its block on one device.
pub(crate) struct Anchor {
    pub device: usize,
    /// A bit for each device that uses it in place.
    pub reach: u64,
    pub placement: Option<Placement>,
    /// The type of the owner of adopted memory.
    pub owner: Option<TypeId>,
    /// The memory has been given back, and the array is an ordinary one.
    pub gone: AtomicBool,
    /// The owner from then on, until a future takes it.
    pub surrendered: Mutex<Option<Box<dyn Any + Send + Sync>>>,
}

impl Anchor {
    pub fn new(device: usize, reach: u64, placement: Option<Placement>, owner: Option<TypeId>) -> Self {
        Self {
            device,
            reach,
            placement,
            owner,
            gone: AtomicBool::new(false),
            surrendered: Default::default(),
        }
    }
}

/// An array's first contents.
pub(crate) enum Start {
    Nothing,
    Zeros,
    Host(Buffer),
}

impl Array {
    #[inline]
    pub fn anchor(&self) -> Option<&Anchor> {
        self.anchor.as_deref().filter(|anchor| !anchor.gone.load(Ordering::Acquire))
    }

    /// Also once the memory has been given back.
    pub fn first_anchor(&self) -> Option<&Anchor> {
        self.anchor.as_deref()
    }

    #[inline(always)]
    pub fn owner(&self) -> Option<&Arc<Scheduler>> {
        self.owner.get()
    }

    #[inline(always)]
    pub(super) fn new(size: usize, start: Start, pinned: bool) -> Self {
        let (source, buffer) = match start {
            Start::Nothing if size > 0 => (None, None),
            Start::Nothing | Start::Zeros => (Some(Source::Zeros), None),
            Start::Host(buffer) => (Some(Source::Copy(Site::Host)), Some(buffer)),
        };
        let mut state = State::new(size, Contents::new(source));
        buffer
            .into_iter()
            .for_each(|buffer| state.blocks.add(Block::new(Site::Host, 0..size, buffer, 0), size));
        thread_local!(static MADE: Cell<u16> = const { Cell::new(0) });
        let serial = MADE.replace(MADE.get().wrapping_add(1));
        let (state, born, (owner, frozen, pitch, name)) =
            (SpinLock::new(state), Recorded::scope(), Default::default());
        Self { size, owner, anchor: None, frozen, state, pinned, born, serial, pitch, name }
    }

    pub fn freeze(&self) {
        // Submission checks the flag under this lock.
        let _state = self.state.lock();
        self.frozen.set.store(true, Ordering::SeqCst);
    }

    /// Shows a guard to the array's runtime, now or once it has one.
    pub fn watch_guard(&self, guard: Weak<dyn Running>) {
        let mut state = self.state.lock();
        match self.owner() {
            Some(scheduler) => scheduler.running.lock().push(guard),
            None => state.rare().guards.push(guard),
        }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        let Some(scheduler) = self.owner.get() else { return };
        let state = self.state.get_mut();
        let mut buffers = SmallVec::<[Buffer; 2]>::new();
        while let Some(block) = state.blocks.pop() {
            buffers.push(block.buffer);
        }
        if crate::exit::forked() {
            // Another thread may have held a pool's lock at the fork.
            return std::mem::forget(buffers);
        }
        if let Some(owner) = self.anchor.as_mut().and_then(|anchor| anchor.surrendered.get_mut().take()) {
            scheduler.retire(Tickets::default(), owner, false);
        }
        let mut users = Needs::default();
        state.history.hazards(&Region::flat(0..self.size), Mode::Write, None, &|_| false, &mut users);
        if self.frozen.is_set() {
            users.waits.extend(scheduler.timelines.tails());
        }
        buffers.iter_mut().for_each(Buffer::give_notice);
        let quick = !buffers.iter().any(Buffer::is_slow_to_drop);
        if let Some(ticket) = users.waits.only().filter(|_| quick) {
            std::iter::from_fn(|| buffers.pop()).for_each(|buffer| scheduler.retire_block(ticket, buffer));
        } else if !buffers.is_empty() {
            scheduler.retire(users.waits, buffers, quick);
        }
    }
}
