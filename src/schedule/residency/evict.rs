//! Making room on a device. All of it blocks.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::fill::{Fill, Later};
use super::staged::Staged;
use super::{host_memory, lost};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, Fit};
use crate::order::{Contents, Flags, Mode, Needs, Region, Site};
use crate::reactor::{Class, Haste};
use crate::schedule::array::{ArrayView, State, Use};
use crate::schedule::engine::{Scheduler, Victim, Worth};
use crate::schedule::wait::ReadyList;

/// How often a wait for memory looks again.
const POLL: Range<Duration> = Duration::from_micros(20)..Duration::from_millis(2);

pub(crate) struct Evictor<'a> {
    pub scheduler: &'a Scheduler,
    pub device: usize,
    /// It waits for blocks that other tasks hold. Whoever holds some of its own must have the floor.
    pub patient: bool,
    /// More tasks are waiting for room.
    crowded: bool,
    /// Fails once the wait is to end.
    go_on: &'a dyn Fn() -> Result<()>,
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
        Self { scheduler, device, patient: false, crowded: false, go_on: &|| Ok(()), since: Instant::now() }
    }

    pub fn patient(
        scheduler: &'a Scheduler,
        device: usize,
        go_on: &'a dyn Fn() -> Result<()>,
        crowded: bool,
    ) -> Self {
        Self { patient: true, crowded, go_on, ..Self::hasty(scheduler, device) }
    }

    /// Waits for frees, trims, and evicts, until there is room beside the caller's `own` holds.
    pub fn allocate(&self, bytes: usize, fit: Fit, own: &[Use]) -> Result<Buffer> {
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
        (self.go_on)()?;
        crate::exit::unguarded(|| {
            std::thread::sleep((self.since.elapsed() / 32).clamp(POLL.start, POLL.end))
        });
        Ok(())
    }

    /// Evicts the block that is worth least, and among those the least recently used.
    fn evict_one(&self, own: &[Use]) -> Result<Result<(), Held>> {
        let victims = &self.scheduler.engines[self.device].room.victims;
        loop {
            let next = victims.lock().pop();
            let Some(Victim { array, start, rank }) = next else {
                let (found, held) = self.survey(own);
                if found.is_empty() {
                    return Ok(Err(held));
                }
                *victims.lock() = found;
                continue;
            };
            let Some(array) = array.upgrade().and_then(|it| it.downcast::<ArrayView>().ok()) else {
                continue;
            };
            let mut state = array.state.lock();
            if self.rank(&array, &mut state, start) == Some(rank) {
                self.set_leaving(&mut state, start, true);
                drop(state);
                return self.evict(&array, start).map(Ok);
            }
        }
    }

    fn survey(&self, own: &[Use]) -> (Vec<Victim>, Held) {
        let (room, site) = (&self.scheduler.engines[self.device].room, self.site());
        let (mut found, mut held) =
            (Vec::new(), Held { passing: room.closures.load(Ordering::SeqCst) > 0, kept: 0 });
        let block_of = |used: &Use| {
            let mut state = used.hold.device.map(|_| used.view.state.lock())?;
            Some((used.view.array_id(), state.blocks.covering(site, &used.view.region.extent())?.range.start))
        };
        let (own, tenants): (HashSet<_>, _) =
            (own.iter().filter_map(block_of).collect(), room.tenants.lock().members());
        for array in tenants.into_iter().filter_map(|it| it.downcast::<ArrayView>().ok()) {
            let state = &mut *array.state.lock();
            let blocks =
                state.blocks.meeting(site, 0..array.size).map(|it| (it.range.clone(), it.buffer.capacity()));
            for (range @ Range { start, .. }, capacity) in Vec::from_iter(blocks) {
                match self.rank(&array, state, start) {
                    Some(rank) => {
                        found.push(Victim { array: Arc::<ArrayView>::downgrade(&array), start, rank })
                    }
                    None if state.blocks.is_kept(site, &range) => held.kept += capacity,
                    None => held.passing |= !own.contains(&(array.array_id(), start)),
                }
            }
        }
        found.sort_by_key(|victim| Reverse(victim.rank));
        (found, held)
    }

    fn site(&self) -> Site {
        Site::Device(self.device)
    }

    /// Returns how it was, if the block is there.
    fn set_leaving(&self, state: &mut State, start: usize, leaving: bool) -> Option<bool> {
        state.blocks.at(self.site(), start).map(|block| std::mem::replace(&mut block.leaving, leaving))
    }

    /// `None` if the block at `start` cannot go now.
    pub(super) fn rank(&self, array: &ArrayView, state: &mut State, start: usize) -> Option<(Worth, u64)> {
        let site = self.site();
        let block = state.blocks.at(site, start).filter(|block| block.holds == 0 && !block.leaving)?;
        let (region, used) = (Region::flat(block.range.clone()), block.used);
        if state.blocks.is_kept(site, &region.extent()) || self.has_pending_writer(state, &region) {
            return None;
        }
        let worth = match () {
            () if array.frozen.is_set() => Worth::Frozen,
            () if state.contents.any(&region, |it| it.is_dirty(site)) => Worth::Only,
            () if state.contents.any(&region, |it| it.is_at(site)) => Worth::Spare,
            () => Worth::Stale,
        };
        Some((worth, used))
    }

    /// Whether a writer is being issued on something that would have to be copied, or has yet to be confirmed.
    fn has_pending_writer(&self, State { contents, history, .. }: &mut State, region: &Region) -> bool {
        if contents.overlapping(region, Flags::is_unconfirmed).any(|(_, it)| it.awaited().is_some()) {
            return true;
        }
        let mut pending = |region: &Region| history.any(region, |activity| activity.pending_writers > 0);
        pending(region)
            && contents.within(region, |it| it.is_dirty(self.site())).any(|(dirty, _)| pending(&dirty))
    }

    /// Evicts the block at `start`, which is in the way of another, or waits if it is leaving already.
    pub fn clear_away(&self, array: &Arc<ArrayView>, start: usize) -> Result<()> {
        let mut state = array.state.lock();
        let Some(block) = state.blocks.at(self.site(), start) else { return Ok(()) };
        let obstacle = match (block.leaving, block.holds, block.range.clone()) {
            (true, ..) => None,
            (.., range) if state.blocks.is_kept(self.site(), &range) => {
                Some("is kept resident; keep all that tasks use together")
            }
            (_, 1.., _) if !self.patient => Some("is in use; await its tasks first"),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            let message = format!("a smaller part of {} is on the device and {obstacle}", array.describe());
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let leaving = self.set_leaving(&mut state, start, true);
        drop(state);
        if leaving == Some(true) { self.pause() } else { self.evict(array, start) }
    }

    /// Sees off a block that the caller has marked as leaving.
    fn evict(&self, array: &Arc<ArrayView>, start: usize) -> Result<()> {
        let mut stepped = Ok(false);
        while let Ok(false) = stepped {
            stepped = self.step(array, start);
        }
        stepped.map(drop).inspect_err(|_| _ = self.set_leaving(&mut array.state.lock(), start, false))
    }

    /// Copies some of the block to the host, waits, or lets it go and returns true.
    fn step(&self, array: &Arc<ArrayView>, start: usize) -> Result<bool> {
        let (scheduler, site) = (self.scheduler, self.site());
        let mut state = array.state.lock();
        let Some(block) = state.blocks.at(site, start) else { return Ok(true) };
        let (region, holds) = (Region::flat(block.range.clone()), block.holds);
        if state.blocks.is_kept(site, &region.extent()) {
            self.set_leaving(&mut state, start, false);
            return Ok(true);
        }
        if scheduler.quarantine.any_fault() {
            lost::salvage(scheduler, &mut state, &region);
        }
        state.contents.update(&region, Flags::is_unconfirmed, Contents::settle);
        if holds > 0
            || state.history.any(&region, |it| it.filling > 0)
            || self.has_pending_writer(&mut state, &region)
        {
            drop(state);
            return self.pause().map(|()| false);
        }

        let dirty = state.contents.within(&region, |it| it.is_dirty(site)).next().map(|(dirty, _)| dirty);
        if let Some(dirty) = dirty {
            if state.blocks.covering(Site::Host, &region.extent()).is_none() {
                drop(state);
                return host_memory::provide_now(scheduler, array).map(|()| false);
            }
            let fill = Fill::begin(array, &mut state, Site::Host, &dirty);
            drop(state);
            return self.save(fill?).map(|()| false);
        }

        let mut users = Needs::default();
        state.contents.update(&region, |it| it.is_at(site), |contents| contents.forget(site));
        state.history.hazards(
            &region,
            Mode::Write,
            None,
            &|it| scheduler.timelines.is_complete(it),
            &mut users,
        );
        let mut buffer = state.blocks.remove(site, start).map(|block| block.buffer);
        buffer.iter_mut().for_each(Buffer::give_notice);
        let untracked = array.frozen.withdraw(self.device);
        drop(state);
        if untracked {
            users.waits.extend(scheduler.timelines.settled_tails());
        }
        scheduler.retire_with(Haste::Prompt, users.waits, buffer, true);
        Ok(true)
    }

    fn save(&self, fill: Fill) -> Result<()> {
        let mut ready = ReadyList::for_dispatcher();
        // The tasks that wait for this room may have filled every compute lane.
        let issued = fill.issue((Class::Download, true), &mut Default::default(), &mut ready);
        // Those who waited may need room themselves, so they run elsewhere.
        ready.on_dispatcher = false;
        ready.dispatch();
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
