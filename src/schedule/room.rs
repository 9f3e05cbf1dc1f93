//! Giving tasks their memory on a device, within its budget.
//!
//! Tasks that cannot have it at once stand in line, and a worker thread serves one at a time: it pins all
//! that the task has on the device, and makes room for the rest. Other tasks hold pins only while they are
//! being issued, so every task that fits by itself gets its turn.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::array::{Block, State};
use super::evict::{Evictor, Tenants};
use super::issue::{Ending, Obstacle, Step};
use super::job::Failure;
use super::wave::ReadyList;
use super::{ArrayView, HeldTask, Origin, Scheduler, Use, Uses};
use crate::backend::ALIGN;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, Fit};
use crate::order::{Region, Site, meet};
use crate::threads::SpinGuard;

/// How many arrays an error names.
const NAMED: usize = 4;
/// How many workers may wait for room outside the line. The tasks whose pins they wait for need the others.
const SEATS: usize = 16;

#[derive(Default)]
pub(crate) struct Room {
    /// Absent while no worker serves it.
    line: Mutex<Option<VecDeque<Arc<HeldTask>>>>,
    /// Held by whoever waits for the pins of others while holding some.
    floor: Mutex<()>,
    pub(super) tenants: Tenants,
    /// Stream tasks that are running with scratch memory.
    pub(super) closures: AtomicUsize,
    /// The first device's serves all, as they share the workers.
    seats: Seats,
}

struct Seats(Arc<Semaphore>);

impl Default for Seats {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SEATS)))
    }
}

impl Scheduler {
    /// Leave for a worker to wait for room outside the line.
    pub async fn seat(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.engines[0].room.seats.0).acquire_owned().await.ok()
    }
}

/// Bytes of one array that a task needs in one block, and the positions of the uses within them.
struct Window {
    view: Arc<ArrayView>,
    range: Range<usize>,
    uses: Vec<usize>,
}

impl Window {
    fn bytes(&self) -> usize {
        self.range.len().next_multiple_of(ALIGN)
    }
}

/// Those on `device` of a task at `home`, apart from data that has its memory for good.
fn windows(device: usize, home: Site, uses: &Uses) -> Vec<Window> {
    let (site, anchored) = (Site::Device(device), |view: &ArrayView| {
        view.anchor().is_some_and(|anchor| anchor.device == device)
    });
    let mut sorted: Vec<_> = uses
        .0
        .iter()
        .enumerate()
        .filter(|(_, used)| used.view.bytes > 0 && used.site(home) == site && !anchored(&used.view))
        .collect();
    sorted.sort_by_key(|(_, used)| (used.view.array_id(), used.view.region.band().start));
    let mut windows = Vec::<Window>::new();
    for (position, used) in sorted {
        let (view, range) = (used.view.whole(), used.view.region.band());
        match windows.last_mut() {
            Some(last) if Arc::ptr_eq(&last.view, view) && meet(&last.range, &range) => {
                last.range.end = last.range.end.max(range.end);
                last.uses.push(position);
            }
            _ => windows.push(Window { view: Arc::clone(view), range, uses: vec![position] }),
        }
    }
    windows
}

/// Fails if the uses could not be on the device together, even by themselves.
#[inline]
pub(super) fn check_fit(scheduler: &Scheduler, device: usize, uses: &Uses) -> Result<()> {
    if surely_fit(scheduler, device, uses.0.iter().map(|used| &*used.view)) {
        return Ok(());
    }
    let (windows, budget) =
        (windows(device, Site::Device(device), uses), scheduler.engines[device].memory.budget());
    if total(&windows) <= budget {
        return Ok(());
    }
    let advice = format!(
        "its budget is {budget}; raise `Builder::memory_budget`, or work on parts of the data in separate \
         tasks (a tile takes its whole rows, and a replay or a loop is one task)"
    );
    Err(Error::new(ErrorKind::OutOfMemory, format!("{}, but {advice}", demand(scheduler, device, &windows))))
}

#[inline]
pub(super) fn surely_fit<'a>(
    scheduler: &Scheduler,
    device: usize,
    views: impl Iterator<Item = &'a ArrayView>,
) -> bool {
    views.fold(0, |sum: usize, view| sum.saturating_add(view.size + ALIGN))
        <= scheduler.engines[device].memory.budget()
}

fn total(windows: &[Window]) -> usize {
    windows.iter().map(Window::bytes).fold(0, usize::saturating_add)
}

fn demand(scheduler: &Scheduler, device: usize, windows: &[Window]) -> String {
    let mut largest: Vec<_> = windows.iter().collect();
    largest.sort_by_key(|window| std::cmp::Reverse(window.bytes()));
    let sizes: Vec<_> = largest
        .iter()
        .take(NAMED)
        .map(|it| format!("{} of {}", it.range.len(), it.view.describe()))
        .collect();
    let more = if windows.len() > NAMED { ", and more" } else { "" };
    format!(
        "it needs {} bytes on {} at once ({}{more})",
        total(windows),
        scheduler.devices[device],
        sizes.join(", ")
    )
}

/// Gives a whole array its block, if that can be done without blocking. `Ok` means: look again.
pub(super) fn provide(
    origin: Origin<'_>,
    view: &Arc<ArrayView>,
    device: usize,
    state: SpinGuard<'_, State>,
) -> Result<(), Step> {
    let first = !state.blocks.iter().any(|block| block.site == Site::Device(device));
    drop(state);
    let scheduler = origin.scheduler().filter(|scheduler| {
        first && (view.bytes == view.size || scheduler.engines[device].memory.is_ample(view.size))
    });
    let (scheduler, buffer) = scheduler
        .and_then(|scheduler| Some((scheduler, scheduler.engines[device].memory.try_take(view.size)?)))
        .ok_or(Obstacle::Room(device))?;
    attach(scheduler, view.whole(), device, 0..view.size, buffer);
    Ok(())
}

/// Does nothing if another block has got in the way.
pub(super) fn attach(
    scheduler: &Scheduler,
    view: &Arc<ArrayView>,
    device: usize,
    range: Range<usize>,
    buffer: Buffer,
) {
    let (engine, site) = (&scheduler.engines[device], Site::Device(device));
    let mut state = view.state.lock();
    if state.blocks.iter().any(|block| block.site == site && meet(&block.range, &range)) {
        return;
    }
    state.blocks.push(Block::new(site, range, buffer, engine.timeline.now()));
    let listed = state.listed & 1 << device != 0;
    state.listed |= 1 << device;
    drop(state);
    if !listed {
        engine.room.tenants.add(view);
    }
}

/// Gives `node` its memory in turn, and then runs it again.
pub(super) fn join_line(device: usize, node: Arc<HeldTask>) {
    let Some(scheduler) = node.origin().scheduler().cloned() else { return };
    let mut line = scheduler.engines[device].room.line.lock();
    let served = line.is_some();
    line.get_or_insert_default().push_back(node);
    drop(line);
    if !served {
        Arc::clone(&scheduler).workers.run(move || serve(&scheduler, device));
    }
}

fn serve(scheduler: &Arc<Scheduler>, device: usize) {
    let line = &scheduler.engines[device].room.line;
    let next = || {
        let mut line = line.lock();
        let next =
            line.as_mut()?.pop_front().map(|node| (node, line.as_ref().is_some_and(|rest| !rest.is_empty())));
        line.take_if(|_| next.is_none());
        next
    };
    while let Some((node, crowded)) = next() {
        let mut turn = ReadyList::default();
        node.work_on(&mut turn, |job, _| {
            match Evictor::patient(scheduler, device, Some(&node), crowded)
                .secure(node.origin().target.site(), &mut job.uses)
            {
                Ok(()) => Obstacle::None.into(),
                Err(error) if job.fall_back(scheduler, &error) => Obstacle::None.into(),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    Step::Done(Ending::Starved(Failure::new(node.origin().label, error)))
                }
                Err(error) => Step::failed(node.origin().label, error),
            }
        });
        drop(node);
        turn.finish();
    }
}

impl Evictor<'_> {
    /// Gives the uses on this device of a task at `home` their blocks, and pins them. Blocks.
    pub fn secure(&self, home: Site, uses: &mut Uses) -> Result<()> {
        let _floor = self.patient.then(|| self.scheduler.engines[self.device].room.floor.lock());
        let windows = windows(self.device, home, uses);
        let mut secured = self.place(&windows, uses, Fit::Loose);
        if secured.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            // The task's own blocks may be larger than it needs.
            uses.0.iter_mut().for_each(Use::loosen);
            secured = self.place(&windows, uses, Fit::Exact);
        }
        secured.map_err(|error| {
            uses.0.iter_mut().for_each(Use::loosen);
            match error.kind() {
                ErrorKind::OutOfMemory => error.context(demand(self.scheduler, self.device, &windows)),
                _ => error,
            }
        })
    }

    fn place(&self, windows: &[Window], uses: &mut Uses, fit: Fit) -> Result<()> {
        let (memory, site) = (&self.scheduler.engines[self.device].memory, Site::Device(self.device));
        loop {
            let missing: Vec<_> = windows.iter().filter(|window| !self.pin(window, uses, fit)).collect();
            if missing.is_empty() {
                return Ok(());
            }
            for window @ Window { view, .. } in missing {
                if self.pin(window, uses, fit) {
                    continue;
                }
                let state = view.state.lock();
                let mut ours = state.blocks.iter().filter(|block| block.site == site);
                let first = ours.clone().next().is_none();
                let obstructing =
                    ours.find(|block| meet(&block.range, &window.range)).map(|block| block.range.start);
                drop(state);
                if let Some(start) = obstructing {
                    // It may be the block of another window.
                    uses.0.iter_mut().for_each(Use::loosen);
                    self.clear_away(view, start)?;
                    break;
                }
                // One block serves all parts, and the whole.
                let whole = first && fit == Fit::Loose && memory.is_ample(view.size);
                let range = if whole { 0..view.size } else { window.range.clone() };
                attach(
                    self.scheduler,
                    view,
                    self.device,
                    range.clone(),
                    self.allocate(range.len(), fit, uses)?,
                );
                self.pin(window, uses, fit);
            }
        }
    }

    /// Pins the window's block for each of its uses, if it has one that fits.
    fn pin(&self, window: &Window, uses: &mut Uses, fit: Fit) -> bool {
        let now = self.scheduler.engines[self.device].timeline.now();
        let mut state = window.view.state.lock();
        let kept = state.blocks.iter().any(|block| meet(&block.range, &window.range) && state.is_kept(block));
        let Some(block) = state.block(Site::Device(self.device), &Region::flat(window.range.clone())) else {
            return false;
        };
        if block.leaving || (fit == Fit::Exact && !kept && block.buffer.capacity() > window.bytes()) {
            return false;
        }
        for &position in &window.uses {
            block.pins += u32::from(uses.0[position].grip.pin.replace(self.device as u16).is_none());
        }
        block.used = now;
        true
    }
}
