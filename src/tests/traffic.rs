//! The driver is called only when it has to be.

use super::spy::{Call, Resource, Spy};
use super::support::kernels::{add, fill, increment, sum};
use super::support::{contents, test_with, two_devices};
use crate::backend::Route;
use crate::{Backend, Data, Grid, Place, Priority, Runtime};

/// The bytes copied up, down and between devices since the last look.
fn copied(spy: &Spy) -> [usize; 3] {
    let mut totals = [0; 3];
    for call in spy.take() {
        match call {
            Call::Copy(Route::Up, bytes) => totals[0] += bytes,
            Call::Copy(Route::Down, bytes) => totals[1] += bytes,
            Call::Copy(_, bytes) => totals[2] += bytes,
            _ => {}
        }
    }
    totals
}

#[test]
fn opening_a_flow_makes_no_driver_call() {
    let spy = Spy::default();
    test_with(spy.watch(Runtime::builder()), async |runtime, _| {
        spy.take();
        for _ in 0..100 {
            runtime.flow().on(Place::device(0)).priority(Priority::High).named("idle").fence().await?;
        }
        assert_eq!(spy.take(), []);
        Ok(())
    });
}

#[test]
fn copies_happen_when_needed_and_only_then() {
    let spy = Spy::default();
    test_with(spy.watch(two_devices(0)), async |_, first| {
        let second = first.on(Place::device(1));
        for len in [100, 100_001] {
            let (bytes, grid) = (4 * len, Grid::over(len));
            let (x, y, zeros) = (Data::from(vec![1u32; len]), Data::from(vec![9u32; len]), Data::zeros(len)?);
            for _ in 0..3 {
                first.launch(sum(&x, &zeros, &y), grid)?;
            }
            first.fence().await?;
            assert_eq!(copied(&spy), [bytes, 0, 0], "one upload, and none of zeros or of an output");
            assert_eq!(contents(&x).await?[0], 1);
            assert_eq!(copied(&spy), [0; 3], "the host's copy outlives an upload");

            second.prefetch(&y)?.await?;
            assert_eq!(copied(&spy), [0, 0, bytes], "devices copy from each other");
            for flow in [&first, &second] {
                flow.prefetch(&y)?.await?;
                assert_eq!(contents(&y).await?[0], 1);
            }
            assert_eq!(copied(&spy), [0, bytes, 0], "three places hold valid copies");

            second.launch(fill(2, &y), grid)?;
            y.overwrite().await?.fill(3);
            assert_eq!(copied(&spy), [0; 3], "overwriting needs no old contents");
            increment(&first, &y)?;
            assert_eq!(contents(&y).await?[0], 4);
            assert_eq!(copied(&spy), [bytes, bytes, 0], "a write leaves one valid copy");
        }
        Ok(())
    });
}

#[test]
fn a_chain_stays_on_one_stream_and_never_waits() {
    let spy = Spy::default();
    test_with(spy.watch(Runtime::builder().batching(false)), async |_, flow| {
        let x = Data::<u32>::zeros(10)?;
        increment(&flow, &x)?.await?;
        spy.take();
        for _ in 0..1000 {
            increment(&flow, &x)?;
        }
        flow.fence().await?;
        let mut calls = spy.take();
        calls.retain(|call| matches!(call, Call::Launch(_) | Call::Wait | Call::Copy(..)));
        assert_eq!(calls.len(), 1000);
        calls.dedup();
        assert!(matches!(calls[..], [Call::Launch(_)]), "{calls:?}");
        assert_eq!(contents(&x).await?, [1001; 10]);
        Ok(())
    });
}

#[test]
fn prepared_kernels_of_one_module_are_loaded_once() {
    let spy = Spy::default();
    test_with(spy.watch(Runtime::builder()), async |runtime, flow| {
        let loads =
            || spy.take().iter().filter(|call| matches!(call, Call::Made(Resource::Module, _))).count();
        runtime.prepare(add::kernel()).await?;
        runtime.prepare(fill::kernel()).await?;
        assert_eq!(loads(), if runtime.backend() == Backend::Cuda { runtime.devices().len() } else { 0 });
        increment(&flow, &Data::zeros(1)?)?.await?;
        assert_eq!(loads(), 0);
        Ok(())
    });
}

#[test]
fn no_call_that_can_wait_for_a_kernel_is_made_by_a_submitter() {
    let spy = Spy::default();
    test_with(spy.watch(Runtime::builder()), async |runtime, flow| {
        spy.take();
        let slices = runtime.split(0, 2, 8).await?;
        for len in [1, 100_000, 100_000, 1 << 20, 1 << 20] {
            let (x, pinned, total) =
                (Data::from(vec![1; len]), runtime.pinned::<u32>(len)?, Data::unwritten(1)?);
            increment(&flow.on(slices.groups()[1].clone()), &x)?;
            flow.replay(&flow.record(|flow| flow.repeat(2, |flow| increment(flow, &x))).await?)?;
            flow.copy(&x, &pinned)?;
            flow.sum(&x, &total)?;
            assert_eq!([contents(&x).await?[0], contents(&pinned).await?[0]], [4, 4]);
        }
        runtime.shutdown().await?;
        let can_wait = |call: &Call| {
            use Resource::{Graph, Module, Pinned, Stream};
            matches!(call, Call::Made(Graph | Module | Pinned | Stream, _) | Call::Released(..))
        };
        let threads =
            Vec::from_iter(spy.journal().into_iter().filter(|it| can_wait(&it.call)).map(|it| it.thread));
        let is_helper =
            |name: &String| ["worker", "cleaner", "copier"].iter().any(|it| *name == format!("cutask-{it}"));
        assert!(threads.len() > 10 && threads.iter().all(is_helper), "{threads:?}");
        Ok(())
    });
}
