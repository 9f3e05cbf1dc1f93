//! Giving tasks their memory on a device, within its budget.
//!
//! Tasks that cannot have it at once stand in line, and a worker thread serves one at a time: it holds all that the
//! task has on the device, and makes room for the rest. Other tasks hold blocks only while they are being issued, so
//! every task that fits by itself gets its turn.

use std::ops::Range;
use std::sync::Arc;

use super::evict::Evictor;
use super::obstacle::{Obstacle, Stop};
use super::placement::{Window, demand, windows};
use crate::error::{ErrorKind, Result};
use crate::memory::{Buffer, Fit};
use crate::order::Site;
use crate::schedule::array::{ArrayView, Block, StateGuard, Use};
use crate::schedule::engine::Scheduler;

/// Gives a whole array its block, if that can be done without blocking. `Ok` means: look again.
pub(super) fn provide(view: &Arc<ArrayView>, device: usize, state: StateGuard<'_>) -> Result<(), Stop> {
    let first = state.blocks.has_none(Site::Device(device));
    drop(state);
    let scheduler = view.owner().filter(|_| first).ok_or(Obstacle::Room(device))?;
    let engine = &scheduler.engines[device];
    engine.timeline.family.check_open().map_err(|full| Obstacle::Lane(Arc::clone(engine), full))?;
    let memory = Some(&engine.memory).filter(|it| view.bytes == view.size || it.is_ample(view.size));
    let buffer = memory.and_then(|memory| memory.try_take(view.size)).ok_or(Obstacle::Room(device))?;
    attach(scheduler, view.whole(), device, 0..view.size, buffer);
    Ok(())
}

/// Does nothing if another block has got in the way.
fn attach(scheduler: &Scheduler, array: &Arc<ArrayView>, device: usize, range: Range<usize>, buffer: Buffer) {
    let (engine, site) = (&scheduler.engines[device], Site::Device(device));
    let mut state = array.state.lock();
    if !state.blocks.has_none(site) && state.blocks.meeting(site, range.clone()).next().is_some() {
        return;
    }
    state.blocks.add(Block::new(site, range, buffer, engine.timeline.now()), array.size);
    let listed = state.listed & 1 << device != 0;
    state.listed |= 1 << device;
    drop(state);
    if !listed {
        engine.room.tenants.lock().push(Arc::<ArrayView>::downgrade(array));
    }
}

impl Evictor<'_> {
    /// Gives the uses on this device of a task at `task_site` their blocks, and holds them. Blocks.
    pub fn secure(&self, task_site: Site, uses: &mut [Use]) -> Result<()> {
        let _floor = self.patient.then(|| self.scheduler.engines[self.device].room.floor.lock());
        let windows = windows(self.device, task_site, uses);
        let mut secured = self.place(&windows, uses, Fit::Loose);
        if secured.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            // The task's own blocks may be larger than it needs.
            uses.iter_mut().for_each(Use::loosen);
            secured = self.place(&windows, uses, Fit::Exact);
        }
        secured.map_err(|error| {
            uses.iter_mut().for_each(Use::loosen);
            match error.kind() {
                ErrorKind::OutOfMemory => error.context(demand(self.scheduler, self.device, &windows)),
                _ => error,
            }
        })
    }

    fn place(&self, windows: &[Window], uses: &mut [Use], fit: Fit) -> Result<()> {
        let (memory, site) = (&self.scheduler.engines[self.device].memory, Site::Device(self.device));
        let in_the_way = |Window { array, range, .. }: &Window| {
            Vec::from_iter(
                array.state.lock().blocks.meeting(site, range.clone()).map(|block| block.range.start),
            )
        };
        loop {
            let missing: Vec<_> = windows.iter().filter(|window| !self.hold(window, uses, fit)).collect();
            if missing.is_empty() {
                return Ok(());
            }
            if missing.iter().any(|window| !in_the_way(window).is_empty()) {
                // They may be the blocks of other windows.
                uses.iter_mut().for_each(Use::loosen);
                for window in missing {
                    in_the_way(window)
                        .into_iter()
                        .try_for_each(|start| self.clear_away(&window.array, start))?;
                }
                continue;
            }
            for window @ Window { array, .. } in missing {
                if self.hold(window, uses, fit) {
                    continue;
                }
                // One block serves all parts, and the whole.
                let first = array.state.lock().blocks.has_none(site);
                let whole = first && fit == Fit::Loose && memory.is_ample(array.size);
                let range = if whole { 0..array.size } else { window.range.clone() };
                attach(
                    self.scheduler,
                    array,
                    self.device,
                    range.clone(),
                    self.allocate(range.len(), fit, uses)?,
                );
                self.hold(window, uses, fit);
            }
        }
    }

    /// Holds the window's block for each of its uses, if it has one that fits.
    fn hold(&self, window: &Window, uses: &mut [Use], fit: Fit) -> bool {
        let (now, site) = (self.scheduler.engines[self.device].timeline.now(), Site::Device(self.device));
        let blocks = &mut window.array.state.lock().blocks;
        let range = blocks.covering(site, &window.range).map(|block| block.range.clone());
        let tight = fit == Fit::Exact && range.is_some_and(|range| !blocks.is_kept(site, &range));
        let Some(block) = blocks.covering(site, &window.range) else { return false };
        if block.leaving || (tight && block.buffer.capacity() > window.bytes()) {
            return false;
        }
        for &position in &window.uses {
            block.holds += u32::from(uses[position].hold.device.replace(self.device as u8).is_none());
        }
        block.used = now;
        true
    }
}
