//! Locking a task's arrays, and binding them to its runtime.

use std::sync::Arc;

use smallvec::SmallVec;

use super::array::Array;
use super::state::{State, StateGuard};
use super::uses::Use;
use super::view::ArrayView;
use crate::error::Result;
use crate::schedule::engine::Scheduler;

/// The locks of all arrays that some uses track, in their order. Each use knows the position of its own.
pub(crate) type Locked<'a> = SmallVec<[StateGuard<'a>; 6]>;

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
        if std::ptr::eq(std::mem::replace(&mut last, array), array) {
            used.lock = locked.len() as u32 - 1;
            check(used, &mut locked[used.lock as usize])?;
            continue;
        }
        let mut state = array.state.lock();
        match (array.owner(), scheduler) {
            (None, _) => unbound = true,
            (Some(owner), Some(ours)) if !Arc::ptr_eq(owner, ours) => used.view.check_owner(ours)?,
            _ => {}
        }
        check(used, &mut state)?;
        used.lock = locked.len() as u32;
        locked.push(state);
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
        let guards = locked[used.lock as usize].rare_if_any().map(|rare| rare.guards.take());
        guards.into_iter().flatten().for_each(|guard| scheduler.running.lock().push(guard));
    }
}
