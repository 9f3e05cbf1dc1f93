//! A collective's way from its open stream to its confirmation.

use std::sync::Arc;

use super::held::HeldTask;
use super::job::Job;
use super::open::{OpenTask, Opened};
use crate::error::Result;
use crate::order::Confirmation;
use crate::schedule::wait::{Failure, ReadyList, Waiter};
use crate::schedule::work::{Awaited, OpenStream};

/// Listed among a confirmation's waiters while its collective is being issued. That can take until the library has been
/// aborted, which in turn can wait for other ranks.
struct Issuing(Arc<HeldTask>);

impl HeldTask {
    /// Takes the job back, and has its communicator's thread call the closure.
    pub(super) fn hand_to_peers(self: &Arc<Self>, job: Job, mut stream: OpenStream) {
        let (peers, task) = (job.work.peers().cloned(), Arc::clone(self));
        self.state.lock().job = Some(job);
        let Some(peers) = peers else { return };
        Arc::clone(&peers).run(Box::new(move || {
            let (mut ready, after) = (ReadyList::default(), *stream.after.take().unwrap_or_default());
            match task.take_job(&mut ready) {
                Some(job) => {
                    let begun = peers.begin(task.label, after);
                    task.issue_collective(
                        OpenTask::new(&task, job, Opened::Stream(stream)),
                        begun,
                        &mut ready,
                    );
                }
                None => drop(stream),
            }
            ready.finish();
        }));
    }

    fn issue_collective(
        self: &Arc<Self>,
        mut open: OpenTask,
        begun: Result<Arc<Confirmation>>,
        ready: &mut ReadyList,
    ) {
        let _entered = self.enter_span();
        let confirmation = match begun {
            Ok(confirmation) => confirmation,
            Err(error) => return open.close(Err(error), None, ready),
        };
        let issuing = Arc::new(Issuing(Arc::clone(self)));
        confirmation.watch(Arc::<Issuing>::downgrade(&issuing));
        let result = open.call();
        drop(issuing);
        open.close(result, Some(Awaited { confirmation, is_own: true }), ready);
    }
}

/// Gives the confirmations, and lets those who waited go on. After a failure they do so on other threads, as this one has yet
/// to abort, and must stay out of the driver.
#[cfg_attr(not(feature = "nccl"), allow(dead_code))]
pub(crate) fn confirm(all: impl IntoIterator<Item = (Arc<Confirmation>, Result<()>)>) {
    let (mut ready, mut has_failed) = (ReadyList::default(), false);
    for (confirmation, outcome) in all {
        has_failed |= outcome.is_err();
        for waiter in confirmation.give(outcome.clone()).into_iter().filter_map(|it| it.upgrade()) {
            match (waiter.downcast::<HeldTask>(), &outcome) {
                (Ok(task), _) => ready.push(task as Arc<dyn Waiter>),
                (Err(other), Err(error)) => {
                    if let Some(Issuing(task)) = other.downcast_ref() {
                        task.fail_ahead(Failure::labelled(error.clone()), &mut ready);
                    }
                }
                (Err(_), Ok(())) => {}
            }
        }
    }
    if has_failed { ready.dispatch() } else { ready.finish() }
}
