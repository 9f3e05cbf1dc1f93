//! The common launch: the code is loaded, the data is on the device, and nothing is in the way.
//!
//! The driver's launch pushes this code out of the processor's caches every time, so it is kept short.
//! Whatever is unusual gives its turns back and takes the general way, which also reports errors.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::array::{Block, Piece, State};
use super::engine::Engine;
use super::gather::Needs;
use super::turns::{Effect, Grip};
use super::wave::Turn;
use super::{Cell, Core, FlowState, Origin, Use, room};
use crate::backend::{ALIGN, Address, Launch};
use crate::code::Grid;
use crate::kernel::call::Call;
use crate::order::{Mode, Share, Site, Ticket};
use crate::reactor::{Class, Request};

type Argument<'a> = Use<&'a Arc<Cell>>;

/// One try at a launch.
struct Express<'a> {
    core: &'a Arc<Core>,
    device: usize,
    now: u64,
    /// The arguments that it has not entered yet.
    left: usize,
    /// Whether it reads any frozen data without a turn.
    untracked: bool,
    needs: &'a mut Needs,
}

/// Issues the call, or else changes nothing.
pub(crate) fn launch(
    flow: &FlowState,
    origin: &Origin<'_>,
    call: &mut Call<'_>,
    grid: &Grid,
) -> Option<Ticket> {
    let (core, device) = (&flow.core, origin.spot.device);
    let engine = core.engines.get(origin.spot.engine)?;
    let loaded = engine.library.get(call.kernel)?.as_ref().ok()?;
    let usual = core.is_open()
        && !flow.cancelled.load(Ordering::Acquire)
        && flow.gate.get().is_none()
        && core.admission.has_room()
        && engine.timeline.health().is_ok()
        && loaded.symbols.is_empty()
        && (!origin.spot.on_host && origin.spot.data.is_none())
        && call.extra.is_empty()
        && call.check.is_none()
        && core.tracer.is_none();
    let geometry = grid.plain(loaded.max_threads, loaded.max_shared_memory).filter(|_| usual)?;

    let (uses, words) = (&mut call.arguments[..], &mut call.words[..]);
    let own = if origin.spot.engine == device { engine } else { &core.engines[device] };
    let (now, needs) = (own.timeline.now(), &mut Needs::default());
    let mut express = Express { core, device, now, left: uses.len(), untracked: false, needs };
    let (taken, mut turn) = (express.enter_all(uses, words), Turn::default());
    let launch = Launch { code: loaded.code, geometry, words, offsets: &call.kernel.0.offsets };
    let ticket = if taken == uses.len() { express.issue(engine, origin, uses, &launch, grid) } else { None };
    match ticket {
        Some(ticket) => leave_all(flow, uses, device, ticket, &mut turn),
        None => withdraw(&mut uses[..taken], &mut turn),
    }
    turn.finish();
    ticket
}

// Behind so many early returns the compiler takes code for cold, so inlining is forced, and loops are plain.
impl Express<'_> {
    /// Returns how many turns it got. They are only tried, never waited for, so any order will do.
    #[inline(always)]
    fn enter_all(&mut self, uses: &mut [Argument<'_>], words: &mut [u64]) -> usize {
        for (taken, used) in uses.iter_mut().enumerate() {
            let Some(address) = self.enter_plain(used).or_else(|| self.enter(used)) else { return taken };
            if let Some(word) = words.get_mut(used.slot as usize) {
                *word = address;
            }
        }
        uses.len()
    }

    #[inline(always)]
    fn issue(
        &self,
        engine: &Engine,
        origin: &Origin<'_>,
        uses: &[Argument<'_>],
        launch: &Launch<'_>,
        grid: &Grid,
    ) -> Option<Ticket> {
        let (timelines, Needs { waits, home, .. }) = (&self.core.timelines, &*self.needs);
        timelines.others_health(origin.spot.engine, waits).ok()?;
        let class = Class::Compute(origin.priority);
        let request = Request { class, waits, home: *home, label: Some(origin.label), senior: false };
        let claim = match grid.is_brief() && timelines.are_complete(waits) {
            true => engine.timeline.claim_brief(&request),
            false => engine.timeline.claim(&request),
        };
        let stays = |used: &Argument<'_>| {
            !used.untracked || self.published(used) == launch.words.get(used.slot as usize).copied()
        };
        let claim = claim.ok().filter(|_| !self.untracked || uses.iter().all(stays))?;
        // SAFETY: the declaration was checked against the code, and its author vouches for the rest.
        // `waits` has every conflicting use, later ones will wait for the ticket, and memory is freed
        // only after it.
        unsafe { claim.launch(timelines, waits, launch, origin.label) }.ok()
    }

    /// As [`enter`](Self::enter), for a whole array in one piece whose contents are on the device.
    #[inline(always)]
    fn enter_plain(&mut self, used: &mut Argument<'_>) -> Option<Address> {
        // The block of an empty array can have no address.
        let (array, mode) = (used.cell.as_array().filter(|array| array.size > 0)?, used.mode);
        let ours = Arc::ptr_eq(array.core.get()?, self.core);
        (ours && used.at.is_none() && mode != Mode::Locate && !array.frozen.is_set()).then_some(())?;
        let (State { pieces, blocks, .. }, site) = (&mut *array.state.lock(), Site::Device(self.device));
        // Freezing takes the lock.
        let piece = pieces.whole().filter(|_| !array.frozen.is_set())?;
        let filled = piece.copies.valid_at(site)?;
        (piece.promised && is_free(piece, mode)).then_some(())?;
        for block in blocks.as_mut_slice() {
            if block.serves(site, &(0..array.size)) {
                self.take(piece, mode, filled);
                self.left -= 1;
                return Some(self.pin(used, block, 0));
            }
        }
        None
    }

    /// Takes the turn on one piece of data and returns its address, if it is free and ready.
    #[inline(never)]
    fn enter(&mut self, used: &mut Argument<'_>) -> Option<Address> {
        let (cell, mode) = (used.cell, used.mode);
        (cell.at.is_none() && used.at.is_none() && mode != Mode::Locate).then_some(())?;
        match cell.core.get() {
            Some(owner) => Arc::ptr_eq(owner, self.core).then_some(())?,
            None => self.provide(used)?,
        }
        self.left -= 1;
        if cell.frozen.is_set()
            && let Some(address) = self.enter_frozen(used)
        {
            return Some(address);
        }
        let state = &mut *cell.state.lock();
        if (mode.writes() && cell.frozen.is_set()) || cell.bytes == 0 {
            return self.enter_empty(used, state);
        }
        let (site, extent) = (Site::Device(self.device), cell.region.extent());
        let at = state.blocks.iter().position(|block| block.serves(site, &extent))?;
        state.cut(&cell.region);
        let within = state.pieces.within(&cell.region);
        within.clone().all(|index| self.is_ready(&state.pieces[index], mode)).then_some(())?;
        for index in within {
            let piece = &mut state.pieces[index];
            self.take(piece, mode, piece.copies.valid_at(site).flatten());
        }
        Some(self.pin(used, &mut state.blocks[at], cell.region.start))
    }

    fn is_ready(&self, piece: &Piece, mode: Mode) -> bool {
        let valid = mode == Mode::Overwrite || piece.copies.valid_at(Site::Device(self.device)).is_some();
        // Only the last argument may get its first contents here, as nothing is refused after it.
        valid && (piece.promised || self.left == 0) && is_free(piece, mode)
    }

    #[inline(always)]
    fn pin(&self, used: &mut Argument<'_>, block: &mut Block, offset: usize) -> Address {
        (block.pins, block.used) = (block.pins + 1, self.now);
        used.grip = Grip { pin: Some(self.device as u16), claims: used.mode.writes() };
        block.address(offset)
    }

    /// `filled` is the copy that brought the piece to the device.
    #[inline(always)]
    fn take(&mut self, piece: &mut Piece, mode: Mode, filled: Option<Ticket>) {
        piece.queue.try_enter(mode.share(self.device));
        piece.claims += u32::from(mode.writes());
        piece.promised = true;
        self.needs.waits.extend(filled);
        self.needs.follow(&piece.history, mode);
    }

    /// Gives new data that the launch overwrites its memory. Nothing can refuse the launch any more.
    #[inline(never)]
    fn provide(&self, used: &Argument<'_>) -> Option<()> {
        let cell = used.cell;
        (self.left == 1
            && used.mode == Mode::Overwrite
            && cell.bytes == cell.size
            && cell.size > 0
            && !cell.frozen.is_set())
        .then_some(())?;
        let buffer = self.core.engines[self.device].memory.try_take(cell.size)?;
        Arc::ptr_eq(cell.core.get_or_init(|| Arc::clone(self.core)), self.core).then_some(())?;
        room::attach(self.core, cell, self.device, 0..cell.size, buffer);
        Some(())
    }

    #[cold]
    fn enter_empty(&mut self, used: &mut Argument<'_>, state: &mut State) -> Option<Address> {
        let piece =
            state.pieces.whole().filter(|piece| piece.mark.is_none() && !used.cell.frozen.is_set())?;
        piece.queue.admits(used.mode.share(self.device)).then(|| self.take(piece, used.mode, None))?;
        used.grip.claims = used.mode.writes();
        Some(ALIGN as Address)
    }

    #[inline(never)]
    fn enter_frozen(&mut self, used: &mut Argument<'_>) -> Option<Address> {
        (used.mode == Mode::Read).then_some(())?;
        let address = self
            .published(used)
            .or_else(|| used.cell.publish(self.core, self.device).and(self.published(used)))?;
        (used.untracked, self.untracked) = (true, true);
        Some(address)
    }

    fn published(&self, used: &Argument<'_>) -> Option<Address> {
        used.cell.frozen.address(self.device).map(|address| address + used.cell.region.start as Address)
    }
}

#[inline(always)]
fn is_free(piece: &Piece, mode: Mode) -> bool {
    // The one to share with could be another argument of this call, which only the general way refuses.
    let share = if mode.writes() { Share::Nobody } else { Share::Readers };
    piece.mark.is_none() && !piece.filling && piece.queue.admits(share)
}

#[inline(always)]
fn leave_all(flow: &FlowState, uses: &mut [Argument<'_>], device: usize, ticket: Ticket, turn: &mut Turn) {
    for used in uses {
        if !used.untracked {
            leave(used, device, ticket, turn);
        }
    }
    flow.scope.note_ticket(ticket);
}

#[inline(always)]
fn leave(used: &mut Argument<'_>, device: usize, ticket: Ticket, turn: &mut Turn) {
    let (site, mode) = (Site::Device(device), used.mode);
    let mut state = used.cell.state.lock();
    let Some(piece) = state.pieces.whole() else {
        drop(state);
        return release(used, Effect::Ran(site, Some(ticket)), turn);
    };
    piece.history.record(mode, Some(ticket));
    if mode.writes() {
        piece.claims -= 1;
        piece.copies.written(Some(site));
    }
    piece.queue.leave(|node| turn.unblock(node));
    // An array in one piece is used whole, so it has one block here.
    if let Some(block) = state.blocks.iter_mut().find(|block| block.site == site && used.grip.pin.is_some()) {
        block.pins -= 1;
    }
}

#[inline(never)]
fn release(used: &mut Argument<'_>, effect: Effect<'_>, turn: &mut Turn) {
    used.release(effect, turn);
}

#[cold]
fn withdraw(uses: &mut [Argument<'_>], turn: &mut Turn) {
    for used in uses {
        if !std::mem::take(&mut used.untracked) {
            release(used, Effect::Withdrawn, turn);
        }
    }
}
