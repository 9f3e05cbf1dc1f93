//! Using data while some device has failed.

use std::sync::Arc;

use crate::order::{Mode, Needs, Region, Site};
use crate::reactor::engine_of;
use crate::schedule::array::State;
use crate::schedule::engine::{Engine, Scheduler};

/// Marks what a failed device never wrote, and leaves the region only copies that can be read, if it has any.
#[cold]
pub(super) fn salvage(scheduler: &Scheduler, state: &mut State, region: &Region) {
    let fault = |ticket| scheduler.timelines.known(ticket).err();
    for (part, filled, ticket) in state.history.take_lost(region, &|ticket| fault(ticket).is_some()) {
        let Some(fault) = fault(ticket) else { continue };
        state.contents.update(
            &part,
            |_| true,
            |contents| match filled {
                Some(site) if !contents.is_only_at(site) => contents.forget(site),
                // The first cause stays, so no error is dropped under the lock.
                _ => drop(contents.fail(&contents.mark().map_or(&fault, |(cause, _)| cause).clone(), false)),
            },
        );
    }
    if state.history.any(region, |activity| activity.filling > 0) {
        return;
    }
    let failed =
        (0..scheduler.devices.len()).filter(|&device| scheduler.engines[device].timeline.has_failed());
    for site in failed.map(Site::Device) {
        state.contents.update(
            region,
            |it| it.is_at(site),
            |contents| {
                if !contents.is_only_at(site) {
                    contents.forget(site);
                }
            },
        );
    }
}

/// As [`History::hazards`](crate::order::History::hazards). A use comes after all that makes the contents which it
/// reads, and apart from that only after what can still run. A writer waits until a failed engine is quiet.
#[cold]
pub(super) fn hazards(
    scheduler: &Scheduler,
    state: &mut State,
    (region, mode, source): (&Region, Mode, Option<Site>),
    needs: &mut Needs,
) -> Result<bool, Arc<Engine>> {
    let (is_complete, mut all) = (|ticket| scheduler.timelines.is_complete(ticket), Needs::default());
    let filling = state.history.hazards(region, mode, source, &is_complete, &mut all);
    for ticket in all.waits.iter() {
        let engine = &scheduler.engines[engine_of(ticket)];
        if !engine.timeline.has_failed() {
            needs.waits.insert(ticket);
        } else if mode.writes() && engine.until_quiet.lock().is_some() {
            return Err(Arc::clone(engine));
        }
    }
    if mode.reads() {
        state.history.hazards(region, Mode::Read, source, &is_complete, needs);
    }
    Ok(filling)
}
