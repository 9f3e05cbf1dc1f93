//! Filling a stale copy.
//!
//! Each call fills one rectangle of pieces. A quick copy is issued on the spot, and a slow one is
//! staged. The pieces count as `filling` meanwhile, which makes writers and other fills wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::array::{Piece, State};
use super::gather::no_contents;
use super::issue::{Obstacle, Step};
use super::wave::ReadyList;
use super::{ArrayView, Origin, Scheduler};
use crate::backend::{Address, Driver, Route, Rows, Stream};
use crate::error::Result;
use crate::memory::SMALL;
use crate::order::{Mode, Region, Site, Source, Ticket, Tickets, covers};
use crate::reactor::{Class, Full, LaneRequest};
use crate::threads::SpinGuard;

/// A fill that has begun, and has to be ended.
pub(super) struct Fill {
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
    pub waits: Tickets,
}

/// Why a fill has not been issued.
pub(super) enum Later {
    /// It has been ended, as this lane of a device is full.
    Lane(usize, usize),
    Staged(Box<Fill>),
}

impl State {
    /// Lets the tasks that waited for a step look again.
    pub(super) fn end_step(&mut self, turn: &mut ReadyList) {
        self.steps -= 1;
        turn.ready.append(&mut self.waiting);
    }
}

/// Fills the stale piece `first` of `cell`, and like ones next to it. `Ok` means: look again.
pub(super) fn advance(
    origin: Origin<'_>,
    view: &Arc<ArrayView>,
    site: Site,
    first: usize,
    mut state: SpinGuard<'_, State>,
    turn: &mut ReadyList,
) -> Result<(), Step> {
    if state.pieces[first].filling {
        return Err(Obstacle::Settling(Arc::clone(view)).into());
    }
    let fill = Fill::begin(view, &mut state, site, first, &view.region, |_| true);
    drop(state);
    match fill.and_then(|fill| fill.issue(Class::Compute(origin.priority), turn)) {
        Ok(None) => Ok(()),
        Ok(Some(Later::Lane(device, lane))) => {
            let engine = view.scheduler.get().map(|scheduler| Arc::clone(&scheduler.engines[device]));
            engine.map_or(Ok(()), |engine| Err(Obstacle::Lane(engine, lane).into()))
        }
        Ok(Some(Later::Staged(fill))) => Err(Obstacle::Staged(fill).into()),
        Err(error) => Err(Step::failed(origin.label, error)),
    }
}

impl Fill {
    /// Plans the fill of piece `first`, and of `wanted` ones within `bounds` that can go along. The site
    /// has a block that holds all of `bounds`.
    pub fn begin(
        view: &Arc<ArrayView>,
        state: &mut State,
        site: Site,
        first: usize,
        bounds: &Region,
        wanted: impl Fn(&Piece) -> bool,
    ) -> Result<Self> {
        let missing = || no_contents(view);
        let (scheduler, source) =
            view.scheduler.get().zip(state.pieces[first].copies.source()).ok_or_else(missing)?;
        let (mut origin, corner) = (None, state.pieces.region(first, first));
        if let Source::Copy(from) = source {
            let block = state.block(from, &corner).ok_or_else(missing)?;
            origin =
                Some((from, block.range.clone(), block.address(corner.start), block.buffer.is_pageable()));
        }
        let region = state.pieces.grow(first, |index| {
            let (piece, region) = (&state.pieces[index], state.pieces.region(index, index));
            (!piece.filling && piece.copies.valid_at(site).is_none() && piece.copies.source() == Some(source))
                && (wanted(piece) && region.overlaps(bounds))
                && origin.as_ref().is_none_or(|(_, range, ..)| covers(range, &region.extent()))
        });

        let whole = state.pieces.whole().is_some();
        let target = state.block(site, &region).ok_or_else(missing)?;
        // A small download lands straight in pinned memory, which spares it a thread and a second copy.
        if whole
            && target.buffer.is_pageable()
            && view.size <= SMALL
            && let Some(pinned) = scheduler.pinned.try_take(view.size)
        {
            target.buffer = pinned;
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

        let mut waits = Tickets::default();
        for index in state.pieces.within(&region) {
            let piece = &mut state.pieces[index];
            piece.history.hazards(Mode::Read, &mut waits);
            waits.extend(origin.as_ref().and_then(|&(from, ..)| piece.copies.valid_at(from)).flatten());
            piece.filling = true;
        }
        state.steps += 1;
        Ok(Self {
            scheduler: Arc::clone(scheduler),
            view: Arc::clone(view),
            region,
            site,
            source,
            device,
            to,
            pageable: pageable || origin.as_ref().is_some_and(|&(.., pageable)| pageable),
            from: origin.map(|(_, _, address, _)| (route, address)),
            waits,
        })
    }

    /// Issues the fill and ends it, unless that would block. Zeros and small copies go on a lane of `small`.
    pub fn issue(self, small: Class, turn: &mut ReadyList) -> Result<Option<Later>> {
        let (scheduler, bytes) = (&self.scheduler, self.region.bytes());
        let (mut from, mut rows, mut staging) = (self.from, self.region.as_rows(), None);
        if self.pageable {
            let small = from.as_mut().filter(|(route, _)| *route == Route::Up && bytes <= SMALL);
            let Some(((_, address), buffer)) =
                small.and_then(|from| Some((from, scheduler.pinned.try_take(bytes)?)))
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
            class,
            waits: &self.waits,
            home: None,
            label: None,
            on_dispatcher: turn.on_dispatcher,
        };
        // SAFETY: the target is stale, so nobody uses it, and its pieces will wait for the ticket.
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
        self.end(ticket.map(Some), turn);
        Ok(issued?.err().map(|Full(lane)| Later::Lane(self.device, lane)))
    }

    /// Ends the fill. If it has been `done`, that is from the ticket on, or else now.
    pub fn end(&self, done: Option<Option<Ticket>>, turn: &mut ReadyList) {
        if done.is_some() {
            self.count();
        }
        let mut state = self.view.state.lock();
        for index in state.pieces.within(&self.region) {
            let piece = &mut state.pieces[index];
            piece.filling = false;
            if let Some(ticket) = done {
                piece.copies.filled(self.site, ticket);
                piece.history.record(Mode::Read, ticket);
            }
        }
        state.end_step(turn);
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
    scheduler.timelines.health(device, request.waits)?;
    let mut claim = match engine.timeline.claim(request) {
        Ok(claim) => claim,
        Err(full) => return Ok(Err(full)),
    };
    let issued =
        claim.begin(&scheduler.timelines, request.waits).and_then(|()| work(&*engine.driver, claim.stream()));
    let kind = match route {
        None => "zero",
        Some(Route::Up) => "upload",
        Some(Route::Down) => "download",
        Some(Route::Local | Route::From(_)) => "peer copy",
    };
    issued
        .map(|()| Ok(claim.commit_copy((kind, rows.width * rows.count))))
        .map_err(|error| engine.timeline.escalate(error))
}
