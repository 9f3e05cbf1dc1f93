//! Whether one use of data is ready, or what it lacks. Every route asks here.

use std::sync::Arc;

use super::lost;
use crate::backend::{ALIGN, Address};
use crate::error::Error;
use crate::order::{Flags, Mode, Needs, Region, Site};
use crate::schedule::array::{Handle, State, Use};
use crate::schedule::engine::Engine;

pub(crate) enum Lack {
    /// It reads what a failed task wrote.
    Success(Error),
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
#[inline(always)]
pub(crate) fn prepare<C: Handle>(
    used: &mut Use<C>,
    state: &mut State,
    site: Option<Site>,
    needs: &mut Needs,
) -> Result<Address, Lack> {
    let (view, mode, mut hold) = (used.view(), used.mode, used.hold);
    let (region, owner) = (&view.region, view.owner());
    let site = site.filter(|_| view.bytes > 0).map(|site| used.site(site));
    let (source, failed) = (site.filter(|_| mode.reads()), owner.filter(|it| it.quarantine.any_fault()));
    if let Some(scheduler) = failed {
        lost::salvage(scheduler, state, region);
    }
    let unready = |it: Flags| it.is_marked() || source.is_some_and(|site| it.is_not_at(site));
    let unready = mode.reads() && state.contents.any(region, unready);
    if unready {
        check_readable(used, state, site.is_some())?;
    }

    // Empty data has no memory, and slices still want an aligned address.
    let mut address = ALIGN as Address;
    if let Some(site) = site {
        let block =
            state.blocks.covering(site, &region.extent()).filter(|it| hold.device.is_some() || !it.leaving);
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

    let mut lack = source.filter(|_| unready).and_then(|site| stale(state, region, site));
    if lack.is_none() && mode != Mode::Locate {
        let is_complete = |ticket| owner.is_some_and(|it| it.timelines.is_complete(ticket));
        let filling = match failed {
            None => Ok(state.history.hazards(region, mode, source, &is_complete, needs)),
            Some(scheduler) => lost::hazards(scheduler, state, (region, mode, source), needs),
        };
        match filling {
            Err(engine) => lack = Some(Lack::Quiet(engine)),
            Ok(true) if mode.writes() => lack = Some(Lack::Rest),
            Ok(_) if mode.writes() && !std::mem::replace(&mut hold.writes, true) => {
                state.history.edit(region, |activity| activity.pending_writers += 1);
            }
            Ok(_) => {}
        }
    }
    used.hold = hold;
    lack.map_or(Ok(address), Err)
}

/// Fails if the use reads what a failed task wrote or, if it `fetches`, what has no contents.
#[inline(never)]
pub(crate) fn check_readable<C: Handle>(used: &Use<C>, state: &mut State, fetches: bool) -> Result<(), Lack> {
    let region = &used.view().region;
    let mut marks =
        state.contents.overlapping(region, Flags::is_marked).filter_map(|(_, contents)| contents.mark());
    if let Some((cause, _)) = marks.find(|&(_, soft)| used.mode.reads() && !(used.forgives && soft)) {
        return Err(Lack::Success(cause.clone()));
    }
    drop(marks);
    let needs_contents = fetches && used.mode.needs_contents();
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
