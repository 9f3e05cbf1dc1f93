//! A replay that the host drives, because a device cannot run all of it.
//!
//! The replay holds its turn on all of its data, so it is still one task in the order. Meanwhile it
//! submits its parts to an inner flow, whose tasks take turns only among themselves.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::BoxFuture;

use super::program::{Snapshot, Step};
use crate::backend::graph::{Control, Test};
use crate::backend::{Address, Priority};
use crate::error::{Error, Result};
use crate::flow::Fence;
use crate::schedule::{
    self, Accepted, ArrayView, FlowState, HostAccess, Item, Job, Op, Origin, STATUS, Terms, Use, UseList,
    VALUE, Work,
};

struct Drive {
    snapshot: Snapshot,
    flow: Arc<FlowState>,
    priority: Priority,
    terms: Terms,
    _turns: Arc<HostAccess>,
}

impl Drop for Drive {
    fn drop(&mut self) {
        self.flow.cancel();
    }
}

pub(super) async fn run(
    snapshot: Snapshot,
    turns: Arc<HostAccess>,
    priority: Priority,
    terms: Terms,
) -> Result<()> {
    let flow = FlowState::new(Arc::clone(&snapshot.program.scheduler), Some(&turns));
    let drive = Drive { snapshot, flow, priority, terms, _turns: turns };
    let submitted = drive.steps(&drive.snapshot.program.steps).await;
    submitted.and(wait(drive.fence()).await)
}

/// The replay's own future hands the failure to the user.
async fn wait(mut fence: Fence) -> Result<()> {
    poll_fn(|cx| fence.poll_unseen(cx)).await
}

impl Drive {
    fn fence(&self) -> Fence {
        Fence::new(Arc::clone(&self.flow.scheduler), self.flow.barrier())
    }

    fn submit<'a>(&'a self, item: &Item, uses: UseList<&'a Arc<ArrayView>>, work: Work) -> Result<Accepted> {
        let (scheduler, &Item { label, target, .. }) = (Some(&self.flow.scheduler), item);
        schedule::submit(
            Some(&self.flow),
            None,
            &Origin { scheduler, label, target, priority: self.priority, terms: &self.terms, batches: None },
            &mut Job::new(uses, work),
        )
    }

    fn steps<'a>(&'a self, steps: &'a [Step]) -> BoxFuture<'a, Result<()>> {
        let Snapshot { tape, values, views, .. } = &self.snapshot;
        Box::pin(async move {
            for step in steps {
                match step {
                    Step::Native(segment) => {
                        let (uses, work) =
                            (segment.footprint.resolve(views)?, Work::Replay(segment.replay(tape, values)));
                        self.submit(&tape.items[segment.range.start], uses.borrowed(), work)?;
                    }
                    &Step::Task(at) => drop(self.submit(
                        &tape.items[at],
                        tape.items[at].resolve(views),
                        Work::Op(values.op(tape, at)),
                    )?),
                    Step::Control(at, bodies) => {
                        if let Op::Control(control) = tape.items[*at].op {
                            self.control(&tape.items[*at], control, bodies).await?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    async fn control(&self, item: &Item, control: Control, bodies: &[Vec<Step>; 2]) -> Result<()> {
        self.flow.scheduler.engines[item.target.engine].counters.driven.fetch_add(1, Ordering::Relaxed);
        let Some(cap) = control.cap else {
            let chosen = usize::from(!self.holds(item, control.test).await?);
            return self.steps(&bodies[chosen]).await;
        };
        let mut turns = 0;
        let capped = loop {
            let holds = self.holds(item, control.test_after(turns)).await?;
            if !holds || turns == cap {
                break holds;
            }
            // One turn ahead keeps the device busy, and bounds what is held.
            let earlier = self.fence();
            self.steps(&bodies[0]).await?;
            wait(earlier).await?;
            tokio::task::yield_now().await;
            turns += 1;
        };
        // SAFETY: the slot is an overwrite of one `LoopStatus`.
        self.on_host(item, STATUS, |status| unsafe {
            (status as *mut [u64; 2]).write([turns, capped.into()])
        })
        .await
    }

    async fn holds(&self, item: &Item, test: Option<Test>) -> Result<bool> {
        let Some(test) = test else { return Ok(true) };
        // SAFETY: the slot is a read of the number that the test was made for.
        self.on_host(item, VALUE, |value| unsafe { test.holds(value) }).await
    }

    /// Calls `work` with the host's address of the item's `slot`.
    async fn on_host<T>(&self, item: &Item, slot: u32, work: impl FnOnce(Address) -> T) -> Result<T> {
        let uses = item.resolve(&self.snapshot.views).into_iter().filter(|used| used.slot == slot);
        let (uses, mut value) = (uses.map(|used| Use::new(used.view, used.mode, 0)).collect(), None);
        if let Ok(request) = self.submit(item, uses, Work::Host(None))?.into_request() {
            let start = |granted: &Arc<HostAccess>| {
                value = Some(work(granted.address(0)));
                std::future::ready(Ok(()))
            };
            request.run(start).await;
        }
        let Some(value) = value else {
            return Err(wait(self.fence())
                .await
                .err()
                .unwrap_or_else(|| Error::invalid("its condition is gone")));
        };
        Ok(value)
    }
}
