//! Ranks that never come or are lost, and libraries that are missing or fail.

use cutask::nccl::{Communicator, Id, Reduction};
use cutask::{Data, ErrorKind, Flow, Result, Runtime};

use super::fake::{self, faked, faked_with, half_faked};
use super::{SHORT, connect, one_rank, ranks};
use crate::support::{assert_fails, contents, is_pending, until};

// Values of `ncclResult_t`.
const INTERNAL_ERROR: i32 = 3;
const REMOTE_ERROR: i32 = 6;
const IN_PROGRESS: i32 = 7;

const TIMEOUT: &str = "timeout of 200ms";

#[test]
fn a_missing_library_says_where_it_was_looked_for() {
    faked(async |runtime, _| {
        // The test needs its own hold on the fake afterwards.
        assert_eq!(fake::get("live"), 0);
        let folder = std::env::var("CUTASK_NCCL").unwrap();
        std::fs::remove_file(format!("{folder}/libnccl.so.2")).unwrap();
        let parts = ["needs NCCL", "nvidia-nccl-cu12", "CUTASK_NCCL", "libnccl.so.2", &folder];
        assert_fails(Id::new(&runtime).await, ErrorKind::Unavailable, &parts);
        let builder = Communicator::builder(Id::from_bytes([1; Id::LEN]), 0, 1);
        assert_fails(connect(&runtime, builder).await, ErrorKind::Unavailable, &parts);
        Ok(())
    });
}

#[test]
fn an_old_library_is_refused() {
    faked_with(&["-DNCCL_VERSION=21701"], async |runtime, _| {
        assert_fails(
            Id::new(&runtime).await,
            ErrorKind::Unavailable,
            &["it is NCCL 2.17, and 2.18 is needed"],
        );
        Ok(())
    });
}

#[test]
fn a_library_without_a_function_is_refused() {
    faked_with(&["-DncclCommFinalize=unknown"], async |runtime, _| {
        assert_fails(Id::new(&runtime).await, ErrorKind::Unavailable, &["it has no ncclCommFinalize"]);
        Ok(())
    });
}

#[test]
fn connecting_ends_without_the_other_rank() {
    faked(async |runtime, _| {
        let first_of_two =
            async || Ok::<_, cutask::Error>(Communicator::builder(Id::new(&runtime).await?, 0, 2));
        let connected = connect(&runtime, first_of_two().await?.timeout(SHORT)).await;
        assert_fails(connected, ErrorKind::Unavailable, &["rank 0 of 2", "did not meet", TIMEOUT]);
        fake::reaches("aborted", 1).await;

        // This polls both on one thread, which connecting therefore does not block.
        tokio::select! {
            connected = connect(&runtime, first_of_two().await?) => panic!("{connected:?}"),
            () = fake::reaches("live", 1) => {}
        }
        fake::reaches("aborted", 2).await;

        fake::set("state", INTERNAL_ERROR);
        assert_fails(one_rank(&runtime).await, ErrorKind::Driver, &["status 3", "the fake's warning"]);
        fake::reaches("aborted", 3).await;

        let blank = Communicator::builder(Id::from_bytes([0; Id::LEN]), 0, 1);
        assert_fails(connect(&runtime, blank).await, ErrorKind::InvalidInput, &["the id is blank"]);
        Ok(())
    });
}

async fn lose_a_rank(runtime: Runtime, flow: Flow) -> Result<()> {
    let [rank, _silent] = ranks(&runtime, Some(SHORT)).await?;
    let (x, unrelated) = (Data::from([1]), Data::from([2]));
    let lost = rank.all_reduce_in_place(&flow, &x, Reduction::Sum)?;
    assert_fails(lost.await, ErrorKind::Unavailable, &["`all_reduce_in_place`", "did not end", TIMEOUT]);
    assert_fails(x.read().await, ErrorKind::Unavailable, &[TIMEOUT]);
    assert_fails(
        rank.send(&flow, &unrelated, 1),
        ErrorKind::Unavailable,
        &["refused", "connect a new one", TIMEOUT],
    );
    assert_fails(rank.close().await, ErrorKind::Unavailable, &[TIMEOUT]);
    fake::reaches("aborted", 1).await;

    // The device is unharmed.
    one_rank(&runtime).await?.broadcast(&flow, &unrelated, 0)?.await?;
    assert_eq!(contents(&unrelated).await?, [2]);
    Ok(())
}

async fn queue_behind_long_work(runtime: Runtime, flow: Flow) -> Result<()> {
    let [rank] = ranks(&runtime, Some(5 * SHORT)).await?;
    let x = Data::from([1]);
    fake::hold(&flow, &x)?;
    let queued = rank.broadcast(&flow, &x, 0)?;
    fake::reaches("launched", 1).await;
    tokio::time::sleep(8 * SHORT).await;
    fake::set("open", 1);
    queued.await?;
    // Nor does the time run on afterwards.
    tokio::time::sleep(8 * SHORT).await;
    rank.close().await?;
    assert_eq!((fake::get("destroyed"), fake::get("aborted")), (1, 0));
    Ok(())
}

#[test]
fn a_lost_rank_fails_the_operation_and_its_output() {
    faked(async |runtime, flow| lose_a_rank(runtime, flow).await);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_lost_rank_fails_the_operation_and_its_output() {
    half_faked(async |runtime, flow| lose_a_rank(runtime, flow).await);
}

#[test]
fn time_behind_other_work_does_not_count() {
    faked(async |runtime, flow| queue_behind_long_work(runtime, flow).await);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_time_behind_other_work_does_not_count() {
    half_faked(async |runtime, flow| queue_behind_long_work(runtime, flow).await);
}

#[test]
fn the_timeout_holds_while_the_driver_is_locked() {
    faked(async |runtime, flow| {
        let [rank, _silent] = ranks(&runtime, Some(5 * SHORT)).await?;
        let lost = rank.receive(&flow, &Data::<u8>::unwritten(1)?, 1)?;
        fake::reaches("launched", 1).await;
        fake::set("driver_locked", 1);
        fake::reaches("aborted", 1).await;
        fake::set("driver_locked", 0);
        assert_fails(lost.await, ErrorKind::Unavailable, &["did not end"]);
        Ok(())
    });
}

#[test]
fn a_call_that_nccl_never_finishes_times_out() {
    faked(async |runtime, flow| {
        let ([rank], [closing]) = (ranks(&runtime, Some(SHORT)).await?, ranks(&runtime, Some(SHORT)).await?);
        fake::set("state", IN_PROGRESS);
        let stuck = rank.broadcast(&flow, &Data::from([1]), 0)?;
        assert_fails(stuck.await, ErrorKind::Unavailable, &["did not end", TIMEOUT]);
        fake::reaches("aborted", 1).await;
        assert_eq!(fake::get("launched"), 0);

        assert_fails(closing.close().await, ErrorKind::Unavailable, &["closing did not end", TIMEOUT]);
        fake::reaches("aborted", 2).await;
        Ok(())
    });
}

#[test]
fn a_library_that_cannot_be_ended_holds_up_no_future() {
    faked(async |runtime, flow| {
        let ([rank], [closing]) = (ranks(&runtime, Some(SHORT)).await?, ranks(&runtime, Some(SHORT)).await?);
        fake::set("stuck", 1);
        assert_fails(closing.close().await, ErrorKind::Unavailable, &["closing did not end", TIMEOUT]);

        fake::set("state", IN_PROGRESS);
        let x = Data::from([1]);
        assert_fails(
            rank.all_reduce_in_place(&flow, &x, Reduction::Sum)?.await,
            ErrorKind::Unavailable,
            &[TIMEOUT],
        );
        assert_fails(flow.fence().await, ErrorKind::Unavailable, &[TIMEOUT]);
        assert_fails(rank.close().await, ErrorKind::Unavailable, &[TIMEOUT]);
        // NCCL could still write it.
        assert!(is_pending(x.overwrite()).await);
        fake::set("stuck", 0);
        assert_fails(x.read().await, ErrorKind::Unavailable, &[TIMEOUT]);
        Ok(())
    });
}

#[test]
fn a_failure_reaches_what_was_queued_behind_and_nothing_else() {
    faked(async |runtime, flow| {
        let [rank, other] = ranks(&runtime, None).await?;
        let [good, lost, first, second, apart, renewed] = [1; 6].map(|value| Data::from([value]));
        flow.copy(&good, &first)?.await?;
        rank.all_reduce_in_place(&flow, &good, Reduction::Sum)?;
        other.all_reduce_in_place(&flow, &Data::from([2]), Reduction::Sum)?.await?;
        good.read().await?;

        let before = runtime.report().gpu_tasks();
        rank.all_reduce(&flow, &good, &lost, Reduction::Sum)?;
        let queued = [flow.copy(&lost, &first)?, flow.copy(&first, &second)?, flow.copy(&second, &renewed)?];
        until(|| runtime.report().gpu_tasks() == before + 4).await;
        flow.copy(&good, &apart)?.await?;
        let overwritten = flow.copy(&good, &renewed)?;
        rank.abort();
        for task in queued {
            assert_fails(task.await, ErrorKind::Cancelled, &["queued behind", "`all_reduce`", "was aborted"]);
        }
        for data in [&lost, &first, &second] {
            assert_fails(data.read().await, ErrorKind::Cancelled, &["left unfinished", "was aborted"]);
        }
        overwritten.await?;
        renewed.read().await?;
        assert_eq!(contents(&good).await?, [3]);
        Ok(())
    });
}

#[test]
fn an_operation_that_is_left_out_spares_those_before_it() {
    faked(async |runtime, flow| {
        let ([rank, late], x, spoilt) = (ranks(&runtime, None).await?, Data::from([1]), Data::from([1]));
        assert!(flow.try_host(spoilt.write(), |_| async { Err::<(), _>("no such file") })?.await.is_err());
        let mut first = rank.all_reduce_in_place(&flow, &x, Reduction::Sum)?;
        assert_fails(rank.broadcast(&flow, &spoilt, 0)?.await, ErrorKind::Task, &["no such file"]);
        assert_fails(rank.barrier(&flow), ErrorKind::Unavailable, &["out of step"]);
        assert!(is_pending(&mut first).await);

        late.all_reduce_in_place(&flow, &Data::from([2]), Reduction::Sum)?;
        assert_eq!(contents(&x).await?, [3]);
        fake::reaches("aborted", 1).await;
        Ok(())
    });
}

#[test]
fn what_a_failed_operation_wrote_is_not_saved_by_eviction() {
    faked(async |_, _| {
        const LEN: usize = 1 << 16;
        let runtime = Runtime::builder().memory_budget(6 * LEN).build().await?;
        let ([rank, silent], flow) = (ranks(&runtime, Some(SHORT)).await?, runtime.flow());
        let lost = Data::<i32>::unwritten(LEN)?;
        assert_fails(rank.receive(&flow, &lost, 1)?.await, ErrorKind::Unavailable, &[TIMEOUT]);
        flow.prefetch(&Data::from(vec![2; LEN]))?.await?;
        assert_eq!(runtime.report().bytes_downloaded(), 0);
        assert_fails(lost.read().await, ErrorKind::Unavailable, &[TIMEOUT]);
        drop((rank, silent));
        fake::reaches("live", 0).await;
        Ok(())
    });
}

/// Calls `disturb` while an operation waits on the GPU and another behind it, and checks how both fail.
async fn interrupt(
    runtime: &Runtime,
    disturb: impl FnOnce(&Communicator),
    kind: ErrorKind,
    words: &str,
) -> Result<()> {
    let ([rank, silent], flow) = (ranks(runtime, None).await?, runtime.flow());
    let mut waiting = rank.receive(&flow, &Data::<u8>::unwritten(1)?, 1)?;
    let behind = rank.send(&flow, &Data::from([1]), 1)?;
    fake::reaches("launched", 2).await;
    assert!(is_pending(&mut waiting).await);
    disturb(&rank);
    assert_fails(waiting.await, kind, &["`receive`", words]);
    assert_fails(behind.await, kind, &["`send`", words]);
    assert_fails(rank.close().await, kind, &[words]);
    drop(silent);
    fake::reaches("live", 0).await;
    assert_ne!(fake::get("aborted"), 0);
    Ok(())
}

#[test]
fn an_error_that_nccl_reports_does_not_wait_for_the_timeout() {
    faked(async |runtime, _| {
        interrupt(&runtime, |_| fake::set("state", REMOTE_ERROR), ErrorKind::Unavailable, "a remote error")
            .await
    });
}

#[test]
fn an_abort_ends_an_operation_on_the_gpu() {
    faked(async |runtime, _| {
        interrupt(&runtime, Communicator::abort, ErrorKind::Cancelled, "was aborted").await
    });
}

#[test]
fn a_device_fault_aborts_the_communicator() {
    faked(async |runtime, _| {
        interrupt(&runtime, |_| fake::set("fault", 700), ErrorKind::DeviceFault, "has failed").await
    });
}
