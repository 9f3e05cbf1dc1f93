//! What all parts of one array share: its memory at each site, and the state of each piece.

use std::any::TypeId;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::frozen::Frozen;
use super::{HeldTask, Recorded, Scheduler};
use crate::backend::Address;
use crate::error::Error;
use crate::memory::Buffer;
use crate::order::{Copies, History, Mode, Mosaic, Queue, Region, Share, Site, Tickets, Users, covers};
use crate::partition::Placement;
use crate::threads::SpinLock;

pub(crate) struct Array {
    pub size: usize,
    /// Its host copy is pinned.
    pub pinned: bool,
    /// The recorded scope in which it was made, or zero.
    pub born: u64,
    /// The runtime that first accepted a task on it.
    pub scheduler: OnceLock<Arc<Scheduler>>,
    pub(super) anchor: Option<Box<Anchor>>,
    pub(super) frozen: Frozen,
    pub(super) state: SpinLock<State>,
    /// That of its tiles.
    pub(super) pitch: OnceLock<usize>,
    pub(super) label: SpinLock<Option<Cow<'static, str>>>,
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
    pub(super) gone: AtomicBool,
    /// The owner from then on, until a future takes it.
    pub surrendered: parking_lot::Mutex<Option<Box<dyn std::any::Any + Send + Sync>>>,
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

pub(super) struct State {
    pub pieces: Mosaic<Piece>,
    /// Those of one site do not overlap, and the host's is always the whole array.
    pub blocks: SmallVec<[Block; 2]>,
    /// The fills and host allocations that are under way, and the tasks that wait for one to end.
    pub steps: u32,
    pub waiting: Vec<Arc<HeldTask>>,
    pub allocating: bool,
    /// What has to stay on a device.
    pub kept: Vec<(usize, Range<usize>)>,
    /// A bit for each device whose tenants it is listed among.
    pub listed: u64,
    /// The device that the runtime last chose for a task on it.
    pub headed: Option<usize>,
}

#[derive(Clone)]
pub(super) struct Piece {
    pub queue: Queue<Arc<HeldTask>>,
    /// Turns among the parts of replays that have their turn in `queue`.
    inner: Option<Box<Queue<Arc<HeldTask>>>>,
    pub history: History,
    /// A site with a valid copy has one block that holds all of the piece.
    pub copies: Copies,
    /// The first cause, while the contents are those of a failed task.
    pub mark: Option<Error>,
    /// The failure left the contents whole, and stops only the tasks that were submitted before the user
    /// saw it.
    pub soft: bool,
    /// It has contents, or a task that writes them has been submitted.
    pub promised: bool,
    /// A copy of it is being filled.
    pub filling: bool,
    /// The writers that have read its history and are yet to add to it. Eviction copies nothing meanwhile.
    pub claims: u32,
    /// Its latest tasks, while tracing.
    pub users: Option<Box<Users>>,
}

/// Memory for a range of the array's bytes.
pub(super) struct Block {
    pub site: Site,
    pub range: Range<usize>,
    pub buffer: Buffer,
    /// The tasks that have its address, and have not left their tickets yet.
    pub pins: u32,
    /// The device's clock at its last use.
    pub used: u64,
    /// It is being evicted, and takes no new pins.
    pub leaving: bool,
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

    pub(super) fn new(size: usize, start: Start, pinned: bool) -> Self {
        let mut piece = Piece {
            queue: Queue::new(),
            inner: None,
            history: History::default(),
            copies: Copies::new(matches!(start, Start::Zeros)),
            mark: None,
            soft: false,
            promised: size == 0 || !matches!(start, Start::Nothing),
            filling: false,
            claims: 0,
            users: None,
        };
        let mut blocks = SmallVec::new();
        if let Start::Host(buffer) = start {
            blocks.push(Block::new(Site::Host, 0..size, buffer, 0));
            piece.copies.written(Some(Site::Host));
        }
        let (pieces, waiting, kept) = (Mosaic::new(size, piece), Vec::new(), Vec::new());
        Self {
            size,
            pinned,
            born: Recorded::scope(),
            scheduler: OnceLock::new(),
            anchor: None,
            frozen: Frozen::default(),
            state: SpinLock::new(State {
                pieces,
                blocks,
                steps: 0,
                waiting,
                allocating: false,
                kept,
                listed: 0,
                headed: None,
            }),
            pitch: OnceLock::new(),
            label: SpinLock::default(),
        }
    }
}

impl State {
    /// Makes `region` a union of pieces. Whoever holds or awaits a turn on a piece does so on both halves.
    #[inline]
    pub fn cut(&mut self, region: &Region) {
        self.pieces.cut(region, |piece| {
            let inner = piece.inner.iter().flat_map(|queue| queue.waiters());
            piece.queue.waiters().chain(inner).for_each(|node| node.block());
            piece.clone()
        });
    }

    /// The site's block that holds all of `region`.
    #[inline]
    pub fn block(&mut self, site: Site, region: &Region) -> Option<&mut Block> {
        let extent = region.extent();
        self.blocks.iter_mut().find(|block| block.site == site && covers(&block.range, &extent))
    }

    /// A block that holds only some of a kept range has to make way for one that holds it all.
    pub fn is_kept(&self, block: &Block) -> bool {
        self.kept
            .iter()
            .any(|(device, range)| block.site == Site::Device(*device) && covers(&block.range, range))
    }
}

impl Piece {
    #[inline]
    pub fn turns(&mut self, inner: bool) -> &mut Queue<Arc<HeldTask>> {
        if inner { self.inner.get_or_insert_with(|| Box::new(Queue::new())) } else { &mut self.queue }
    }

    /// Whether no task holds or awaits a turn.
    pub fn is_idle(&self) -> bool {
        self.queue.admits(Share::Nobody)
            && self.inner.as_ref().is_none_or(|queue| queue.admits(Share::Nobody))
    }

    /// Whether it has contents that the site lacks.
    pub fn is_stale(&self, site: Site) -> bool {
        self.copies.valid_at(site).is_none() && self.copies.source().is_some()
    }

    /// Whether dropping the site's copy would lose contents that can still be read.
    pub fn is_dirty(&self, site: Site) -> bool {
        self.copies.only_at(site) && (self.mark.is_none() || self.soft)
    }
}

impl Block {
    pub fn new(site: Site, range: Range<usize>, buffer: Buffer, used: u64) -> Self {
        Self { site, range, buffer, pins: 0, used, leaving: false }
    }

    /// Whether a task can pin it for these bytes.
    #[inline(always)]
    pub fn serves(&self, site: Site, bytes: &Range<usize>) -> bool {
        self.site == site && covers(&self.range, bytes) && !self.leaving
    }

    /// Where the array's byte at `offset` lies.
    #[inline]
    pub fn address(&self, offset: usize) -> Address {
        self.buffer.address() + (offset - self.range.start) as Address
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        let Some(scheduler) = self.scheduler.get() else { return };
        let state = self.state.get_mut();
        let mut buffers: SmallVec<[Buffer; 2]> = state.blocks.drain(..).map(|block| block.buffer).collect();
        if crate::exit::forked() {
            // Another thread may have held a pool's lock at the fork.
            return std::mem::forget(buffers);
        }
        if let Some(owner) = self.anchor.as_ref().and_then(|anchor| anchor.surrendered.lock().take()) {
            scheduler.retire(Tickets::default(), owner, false);
        }
        let mut users = Tickets::default();
        state.pieces.all().iter().for_each(|piece| piece.history.hazards(Mode::Write, &mut users));
        if self.frozen.is_set() {
            users.extend(scheduler.timelines.tails());
        }
        buffers.iter_mut().for_each(Buffer::give_notice);
        let quick = !buffers.iter().any(Buffer::is_slow_to_drop);
        if let Some(ticket) = users.only().filter(|_| quick) {
            buffers.into_iter().for_each(|buffer| scheduler.retire_block(ticket, buffer));
        } else if !buffers.is_empty() {
            scheduler.retire(users, buffers, quick);
        }
    }
}
