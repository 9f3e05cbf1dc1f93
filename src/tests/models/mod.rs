//! loom's models of the reactor's own source. A lost wake-up shows as a deadlock.

mod device;
#[allow(dead_code, unused_imports, clippy::duplicate_mod, reason = "the scheduler uses the rest")]
#[path = "../../reactor/mod.rs"]
mod reactor;
mod sync;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use self::device::{Phase, Puppet};
use self::reactor::{Class, Cost, Depth, Haste, LaneGuard, LaneRequest, Timeline, Timelines, Wait, Waiting};
use crate::order::{Needs, Tickets};
use crate::{ErrorKind, Priority};

struct Rig {
    device: Arc<Puppet>,
    timeline: Arc<Timeline>,
    timelines: Timelines,
}

impl Rig {
    fn claim(&self) -> LaneGuard<'_> {
        let (class, needs) = (Class::Compute(Priority::High), &Needs::default());
        self.timeline
            .claim(&LaneRequest {
                class,
                needs,
                timelines: &self.timelines,
                label: None,
                cost: Cost::NOTHING,
                tiny: false,
                urgent: false,
                first_in_line: false,
            })
            .ok()
            .unwrap()
    }

    fn issue(&self) -> Tickets {
        let mut lane = self.claim();
        lane.begin(&self.timelines, &Tickets::default()).unwrap();
        Tickets::from_iter([lane.commit(None)])
    }
}

/// Runs `body` beside the reactor in each interleaving, stops the reactor, and then runs what `body` returned.
fn model<After: FnOnce() + 'static>(phase: Phase, body: fn(&Rig) -> After) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (builder.preemption_bound.or(Some(2)), 20_000);
    builder.check(move || {
        // loom's first thread has a small stack.
        let main = sync::spawn(String::new(), move || {
            let (device, timelines) = (Arc::new(Puppet::new(phase)), Timelines::default());
            let timeline = Arc::new(
                Timeline::new(
                    device.clone(),
                    0,
                    Waiting::Balanced,
                    Depth::DEFAULT,
                    Arc::default(),
                    Box::new(|_| {}),
                )
                .unwrap(),
            );
            timelines.push(Arc::clone(&timeline));
            let (reactor, rig) = (timeline.start(0).unwrap(), Rig { device, timeline, timelines });
            let after = body(&rig);
            rig.timeline.stop();
            reactor.join().unwrap();
            after();
        });
        main.unwrap().join().unwrap();
    });
}

#[test]
fn a_reactor_that_is_falling_asleep_wakes_for_new_work() {
    model(Phase::Done, |rig| {
        let (tickets, retired) = (rig.issue(), Arc::new(loom::sync::Notify::new()));
        let notice = Arc::clone(&retired);
        rig.timelines.after(tickets, Haste::Lazy, move |_| notice.notify());
        retired.wait();
        || {}
    });
}

/// Awaits work that ends in `phase` just after the first poll.
fn await_end(rig: &Rig, phase: Phase) -> crate::Result<()> {
    let mut wait = Wait::new(rig.issue());
    loom::future::block_on(poll_fn(|cx| {
        let polled = wait.poll(&rig.timelines, cx);
        rig.device.enter(phase);
        polled
    }))
}

#[test]
fn a_waiter_is_woken_by_completion() {
    model(Phase::Running, |rig| {
        await_end(rig, Phase::Done).unwrap();
        || {}
    });
}

#[test]
fn a_waiter_is_woken_by_a_fault() {
    model(Phase::Running, |rig| {
        assert_eq!(await_end(rig, Phase::Failed).unwrap_err().kind(), ErrorKind::DeviceFault);
        || {}
    });
}

#[test]
fn stopping_retires_all_work_once() {
    model(Phase::Running, |rig| {
        let (tickets, retired) = (rig.issue(), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&retired);
        rig.timelines
            .after(tickets, Haste::Lazy, move |done| _ = count.fetch_add(done.map_or(100, |()| 1), Relaxed));
        rig.timeline.stop();
        rig.device.enter(Phase::Done);
        move || assert_eq!(retired.load(Relaxed), 1)
    });
}

#[test]
fn work_that_is_owed_its_event_completes_unawaited() {
    model(Phase::Done, |rig| {
        let ticket = rig.claim().keep_order(&rig.timelines, &Tickets::default()).unwrap();
        let retired = Arc::new(loom::sync::Notify::new());
        let notice = Arc::clone(&retired);
        rig.timelines.after(Tickets::from_iter([ticket]), Haste::Lazy, move |_| notice.notify());
        retired.wait();
        || {}
    });
}
