//! Bringing data to where a task needs it.
//!
//! Each call takes one step, an allocation or a fill. A quick step is done on the spot, and a slow
//! one becomes a [`Chore`]. The task keeps its turn meanwhile, so no writer can intervene, and the
//! cell's `settling` list makes other readers wait instead of repeating the step.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::cell::State;
use super::issue::{Obstacle, Step};
use super::node::Turn;
use super::staged::Staged;
use super::{Cell, Core, Node, Origin, Use};
use crate::backend::{ALIGN, Address, Driver, Route, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, SMALL};
use crate::order::{Lookup, Mode, Site, Source, Ticket, Tickets};
use crate::reactor::{Class, Full, Request};
use crate::threads::BriefGuard;

/// A copy between two sites.
pub(super) struct Transfer {
    /// The device whose lanes carry it.
    pub device: usize,
    pub route: Route,
    pub to: Address,
    pub from: Address,
    /// The host's side is ordinary memory, which has to be staged.
    pub pageable: bool,
    pub waits: Tickets,
}

enum Plan {
    Allocate,
    Zero(Address),
    Copy(Transfer),
}

/// What a finished step changes.
pub(super) enum Change {
    None,
    /// New memory. On the host it is zeroed, unless a copy is about to fill it.
    Attached {
        buffer: Buffer,
        holds_contents: bool,
    },
    Filled(Option<Ticket>),
}

/// A step that would block.
pub(super) struct Chore {
    pub core: Arc<Core>,
    pub cell: Arc<Cell>,
    pub site: Site,
    /// Without one, the step is an allocation.
    transfer: Option<Transfer>,
    blank: Blank,
}

/// What new host memory has to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Blank {
    /// Anything: a copy fills it before anybody sees it.
    Unseen,
    /// Zeros, in place of what its last user left there.
    Cleared,
    /// Zeros, which are the data's contents.
    Contents,
}

/// Takes one step towards a usable copy at `site`. `Ok` means: look again.
pub(super) fn advance(
    origin: Origin<'_>,
    used: &Use,
    site: Site,
    mut state: BriefGuard<'_, State>,
    turn: &mut Turn,
) -> Result<(), Step> {
    let cell = &used.cell;
    if state.settling.is_some() {
        return Err(Obstacle::Settling(Arc::clone(cell)).into());
    }
    let core = cell.core.get();
    let blank = match used.mode {
        Mode::Overwrite => Blank::Cleared,
        _ if state.copies.is_zeros() => Blank::Contents,
        _ => Blank::Unseen,
    };
    // A guard has no flow, so nothing has checked this yet.
    if let Some(core) = core {
        core.check_process().map_err(|error| Step::failed(origin.label, error))?;
    }
    let plan = plan(core, cell, &mut state, site, used.mode);
    state.settling = Some(Vec::new());
    drop(state);

    let chore = |transfer| {
        let core = core.map(Arc::clone).ok_or_else(|| Step::failed(origin.label, unbound()))?;
        Err(Obstacle::Chore(Box::new(Chore { core, cell: Arc::clone(cell), site, transfer, blank })).into())
    };
    let stepped = match (plan, core, site) {
        (Plan::Allocate, ..) => match try_allocate(core, cell, site, blank) {
            Ok(Some(buffer)) => Ok(attached(buffer, cell.bytes, site, blank)),
            Ok(None) => return chore(None),
            Err(error) => Err(Step::failed(origin.label, error)),
        },
        (Plan::Zero(address), Some(core), Site::Device(device)) => {
            let lane =
                Lane { core, origin, device, class: Class::Compute(origin.priority), senior: turn.senior };
            // SAFETY: the buffer is stale, so nobody uses it, and the cell will wait for the ticket.
            lane.run(&Tickets::default(), |driver, stream| unsafe {
                driver.zero(stream, address, cell.bytes)
            })
        }
        (Plan::Copy(transfer), Some(core), _) => match copy(core, origin, &transfer, cell.bytes, turn) {
            Some(stepped) => stepped,
            None => return chore(Some(transfer)),
        },
        _ => Err(Step::failed(origin.label, unbound())),
    };
    let (change, result) = stepped.map_or_else(|step| (Change::None, Err(step)), |change| (change, Ok(())));
    apply(cell, site, change, turn);
    result
}

fn unbound() -> Error {
    Error::invalid("the data belongs to no runtime")
}

fn plan(core: Option<&Arc<Core>>, cell: &Cell, state: &mut State, site: Site, mode: Mode) -> Plan {
    // A small download lands straight in pinned memory, which spares it a thread and a second copy.
    if let (Lookup::Stale(stale, Source::Copy(..)), Site::Host, Some(core)) =
        (state.copies.lookup(site, mode), site, core)
        && stale.is_pageable()
        && cell.bytes <= SMALL
        && let Some(pinned) = core.pinned.try_take(cell.bytes)
    {
        state.copies.attach(site, pinned);
    }
    let Lookup::Stale(stale, source) = state.copies.lookup(site, mode) else { return Plan::Allocate };
    let Source::Copy(from, valid, filled) = source else {
        return if site == Site::Host { Plan::Allocate } else { Plan::Zero(stale.address()) };
    };
    let (device, route) = match (from, site, core) {
        (Site::Device(from), Site::Device(to), Some(core)) => {
            (to, Route::From(core.engines[from].driver.context()))
        }
        (Site::Device(from), ..) => (from, Route::Down),
        (_, Site::Device(to), _) => (to, Route::Up),
        (Site::Host, Site::Host, _) => return Plan::Allocate,
    };
    Plan::Copy(Transfer {
        device,
        route,
        to: stale.address(),
        from: valid.address(),
        pageable: stale.is_pageable() || valid.is_pageable(),
        waits: state.history.written().into_iter().chain(filled).collect(),
    })
}

/// Memory that can be had without blocking.
fn try_allocate(core: Option<&Arc<Core>>, cell: &Cell, site: Site, blank: Blank) -> Result<Option<Buffer>> {
    let bytes = cell.bytes;
    match (core, site) {
        (Some(core), Site::Device(device)) => Ok(core.engines[device].memory.try_take(bytes)),
        (Some(core), Site::Host) if cell.pinned => {
            Ok((bytes <= SMALL || blank == Blank::Unseen).then(|| core.pinned.try_take(bytes)).flatten())
        }
        (core, _) => {
            let pinned = core.filter(|_| bytes <= SMALL).and_then(|core| core.pinned.try_take(bytes));
            pinned.map_or_else(|| Buffer::zeroed(bytes), Ok).map(Some)
        }
    }
}

/// Device memory, or on the host pinned memory. When it is short, this waits for what work in flight
/// will give back. Blocks.
pub(super) fn allocate(core: &Core, site: Site, bytes: usize) -> Result<Buffer> {
    let engine = match site {
        Site::Device(device) => Some(&core.engines[device]),
        Site::Host => None,
    };
    let take = || engine.map_or_else(|| core.pinned.take(bytes), |engine| engine.memory.take(bytes));
    let is_short = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
    let mut taken = take();
    if taken.as_ref().is_err_and(is_short) {
        core.timelines.drain();
        core.cleaner.flush();
        taken = take();
    }
    if taken.as_ref().is_err_and(is_short) {
        engine.map_or_else(|| core.pinned.trim(), |engine| engine.memory.trim());
        taken = engine.map_or_else(take, |engine| engine.memory.take_exact(bytes));
    }
    let Some(engine) = engine else { return taken };
    taken.map_err(|error| {
        let (device, error) = (engine.driver.device(), engine.timeline.escalate(error));
        if !is_short(&error) {
            return error;
        }
        let total = device.memory;
        error.context(format!(
            "{bytes} bytes do not fit on {device}, which has {total} in all; drop data or use less"
        ))
    })
}

/// Where the data will lie on `device`, for which it gets memory if it has none. It needs no turn, as it
/// changes no contents. Blocks.
pub(super) fn reserve(core: &Arc<Core>, cell: &Cell, device: usize) -> Result<Address> {
    let site = Site::Device(device);
    loop {
        let mut state = cell.state.lock();
        if !Arc::ptr_eq(cell.core.get_or_init(|| Arc::clone(core)), core) {
            return Err(state.foreign(cell));
        }
        match state.copies.buffer_at(site) {
            _ if cell.bytes == 0 => return Ok(ALIGN as Address),
            Some(buffer) => return Ok(buffer.address()),
            None if state.settling.is_some() => {
                drop(state);
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            None => {
                state.settling = Some(Vec::new());
                drop(state);
                let (allocated, mut turn) = (allocate(core, site, cell.bytes), Turn::default());
                let error = allocated.as_ref().err().cloned();
                apply(
                    cell,
                    site,
                    allocated
                        .map_or(Change::None, |buffer| Change::Attached { buffer, holds_contents: false }),
                    &mut turn,
                );
                turn.finish();
                error.map_or(Ok(()), Err)?;
            }
        }
    }
}

fn attached(buffer: Buffer, bytes: usize, site: Site, blank: Blank) -> Change {
    if site == Site::Host && blank != Blank::Unseen && !buffer.is_pageable() {
        // SAFETY: the block is ours alone, and holds at least `bytes`.
        unsafe { (buffer.address() as *mut u8).write_bytes(0, bytes) };
    }
    Change::Attached { buffer, holds_contents: site == Site::Host && blank == Blank::Contents }
}

/// Issues the copy, unless that would block.
fn copy(
    core: &Arc<Core>,
    origin: Origin<'_>,
    transfer: &Transfer,
    bytes: usize,
    turn: &Turn,
) -> Option<Result<Change, Step>> {
    let &Transfer { device, route, to, from, .. } = transfer;
    let staging = match route {
        _ if !transfer.pageable => None,
        Route::Up if bytes <= SMALL => Some(core.pinned.try_take(bytes)?),
        _ => return None,
    };
    if let Some(staging) = &staging {
        // SAFETY: the block is ours alone, and no writer has its turn on the source.
        unsafe { (staging.address() as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes) };
    }
    let from = staging.as_ref().map_or(from, Buffer::address);
    let class = match route {
        // The driver runs small copies on the compute queues anyway, next to what needs them.
        _ if bytes <= SMALL => Class::Compute(origin.priority),
        Route::Down => Class::Download,
        Route::Up => Class::Upload,
        Route::Local | Route::From(_) => Class::Peer,
    };
    let lane = Lane { core, origin, device, class, senior: turn.senior };
    // SAFETY: the target is stale, so nobody uses it, and the cell will wait for the ticket.
    let stepped =
        lane.run(&transfer.waits, |driver, stream| unsafe { driver.copy(stream, route, to, from, bytes) });
    if let Ok(Change::Filled(ticket)) = stepped {
        count(core, transfer, bytes);
        if let Some(staging) = staging {
            core.retire(Tickets::from_iter(ticket), staging, true);
        }
    }
    Some(stepped)
}

pub(super) fn count(core: &Core, transfer: &Transfer, bytes: usize) {
    let counters = &core.engines[transfer.device].counters;
    match transfer.route {
        Route::Up => counters.uploaded.fetch_add(bytes as u64, Ordering::Relaxed),
        Route::Down => counters.downloaded.fetch_add(bytes as u64, Ordering::Relaxed),
        Route::Local | Route::From(_) => 0,
    };
}

/// Where a fill is issued.
struct Lane<'a> {
    core: &'a Core,
    origin: Origin<'a>,
    device: usize,
    class: Class,
    senior: bool,
}

impl Lane<'_> {
    fn run(
        &self,
        waits: &Tickets,
        work: impl FnOnce(&dyn Driver, Stream) -> Result<()>,
    ) -> Result<Change, Step> {
        let request = Request { class: self.class, waits, home: None, label: None, senior: self.senior };
        match enqueue(self.core, self.device, &request, work) {
            Ok(Ok(ticket)) => Ok(Change::Filled(Some(ticket))),
            Ok(Err(Full(lane))) => {
                Err(Obstacle::Lane(Arc::clone(&self.core.engines[self.device]), lane).into())
            }
            Err(error) => Err(Step::failed(self.origin.label, error)),
        }
    }
}

/// Puts one driver call on a lane, if there is room.
pub(super) fn enqueue(
    core: &Core,
    device: usize,
    request: &Request<'_>,
    work: impl FnOnce(&dyn Driver, Stream) -> Result<()>,
) -> Result<Result<Ticket, Full>> {
    let engine = &core.engines[device];
    core.timelines.health(device, request.waits)?;
    let mut claim = match engine.timeline.claim(request) {
        Ok(claim) => claim,
        Err(full) => return Ok(Err(full)),
    };
    let issued =
        claim.begin(&core.timelines, request.waits).and_then(|()| work(&*engine.driver, claim.stream()));
    issued.map(|()| Ok(claim.commit(None))).map_err(|error| engine.timeline.escalate(error))
}

/// Ends a step, and lets the tasks that waited for it look again.
fn apply(cell: &Cell, site: Site, change: Change, turn: &mut Turn) {
    let mut state = cell.state.lock();
    match change {
        Change::None => {}
        Change::Attached { buffer, holds_contents } => {
            state.copies.attach(site, buffer);
            if holds_contents {
                state.copies.filled(site, None);
            }
        }
        Change::Filled(ticket) => {
            state.copies.filled(site, ticket);
            state.history.record(Mode::Read, ticket);
        }
    }
    turn.ready.extend(state.settling.take().into_iter().flatten());
}

impl Chore {
    /// Takes the step on another thread, and then runs `node` again.
    pub fn start(mut self: Box<Self>, node: Arc<Node>) {
        if let Some(transfer) = self.transfer.take() {
            return Staged::start(*self, transfer, node);
        }
        Arc::clone(&self.core).workers.run(move || {
            let (bytes, site) = (self.cell.bytes, self.site);
            self.finish(
                allocate(&self.core, site, bytes).map(|buffer| attached(buffer, bytes, site, self.blank)),
                node,
            );
        });
    }

    pub fn finish(&self, result: Result<Change>, node: Arc<Node>) {
        let (change, error) =
            result.map_or_else(|error| (Change::None, Some(error)), |change| (change, None));
        let mut turn = Turn::default();
        node.resume(error, &mut turn);
        apply(&self.cell, self.site, change, &mut turn);
        turn.finish();
    }
}
