//! Passing a task's demands on to the held tasks that it waits for.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::held::HeldTask;
use super::job::{Job, Work};
use crate::order::{Share, covers};
use crate::schedule::array::Use;
use crate::schedule::wait::{ReadyList, Waiter};

fn held(task: Arc<dyn Waiter>) -> Option<Arc<HeldTask>> {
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
        self.has_new_demands.store(self.terms.demands() != 0, SeqCst);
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

/// Adds the held tasks whose turns come before the use's and conflict, back to one that stands for all earlier ones.
fn find_earlier(used: &Use, demands: u8, found: &mut Vec<Arc<HeldTask>>) {
    let (state, ours) = (&mut *used.view.state.lock(), used.turn());
    let demanded = &mut state.rare().demanded;
    *demanded = (demanded.0.max(ours.number), demanded.1 | demands);
    let mut before = ours;
    while let Some(number) = state.turns.blocker(&before) {
        before.number = number;
        let Some((theirs, owner)) = state.rare().owners.get(&number) else { continue };
        found.extend(owner.upgrade().and_then(held));
        let whole = theirs.region == ours.region
            || (theirs.region.is_flat() && covers(&theirs.region.extent(), &ours.region.extent()));
        if whole && theirs.share == Share::Nobody {
            break;
        }
    }
}
