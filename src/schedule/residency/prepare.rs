//! Whether one use of data is ready, or what it lacks. Every route asks here.

use std::sync::Arc;

use super::lost;
use crate::backend::{ALIGN, Address};
use crate::error::Error;
use crate::order::{Confirmation, Contents, Flags, Mode, Needs, Region, Site};
use crate::schedule::array::{BlockHold, Handle, State, Use};
use crate::schedule::engine::{Engine, Scheduler};

pub(crate) enum Lack {
    /// It reads what a failed task wrote.
    Success(Error),
    /// It reads what is unconfirmed, and cannot be queued behind that.
    Confirmation(Arc<Confirmation>),
    /// It reads what has no contents.
    Contents,
    Memory(Site),
    /// It uses the host's copy from a device, and that is ordinary memory.
    PinnedMemory,
    /// The site's copy of this region is stale.
    Copy(Site, Box<Region>),
    /// It writes what is being copied. Eviction takes no turn, and a copy can outlive its task.
    Rest,
    /// It writes what a failed engine may still be using.
    Quiet(Arc<Engine>),
}

/// Returns the address of the data, which the use then holds, and adds what it has to come after to `needs`. A task
/// at no `site` only keeps order. It can be called again for the same use.
pub(crate) fn prepare<C: Handle>(
    used: &mut Use<C>,
    state: &mut State,
    site: Option<Site>,
    needs: &mut Needs,
) -> Result<Address, Lack> {
    let (view, mut hold) = (used.view(), used.hold);
    let (site, owner) = (site.filter(|_| view.bytes > 0).map(|site| used.site(site)), view.owner());
    let failed = owner.filter(|it| it.quarantine.any_fault());
    let prepared = prepare_at(used, &mut hold, state, (site, owner, failed), needs);
    used.hold = hold;
    prepared
}

/// The same for a new use that is ready on the task's own device, while no device has failed. Knowing that much
/// leaves little of the code. Any other use is left to [`prepare`].
#[inline(always)]
pub(crate) fn prepare_if_ready<C: Handle>(
    used: &mut Use<C>,
    state: &mut State,
    (scheduler, device): (&Arc<Scheduler>, usize),
    needs: &mut Needs,
) -> Option<Address> {
    if used.at.is_some() || used.view().bytes == 0 || scheduler.quarantine.any_fault() {
        return None;
    }
    let mut hold = BlockHold::default();
    let address =
        prepare_at(used, &mut hold, state, (Some(Site::Device(device)), Some(scheduler), None), needs).ok();
    used.hold = hold;
    address
}

/// Where the data is used, its runtime, and that again if one of its devices has failed.
type Setting<'a> = (Option<Site>, Option<&'a Arc<Scheduler>>, Option<&'a Arc<Scheduler>>);

#[inline(always)]
fn prepare_at<C: Handle>(
    used: &Use<C>,
    hold: &mut BlockHold,
    state: &mut State,
    (site, owner, failed): Setting<'_>,
    needs: &mut Needs,
) -> Result<Address, Lack> {
    let (region, mode) = (&used.view().region, used.mode);
    let source = site.filter(|_| mode.reads());
    if let Some(scheduler) = failed {
        lost::salvage(scheduler, state, region);
    }
    let unready =
        move |it: Flags| it.is_marked_or_unconfirmed() || site.is_some_and(|site| it.is_not_at(site));
    let unready = mode.reads() && state.contents.any(region, unready);
    if unready {
        check_readable(used, state, site, needs)?;
    }

    // Empty data has no memory, and slices still want an aligned address.
    let mut address = ALIGN as Address;
    if let Some(site) = site {
        let block = state.blocks.of(site, region).filter(|it| hold.device.is_some() || !it.leaving);
        let block = block.ok_or(Lack::Memory(site))?;
        if used.at.is_some() && block.buffer.is_pageable() {
            return Err(Lack::PinnedMemory);
        }
        address = block.address(region.start);
        if let (Site::Device(device), Some(scheduler), None) = (site, owner, hold.device) {
            (block.holds, block.used) = (block.holds + 1, scheduler.engines[device].timeline.now());
            hold.device = Some(device as u8);
        }
    }

    if let Some(lack) = site.filter(|_| unready).and_then(|site| stale(state, region, site)) {
        return Err(lack);
    }
    if mode != Mode::Locate {
        let is_complete = move |ticket| owner.is_some_and(|it| it.timelines.is_complete(ticket));
        let filling = match failed {
            None => state.history.hazards(region, mode, source, &is_complete, needs),
            Some(scheduler) => {
                lost::hazards(scheduler, state, (region, mode, source), needs).map_err(Lack::Quiet)?
            }
        };
        if mode.writes() && filling {
            return Err(Lack::Rest);
        }
        if mode.writes() && !std::mem::replace(&mut hold.writes, true) {
            state.history.edit(region, |activity| activity.pending_writers += 1);
        }
    }
    Ok(address)
}

/// Fails if the use reads what a failed task wrote, what it has to see confirmed first or, at a `site`, what has no contents.
#[inline(never)]
pub(crate) fn check_readable<C: Handle>(
    used: &Use<C>,
    state: &mut State,
    site: Option<Site>,
    needs: &mut Needs,
) -> Result<(), Lack> {
    let region = &used.view().region;
    if used.mode.reads() && state.contents.any(region, Flags::is_unconfirmed) {
        state.contents.update(region, Flags::is_unconfirmed, Contents::settle);
        // No copy is made of unconfirmed contents.
        let is_here = site
            .is_none_or(|site| !state.contents.any(region, |it| it.is_unconfirmed() && it.is_not_at(site)));
        let pieces = state.contents.overlapping(region, Flags::is_unconfirmed);
        if let Some(first) =
            pieces.filter_map(|(_, it)| it.confirmation()).find(|it| !is_here || !needs.follow(it))
        {
            return Err(Lack::Confirmation(Arc::clone(first)));
        }
    }
    if used.mode.reads() && state.contents.any(region, Flags::is_marked) {
        let mut marks =
            state.contents.overlapping(region, Flags::is_marked).filter_map(|(_, contents)| contents.mark());
        if let Some((cause, _)) = marks.find(|&(_, soft)| !(used.forgives && soft)) {
            return Err(Lack::Success(cause.clone()));
        }
    }
    let needs_contents = site.is_some() && used.mode.needs_contents();
    if needs_contents && state.contents.any(region, Flags::is_empty) { Err(Lack::Contents) } else { Ok(()) }
}

#[inline(never)]
fn stale(state: &mut State, region: &Region, site: Site) -> Option<Lack> {
    state
        .contents
        .within(region, |it| it.is_stale(site))
        .next()
        .map(|(part, _)| Lack::Copy(site, Box::new(part)))
}
