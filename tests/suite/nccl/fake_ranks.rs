//! Several ranks against the fake library, which shows what reaches NCCL.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cutask::nccl::{Communicator, Reducible, Reduction};
use cutask::{Data, ErrorKind, Flow, Result, Runtime, bf16, f16};

use super::fake::{self, faked};
use super::{every_operation, one_rank, ranks};
use crate::support::{assert_fails, contents, is_pending, stall, until};

const VALUES: [[i32; 2]; 3] = [[1, -6], [2, 5], [9, 4]];

#[test]
fn collectives_reach_every_rank() {
    faked(async |runtime, flow| {
        let ranks = ranks::<3>(&runtime, None).await?;
        let mut checks = Vec::new();
        for rank in &ranks {
            let input = || Data::from(VALUES[rank.rank()]);
            for (reduction, expected) in [
                (Reduction::Sum, [12, 3]),
                (Reduction::Product, [18, -120]),
                (Reduction::Min, [1, -6]),
                (Reduction::Max, [9, 5]),
                (Reduction::Mean, [4, 1]),
            ] {
                let (x, out) = (input(), Data::unwritten(2)?);
                rank.all_reduce(&flow, &x, &out, reduction)?;
                rank.all_reduce_in_place(&flow, &x, reduction)?;
                checks.extend([(out, expected.to_vec()), (x, expected.to_vec())]);
            }
            let shared = if rank.rank() == 1 { input() } else { Data::unwritten(2)? };
            let gathered = Data::unwritten([3, 2])?;
            rank.broadcast(&flow, &shared, 1)?;
            rank.all_gather(&flow, &input(), &gathered)?;
            checks.extend([(shared, VALUES[1].to_vec()), (gathered, VALUES.concat())]);
        }
        for (data, expected) in checks {
            assert_eq!(contents(&data).await?, expected);
        }
        futures::future::try_join_all(ranks.map(Communicator::close)).await?;
        assert_eq!((fake::get("destroyed"), fake::get("aborted")), (3, 0));
        Ok(())
    });
}

#[test]
fn every_operation_agrees_with_plain_arithmetic() {
    faked(async |runtime, flow| {
        let ranks = ranks::<3>(&runtime, None).await?;
        let checks =
            ranks.iter().map(|rank| every_operation::submit(rank, &flow, 5)).collect::<Result<Vec<_>>>()?;
        every_operation::verify(&checks.concat()).await?;

        let (uneven, out) = (Data::<i32>::zeros(4)?, Data::zeros(4)?);
        let words = ["4 elements for 3 ranks", "a multiple of 3"];
        assert_fails(ranks[0].all_to_all(&flow, &uneven, &out), ErrorKind::InvalidInput, &words);
        assert_fails(
            ranks[0].reduce_scatter(&flow, &uneven, &out, Reduction::Sum),
            ErrorKind::InvalidInput,
            &words,
        );
        Ok(())
    });
}

#[test]
fn only_kernels_and_its_own_operations_go_ahead_of_a_confirmation() {
    faked(async |runtime, flow| {
        let ([rank, late], other) = (ranks(&runtime, None).await?, one_rank(&runtime).await?);
        let [x, y, z] = [1, 2, 3].map(|value| Data::from([value]));
        flow.copy(&x, &y)?.await?;
        let before = runtime.report().gpu_tasks();
        rank.all_reduce_in_place(&flow, &x, Reduction::Sum)?;
        let mut copied = flow.copy(&x, &y)?;
        rank.all_reduce(&flow, &x, &z, Reduction::Sum)?;
        until(|| runtime.report().gpu_tasks() == before + 3).await;

        let called = Arc::new(AtomicBool::new(false));
        let call = Arc::clone(&called);
        // SAFETY: it has no work.
        unsafe {
            flow.stream_task(y.read(), move |_, _| {
                call.store(true, SeqCst);
                Ok(())
            })
        }?;
        other.broadcast(&flow, &y, 0)?;
        assert!(is_pending(&mut copied).await && is_pending(z.read()).await && !called.load(SeqCst));
        assert_eq!((runtime.report().gpu_tasks(), fake::get("launched")), (before + 3, 2));

        let theirs = Data::from([10]);
        late.all_reduce_in_place(&flow, &theirs, Reduction::Sum)?;
        late.all_reduce_in_place(&flow, &theirs, Reduction::Sum)?;
        flow.fence().await?;
        assert_eq!((contents(&z).await?, called.load(SeqCst)), (vec![22], true));
        Ok(())
    });
}

#[test]
fn what_is_unconfirmed_is_not_evicted() {
    faked(async |_, _| {
        const LEN: usize = 1 << 16;
        let runtime = Runtime::builder().memory_budget(6 * LEN).build().await?;
        let ([rank, late], flow) = (ranks(&runtime, None).await?, runtime.flow());
        let [x, crowding, theirs] = [1, 2, 3].map(|value| Data::from(vec![value; LEN]));
        rank.all_reduce_in_place(&flow, &x, Reduction::Sum)?;
        fake::reaches("launched", 1).await;
        let mut fetched = flow.prefetch(&crowding)?;
        assert!(is_pending(&mut fetched).await);
        assert_eq!(runtime.counters().in_flight(), 1);

        late.all_reduce_in_place(&flow, &theirs, Reduction::Sum)?;
        fetched.await?;
        assert!(contents(&x).await? == [4; LEN]);
        rank.close().await.and(late.close().await)
    });
}

#[test]
fn messages_keep_their_order_and_a_ring_needs_none() {
    faked(async |runtime, flow| {
        let ranks = ranks::<3>(&runtime, None).await?;
        let (late, received) = (Data::from([1]), [Data::<i32>::unwritten(1)?, Data::unwritten(1)?]);
        let (release, _) = stall(&flow, late.write())?;
        ranks[0].send(&flow, &late, 2)?;
        ranks[0].send(&flow, &Data::from([2]), 2)?;
        let mut first = ranks[2].receive(&flow, &received[0], 0)?;
        ranks[2].receive(&flow, &received[1], 0)?;
        assert!(is_pending(&mut first).await);
        drop(release);
        assert_eq!([contents(&received[0]).await?, contents(&received[1]).await?], [[1], [2]]);

        // Each sends as many elements as its number, so the first sends none.
        let outs = [2, 0, 1].map(|len| Data::unwritten(len).unwrap());
        for (at, rank) in ranks.iter().enumerate() {
            rank.exchange(&flow, &Data::from(vec![at; at]), (at + 1) % 3, &outs[at], (at + 2) % 3)?;
        }
        for (out, expected) in outs.iter().zip([vec![2, 2], vec![], vec![1]]) {
            assert_eq!(contents(out).await?, expected);
        }
        Ok(())
    });
}

#[test]
fn each_type_has_its_number_in_nccl() {
    async fn number<T: Reducible>(rank: &Communicator, flow: &Flow) -> Result<i32> {
        rank.all_reduce_in_place(flow, &Data::<T>::zeros(1)?, Reduction::Sum)?.await?;
        Ok(fake::get("element"))
    }

    faked(async |runtime, flow| {
        let rank = one_rank(&runtime).await?;
        macro_rules! numbers {
            ($($type:ty)*) => { [$(number::<$type>(&rank, &flow).await?),*] };
        }
        let numbers = numbers!(i8 u8 i32 u32 i64 u64 f16 f32 f64 bf16 isize usize);
        assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 4, 5]);
        Ok(())
    });
}

#[test]
fn a_dropped_communicator_ends_after_its_operations_and_before_its_runtime() {
    faked(async |runtime, flow| {
        let (rank, x) = (one_rank(&runtime).await?, Data::from([1]));
        fake::hold(&flow, &x)?;
        rank.broadcast(&flow, &x, 0)?;
        rank.broadcast(&flow, &x, 0)?;
        drop((rank, x, flow, runtime));
        assert!(is_pending(fake::reaches("live", 0)).await);

        fake::set("open", 1);
        fake::reaches("live", 0).await;
        assert_eq!(["launched", "destroyed", "aborted"].map(fake::get), [2, 1, 0]);
        Ok(())
    });
}
