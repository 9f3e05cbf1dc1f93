//! Issuing a copy into data from pinned memory that belongs to no array.

use std::sync::atomic::Ordering;

use super::attempt::Attempt;
use crate::backend::{Address, Route, Rows};
use crate::order::Ticket;
use crate::reactor::{Class, Cost};
use crate::schedule::array::{Handle, Use};
use crate::schedule::residency::Stop;

/// The use in slot 0 is an overwrite of contiguous bytes, and `from` has as many until the ticket is complete.
pub(crate) fn upload<C: Handle>(
    attempt: &mut Attempt<'_, '_>,
    from: Address,
    uses: &mut [Use<C>],
) -> Result<Ticket, Stop> {
    let (mut to, bytes) = ([0], uses.iter().map(|used| used.view().bytes).sum());
    attempt.gather(uses, &mut to)?;
    let lane = attempt.begin(Class::Upload, Cost::of_copy(bytes))?;
    // SAFETY: by the above, and the stream waits for every earlier use of the target.
    let copied =
        unsafe { attempt.engine.driver.copy(lane.stream(), Route::Up, to[0], from, Rows::flat(bytes)) };
    let ticket =
        copied.map(move |()| lane.commit_copy(("upload", bytes))).map_err(|error| attempt.failed(error))?;
    attempt.scheduler.engines[attempt.origin.target.device]
        .counters
        .uploaded
        .fetch_add(bytes as u64, Ordering::Relaxed);
    Ok(ticket)
}
