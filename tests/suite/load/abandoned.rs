//! Work that is given up while it waits lets go of all that it had.

use std::sync::Arc;
use std::time::Duration;

use cutask::{Data, Error, ErrorKind, Flow, Grid, Place, Result, Runtime, Task, Token};
use futures::FutureExt;
use tokio::time::timeout;

use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, contents, is_pending, stall, test, test_with, until};

#[test]
fn a_write_request_that_times_out_lets_the_next_read_in() {
    test(async |_, flow| {
        let (used, unused) = (Data::from([0]), Data::from([1]));
        increment(&flow, &used)?;
        for x in [used, unused] {
            let first = x.read().await?;
            assert!(timeout(Duration::from_millis(1), x.write()).await.is_err());
            let second = x.read().into_future().now_or_never().expect("the read has to wait")?;
            assert_eq!([first[0], second[0]], [1, 1]);
        }
        Ok(())
    });
}

#[test]
fn a_read_that_already_waits_is_let_in_when_the_write_request_is_dropped() {
    test(async |_, _| {
        let x = Data::from([1u32]);
        let first = x.read().await?;
        let (mut write, mut second) = (x.write().into_future(), x.read().into_future());
        assert!(is_pending(&mut write).await && is_pending(&mut second).await);
        drop(write);
        assert_eq!([first[0], second.await?[0]], [1, 1]);
        Ok(())
    });
}

#[test]
fn a_cancelled_writer_fails_the_next_read_while_a_guard_is_still_held() {
    test(async |_, flow| {
        let x = Data::from([1]).named("x");
        let first = x.read().await?;
        let (writer, mut waiting) = (increment(&flow, &x)?, x.read().into_future());
        assert!(is_pending(&mut waiting).await);
        flow.cancel();
        let later = x.read().into_future().now_or_never().expect("the read has to wait");
        assert_fails(later, ErrorKind::Cancelled, &["`x`"]);
        assert_fails(waiting.await, ErrorKind::Cancelled, &["`x`"]);
        assert_fails(writer.await, ErrorKind::Cancelled, &["`add`"]);
        assert_eq!(*first, [1]);
        Ok(())
    });
}

/// What one request works with.
struct Request {
    weights: Token,
    input: Data<u32>,
    output: Data<u32>,
    captured: Arc<()>,
}

/// Cancels a task that waits for a stalled one, and waits until its closure and its data are gone. The stalled task,
/// the flow and the future all outlast that wait.
fn cancelling_frees(submit: fn(&Flow, Request) -> Result<Task>) {
    const LEN: usize = 1 << 14;
    test(async |runtime, flow| {
        let live = || runtime.usage(&Place::device(0)).unwrap().live();
        let (weights, captured) = (Token::new(), Arc::new(()));
        let [input, output] = [(); 2].map(|()| Data::from(vec![0; LEN]));
        increment(&flow, &input)?.await?;
        increment(&flow, &output)?.await?;
        let (release, mut stalled) = stall(&flow, weights.write())?;

        let request = runtime.flow();
        let task = submit(&request, Request { weights, input, output, captured: Arc::clone(&captured) })?;
        assert!(live() >= 2 * LEN * size_of::<u32>());
        request.cancel();
        until(|| Arc::strong_count(&captured) == 1 && live() == 0 && runtime.counters().held() == 1).await;

        assert_fails(task.await, ErrorKind::Cancelled, &[]);
        assert!(is_pending(&mut stalled).await);
        drop(release);
        stalled.await
    });
}

#[test]
fn a_cancelled_kernel_frees_its_data() {
    cancelling_frees(|flow, Request { weights, input, output, .. }| {
        flow.launch(sum(&input, &input, &output).with(weights.read()), Grid::over(output.len()))
    });
}

#[test]
fn a_cancelled_host_task_frees_its_closure_and_its_data() {
    cancelling_frees(|flow, Request { weights, input, output, captured }| {
        flow.host((weights.read(), input.read(), output.write()), |_| async { drop((captured, input)) })
    });
    cancelling_frees(|flow, Request { weights, input, output, captured }| {
        flow.host_blocking((weights.read(), input.read(), output.write()), |_| drop((captured, input)))
    });
}

#[test]
fn a_cancelled_stream_task_frees_its_closure_and_its_data() {
    cancelling_frees(|flow, Request { weights, input, output, captured }| {
        let access = (weights.read(), input.read(), output.write());
        // SAFETY: the closure issues nothing.
        unsafe { flow.stream_task(access, move |_, _| Err(format!("it ran with {captured:?}").into())) }
    });
}

#[test]
fn a_cancelled_loop_frees_its_closures_and_its_data() {
    cancelling_frees(|flow, Request { weights, input, output, captured }| {
        flow.repeat(2, |flow| {
            flow.copy(&input, &output)?;
            flow.host_repeatable((weights.read(), output.read()), move |_| {
                std::future::ready(Err::<(), _>(Error::other(format!("it ran with {captured:?}"))))
            })
        })
    });
}

#[test]
fn cancelled_requests_leave_their_room_to_later_ones() {
    test_with(Runtime::builder().max_held(4), async |runtime, flow| {
        let (weights, output) = (Data::from([1]), Data::unwritten(1)?);
        let (release, _) = stall(&flow, weights.write())?;
        for _ in 0..100 {
            let request = runtime.flow().cancel_on_drop();
            request.launch(sum(&weights, &Data::from([1]), &Data::unwritten(1)?), Grid::over(1))?;
        }
        assert_eq!(runtime.counters().held(), 1);
        flow.launch(sum(&weights, &weights, &output), Grid::over(1))?;
        drop(release);
        assert_eq!(contents(&output).await?, [2]);
        Ok(())
    });
}
