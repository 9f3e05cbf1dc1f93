use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cutask::ErrorKind::{self, Cancelled, InvalidInput, Overloaded, Shutdown};
use cutask::batcher::Builder;
use cutask::{Batcher, Data, Flow, Result, Runtime};
use futures::future::try_join_all;
use tokio::sync::{mpsc, oneshot};

use crate::support::kernels::increment;
use crate::support::{assert_fails, block_on, is_pending, test, until};

const HOUR: Duration = Duration::from_secs(3600);

/// The items of a batch that has begun. It doubles them when the sender is used, and fails when that is dropped.
type Begun = (Vec<u32>, oneshot::Sender<()>);

struct Gates(mpsc::UnboundedReceiver<Begun>);

impl Gates {
    async fn next(&mut self, items: &[u32]) -> oneshot::Sender<()> {
        let (found, gate) = self.0.recv().await.unwrap();
        assert_eq!(found, items);
        gate
    }

    async fn pass(&mut self, items: &[u32]) {
        self.next(items).await.send(()).unwrap();
    }
}

fn gated(flow: &Flow, builder: Builder<u32>) -> Result<(Batcher<u32, u32>, Gates)> {
    let (begin, begun) = mpsc::unbounded_channel();
    let batcher = builder.start(flow, move |_, items| {
        let (gate, opened) = oneshot::channel();
        begin.send((items.clone(), gate)).unwrap();
        async move { opened.await.map(|()| items.iter().map(|it| 2 * it).collect()) }
    })?;
    Ok((batcher, Gates(begun)))
}

fn submit(
    batcher: &Batcher<u32, u32>,
    items: impl IntoIterator<Item = u32>,
) -> Result<Vec<cutask::batcher::Reply<u32>>> {
    items.into_iter().map(|item| batcher.submit(item)).collect()
}

#[test]
fn a_lone_item_goes_at_once_and_those_behind_it_share_batches() {
    test(async |_, flow| {
        let (batcher, mut gates) = gated(&flow, Batcher::builder(3).max_in_flight(1))?;
        let first = batcher.submit(9)?;
        let gate = gates.next(&[9]).await;
        let rest = submit(&batcher, 0..5)?;
        assert!(is_pending(gates.0.recv()).await && batcher.waiting() == 5);
        gate.send(()).unwrap();
        gates.pass(&[0, 1, 2]).await;
        gates.pass(&[3, 4]).await;
        assert_eq!((first.await?, try_join_all(rest).await?), (18, vec![0, 2, 4, 6, 8]));
        Ok(())
    });
}

#[test]
fn several_batches_run_and_a_failure_reaches_only_its_own_callers() {
    test(async |_, flow| {
        let (batcher, mut gates) = gated(&flow, Batcher::builder(2).max_in_flight(3).max_wait(HOUR))?;
        let (mut replies, mut running) = (Vec::new(), Vec::new());
        for first in [0, 2, 4] {
            replies.extend(submit(&batcher, [first, first + 1])?);
            running.push(gates.next(&[first, first + 1]).await);
        }
        replies.extend(submit(&batcher, [6, 7])?);
        assert!(is_pending(gates.0.recv()).await);
        drop(running.remove(1));
        gates.pass(&[6, 7]).await;
        running.into_iter().for_each(|gate| gate.send(()).unwrap());
        for (item, reply) in (0..).zip(replies) {
            if item / 2 == 1 {
                let error = assert_fails(reply.await, ErrorKind::Task, &["a batch of 2 failed"]);
                assert!(error.downcast_ref::<oneshot::error::RecvError>().is_some());
            } else {
                assert_eq!(reply.await?, 2 * item);
            }
        }
        Ok(())
    });
}

#[test]
fn a_panic_a_wrong_count_or_a_failed_task_fails_one_batch() {
    test(async |runtime, flow| {
        let batcher = Batcher::builder(1).start(&flow, |flow, items: Vec<u32>| {
            assert_ne!(items, [0], "at once");
            async move {
                assert_ne!(items, [1], "later");
                if items == [2] {
                    flow.try_host((), |()| async { Err::<(), _>("nobody awaits this") })?;
                }
                Result::<_>::Ok(if items == [3] { vec![] } else { items })
            }
        })?;
        assert_fails(batcher.submit(0)?.await, ErrorKind::Task, &["panicked", "at once"]);
        assert_fails(batcher.submit(1)?.await, ErrorKind::Task, &["panicked", "later"]);
        assert_fails(batcher.submit(2)?.await, ErrorKind::Task, &["nobody awaits this"]);
        assert_fails(batcher.submit(3)?.await, InvalidInput, &["returned 0 results"]);
        assert_eq!(batcher.submit(4)?.await?, 4);
        runtime.shutdown().await?;
        assert_fails(batcher.submit(5), Shutdown, &["runtime"]);
        Ok(())
    });
}

#[test]
fn a_caller_that_has_gone_frees_its_room_and_is_left_out() {
    test(async |_, flow| {
        let (batcher, mut gates) = gated(&flow, Batcher::builder(8).max_in_flight(1).max_queue(3))?;
        let gone_while_running = batcher.submit(9)?;
        let gate = gates.next(&[9]).await;
        let mut replies = submit(&batcher, 0..3)?;
        assert_fails(batcher.submit(3), Overloaded, &["too many requests", "3"]);
        let mut room = Box::pin(batcher.reserve());
        assert!(is_pending(&mut room).await);
        drop((replies.remove(1), gone_while_running));
        replies.push(room.await?.submit(3)?);
        gate.send(()).unwrap();
        gates.pass(&[0, 2, 3]).await;
        assert_eq!(try_join_all(replies).await?, [0, 4, 6]);
        Ok(())
    });
}

#[test]
fn buckets_go_oldest_first_and_items_are_not_split() {
    test(async |_, flow| {
        let builder =
            Batcher::builder(5).max_in_flight(1).bucket_by(|it| it / 10).size_by(|it| (it % 10) as usize);
        let (batcher, mut gates) = gated(&flow, builder)?;
        let _first = batcher.submit(0)?;
        let gate = gates.next(&[0]).await;
        let _rest = submit(&batcher, [13, 21, 12, 35, 11, 22, 20, 14])?;
        assert_fails(batcher.submit(16), InvalidInput, &["size 6", "at most 5"]);
        gate.send(()).unwrap();
        for batch in [&[13, 12][..], &[21, 22, 20], &[35], &[11, 14]] {
            gates.pass(batch).await;
        }
        Ok(())
    });
}

#[test]
fn a_batch_waits_until_it_is_full_or_old_or_the_batcher_closes() {
    test(async |_, flow| {
        let (patient, mut gates) =
            gated(&flow, Batcher::builder(2).max_wait(Duration::MAX).bucket_by(|it| it % 2))?;
        let replies = submit(&patient, [1, 2, 4])?;
        gates.pass(&[2, 4]).await;
        assert!(is_pending(gates.0.recv()).await);
        let (slot, mut closed) = (patient.try_reserve()?, Box::pin(patient.close()));
        let gate = gates.next(&[1]).await;
        assert!(is_pending(&mut closed).await);
        assert_fails(patient.submit(5).or(slot.submit(5)), Shutdown, &["closed"]);
        gate.send(()).unwrap();
        closed.await;
        assert_eq!(try_join_all(replies).await?, [2, 4, 8]);

        let wait = Duration::from_millis(20);
        let (batcher, mut gates) =
            gated(&flow, Batcher::builder(9).max_wait(wait).max_in_flight(1).bucket_by(|it| *it))?;
        let (gone, first) = (batcher.submit(0)?, batcher.submit(1)?);
        tokio::time::sleep(wait / 2).await;
        let (start, second) = (Instant::now(), batcher.submit(2)?);
        drop((gone, batcher));
        loop {
            let (items, gate) = gates.0.recv().await.unwrap();
            gate.send(()).unwrap();
            if items == [2] {
                break;
            }
        }
        assert!(start.elapsed() >= wait);
        assert_eq!([first.await?, second.await?], [2, 4]);
        assert!(gates.0.recv().await.is_none(), "the closure is dropped");
        Ok(())
    });
}

#[test]
fn many_callers_that_come_and_go_each_get_their_own_result() {
    test(async |_, flow| {
        for wait in [0, 200].map(Duration::from_micros) {
            let (running, token) = (Arc::new(AtomicUsize::new(0)), Arc::new(()));
            let builder = Batcher::builder(7).max_queue(20).max_in_flight(3).max_wait(wait);
            let batcher =
                builder.bucket_by(|(it, _): &(u32, Arc<()>)| it % 3).start(&flow, move |flow, items| {
                    let running = Arc::clone(&running);
                    async move {
                        assert!(running.fetch_add(1, SeqCst) < 3 && (1..=7).contains(&items.len()));
                        assert!(items.iter().all(|(it, _)| it % 3 == items[0].0 % 3));
                        let x = Data::from_iter(items.iter().map(|(it, _)| *it));
                        increment(&flow, &x)?;
                        x.take_vec().await.inspect(|_| _ = running.fetch_sub(1, SeqCst))
                    }
                })?;
            let clients = (0..60).map(|client| {
                let (batcher, token) = (batcher.clone(), Arc::clone(&token));
                tokio::spawn(async move {
                    for item in client * 40..(client + 1) * 40 {
                        let reply = batcher.reserve().await?.submit((item, Arc::clone(&token)))?;
                        if item % 5 > 0 {
                            assert_eq!(reply.await?, item + 1);
                        }
                    }
                    Result::<_>::Ok(())
                })
            });
            try_join_all(clients).await.unwrap().into_iter().collect::<Result<()>>()?;
            batcher.close().await;
            until(|| Arc::strong_count(&token) == 1).await;
        }
        Ok(())
    });
}

#[test]
fn replies_fail_when_the_executor_ends() {
    let executor = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    block_on(async {
        let runtime = Runtime::builder().executor(executor.handle().clone()).build().await?;
        let (batcher, mut gates) = gated(&runtime.flow(), Batcher::builder(1).max_in_flight(1))?;
        let replies = submit(&batcher, 0..2)?;
        let _gate = gates.next(&[0]).await;
        executor.shutdown_background();
        for reply in replies {
            assert_fails(reply.await, Cancelled, &["executor"]);
        }
        batcher.close().await;
        assert_fails(batcher.submit(2), Shutdown, &[]);
        Ok(())
    });
}

#[test]
fn counts_of_zero_are_refused_and_huge_ones_are_not() {
    test(async |_, flow| {
        assert_fails(gated(&flow, Batcher::builder(0)), InvalidInput, &["`max_batch` of 0"]);
        assert_fails(gated(&flow, Batcher::builder(1).max_queue(0)), InvalidInput, &["`max_queue`"]);
        assert_fails(gated(&flow, Batcher::builder(1).max_in_flight(0)), InvalidInput, &["`max_in_flight`"]);
        let (batcher, mut gates) = gated(&flow, Batcher::builder(usize::MAX).max_in_flight(usize::MAX))?;
        let reply = batcher.submit(1)?;
        gates.pass(&[1]).await;
        assert_eq!(reply.await?, 2);
        Ok(())
    });
}

#[cfg(feature = "tower")]
#[test]
fn a_service_is_ready_only_with_room_which_it_keeps() {
    use std::future::poll_fn;

    use tower_service::Service;

    test(async |_, flow| {
        let (mut one, mut gates) = gated(&flow, Batcher::builder(1).max_in_flight(1).max_queue(1))?;
        let mut other = one.clone();
        poll_fn(|cx| one.poll_ready(cx)).await?;
        assert!(is_pending(poll_fn(|cx| other.poll_ready(cx))).await);
        assert_fails(one.clone().call(7).await, Overloaded, &[]);
        let first = one.call(1);
        let gate = gates.next(&[1]).await;
        poll_fn(|cx| other.poll_ready(cx)).await?;
        let second = other.call(2);
        assert!(is_pending(poll_fn(|cx| one.poll_ready(cx))).await);
        let closed = other.close();
        assert_fails(poll_fn(|cx| one.poll_ready(cx)).await, Shutdown, &[]);
        gate.send(()).unwrap();
        gates.pass(&[2]).await;
        closed.await;
        assert_eq!([first.await?, second.await?], [2, 4]);
        Ok(())
    });
}
