//! Locking a task's arrays, and binding them to its runtime.

use std::sync::Arc;

use smallvec::SmallVec;

use super::array::Array;
use super::state::{State, StateGuard};
use super::uses::Use;
use super::view::ArrayView;
use crate::error::Result;
use crate::schedule::engine::Scheduler;

/// The locks of all arrays that some uses track, in their order.
#[derive(Default)]
pub(crate) struct Locked<'a>(SmallVec<[StateGuard<'a>; 6]>);

impl Locked<'_> {
    /// The state of the array of one of those uses.
    #[inline(always)]
    pub fn state<C>(&mut self, used: &Use<C>) -> &mut State {
        &mut self.0[used.lock as usize]
    }
}

/// Locks the arrays of [sorted](super::sort) uses. If each use passes `check` and no array belongs to another
/// runtime, it binds them all to `scheduler`, and else it changes nothing.
///
/// Only this binds an array that other threads can know, so exactly one of two runtimes that race gets it.
#[inline(always)]
pub(crate) fn lock_and_bind<'a>(
    locked: &mut Locked<'a>,
    scheduler: Option<&Arc<Scheduler>>,
    uses: &mut [Use<&'a Arc<ArrayView>>],
    check: impl Fn(&Use<&'a Arc<ArrayView>>, &mut State) -> Result<()>,
) -> Result<()> {
    let (mut last, mut unbound) = (std::ptr::null::<Array>(), false);
    for used in uses.iter_mut().filter(|used| !used.untracked) {
        let array: &'a Array = used.view;
        if !std::ptr::eq(std::mem::replace(&mut last, array), array) {
            locked.0.push(array.state.lock());
            scheduler.map_or(Ok(()), |scheduler| used.view.check_owner(scheduler))?;
            unbound |= array.owner().is_none();
        }
        used.lock = locked.0.len() as u32 - 1;
        check(used, locked.state(used))?;
    }
    if let Some(scheduler) = scheduler.filter(|_| unbound) {
        bind(locked, scheduler, uses);
    }
    Ok(())
}

#[inline(never)]
fn bind(locked: &mut Locked<'_>, scheduler: &Arc<Scheduler>, uses: &[Use<&Arc<ArrayView>>]) {
    for used in uses.iter().filter(|used| used.view.owner().is_none()) {
        used.view.owner.get_or_init(|| Arc::clone(scheduler));
        let guards = locked.state(used).rare_if_any().map(|rare| rare.guards.take());
        guards.into_iter().flatten().for_each(|guard| scheduler.running.lock().push(guard));
    }
}
