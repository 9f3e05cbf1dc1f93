//! A replay that the host drives, because a device cannot run all of it.
//!
//! The replay holds its turn on all of its data, so it is still one task in the order. Meanwhile it
//! submits its parts to an inner flow, whose tasks take turns only among themselves.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::program::{Snapshot, Step};
use crate::backend::graph::Control;
use crate::backend::{Address, Priority};
use crate::error::{Error, Result};
use crate::flow::Fence;
use crate::schedule::tape::{Item, Op, STATUS, VALUE, resolve};
use crate::schedule::{
    self, Accepted, Barrier, FlowState, Holder, HostAccess, Job, Origin, Request, Use, Work,
};

struct Drive {
    snapshot: Snapshot,
    flow: Arc<FlowState>,
    priority: Priority,
}

impl Drop for Drive {
    fn drop(&mut self) {
        self.flow.cancel();
    }
}

pub(super) async fn run(snapshot: Snapshot, lease: Arc<HostAccess>, priority: Priority) -> Result<()> {
    let flow = FlowState::inside(Arc::clone(&snapshot.program.scheduler), lease);
    let drive = Drive { snapshot, flow, priority };
    let submitted = drive.steps(&drive.snapshot.program.steps).await;
    submitted.and(wait(drive.fence()).await)
}

/// The replay's own future hands the failure to the user.
async fn wait(mut fence: Fence) -> Result<()> {
    poll_fn(|cx| fence.poll_unseen(cx)).await
}

impl Drive {
    fn fence(&self) -> Fence {
        Fence::new(Arc::clone(&self.flow.scheduler), Barrier::of_flow(&self.flow))
    }

    fn submit(&self, item: &Item, uses: &[Use<u32>], work: Work) -> Result<Accepted> {
        let origin = Origin {
            flow: Some(&self.flow),
            label: item.label,
            target: item.target,
            priority: self.priority,
        };
        schedule::submit(origin, Job::new(resolve(uses, &self.snapshot.views), work), None)
    }

    fn steps<'a>(&'a self, steps: &'a [Step]) -> BoxFuture<'a, Result<()>> {
        let tape = &self.snapshot.tape;
        Box::pin(async move {
            for step in steps {
                match step {
                    Step::Native(segment) => {
                        self.submit(
                            &tape.0[segment.range.start],
                            &segment.uses,
                            Work::Replay(segment.replay(tape)),
                        )?;
                    }
                    &Step::Task(at) => self.task(&tape.0[at])?,
                    Step::Control(at, bodies) => {
                        if let Op::Control(control) = tape.0[*at].op {
                            self.control(&tape.0[*at], control, bodies).await?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    fn task(&self, item: &Item) -> Result<()> {
        let mut uses = item.uses.clone();
        let work = match &item.op {
            &Op::Kernel { kernel, ref words, grid, check, .. } => {
                uses.retain(|used| !item.is_report(used));
                Work::Kernel { kernel, words: words.clone(), grid, check }
            }
            Op::Stream(body) => Work::Stream { body: Arc::clone(body), inline: false, judge: None },
            Op::Host(_) => Work::Host,
            Op::Nothing | Op::Control(_) => Work::Nothing,
        };
        if let (Accepted::Held(node), Op::Host(body)) = (self.submit(item, &uses, work)?, &item.op) {
            let (body, engine) =
                (Arc::clone(body), Arc::clone(&self.flow.scheduler.engines[item.target.engine]));
            tokio::spawn(Holder::run(Request::new(node), move |lease| {
                engine.counters.host_tasks.fetch_add(1, Ordering::Relaxed);
                body(lease)
            }));
        }
        Ok(())
    }

    async fn control(&self, item: &Item, control: Control, bodies: &[Vec<Step>; 2]) -> Result<()> {
        self.flow.scheduler.engines[item.target.engine].counters.driven.fetch_add(1, Ordering::Relaxed);
        let Some(cap) = control.cap else {
            let chosen = usize::from(!self.holds(item, control).await?);
            return self.steps(&bodies[chosen]).await;
        };
        let mut turns = 0;
        let capped = loop {
            let holds = self.holds(item, control).await?;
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

    async fn holds(&self, item: &Item, control: Control) -> Result<bool> {
        let Some(test) = control.test else { return Ok(true) };
        // SAFETY: the slot is a read of the number that the test was made for.
        self.on_host(item, VALUE, |value| unsafe { test.holds(value) }).await
    }

    /// Calls `work` with the host's address of the item's `slot`.
    async fn on_host<T>(&self, item: &Item, slot: u32, work: impl FnOnce(Address) -> T) -> Result<T> {
        let uses: Vec<_> = item
            .uses
            .iter()
            .filter(|used| used.slot & !Use::PIECE == slot)
            .map(|used| used.for_slot(used.slot & Use::PIECE))
            .collect();
        let mut value = None;
        if let Accepted::Held(node) = self.submit(item, &uses, Work::Host)? {
            let start = |lease: &Arc<HostAccess>| {
                value = Some(work(lease.address(0)));
                std::future::ready(Ok(()))
            };
            Holder::run(Request::new(node), start).await;
        }
        match value {
            Some(value) => Ok(value),
            None => {
                wait(self.fence())
                    .map(|failed| {
                        Err(failed.err().unwrap_or_else(|| Error::invalid("its condition is gone")))
                    })
                    .await
            }
        }
    }
}
