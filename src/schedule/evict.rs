//! Making room on a device. All of it blocks.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::array::{Block, State};
use super::settle::{Fill, Later};
use super::staged::Staged;
use super::wave::ReadyList;
use super::{ArrayView, HeldTask, Scheduler, Uses, home};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, Fit};
use crate::order::{Mode, Region, Site, Tickets};
use crate::reactor::{Class, Haste};

/// How often a wait for memory looks again.
const POLL: Range<Duration> = Duration::from_micros(20)..Duration::from_millis(2);

/// The arrays that have had memory on one device.
#[derive(Default)]
pub(super) struct Tenants {
    arrays: Mutex<Vec<Weak<ArrayView>>>,
    /// The next to go last. One survey serves many evictions.
    victims: Mutex<Vec<Victim>>,
}

struct Victim {
    view: Weak<ArrayView>,
    start: usize,
    rank: (Worth, u64),
}

/// What it costs to evict a block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Stale,
    Spare,
    Only,
    /// Nothing tells when frozen data was last used.
    Frozen,
}

impl Tenants {
    pub fn add(&self, view: &Arc<ArrayView>) {
        let mut arrays = self.arrays.lock();
        if arrays.len() == arrays.capacity() {
            arrays.retain(|array| array.strong_count() > 0);
            let len = arrays.len();
            arrays.reserve(len.max(64));
        }
        arrays.push(Arc::downgrade(view));
    }
}

pub(super) struct Evictor<'a> {
    pub scheduler: &'a Scheduler,
    pub device: usize,
    /// It waits for blocks that other tasks have pinned. Whoever has pins of its own must hold the floor.
    pub patient: bool,
    /// More tasks are waiting for room.
    crowded: bool,
    /// The task whose cancellation ends the wait.
    node: Option<&'a HeldTask>,
    since: Instant,
}

/// What a survey saw beside its victims.
struct Held {
    /// Some block may be free to go soon.
    passing: bool,
    kept: usize,
}

impl<'a> Evictor<'a> {
    /// One that takes only what nobody is using.
    pub fn hasty(scheduler: &'a Scheduler, device: usize) -> Self {
        Self { scheduler, device, patient: false, crowded: false, node: None, since: Instant::now() }
    }

    pub fn patient(
        scheduler: &'a Scheduler,
        device: usize,
        node: Option<&'a HeldTask>,
        crowded: bool,
    ) -> Self {
        Self { patient: true, crowded, node, ..Self::hasty(scheduler, device) }
    }

    /// Waits for frees, trims, and evicts, until there is room beside the caller's `own` pins.
    pub fn allocate(&self, bytes: usize, fit: Fit, own: &Uses) -> Result<Buffer> {
        let engine = &self.scheduler.engines[self.device];
        let (memory, mut pressing, mut drained, mut ahead) = (&engine.memory, None, false, self.crowded);
        loop {
            // What a failed device holds comes back late, which is no lack of memory.
            engine.timeline.health()?;
            let (returns, coming) = (memory.returns(), memory.leaving() > 0);
            let short = match memory.take(bytes, fit) {
                Err(short) if short.kind() == ErrorKind::OutOfMemory && bytes <= memory.budget() => short,
                taken => return taken.map_err(|error| engine.timeline.escalate(error)),
            };
            pressing.get_or_insert_with(|| memory.press());
            if coming && memory.will_fit(bytes, fit) {
                // The next task's victim goes down while this one's data goes up.
                if std::mem::take(&mut ahead) && !memory.will_fit(2 * bytes, fit) {
                    self.evict_one(own)?.ok();
                }
                while memory.returns() == returns {
                    self.pause()?;
                }
                continue;
            }
            match self.evict_one(own)? {
                Ok(()) => {}
                Err(_) if memory.returns() != returns => {}
                Err(held) if memory.leaving() > 0 || (held.passing && self.patient) => self.pause()?,
                // Dropped graphs give their scratch memory back without notice.
                Err(_) if !std::mem::replace(&mut drained, true) => self.scheduler.drain(),
                Err(Held { kept, .. }) => {
                    let live = memory.usage().live;
                    return Err(short.context(format!(
                        "{live} bytes cannot be moved away, of which {kept} are kept resident; drop data or use less"
                    )));
                }
            }
        }
    }

    fn pause(&self) -> Result<()> {
        self.scheduler.engines[self.device].timeline.health()?;
        self.node.map_or(Ok(()), HeldTask::check_stopped)?;
        crate::exit::unguarded(|| {
            std::thread::sleep((self.since.elapsed() / 32).clamp(POLL.start, POLL.end))
        });
        Ok(())
    }

    /// Evicts the block that is worth least, and among those the least recently used.
    fn evict_one(&self, own: &Uses) -> Result<Result<(), Held>> {
        let victims = &self.scheduler.engines[self.device].room.tenants.victims;
        loop {
            let next = victims.lock().pop();
            let Some(Victim { view, start, rank }) = next else {
                let (found, held) = self.survey(own);
                if found.is_empty() {
                    return Ok(Err(held));
                }
                *victims.lock() = found;
                continue;
            };
            let Some(view) = view.upgrade() else { continue };
            let mut state = view.state.lock();
            if let Some(at) = self.find(&state, start)
                && self.rank(&view, &state, &state.blocks[at]) == Some(rank)
            {
                state.blocks[at].leaving = true;
                drop(state);
                return self.evict(&view, start).map(Ok);
            }
        }
    }

    fn survey(&self, own: &Uses) -> (Vec<Victim>, Held) {
        let arrays = self.scheduler.engines[self.device].room.tenants.arrays.lock().clone();
        let passing = self.scheduler.engines[self.device].room.closures.load(Ordering::SeqCst) > 0;
        let (mut found, mut held) = (Vec::new(), Held { passing, kept: 0 });
        let is_own = |view: &ArrayView, block: &Block| {
            let mut pinned = own
                .0
                .iter()
                .filter(|used| used.grip.pin.is_some() && used.view.array_id() == view.array_id());
            pinned.any(|used| block.range.contains(&used.view.region.start))
        };
        for view in arrays.iter().filter_map(Weak::upgrade) {
            let state = view.state.lock();
            for block in state.blocks.iter().filter(|block| block.site == Site::Device(self.device)) {
                match self.rank(&view, &state, block) {
                    Some(rank) => {
                        found.push(Victim { view: Arc::downgrade(&view), start: block.range.start, rank })
                    }
                    None if state.is_kept(block) => held.kept += block.buffer.capacity(),
                    None => held.passing |= !is_own(&view, block),
                }
            }
        }
        found.sort_by_key(|victim| Reverse(victim.rank));
        (found, held)
    }

    fn find(&self, state: &State, start: usize) -> Option<usize> {
        state
            .blocks
            .iter()
            .position(|block| block.site == Site::Device(self.device) && block.range.start == start)
    }

    /// `None` if the block cannot go now.
    fn rank(&self, view: &ArrayView, state: &State, block: &Block) -> Option<(Worth, u64)> {
        if block.pins > 0 || block.leaving || state.is_kept(block) {
            return None;
        }
        let mut worth = if view.frozen.is_set() { Worth::Frozen } else { Worth::Stale };
        for piece in state.pieces.within(&Region::flat(block.range.clone())).map(|index| &state.pieces[index])
        {
            worth = worth.max(match piece.copies.valid_at(block.site) {
                None => Worth::Stale,
                Some(_) if !piece.is_dirty(block.site) => Worth::Spare,
                Some(_) if piece.claims > 0 => return None,
                Some(_) => Worth::Only,
            });
        }
        Some((worth, block.used))
    }

    /// Evicts the block at `start`, which is in the way of another, or waits if it is leaving already.
    pub fn clear_away(&self, view: &Arc<ArrayView>, start: usize) -> Result<()> {
        let mut state = view.state.lock();
        let Some(at) = self.find(&state, start) else { return Ok(()) };
        let obstacle = match &state.blocks[at] {
            block if block.leaving => None,
            block if state.is_kept(block) => Some("is kept resident; keep all that tasks use together"),
            block if block.pins > 0 && !self.patient => Some("is in use; await its tasks first"),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            let message = format!("a smaller part of {} is on the device and {obstacle}", view.describe());
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let leaving = std::mem::replace(&mut state.blocks[at].leaving, true);
        drop(state);
        if leaving { self.pause() } else { self.evict(view, start) }
    }

    /// Sees off a block that the caller has marked as leaving.
    fn evict(&self, view: &Arc<ArrayView>, start: usize) -> Result<()> {
        let mut stepped = Ok(false);
        while let Ok(false) = stepped {
            stepped = self.step(view, start);
        }
        stepped.map(drop).inspect_err(|_| {
            let mut state = view.state.lock();
            self.find(&state, start).into_iter().for_each(|at| state.blocks[at].leaving = false);
        })
    }

    /// Copies some of the block to the host, waits, or lets it go and returns true.
    fn step(&self, view: &Arc<ArrayView>, start: usize) -> Result<bool> {
        let (scheduler, site) = (self.scheduler, Site::Device(self.device));
        let mut state = view.state.lock();
        let Some(at) = self.find(&state, start) else { return Ok(true) };
        if state.is_kept(&state.blocks[at]) {
            state.blocks[at].leaving = false;
            return Ok(true);
        }
        let region = Region::flat(state.blocks[at].range.clone());
        state.cut(&region);
        let pieces = state.pieces.within(&region);
        if scheduler.faults.any() {
            pieces.clone().for_each(|index| scheduler.salvage(&mut state.pieces[index]));
        }
        let mut all = pieces.clone().map(|index| &state.pieces[index]);
        if state.blocks[at].pins > 0
            || all.any(|piece| piece.filling || (piece.claims > 0 && piece.is_dirty(site)))
        {
            drop(state);
            return self.pause().map(|()| false);
        }

        if let Some(first) = pieces.clone().find(|&index| state.pieces[index].is_dirty(site)) {
            if state.block(Site::Host, &region).is_none() {
                drop(state);
                return home::provide_now(scheduler, view).map(|()| false);
            }
            let fill =
                Fill::begin(view, &mut state, Site::Host, first, &region, |piece| piece.is_dirty(site));
            drop(state);
            return self.save(fill?).map(|()| false);
        }

        let mut users = Tickets::default();
        for index in pieces {
            state.pieces[index].copies.forget(site);
            state.pieces[index].history.hazards(Mode::Write, &mut users);
        }
        let mut buffer = state.blocks.swap_remove(at).buffer;
        buffer.give_notice();
        let untracked = view.frozen.withdraw(self.device);
        drop(state);
        if untracked {
            users.extend(scheduler.timelines.settled_tails());
        }
        scheduler.retire_with(Haste::Prompt, users, buffer, true);
        Ok(true)
    }

    fn save(&self, fill: Fill) -> Result<()> {
        let mut turn = ReadyList { on_dispatcher: true, ..ReadyList::default() };
        // Stream tasks that wait for this room may have every compute lane.
        let issued = fill.issue(Class::Download, &mut turn);
        // Those who waited may need room themselves, so they run elsewhere.
        turn.on_dispatcher = false;
        turn.run(0);
        match issued? {
            None => Ok(()),
            Some(Later::Lane(..)) => self.pause(),
            Some(Later::Staged(fill)) => {
                let (ended, outcome) = mpsc::channel();
                Staged::start(*fill, move |error, _| drop(ended.send(error)));
                crate::exit::unguarded(|| outcome.recv()).ok().flatten().map_or(Ok(()), Err)
            }
        }
    }
}
