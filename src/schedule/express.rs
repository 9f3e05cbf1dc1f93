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
use super::wave::ReadyList;
use super::{ArrayView, FlowState, Origin, Scheduler, Use, room};
use crate::backend::{ALIGN, Address, Launch};
use crate::code::Grid;
use crate::kernel::call::Call;
use crate::order::{Mode, Share, Site, Ticket};
use crate::reactor::{Class, LaneRequest};

type Argument<'a> = Use<&'a Arc<ArrayView>>;

/// One try at a launch.
struct Express<'a> {
    scheduler: &'a Arc<Scheduler>,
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
    let (scheduler, device) = (&flow.scheduler, origin.target.device);
    let engine = scheduler.engines.get(origin.target.engine)?;
    let loaded = engine.library.get(call.kernel)?.as_ref().ok()?;
    let usual = scheduler.is_open()
        && !flow.cancelled.load(Ordering::Acquire)
        && flow.gate.get().is_none()
        && scheduler.admission.has_room()
        && engine.timeline.health().is_ok()
        && loaded.symbols.is_empty()
        && (!origin.target.on_host && origin.target.data.is_none())
        && call.extra.is_empty()
        && call.check.is_none()
        && scheduler.tracer.is_none();
    let geometry = grid.plain(loaded.max_threads, loaded.max_shared_memory).filter(|_| usual)?;

    let (uses, words) = (&mut call.arguments[..], &mut call.words[..]);
    let own = if origin.target.engine == device { engine } else { &scheduler.engines[device] };
    let (now, needs) = (own.timeline.now(), &mut Needs::default());
    let mut express = Express { scheduler, device, now, left: uses.len(), untracked: false, needs };
    let (taken, mut turn) = (express.enter_all(uses, words), ReadyList::default());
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
        let (timelines, Needs { waits, home, .. }) = (&self.scheduler.timelines, &*self.needs);
        timelines.others_health(origin.target.engine, waits).ok()?;
        let class = Class::Compute(origin.priority);
        let request =
            LaneRequest { class, waits, home: *home, label: Some(origin.label), on_dispatcher: false };
        let claim = match grid.is_tiny() && timelines.are_complete(waits) {
            true => engine.timeline.claim_tiny(&request),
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
        let (array, mode) = (used.view.as_array().filter(|array| array.size > 0)?, used.mode);
        let ours = Arc::ptr_eq(array.scheduler.get()?, self.scheduler);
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
        let (view, mode) = (used.view, used.mode);
        (view.at.is_none() && used.at.is_none() && mode != Mode::Locate).then_some(())?;
        match view.scheduler.get() {
            Some(owner) => Arc::ptr_eq(owner, self.scheduler).then_some(())?,
            None => self.provide(used)?,
        }
        self.left -= 1;
        if view.frozen.is_set()
            && let Some(address) = self.enter_frozen(used)
        {
            return Some(address);
        }
        let state = &mut *view.state.lock();
        if (mode.writes() && view.frozen.is_set()) || view.bytes == 0 {
            return self.enter_empty(used, state);
        }
        let (site, extent) = (Site::Device(self.device), view.region.extent());
        let at = state.blocks.iter().position(|block| block.serves(site, &extent))?;
        state.cut(&view.region);
        let within = state.pieces.within(&view.region);
        within.clone().all(|index| self.is_ready(&state.pieces[index], mode)).then_some(())?;
        for index in within {
            let piece = &mut state.pieces[index];
            self.take(piece, mode, piece.copies.valid_at(site).flatten());
        }
        Some(self.pin(used, &mut state.blocks[at], view.region.start))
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
        let view = used.view;
        (self.left == 1
            && used.mode == Mode::Overwrite
            && view.bytes == view.size
            && view.size > 0
            && !view.frozen.is_set())
        .then_some(())?;
        let buffer = self.scheduler.engines[self.device].memory.try_take(view.size)?;
        Arc::ptr_eq(view.scheduler.get_or_init(|| Arc::clone(self.scheduler)), self.scheduler)
            .then_some(())?;
        room::attach(self.scheduler, view, self.device, 0..view.size, buffer);
        Some(())
    }

    #[cold]
    fn enter_empty(&mut self, used: &mut Argument<'_>, state: &mut State) -> Option<Address> {
        let piece =
            state.pieces.whole().filter(|piece| piece.mark.is_none() && !used.view.frozen.is_set())?;
        piece.queue.admits(used.mode.share(self.device)).then(|| self.take(piece, used.mode, None))?;
        used.grip.claims = used.mode.writes();
        Some(ALIGN as Address)
    }

    #[inline(never)]
    fn enter_frozen(&mut self, used: &mut Argument<'_>) -> Option<Address> {
        (used.mode == Mode::Read).then_some(())?;
        let address = self
            .published(used)
            .or_else(|| used.view.publish(self.scheduler, self.device).and(self.published(used)))?;
        (used.untracked, self.untracked) = (true, true);
        Some(address)
    }

    fn published(&self, used: &Argument<'_>) -> Option<Address> {
        used.view.frozen.address(self.device).map(|address| address + used.view.region.start as Address)
    }
}

#[inline(always)]
fn is_free(piece: &Piece, mode: Mode) -> bool {
    // The one to share with could be another argument of this call, which only the general way refuses.
    let share = if mode.writes() { Share::Nobody } else { Share::Readers };
    piece.mark.is_none() && !piece.filling && piece.queue.admits(share)
}

#[inline(always)]
fn leave_all(
    flow: &FlowState,
    uses: &mut [Argument<'_>],
    device: usize,
    ticket: Ticket,
    turn: &mut ReadyList,
) {
    for used in uses {
        if !used.untracked {
            leave(used, device, ticket, turn);
        }
    }
    flow.scope.note_ticket(ticket);
}

#[inline(always)]
fn leave(used: &mut Argument<'_>, device: usize, ticket: Ticket, turn: &mut ReadyList) {
    let (site, mode) = (Site::Device(device), used.mode);
    let mut state = used.view.state.lock();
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
fn release(used: &mut Argument<'_>, effect: Effect<'_>, turn: &mut ReadyList) {
    used.release(effect, turn);
}

#[cold]
fn withdraw(uses: &mut [Argument<'_>], turn: &mut ReadyList) {
    for used in uses {
        if !std::mem::take(&mut used.untracked) {
            release(used, Effect::Withdrawn, turn);
        }
    }
}
