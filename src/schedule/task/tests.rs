use std::sync::Arc;

use super::held::HeldTask;
use super::issue::{Step, step};
use super::job::{Job, Work};
use super::open::OpenTask;
use crate::ErrorKind;
use crate::schedule::array::UseList;
use crate::schedule::residency::Gathering;
use crate::schedule::wait::ReadyList;
use crate::schedule::work::{Op, StreamOp};
use crate::tests::support::{assert_fails, test};

#[test]
fn an_open_stream_task_is_closed_on_any_thread_or_fails_when_dropped() {
    test(async |runtime, flow| {
        // More rounds than there are lanes to lend.
        for closes in [true, false].repeat(10) {
            let (origin, ready) = (flow.origin("open", || Ok(()))?, &mut ReadyList::default());
            let op = StreamOp { body: Arc::new(|_| Ok(())), inline: false, judge: None };
            let (task, mut job) = (
                HeldTask::new(Some(flow.state()), &origin),
                Job::new(UseList::new(), Work::Op(Op::Stream(op))),
            );
            task.enter(None, None);
            let Err(Step::Stream(stream)) = step(&origin, &mut job, &mut Gathering::default(), ready) else {
                panic!("it got no lane");
            };
            task.state.lock().job = Some(job);
            let mut open = OpenTask::new(Arc::clone(&task), *stream, ready).unwrap();
            std::thread::spawn(move || {
                closes.then(|| open.close(Ok(()), &mut ReadyList::default())).map(|()| open)
            });
            let outcome = std::future::poll_fn(|cx| task.poll_outcome(cx)).await;
            match closes {
                true => drop(outcome?),
                false => drop(assert_fails(outcome, ErrorKind::Task, &["never closed"])),
            }
        }
        crate::tests::support::until(|| runtime.counters().held() == 0).await;
        Ok(())
    });
}
