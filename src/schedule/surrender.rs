//! Giving adopted memory back to its owner.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::Uses;
use super::issue::{Attempt, Ending, Step};
use super::node::Turn;
use crate::error::Error;
use crate::order::Site;

/// Where the task leaves the owner.
pub(crate) type Surrendered = Arc<Mutex<Option<Box<dyn Any + Send + Sync>>>>;

/// Brings the contents of the task's adopted array into its memory, waits for all work on it, and takes the
/// memory out. A failure leaves the array as it was.
pub(super) fn issue(
    attempt: &mut Attempt<'_>,
    owner: &Surrendered,
    uses: &mut Uses,
    turn: &mut Turn,
) -> Result<Ending, Step> {
    let (origin, site) = (attempt.origin, attempt.origin.spot.site());
    let failed = |error| Step::failed(origin.label, error);
    attempt.needs.gather(origin, uses, Some(site), &mut [], turn)?;
    attempt.await_needs()?;
    for cell in uses.0.iter().map(|used| &used.cell) {
        let Some(anchor) = cell.anchor() else { continue };
        let mut state = cell.state.lock();
        let own = state.blocks.iter().position(|block| block.site == Site::Device(anchor.device));
        let Some(own) = own.filter(|&own| state.kept.len() == 1 && state.blocks[own].pins <= 1) else {
            return Err(failed(Error::invalid(
                "it is kept resident, or a graph is being made of it; drop those first",
            )));
        };
        state.kept.clear();
        anchor.gone.store(true, Ordering::Release);
        state.pieces.all().iter_mut().for_each(|piece| piece.copies.written(None));
        *owner.lock() = state.blocks.swap_remove(own).buffer.into_owner();
    }
    match owner.lock().is_some() {
        true => Ok(Ending::Passed(Default::default())),
        false => Err(failed(Error::invalid("it has been given back already"))),
    }
}
