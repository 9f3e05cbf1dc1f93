//! Deadlock checks for a holder that the caller names.

use std::future::poll_fn;
use std::pin::pin;

use cutask::dynamic::{self, Holder, SourceLine};
use cutask::{ErrorKind, Place, Priority};

use super::{array, bump, open, values};
use crate::support::*;

/// Awaits `future` on behalf of `holder`.
async fn inside<F: IntoFuture>(holder: &Holder, future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    poll_fn(|cx| holder.enter(|| future.as_mut().poll(cx))).await
}

#[test]
fn a_guard_cannot_wait_for_what_needs_its_data() {
    test(async |_, flow| {
        let x = array(&[1u32, 2]);
        let guard =
            SourceLine::new("model.py", 3).enter(|| x.rows(..1).unwrap().read().into_future()).await?;
        let (holder, parts) = (guard.holder(), &["guard `read` at model.py:3"]);

        drop(inside(&holder, x.read()).await?);
        inside(&holder, bump(&flow, &x.rows(1..)?)?).await?;
        inside(&holder, flow.fence()).await?;
        assert_fails(inside(&holder, x.write()).await, ErrorKind::Deadlock, parts);
        assert_fails(inside(&holder, open(&flow, x.write())).await, ErrorKind::Deadlock, parts);
        let (mut task, mut fence) = (bump(&flow, &x)?, flow.fence());
        assert_fails(inside(&holder, &mut task).await, ErrorKind::Deadlock, parts);
        assert_fails(inside(&holder, &mut fence).await, ErrorKind::Deadlock, parts);

        // Nothing has failed, and the holder itself holds nothing up.
        assert!(is_pending(&mut task).await);
        drop(guard);
        task.await?;
        fence.await?;
        assert_eq!(values::<u32>(&x).await?, [2, 4]);
        drop(holder);
        Ok(())
    });
}

#[test]
fn a_block_cannot_wait_for_itself_its_data_or_its_runtime() {
    test(async |runtime, flow| {
        for place in [Place::device(0), Place::host()] {
            let (x, other, flow) = (array(&[1u32]), array(&[1u32]), flow.on(place));
            let (block, _, mut task) = open(&flow, x.write()).await?;
            let holder = block.holder();
            assert_fails(inside(&holder, &mut task).await, ErrorKind::Deadlock, &["outside the block"]);
            assert_fails(inside(&holder, x.read()).await, ErrorKind::Deadlock, &["data it holds"]);
            assert_fails(inside(&holder, flow.fence()).await, ErrorKind::Deadlock, &["fence"]);
            assert_fails(inside(&holder, runtime.shutdown()).await, ErrorKind::Deadlock, &["shutdown"]);
            // SAFETY: it issues nothing.
            let mut next = unsafe { dynamic::open_block(&flow, x.read()) }?;
            assert_fails(inside(&holder, &mut next).await, ErrorKind::Deadlock, &["data it holds"]);
            inside(&holder, bump(&flow, &other)?).await?;

            block.close();
            task.await?;
            next.await?.0.close();
            assert_eq!([values::<u32>(&x).await?, values(&other).await?], [[1], [2]]);
        }
        runtime.shutdown().await.map(drop)
    });
}

/// The same for several holders, one inside the other.
async fn inside_all<F: IntoFuture>(holders: &[Holder], future: F) -> F::Output {
    match holders {
        [] => future.await,
        [first, rest @ ..] => inside(first, Box::pin(inside_all(rest, future))).await,
    }
}

#[test]
fn blocks_that_have_every_lane_cannot_wait_for_one_more() {
    test(async |runtime, _| {
        for (priority, lanes) in [(Priority::Normal, 8), (Priority::High, 4)] {
            let (flow, other) = (runtime.flow().priority(priority), runtime.flow().priority(priority));
            let (x, mut blocks) = (array(&[1u32]), Vec::new());
            for _ in 0..lanes {
                blocks.push(open(&flow, x.read()).await?.0);
            }
            let holders = Vec::from_iter(blocks.iter().map(dynamic::Block::holder));
            for elsewhere in [other.priority(Priority::Low), other.on(Place::host())] {
                inside_all(&holders, open(&elsewhere, x.read())).await?.0.close();
            }
            inside_all(&holders, bump(&other, &array(&[1u32]))?).await?;

            // SAFETY: they issue nothing.
            let (mut opening, mut task) =
                unsafe { (dynamic::open_block(&other, ())?, other.stream_task((), |_, ()| Ok(()))?) };
            let parts = &["needs a stream", &format!("{lanes} blocks")];
            assert_fails(inside_all(&holders, &mut opening).await, ErrorKind::Deadlock, parts);
            assert_fails(inside_all(&holders, &mut task).await, ErrorKind::Deadlock, parts);
            assert_fails(inside_all(&holders, other.fence()).await, ErrorKind::Deadlock, parts);

            // Somebody else can close the first, however often the others are entered.
            let rest = [&holders[1..], &holders[1..]].concat();
            assert!(is_pending(inside_all(&rest, &mut opening)).await);
            blocks.remove(0).close();
            inside_all(&rest, opening).await?.0.close();
            inside_all(&rest, task).await?;
            blocks.into_iter().for_each(dynamic::Block::close);
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn holders_nest_and_are_left_by_a_panic() {
    test(async |_, _| {
        let (x, y) = (array(&[1u32]), array(&[1u32]));
        let guards = [x.write().await?, y.write().await?];
        let [outer, inner] = guards.each_ref().map(dynamic::Guard::holder);
        for (data, blocker) in [(&x, &outer), (&y, &inner)] {
            let error =
                assert_fails(inside(&outer, inside(&inner, data.read())).await, ErrorKind::Deadlock, &[]);
            let named = format!("{blocker:?}").replace("Holder(", "").replace(')', "");
            assert!(error.to_string().contains(&named), "{named} is not in: {error}");
        }
        let panics = std::panic::AssertUnwindSafe(|| outer.enter(|| panic!("oops")));
        assert!(std::panic::catch_unwind(panics).is_err());
        assert!(Holder::current().is_none() && is_pending(x.read()).await);
        Ok(())
    });
}

#[test]
fn a_tasks_holder_is_carried_to_another_thread() {
    test(async |_, flow| {
        let x = array(&[1u32]);
        let theirs = x.clone();
        let wait_elsewhere = move || {
            let (holder, read) = (Holder::current().unwrap(), theirs.read());
            let outcome =
                std::thread::spawn(move || futures::executor::block_on(inside(&holder, read)).map(drop));
            outcome.join().unwrap()
        };
        let (first, second) = (wait_elsewhere.clone(), wait_elsewhere.clone());
        let blocking = flow.host_blocking(x.write(), move |_guard| first())?;
        assert_fails(blocking.await?, ErrorKind::Deadlock, &["host task"]);
        let asynchronous = flow.host(x.write(), |guard| async move { (second(), guard).0 })?;
        assert_fails(asynchronous.await?, ErrorKind::Deadlock, &["host task"]);
        // SAFETY: it issues nothing.
        let on_stream = unsafe { flow.stream_task(x.write(), move |_, _| Ok(wait_elsewhere()?)) }?;
        assert_fails(on_stream.await, ErrorKind::Deadlock, &["stream task"]);
        Ok(())
    });
}
