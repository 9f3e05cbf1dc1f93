//! Deadlines, and tasks that are past cancelling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cutask::{Data, ErrorKind, Grid};
use futures::future::join_all;

use crate::support::kernels::{add, increment, sum};
use crate::support::{PATIENCE, assert_fails, contents, stall, test};

/// Long enough for a few calls to be made before it passes.
fn soon() -> Instant {
    Instant::now() + Duration::from_secs(1)
}

#[test]
fn what_is_still_held_at_its_deadline_fails_unrun() {
    test(async |runtime, flow| {
        let (x, y, other, owned) =
            (Data::from([1]), Data::from([1]).named("y"), Data::from([1]), Arc::new(()));
        let ((stalled, _), inside) = (stall(&flow, x.write())?, Arc::clone(&owned));
        let late = runtime.flow().deadline(soon()).deadline(Instant::now() + PATIENCE);
        let kept = increment(&late.uncancellable(), &x)?;
        let kernel = late.launch(sum(&x, &x, &y), Grid::over(1))?;
        let host = late.host(x.read(), |_| async move { panic!("it ran, with {inside:?}") })?;

        assert_fails(kernel.await, ErrorKind::Timeout, &["deadline", "`y`"]);
        assert_fails(host.await, ErrorKind::Timeout, &["deadline"]);
        assert_eq!(Arc::strong_count(&owned), 1);
        assert_fails(contents(&y).await, ErrorKind::Timeout, &["`y`"]);
        assert_fails(increment(&late, &other), ErrorKind::Timeout, &["was refused"]);
        drop(stalled);
        kept.await?;
        assert_eq!([contents(&x).await?, contents(&other).await?], [[2], [1]]);
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_host_task_that_has_begun_outlives_its_deadline() {
    test(async |_, flow| {
        let deadline = soon();
        let after = (deadline + Duration::from_millis(50)).into();
        flow.deadline(deadline).host((), move |()| tokio::time::sleep_until(after))?.await
    });
}

#[test]
fn what_an_uncancellable_task_waits_for_is_past_cancelling_too() {
    test(async |runtime, flow| {
        let [first, input, fenced, shared, beside] = [(); 5].map(|()| Data::from([1, 1]));
        let (stalled, _) = stall(&flow, [&first, &fenced, &beside].map(Data::write))?;
        let [source, awaited, request] = [(); 3].map(|()| runtime.flow());
        (0..3).try_for_each(|_| increment(&source, &first).map(drop))?;
        source.launch(sum(&first, &first, &input.rows(..1)?), Grid::over(1))?;
        let unrelated = source.launch(sum(&beside, &beside, &input.rows(1..)?), Grid::over(1))?;
        increment(&awaited, &fenced)?;
        request.wait_for(&awaited.fence())?;
        request.uncancellable().launch(sum(&input.rows(..1)?, &input.rows(..1)?, &shared), Grid::over(2))?;
        let later = increment(&request, &beside)?;

        [&source, &awaited, &request].into_iter().for_each(|flow| flow.cancel());
        for task in [unrelated, later] {
            assert_fails(task.await, ErrorKind::Cancelled, &[]);
        }
        assert_fails(increment(&request.uncancellable(), &shared), ErrorKind::Cancelled, &["was refused"]);
        drop(stalled);
        assert_eq!([contents(&shared).await?, contents(&fenced).await?], [[16, 0], [2, 2]]);
        Ok(())
    });
}

#[test]
fn an_uncancellable_read_keeps_the_writes_of_all_its_rows() {
    test(async |runtime, flow| {
        let (cache, request) = (Data::zeros(200)?, runtime.flow());
        let (stalled, _) = stall(&flow, cache.write())?;
        for row in 0..200 {
            request.fill(&cache.rows(row..=row)?, row as u32)?;
            request.uncancellable().prefetch(&cache.rows(..=row)?)?;
        }
        request.cancel();
        drop(stalled);
        assert!(contents(&cache).await?.into_iter().eq(0..200));
        Ok(())
    });
}

#[test]
fn shared_data_stays_right_when_half_of_its_requests_are_cancelled() {
    test(async |runtime, flow| {
        let cache = Data::from([0]);
        let (stalled, _) = stall(&flow, cache.write())?;
        let request = |number: u32| {
            let (flow, cache) = (runtime.flow(), cache.clone());
            tokio::spawn(async move {
                let reply = Data::unwritten(1)?;
                flow.uncancellable().launch(add(number, &cache), Grid::over(1))?;
                let answered = flow.launch(sum(&cache, &cache, &reply), Grid::over(1))?;
                number.is_multiple_of(2).then(|| flow.cancel());
                Ok::<_, cutask::Error>((number, answered))
            })
        };
        let early = join_all((0..500).map(request)).await;
        drop(stalled);
        for submitted in early.into_iter().chain(join_all((500..1000).map(request)).await) {
            let (number, answered) = submitted.unwrap()?;
            assert!(answered.await.is_ok() || number.is_multiple_of(2));
        }
        assert_eq!(contents(&cache).await?, [999 * 500]);
        Ok(())
    });
}
