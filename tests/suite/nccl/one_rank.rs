//! One rank, on whichever backend. On a GPU it needs NCCL, and fails without.

use std::time::Duration;

use cutask::nccl::{Communicator, Id, Reducible, Reduction};
use cutask::{
    Backend, Condition, Data, ErrorKind, Flow, GraphCache, Grid, Place, Result, Runtime, bf16, f16,
};

use super::{SHORT, connect, every_operation, one_rank};
use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, contents, in_child, is_pending, stall, test, test_with};

/// Keeps NCCL's sockets on this machine.
const LOOPBACK: [(&str, &str); 3] =
    [("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1"), ("NCCL_RAS_ENABLE", "0")];

/// In a process of its own, as NCCL's set-up waits for other tests' kernels.
fn alone(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    in_child(std::any::type_name_of_val(&body), &LOOPBACK, || test(body));
}

async fn reduces<T: Reducible + PartialEq>(
    rank: &Communicator,
    flow: &Flow,
    make: fn(u8) -> T,
) -> Result<()> {
    // A length at which NCCL's own mean of one rank loses the last elements.
    let values: Vec<T> = (0..(1 << 19) + 8).map(|at| make((at % 100 + 1) as u8)).collect();
    let x = Data::from(values.clone());
    for reduction in [Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max, Reduction::Mean] {
        let out = Data::zeros(values.len())?;
        rank.all_reduce_in_place(flow, &x, reduction)?;
        rank.all_reduce(flow, &x, &out, reduction)?;
        assert!(*out.read().await? == values, "{reduction:?} of {}", std::any::type_name::<T>());
    }
    Ok(())
}

async fn moves(rank: &Communicator, flow: &Flow) -> Result<()> {
    for len in [0, 1, 1000, 100_001] {
        let values: Vec<[u8; 3]> = (0..len).map(|at| [at as u8, (at >> 8) as u8, 7]).collect();
        let (x, gathered, received) =
            (Data::from(values.clone()), Data::unwritten(len)?, Data::unwritten(len)?);
        x.freeze();
        rank.broadcast(flow, &x, 0)?;
        rank.all_gather(flow, &x, &gathered)?;
        rank.exchange(flow, &gathered, 0, &received, 0)?.await?;
        assert!(contents(&received).await? == values, "{len}");
    }
    Ok(())
}

#[test]
fn every_operation_returns_the_ranks_own_data() {
    alone(async |runtime, flow| {
        let rank = one_rank(&runtime).await?;
        assert_eq!((rank.rank(), rank.size()), (0, 1));
        reduces(&rank, &flow, |x| x).await?;
        reduces(&rank, &flow, |x| -i64::from(x)).await?;
        reduces(&rank, &flow, f32::from).await?;
        reduces(&rank, &flow, f16::from).await?;
        reduces(&rank, &flow, bf16::from).await?;
        moves(&rank, &flow).await?;
        let mut checks = Vec::new();
        let graph = flow.record(|flow| every_operation::submit(&rank, flow, 9).map(|it| checks = it)).await?;
        flow.replay(&graph)?;
        flow.replay(&graph)?;
        every_operation::verify(&checks).await?;
        rank.close().await?;
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn operations_are_ordered_with_kernels_and_with_each_other() {
    alone(async |runtime, flow| {
        let rank = one_rank(&runtime).await?;
        let (x, y, unrelated) = (Data::from(vec![0u32; 8]), Data::zeros([2, 8])?, Data::from([5]));
        let (release, _) = stall(&flow, x.write())?;
        for _ in 0..20 {
            increment(&flow, &x)?;
            rank.all_gather(&flow, &x, &y.rows(1..)?)?;
            increment(&flow, &y)?;
        }
        let mut last = rank.broadcast(&runtime.flow(), &unrelated, 0)?;
        assert!(is_pending(&mut last).await);
        let mut closed = Box::pin(rank.close());
        assert!(is_pending(&mut closed).await);

        drop(release);
        closed.await?;
        last.await?;
        assert_eq!(contents(&y).await?, [[20; 8], [21; 8]].concat());
        Ok(())
    });
}

#[test]
fn operations_can_be_recorded_also_in_loops_and_cached_scopes() {
    alone(async |runtime, flow| {
        let (rank, other) = (one_rank(&runtime).await?, one_rank(&runtime).await?);
        let (x, y, cache) = (Data::from([0u32]), Data::unwritten(1)?, GraphCache::new(2));
        let step = |flow: &Flow| {
            increment(flow, &x)?;
            rank.all_reduce(flow, &x, &y, Reduction::Sum)?;
            increment(flow, &y)?;
            rank.all_to_all(flow, &y, &x)
        };
        let graph = flow.record(step).await?;
        let mixed = flow
            .record(|flow| {
                step(flow).and_then(|_| other.broadcast(flow, &x, 0)).and_then(|_| flow.repeat(2, step))
            })
            .await?;
        for _ in 0..3 {
            flow.replay(&graph)?;
            step(&flow)?;
            flow.replay(&mixed)?;
            flow.cached(&cache, step)?;
        }
        assert_eq!(contents(&x).await?, [36]);
        let status = flow.repeat_while(Condition::below(&x, 41), 100, step)?;
        assert_eq!((status.read().await?[0].iterations(), contents(&x).await?), (3, vec![42]));

        let rebound = Data::from([7]);
        graph.bind(&x, &rebound)?;
        flow.replay(&graph)?;
        rank.close().await?;
        assert_eq!(contents(&rebound).await?, [9]);
        assert_fails(flow.replay(&graph), ErrorKind::Shutdown, &["refused", "has been closed"]);
        Ok(())
    });
}

#[test]
fn a_replay_that_is_never_issued_breaks_the_communicator() {
    alone(async |runtime, flow| {
        let (rank, x) = (one_rank(&runtime).await?, Data::from([1]));
        let graph = flow.record(|flow| rank.all_reduce_in_place(flow, &x, Reduction::Sum)).await?;
        let (_release, doomed) = (stall(&flow, x.write())?, runtime.flow());
        let cancelled = doomed.replay(&graph)?;
        doomed.cancel();
        assert_fails(cancelled.await, ErrorKind::Cancelled, &[]);
        assert_fails(
            flow.replay(&graph),
            ErrorKind::Unavailable,
            &["connect a new one", "`replay`", "out of step"],
        );
        Ok(())
    });
}

#[test]
fn a_refusal_names_the_way_out_and_changes_nothing() {
    alone(async |runtime, flow| {
        let rank = one_rank(&runtime).await?;
        let (x, out, long) = (Data::from([1, 2]), Data::zeros(2)?, Data::zeros(3)?);
        let invalid = |result, parts: &[&str]| assert_fails(result, ErrorKind::InvalidInput, parts);

        let error = invalid(rank.all_reduce(&flow, &x, &long, Reduction::Sum), &["3 elements", "has 2"]);
        assert_eq!((error.task(), error.call_site().unwrap().file()), (Some("all_reduce"), file!()));
        invalid(rank.all_reduce(&flow, &x, &x, Reduction::Sum), &["`all_reduce`", "pass it once"]);
        invalid(rank.all_gather(&flow.named("mine"), &x, &long), &["`mine`", "3 elements"]);
        invalid(rank.broadcast(&flow, &x, 1), &["no rank 1", "below 1"]);
        invalid(rank.send(&flow, &x, 0), &["wait for itself", "exchange"]);
        invalid(rank.receive(&flow, &out, usize::MAX), &["no rank"]);
        invalid(rank.exchange(&flow, &x, 0, &long, 0), &["3 elements"]);
        invalid(rank.exchange(&flow, &x, 0, &out, 1), &["wait for itself"]);
        invalid(rank.broadcast(&Runtime::new().await?.flow(), &x, 0), &["another runtime"]);
        assert_fails(rank.broadcast(&flow, &Data::<u8>::unwritten(1)?, 0), ErrorKind::NoContents, &[]);

        rank.all_gather(&flow.on(Place::host()), &x, &out)?;
        assert_eq!((contents(&out).await?, contents(&long).await?), (vec![1, 2], vec![0; 3]));
        rank.close().await
    });
}

#[test]
fn an_operation_that_is_never_issued_breaks_the_communicator() {
    async fn is_broken(rank: Communicator, flow: &Flow) {
        assert_fails(
            rank.broadcast(flow, &Data::from([1]), 0),
            ErrorKind::Unavailable,
            &["connect a new one"],
        );
        assert_fails(rank.close().await, ErrorKind::Unavailable, &["`all_gather`", "out of step"]);
    }

    alone(async |runtime, flow| {
        let (x, out) = (Data::from([1]), Data::zeros(1)?);
        let rank = one_rank(&runtime).await?;
        let (release, _) = stall(&flow, x.write())?;
        let doomed = runtime.flow();
        let cancelled = rank.all_gather(&doomed, &x, &out)?;
        let behind = rank.broadcast(&flow, &Data::from([2]), 0)?;
        doomed.cancel();
        drop(release);
        assert_fails(cancelled.await, ErrorKind::Cancelled, &[]);
        assert_fails(behind.await, ErrorKind::Cancelled, &["its communicator", "`all_gather`"]);
        is_broken(rank, &flow).await;

        let rank = one_rank(&runtime).await?;
        flow.try_host(x.write(), |_| async { Err::<(), _>("no such file") })?;
        assert_fails(rank.all_gather(&flow, &x, &out)?.await, ErrorKind::Task, &["no such file"]);
        is_broken(rank, &flow).await;

        // Other tasks can be tried again after running out of memory, and this must not slip through.
        const LEN: usize = 1 << 17;
        let tight = Runtime::builder().memory_budget(2 * 4 * LEN).build().await?;
        let (rank, flow) = (one_rank(&tight).await?, tight.flow());
        let [kept, x, out] = [0; 3].map(|_| Data::from(vec![0u32; LEN]));
        let _resident = flow.keep_resident(&kept).await?;
        assert_fails(rank.all_gather(&flow, &x, &out)?.await, ErrorKind::OutOfMemory, &[]);
        is_broken(rank, &flow).await;
        Ok(())
    });
}

#[test]
fn its_futures_can_be_spawned() {
    test_with(Runtime::builder().backend(Backend::Host), async |runtime, flow| {
        let spawned = tokio::spawn(async move {
            let (rank, x, out) = (one_rank(&runtime).await?, Data::from([7]), Data::unwritten(1)?);
            let shared = &rank;
            tokio::task::yield_now().await;
            shared.all_gather(&flow, &x, &out)?;
            rank.close().await?;
            contents(&out).await
        });
        assert_eq!(spawned.await.unwrap()?, [7]);
        Ok(())
    });
}

#[test]
fn bad_options_are_refused() {
    test_with(Runtime::builder().backend(Backend::Host), async |runtime, _| {
        let id = Id::new(&runtime).await?;
        let builder = |rank, size| Communicator::builder(id, rank, size);
        for (builder, kind, words) in [
            (builder(1, 2), ErrorKind::Unsupported, "rank 1 of 2 cannot connect: the CPU backend"),
            (builder(1, 1), ErrorKind::InvalidInput, "below 1"),
            (builder(0, 0), ErrorKind::InvalidInput, "a size of 1 to"),
            (builder(0, usize::MAX), ErrorKind::InvalidInput, "a size of 1 to"),
            (builder(0, 1).timeout(Duration::ZERO), ErrorKind::InvalidInput, "timeout"),
            (builder(0, 1).place(Place::device(9)), ErrorKind::Unavailable, "no device 9"),
            (builder(0, 1).place(Place::host()), ErrorKind::Unsupported, "`Place::device`"),
            (builder(0, 1).place(Place::any()), ErrorKind::Unsupported, "`Place::device`"),
        ] {
            assert_fails(connect(&runtime, builder).await, kind, &[words]);
        }
        connect(&runtime, builder(0, 1).timeout(Duration::MAX)).await?.close().await?;
        runtime.shutdown().await?;
        assert_fails(connect(&runtime, builder(0, 1)).await, ErrorKind::Shutdown, &[]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn gpu_one_rank_runs_through_nccl() {
    alone(async |runtime, flow| {
        assert_eq!(runtime.backend(), Backend::Cuda);
        let rank = one_rank(&runtime).await?;
        let (x, y, total) = (Data::from([1, 2]), Data::unwritten(2)?, Data::unwritten(2)?);
        rank.exchange(&flow, &x, 0, &y, 0)?;
        flow.launch(sum(&x, &y, &total), Grid::over(2))?;
        assert_eq!(contents(&total).await?, [2, 4]);
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("libnccl.so"));
        rank.close().await
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn gpu_nccl_gives_up_on_a_rank_that_never_comes() {
    alone(async |runtime, _| {
        assert_eq!(runtime.backend(), Backend::Cuda);
        let builder = Communicator::builder(Id::new(&runtime).await?, 0, 2).timeout(10 * SHORT);
        assert_fails(connect(&runtime, builder).await, ErrorKind::Unavailable, &["did not meet"]);
        one_rank(&runtime).await?.close().await
    });
}
