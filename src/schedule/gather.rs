//! Finding the addresses of a task's data, and what the task has to come after.

use std::sync::Arc;

use super::array::State;
use super::issue::{Ending, Obstacle, Step};
use super::job::{Addresses, Failure};
use super::wave::ReadyList;
use super::{ArrayView, Origin, Use, Uses, home, room, settle};
use crate::backend::{ALIGN, Address};
use crate::error::{Error, ErrorKind};
use crate::order::{History, Mode, Site, Ticket, Tickets};

/// An executor thread fills at most this many pieces for a task, and leaves more to the dispatcher.
const QUICK_FILLS: u32 = 16;

/// What the task has to come after.
#[derive(Default)]
pub(super) struct Needs {
    pub waits: Tickets,
    pub home: Option<Ticket>,
    fills: u32,
}

impl Needs {
    /// Comes after the earlier uses that conflict with one in `mode`.
    #[inline(always)]
    pub fn follow(&mut self, history: &History, mode: Mode) {
        history.hazards(mode, &mut self.waits);
        if mode.writes() {
            self.home = self.home.or(history.written());
        }
    }

    /// Like [`gather`](Self::gather), for uses whose slots are their positions.
    pub fn addresses(
        &mut self,
        origin: Origin<'_>,
        uses: &mut Uses,
        site: Site,
        turn: &mut ReadyList,
    ) -> Result<Addresses, Step> {
        let mut addresses = Addresses::from_elem(0, uses.0.len());
        self.gather(origin, uses, Some(site), &mut addresses, turn)?;
        Ok(addresses)
    }

    /// Collects what the uses have to wait for. With a site, it also brings them there and writes
    /// their addresses to `slots`.
    #[inline]
    pub fn gather(
        &mut self,
        origin: Origin<'_>,
        uses: &mut Uses,
        site: Option<Site>,
        slots: &mut [Address],
        turn: &mut ReadyList,
    ) -> Result<(), Step> {
        let gathered = uses.0.iter_mut().try_for_each(|used| {
            let address = self.gather_one(origin, used, site, turn)?;
            slots.get_mut(used.slot as usize).into_iter().for_each(|slot| *slot = address);
            Ok(())
        });
        // Tasks that wait for memory hold none, or they could wait for each other.
        if let Err(Step::Blocked(Obstacle::Room(_))) = gathered {
            uses.0.iter_mut().for_each(Use::loosen);
        }
        gathered
    }

    #[inline]
    fn gather_one(
        &mut self,
        origin: Origin<'_>,
        used: &mut Use,
        site: Option<Site>,
        turn: &mut ReadyList,
    ) -> Result<Address, Step> {
        let (view, mode) = (&used.view, used.mode);
        let site = site.filter(|_| view.bytes > 0).map(|site| used.site(site));
        // Between fills, only the pieces from here on are looked at. A full pass comes last.
        let mut cursor = 0;
        loop {
            let mut state = view.state.lock();
            if let Some(site) = site.filter(|_| cursor > 0) {
                let next = state
                    .pieces
                    .within_from(&view.region, cursor)
                    .find(|&index| state.pieces[index].is_stale(site));
                cursor = next.map_or(0, |next| next + 1);
                if let Some(next) = next {
                    self.fills += 1;
                    if self.fills > QUICK_FILLS && !turn.on_dispatcher && origin.flow.is_some() {
                        return Err(Obstacle::Dispatcher.into());
                    }
                    settle::advance(origin, view, site, next, state, turn)?;
                    continue;
                }
            }
            let failed = view.scheduler.get().filter(|scheduler| scheduler.faults.any());
            if let Some(scheduler) = failed {
                state
                    .pieces
                    .within(&view.region)
                    .for_each(|index| scheduler.shun_failed(&mut state.pieces[index]));
            }
            check(origin, used, &state, site.is_some())?;
            let pieces = state.pieces.within(&view.region);
            // Eviction takes no turn, so its copies can be under way.
            if mode.writes() && pieces.clone().any(|index| state.pieces[index].filling) {
                return Err(Obstacle::Settling(Arc::clone(view)).into());
            }
            // Empty data has no memory, and slices still want an aligned address.
            let mut address = ALIGN as Address;
            if let Some(site) = site {
                let pinned = used.grip.pin.is_some();
                let Some(block) = state.block(site, &view.region).filter(|block| pinned || !block.leaving)
                else {
                    match site {
                        Site::Host => home::provide(origin, view, mode, state)?,
                        Site::Device(device) => room::provide(origin, view, device, state)?,
                    }
                    continue;
                };
                if used.at.is_some() && block.buffer.is_pageable() {
                    let message = format!(
                        "{} was evicted when no more could be pinned; raise `Builder::pinned_limit`",
                        view.describe()
                    );
                    return Err(Step::failed(origin.label, Error::new(ErrorKind::OutOfMemory, message)));
                }
                address = block.address(view.region.start);
                if let (Site::Device(device), Some(scheduler), false) = (site, origin.scheduler(), pinned) {
                    (block.pins, block.used) = (block.pins + 1, scheduler.engines[device].timeline.now());
                    used.grip.pin = Some(device as u16);
                }
                if mode.reads()
                    && let Some(first) = pieces.clone().find(|&index| state.pieces[index].is_stale(site))
                {
                    cursor = first + 1;
                    settle::advance(origin, view, site, first, state, turn)?;
                    continue;
                }
            }
            if let Some(scheduler) = failed.filter(|_| mode != Mode::Locate) {
                pieces.clone().try_for_each(|index| {
                    scheduler.follow_failed(&state.pieces[index], mode, &mut self.waits)
                })?;
            }
            let claims = mode.writes() && !std::mem::replace(&mut used.grip.claims, true);
            for index in pieces.filter(|_| mode != Mode::Locate) {
                let piece = &mut state.pieces[index];
                piece.claims += u32::from(claims);
                self.waits.extend(
                    site.filter(|_| mode.reads()).and_then(|site| piece.copies.valid_at(site)).flatten(),
                );
                if failed.is_none() {
                    self.follow(&piece.history, mode);
                }
            }
            return Ok(address);
        }
    }
}

/// Fails if the task reads what a failed one wrote or, if it `fetches`, what has no contents.
#[inline]
pub(super) fn check(origin: Origin<'_>, used: &Use, state: &State, fetches: bool) -> Result<(), Step> {
    for index in state.pieces.within(&used.view.region).filter(|_| used.mode.reads()) {
        let piece = &state.pieces[index];
        if let Some(cause) = piece.mark.as_ref().filter(|_| !(used.forgives && piece.soft)) {
            let failure = Failure::inherited(origin.label, &used.view.describe(), cause.clone());
            return Err(Step::Done(Ending::Failed(failure, None)));
        }
        if fetches && used.mode != Mode::Amend && piece.copies.source().is_none() {
            return Err(Step::failed(origin.label, no_contents(&used.view)));
        }
    }
    Ok(())
}

#[cold]
pub(crate) fn no_contents(view: &ArrayView) -> Error {
    let name = view.describe();
    Error::new(
        ErrorKind::NoContents,
        format!("it reads {name}, which has no contents; overwrite it first, or start from `Data::zeros`"),
    )
}
