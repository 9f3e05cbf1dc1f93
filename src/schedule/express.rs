//! The common launch: the code is loaded, the data is on the device, and nothing is in the way.
//!
//! The driver's launch pushes this code out of the processor's caches every time, so it is kept short.
//! Whatever is unusual gives its turns back and takes the general way, which also reports errors.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::cell::Effect;
use super::issue::Needs;
use super::node::Turn;
use super::{Cell, Core, FlowState, Origin, Use};
use crate::backend::{ALIGN, Address, Launch};
use crate::kernel::Grid;
use crate::kernel::call::Call;
use crate::order::{Site, Ticket};
use crate::reactor::{Class, Request};

type Argument<'a> = Use<&'a Arc<Cell>>;

/// Issues the call, or else changes nothing.
pub(crate) fn launch(
    flow: &FlowState,
    origin: Origin<'_>,
    call: &mut Call<'_>,
    grid: &Grid,
) -> Option<Ticket> {
    let core = &flow.core;
    let engine = core.engines.get(origin.device)?;
    let loaded = engine.library.get(call.kernel)?.as_ref().ok()?;
    let usual = core.is_open()
        && !flow.cancelled.load(Ordering::Acquire)
        && flow.gate.get().is_none()
        && core.admission.has_room()
        && loaded.symbols.is_empty()
        && call.extra.is_empty()
        && call.check.is_none();
    let geometry = grid.plain(loaded.max_threads, loaded.max_shared_memory).filter(|_| usual)?;

    // Turns are only tried, never waited for, so they can be taken one by one in any order.
    let (site, uses, words) = (Site::Device(origin.device), &call.arguments[..], &mut call.words[..]);
    let mut needs = Needs::default();
    let taken = uses.iter().take_while(|used| enter(core, used, site, &mut needs, words)).count();

    let mut ticket = None;
    if taken == uses.len() && core.timelines.health(origin.device, &needs.waits).is_ok() {
        let (waits, home) = (&needs.waits, needs.home);
        let request = Request {
            class: Class::Compute(origin.priority),
            waits,
            home,
            label: Some(origin.label),
            senior: false,
        };
        if let Ok(claim) = engine.timeline.claim(&request) {
            let launch = Launch { code: loaded.code, geometry, words, offsets: &call.kernel.0.offsets };
            // SAFETY: the declaration was checked against the code, and its author vouches for the rest.
            // `waits` has every conflicting use, later ones will wait for the ticket, and memory is freed
            // only after it.
            ticket = unsafe { claim.launch(&core.timelines, waits, &launch, origin.label) }.ok();
        }
    }

    let mut turn = Turn::default();
    if let Some(ticket) = ticket {
        for used in uses {
            let state = &mut *used.cell.state.lock();
            state.history.record(used.mode, Some(ticket));
            if used.mode.writes() {
                state.copies.written(Some(site));
            }
            state.queue.leave(used.mode, |node| turn.unblock(node));
        }
        flow.scope.note_ticket(ticket);
    } else {
        withdraw(&uses[..taken], &mut turn);
    }
    turn.finish();
    ticket
}

/// Takes the turn on one piece of data, if it is free and the data is ready at `site`.
#[inline]
fn enter(core: &Arc<Core>, used: &Argument<'_>, site: Site, needs: &mut Needs, words: &mut [u64]) -> bool {
    if !used.cell.core.get().is_some_and(|owner| Arc::ptr_eq(owner, core)) {
        return false;
    }
    let state = &mut *used.cell.state.lock();
    let ready = match state.copies.valid_at(site) {
        Some((buffer, filled)) => Some((buffer.address(), filled)),
        None => (used.cell.bytes == 0).then_some((ALIGN as Address, None)),
    };
    let Some((address, filled)) = ready.filter(|_| state.mark.is_none() && state.queue.try_enter(used.mode))
    else {
        return false;
    };
    if let Some(word) = words.get_mut(used.slot as usize) {
        *word = address;
    }
    needs.waits.extend(filled);
    needs.follow(&state.history, used.mode);
    true
}

#[cold]
fn withdraw(uses: &[Argument<'_>], turn: &mut Turn) {
    uses.iter().for_each(|used| used.release(Effect::Withdrawn, turn));
}
