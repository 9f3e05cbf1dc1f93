//! Passing a task's demands on to the held tasks that it waits for.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::held::HeldTask;
use super::job::{Job, Work};
use crate::order::{Share, Turn, covers};
use crate::schedule::array::{State, Use};
use crate::schedule::wait::{ReadyList, Waiter};

pub(super) fn held(task: Arc<dyn Waiter>) -> Option<Arc<HeldTask>> {
    Arc::<dyn Any + Send + Sync>::downcast(task).ok()
}

impl HeldTask {
    /// Lets later tasks find it by its turns.
    pub(super) fn own_turns(self: &Arc<Self>, job: &mut Job) {
        for used in job.uses.iter_mut().filter(|used| used.turn != 0 && !used.inner) {
            used.owned = true;
            let mut state = used.view.state.lock();
            let rare = state.rare();
            rare.owners.insert(used.turn, (used.turn(), Arc::<Self>::downgrade(self)));
            // Another thread's task can have come between this one's turn and now.
            if rare.demanded.0 > used.turn {
                self.terms.demand(rare.demanded.1);
            }
        }
        self.has_new_demands.fetch_or(self.terms.demands() != 0, SeqCst);
    }

    /// Passes on the demands that are new. Those of a task whose job is being worked on wait until that is back.
    pub(super) fn pass_on_demands(self: &Arc<Self>, ready: &mut ReadyList) {
        let mut tasks = vec![Arc::clone(self)];
        while let Some(task) = tasks.pop() {
            let state = task.state.lock();
            let Some(job) = state.job.as_ref().filter(|_| task.has_new_demands.swap(false, SeqCst)) else {
                continue;
            };
            let (demands, mut earlier) = (task.terms.demands(), Vec::new());
            job.uses
                .iter()
                .filter(|used| used.owned)
                .for_each(|used| find_earlier(used, demands, &mut earlier));
            if let Work::After(fence) = &job.work {
                earlier.extend(fence.held_tasks().into_iter().filter_map(held));
            }
            drop(state);
            if task.terms.is_urgent() && task.paced.swap(false, SeqCst) {
                ready.push(task);
            }
            earlier.retain(|task| task.terms.demand(demands));
            earlier.iter().for_each(|task| task.has_new_demands.store(true, SeqCst));
            tasks.append(&mut earlier);
        }
    }
}

/// Adds the held tasks whose turns come before the use's and conflict, apart from some that have its demands already.
fn find_earlier(used: &Use, demands: u8, found: &mut Vec<Arc<HeldTask>>) {
    let (state, ours) = (&mut *used.view.state.lock(), used.turn());
    let rare = state.rare();
    rare.demanded = (rare.demanded.0.max(ours.number), rare.demanded.1 | demands);
    let helps = |(theirs, met): &(Turn, u8)| {
        theirs.number < ours.number
            && met & demands == demands
            && [ours.share, Share::Nobody].contains(&theirs.share)
            && theirs.region.overlaps(&ours.region)
    };
    let searched = rare.searched.filter(helps).map(|(theirs, _)| theirs);
    if rare.searched.is_none_or(|(theirs, _)| {
        (theirs.number < ours.number && theirs.region.bytes() <= ours.region.bytes())
            || rare.owners.get(theirs.number).is_none()
    }) {
        rare.searched = Some((ours, demands));
    }
    let Some(searched) = searched else { return search(state, ours, 0, found) };
    let (known, new) = ours.region.split(&searched.region);
    known.into_iter().for_each(|region| search(state, Turn { region, ..ours }, searched.number, found));
    new.into_iter().for_each(|region| search(state, Turn { region, ..ours }, 0, found));
}

/// It goes back to the turn `first`, or to one that waits for all earlier ones.
fn search(state: &mut State, mut turn: Turn, first: u64, found: &mut Vec<Arc<HeldTask>>) {
    while let Some(number) = state.turns.blocker(&turn).filter(|&number| number >= first) {
        turn.number = number;
        let Some((theirs, owner)) = state.rare().owners.get(number) else { continue };
        found.extend(owner.upgrade().and_then(held));
        let around = theirs.region.is_flat() && covers(&theirs.region.extent(), &turn.region.extent());
        if theirs.share == Share::Nobody && (around || theirs.region == turn.region) {
            break;
        }
    }
}
