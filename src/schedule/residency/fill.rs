//! Filling a stale copy.
//!
//! A quick copy is issued on the spot, and a slow one is staged. The region counts as `filling` meanwhile, which
//! makes writers and other fills wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::{Address, Driver, Route, Rows, Stream};
use crate::error::Result;
use crate::memory::{Buffer, INLINE, SMALL};
use crate::order::{Mode, Needs, Region, Site, Source, Ticket, Tickets};
use crate::reactor::{Class, Cost, Full, LaneRequest};
use crate::schedule::array::{ArrayView, State};
use crate::schedule::engine::{Engine, Scheduler};
use crate::schedule::wait::ReadyList;

/// A fill that has begun, and has to be ended.
pub(crate) struct Fill {
    pub scheduler: Arc<Scheduler>,
    pub view: Arc<ArrayView>,
    pub region: Region,
    site: Site,
    source: Source,
    /// The device whose lanes carry it.
    pub device: usize,
    pub to: Address,
    /// Absent for zeros.
    pub from: Option<(Route, Address)>,
    /// The host's side is ordinary memory, which has to be staged.
    pageable: bool,
    pub needs: Needs,
    /// The host's stale memory, which is freed once the array's lock has been released.
    replaced: Option<Buffer>,
}

/// Why a fill has not been issued.
pub(super) enum Later {
    /// It has been ended, as the engine has no room for it.
    Lane(Arc<Engine>, Full),
    Staged(Box<Fill>),
}

impl Fill {
    /// Plans the fill of some of `stale`, which is one piece, and which one block of the site has all of.
    pub(super) fn begin(
        view: &Arc<ArrayView>,
        state: &mut State,
        site: Site,
        stale: &Region,
    ) -> Result<Self> {
        let missing = || view.no_contents();
        let source =
            state.contents.overlapping(stale, |_| true).next().and_then(|(_, contents)| contents.source());
        let (scheduler, source) = view.owner().zip(source).ok_or_else(missing)?;
        let (mut region, mut origin, mut replaced) = (*stale, None, None);
        if let Source::Copy(from) = source {
            // The source can lie in several blocks.
            let block = state.blocks.covering(from, &(stale.start..stale.start + 1)).ok_or_else(missing)?;
            region =
                stale.split(&Region::flat(block.range.clone())).0.into_iter().next().ok_or_else(missing)?;
            origin = Some((from, block.address(region.start), block.buffer.is_pageable()));
        }

        let target = state.blocks.covering(site, &region.extent()).ok_or_else(missing)?;
        // A download lands straight in a pinned block that is at hand, which spares it threads and a second copy.
        // Adopted memory stays, as the contents have to go back there.
        if region.bytes() == view.size
            && target.buffer.is_pageable()
            && !target.buffer.is_borrowed()
            && let Some(pinned) = scheduler.pinned.try_borrow(view.size)
        {
            replaced = Some(std::mem::replace(&mut target.buffer, pinned));
        }
        let (to, pageable) = (target.address(region.start), target.buffer.is_pageable());
        let (device, route) = match (origin.as_ref().map(|&(from, ..)| from), site) {
            (Some(Site::Device(from)), Site::Device(to)) => {
                (to, Route::From(scheduler.engines[from].driver.context()))
            }
            (Some(Site::Device(from)), Site::Host) => (from, Route::Down),
            (_, Site::Device(to)) => (to, Route::Up),
            (_, Site::Host) => return Err(missing()),
        };

        let (mut needs, is_complete) = (Needs::default(), |ticket| scheduler.timelines.is_complete(ticket));
        state.history.hazards(&region, Mode::Read, origin.map(|(from, ..)| from), &is_complete, &mut needs);
        state.history.edit(&region, |activity| activity.filling += 1);
        Ok(Self {
            scheduler: Arc::clone(scheduler),
            view: Arc::clone(view),
            region,
            site,
            source,
            device,
            to,
            pageable: pageable || origin.as_ref().is_some_and(|&(.., pageable)| pageable),
            from: origin.map(|(_, address, _)| (route, address)),
            needs,
            replaced,
        })
    }

    /// Issues the fill and ends it, unless that would block. Zeros and small copies go on a lane of `small`.
    /// Its ticket is added to `waits`.
    pub(super) fn issue(
        mut self,
        (small, urgent): (Class, bool),
        waits: &mut Tickets,
        ready: &mut ReadyList,
    ) -> Result<Option<Later>> {
        if let Some(replaced) = self.replaced.take_if(|buffer| buffer.capacity() > INLINE) {
            self.scheduler.cleaner.run(|| drop(replaced));
        }
        let (scheduler, bytes) = (&self.scheduler, self.region.bytes());
        let (mut from, mut rows, mut staging) = (self.from, self.region.as_rows(), None);
        if self.pageable {
            let small = from.as_mut().filter(|(route, _)| *route == Route::Up && bytes <= INLINE);
            let Some(((_, address), buffer)) =
                small.and_then(|from| Some((from, scheduler.pinned.try_borrow(bytes)?)))
            else {
                return Ok(Some(Later::Staged(Box::new(self))));
            };
            // SAFETY: the block is ours alone, and no writer has its turn on the source.
            unsafe { Rows { to_pitch: rows.width, ..rows }.copy(buffer.address(), *address) };
            (*address, rows.from_pitch, staging) = (buffer.address(), rows.width, Some(buffer));
        }
        let class = match from {
            // The driver runs small copies on the compute queues anyway, next to what needs them.
            Some((Route::Down, _)) if bytes > SMALL => Class::Download,
            Some((Route::Up, _)) if bytes > SMALL => Class::Upload,
            Some(_) if bytes > SMALL => Class::Peer,
            _ => small,
        };
        let request = LaneRequest {
            timelines: &scheduler.timelines,
            class,
            needs: &self.needs,
            label: None,
            cost: Cost::of_copy(if from.is_some() { bytes } else { bytes / 16 }),
            tiny: false,
            urgent,
            first_in_line: ready.first_in_line,
        };
        // SAFETY: the target is stale, so nobody uses it, and its users will wait for the ticket.
        let issued = enqueue(
            scheduler,
            self.device,
            &request,
            (from.map(|(route, _)| route), rows),
            |driver, stream| unsafe {
                match from {
                    Some((route, from)) => driver.copy(stream, route, self.to, from, rows),
                    None => driver.zero(stream, self.to, rows),
                }
            },
        );
        let ticket = issued.as_ref().ok().and_then(|issued| issued.as_ref().ok()).copied();
        if let Some(staging) = staging {
            scheduler.retire(Tickets::from_iter(ticket), staging, true);
        }
        waits.extend(ticket);
        self.end(ticket.map(Some), ready);
        Ok(issued?.err().map(|full| Later::Lane(Arc::clone(&scheduler.engines[self.device]), full)))
    }

    /// Ends the fill. If it has been `done`, that is from the ticket on, or else now.
    pub(super) fn end(&self, done: Option<Option<Ticket>>, ready: &mut ReadyList) {
        if done.is_some() {
            self.count();
        }
        let mut state = self.view.state.lock();
        state.history.edit(&self.region, |activity| {
            activity.filling -= 1;
            done.flatten().into_iter().for_each(|ticket| activity.record_fill(self.site, ticket));
        });
        state.contents.update(&self.region, |_| done.is_some(), |contents| contents.filled(self.site));
        state.settled(ready);
    }

    fn count(&self) {
        let counters = |device: usize| &self.scheduler.engines[device].counters;
        let add = |counter: &AtomicU64| _ = counter.fetch_add(self.region.bytes() as u64, Ordering::Relaxed);
        match (self.source, self.site) {
            (Source::Copy(Site::Device(from)), Site::Device(to)) => {
                add(&counters(from).sent);
                add(&counters(to).received);
            }
            (Source::Copy(Site::Device(from)), Site::Host) => add(&counters(from).downloaded),
            (Source::Copy(Site::Host), _) => add(&counters(self.device).uploaded),
            (Source::Zeros, _) => {}
        }
    }
}

/// Puts one copy or zeroing on a lane, if there is room.
pub(super) fn enqueue(
    scheduler: &Scheduler,
    device: usize,
    request: &LaneRequest<'_>,
    (route, rows): (Option<Route>, Rows),
    work: impl FnOnce(&dyn Driver, Stream) -> Result<()>,
) -> Result<Result<Ticket, Full>> {
    let engine = &scheduler.engines[device];
    engine.timeline.health().and_then(|()| scheduler.timelines.ready(&request.needs.waits))?;
    let mut lane = match engine.timeline.claim(request) {
        Ok(lane) => lane,
        Err(full) => return Ok(Err(full)),
    };
    let issued = lane
        .begin(&scheduler.timelines, &request.needs.waits)
        .and_then(|()| work(&*engine.driver, lane.stream()));
    let kind = match route {
        None => "zero",
        Some(Route::Up) => "upload",
        Some(Route::Down) => "download",
        Some(Route::Local | Route::From(_)) => "peer copy",
    };
    issued
        .map(|()| Ok(lane.commit_copy((kind, rows.width * rows.count))))
        .map_err(|error| engine.timeline.escalate(error))
}
