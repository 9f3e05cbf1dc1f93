//! Giving adopted memory back to its owner.

use std::sync::atomic::Ordering;

use super::attempt::{Attempt, Ending};
use crate::error::Error;
use crate::order::Site;
use crate::schedule::array::{Handle, Use};
use crate::schedule::residency::Stop;

/// Brings the contents of the task's adopted array into its memory, unless that has been given back.
pub(crate) fn write_back<C: Handle>(
    attempt: &mut Attempt<'_, '_>,
    uses: &mut [Use<C>],
) -> Result<Ending, Stop> {
    if uses.iter().all(|used| used.view().has_adopted_memory()) {
        attempt.gather(uses, &mut [])?;
    }
    Ok(Ending::Passed(Box::new(std::mem::take(&mut attempt.data.needs.waits))))
}

/// Brings the contents of the task's adopted array into its memory, waits for all work on it, and takes the
/// memory out. A failure leaves the array as it was.
pub(crate) fn surrender<C: Handle>(
    attempt: &mut Attempt<'_, '_>,
    uses: &mut [Use<C>],
) -> Result<Ending, Stop> {
    if !uses.iter().all(|used| used.view().has_adopted_memory()) {
        return Ok(Ending::Passed(Box::default()));
    }
    attempt.gather(uses, &mut [])?;
    attempt.await_needs()?;
    for array in uses.iter().map(Use::view) {
        if array.first_anchor().is_none() {
            let mut state = array.state.lock();
            state.contents.update(&array.region, |_| true, |contents| contents.written(None));
            let block = state.blocks.remove(Site::Host, 0);
            drop(state);
            attempt.scheduler.retire(Default::default(), block, false);
        }
        let Some(anchor) = array.anchor() else { continue };
        let (state, site, all) = (&mut *array.state.lock(), Site::Device(anchor.device), 0..array.size);
        if state.blocks.keeps() != 1 || state.blocks.covering(site, &all).is_none_or(|own| own.holds > 1) {
            let why = Error::invalid("it is kept resident, or a graph is being made of it; drop those first");
            return Err(Stop::failed(attempt.origin.label, why));
        }
        state.blocks.keep(site, all, -1);
        state.contents.update(&array.region, |_| true, |contents| contents.written(None));
        let owner = state.blocks.remove(site, 0).and_then(|own| own.buffer.into_owner());
        *anchor.surrendered.lock() = owner;
        anchor.gone.store(true, Ordering::Release);
    }
    Ok(Ending::Passed(Box::default()))
}
