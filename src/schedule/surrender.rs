//! Giving adopted memory back to its owner.

use std::sync::atomic::Ordering;

use super::Uses;
use super::issue::{Attempt, Ending, Step};
use super::wave::ReadyList;
use crate::error::Error;
use crate::order::Site;

/// Brings the contents of the task's adopted array into its memory, waits for all work on it, and takes the
/// memory out. A failure leaves the array as it was.
pub(super) fn issue(
    attempt: &mut Attempt<'_>,
    uses: &mut Uses,
    turn: &mut ReadyList,
) -> Result<Ending, Step> {
    let (origin, site) = (attempt.origin, attempt.origin.target.site());
    let failed = |error| Step::failed(origin.label, error);
    attempt.needs.gather(origin, uses, Some(site), &mut [], turn)?;
    attempt.await_needs()?;
    for view in uses.0.iter().map(|used| &used.view) {
        let Some(anchor) = view.anchor() else { continue };
        let mut state = view.state.lock();
        let own = state.blocks.iter().position(|block| block.site == Site::Device(anchor.device));
        let Some(own) = own.filter(|&own| state.kept.len() == 1 && state.blocks[own].pins <= 1) else {
            return Err(failed(Error::invalid(
                "it is kept resident, or a graph is being made of it; drop those first",
            )));
        };
        state.kept.clear();
        state.pieces.all().iter_mut().for_each(|piece| piece.copies.written(None));
        *anchor.surrendered.lock() = state.blocks.swap_remove(own).buffer.into_owner();
        anchor.gone.store(true, Ordering::Release);
    }
    Ok(Ending::Passed(Default::default()))
}
