//! Stream tasks that the caller opens and closes.

use std::sync::Arc;

use cutask::dynamic::{self, DType, Data, Stream};
use cutask::{Backend, Error, ErrorKind, Place, Token};

use super::{array, assert_refused, bump, copy_in, open, owners_dropped, values};
use crate::support::*;

#[test]
fn a_block_runs_in_the_order_of_its_submission() {
    test(async |runtime, flow| {
        for place in [Place::device(0), Place::host()] {
            let (x, y, token) = (array(&[1u32, 2]), Data::unwritten(DType::U32, 2)?, Token::new());
            let (release, _) = stall(&flow, x.write())?;
            bump(&flow, &x)?;
            let accesses = vec![x.read(), token.write().into(), y.overwrite()];
            // SAFETY: it copies `x` to `y`, on the block's stream.
            let mut opening = unsafe { dynamic::open_block(&flow.on(place.clone()), accesses) }?;
            let mut later = bump(&flow, &y)?;
            bump(&flow, &x)?;
            assert!(is_pending(&mut opening).await);
            drop(release);

            let (block, spans, task) = (&mut opening).await?;
            let [Some(from), None, Some(to)] = &spans[..] else { panic!("{spans:?}") };
            let on_gpu = runtime.device_of(&place)?.backend() == Backend::Cuda;
            assert_eq!((block.stream().is_some(), from.is_writable()), (on_gpu, false));
            // SAFETY: they are the block's.
            unsafe { copy_in(&runtime, &block, from, to) }?;
            assert!(is_pending(&mut later).await);
            block.close();
            task.await?;
            assert_eq!([values::<u32>(&x).await?, values(&y).await?], [[3, 4], [3, 4]]);
            assert_refused(opening.await, &["already"]);
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_block_is_closed_on_any_thread_or_fails_when_dropped() {
    test(async |runtime, flow| {
        // More rounds than there are lanes to lend.
        for closes in [true, false].repeat(10) {
            for place in [Place::device(0), Place::host()] {
                let x = array(&[5u32]);
                let (block, _, task) = open(&flow.on(place), x.write()).await?;
                std::thread::spawn(move || if closes { block.close() } else { drop(block) });
                if closes {
                    task.await?;
                    assert_eq!(values::<u32>(&x).await?, [5]);
                } else {
                    assert_fails(task.await, ErrorKind::Task, &["never closed"]);
                    assert_fails(x.read().await, ErrorKind::Task, &["never closed"]);
                }
            }
        }
        until(|| runtime.counters().held() == 0).await;
        Ok(())
    });
}

#[test]
fn what_a_failed_block_writes_has_failed_until_it_is_overwritten() {
    test(async |runtime, flow| {
        for place in [Place::device(0), Place::host()] {
            let (x, y) = (array(&[1u32]), array(&[2u32]));
            // SAFETY: it issues nothing.
            let (block, _, _) =
                unsafe { dynamic::open_block(&flow.on(place), (x.read(), y.write())) }?.await?;
            block.fail(Error::of_kind(ErrorKind::OutOfMemory, std::fmt::Error));
            let error = assert_fails(y.read().await, ErrorKind::OutOfMemory, &["block"]);
            assert!(error.downcast_ref::<std::fmt::Error>().is_some());
            // SAFETY: it never opens.
            assert_fails(unsafe { dynamic::open_block(&flow, y.read()) }?.await, ErrorKind::OutOfMemory, &[]);
            dynamic::fill(&flow, &y, &7u32.to_ne_bytes())?;
            assert_eq!([values::<u32>(&x).await?, values(&y).await?], [[1], [7]]);
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn the_cause_of_a_failed_block_counts_as_seen() {
    test(async |runtime, flow| {
        open(&flow, array(&[1u32]).write()).await?.0.fail(Error::other("seen"));
        drop(open(&flow, array(&[1u32]).write()).await?);
        assert_fails(runtime.shutdown().await, ErrorKind::Task, &["never closed"]);
        Ok(())
    });
}

#[test]
fn dropping_the_wait_leaves_the_data_as_it_was() {
    test(async |runtime, flow| {
        for place in [Place::device(0), Place::host()] {
            for (is_held, is_resident) in [(true, false), (false, false), (false, true)].repeat(4) {
                let x = array(&[1u32]);
                if is_resident {
                    x.prefetch(&flow)?.await?;
                }
                let stalled = is_held.then(|| stall(&flow, x.write())).transpose()?;
                // SAFETY: it is never opened.
                let opening = unsafe { dynamic::open_block(&flow.on(place.clone()), x.overwrite()) }?;
                bump(&flow, &x)?;
                drop((opening, stalled));
                assert_eq!(values::<u32>(&x).await?, [2]);
            }
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn cancelling_stops_a_block_only_until_it_is_open() {
    test(async |runtime, flow| {
        let x = array(&[1u32]);
        let (block, _, task) = open(&flow, x.read()).await?;
        // SAFETY: it never opens.
        let behind = unsafe { dynamic::open_block(&flow, x.write()) }?;
        flow.cancel();
        assert_fails(behind.await, ErrorKind::Cancelled, &[]);
        block.close();
        task.await?;
        until(|| runtime.counters().held() == 0).await;
        Ok(())
    });
}

#[test]
fn more_blocks_than_lanes_all_open_in_turn() {
    test(async |_, flow| {
        let arrays = Vec::from_iter((0..40u32).map(|it| array(&[it])));
        let each = arrays.iter().map(async |x| {
            let (block, _, task) = open(&flow, x.write()).await?;
            bump(&flow, x)?;
            tokio::task::yield_now().await;
            block.close();
            task.await?;
            values::<u32>(x).await
        });
        assert_eq!(futures::future::try_join_all(each).await?.concat(), Vec::from_iter(1..=40));
        Ok(())
    });
}

#[test]
fn a_block_is_refused_like_any_task_and_in_a_recording() {
    test(async |runtime, flow| {
        let (x, frozen) = (array(&[1u32]).named("x"), array(&[1u32]).named("weights"));
        frozen.freeze();
        // SAFETY: none of them opens.
        let submit = |flow: &cutask::Flow, accesses: Vec<dynamic::Access>| unsafe {
            dynamic::open_block(flow, accesses)
        };
        assert_refused(submit(&flow, vec![x.write(), x.read()]), &["`x`"]);
        assert_refused(submit(&flow, vec![frozen.write()]), &["weights", "frozen"]);
        assert_fails(open(&flow, Data::unwritten(DType::U8, 1)?.read()).await, ErrorKind::NoContents, &[]);
        let recorded = flow.record(|flow| submit(flow, vec![x.write()]).map(drop)).await;
        assert_fails(recorded, ErrorKind::Unsupported, &["only once"]);
        runtime.shutdown().await?;
        assert_fails(submit(&flow, vec![x.write()]), ErrorKind::Shutdown, &[]);
        assert_eq!(values::<u32>(&x).await?, [1]);
        Ok(())
    });
}

#[test]
fn only_a_gpu_has_streams() {
    test(async |runtime, flow| {
        let on_gpu = runtime.backend() == Backend::Cuda;
        let pooled = runtime.stream(&Place::device(0))?;
        assert_eq!(Stream::of_pooled(&pooled).map(|it| it.cu_stream()), pooled.cu_stream());
        assert!(Stream::of_pooled(&runtime.stream(&Place::host())?).is_none());
        for (place, has_one) in [(Place::device(0), on_gpu), (Place::host(), false)] {
            // SAFETY: it issues nothing.
            let task = unsafe {
                flow.on(place).stream_task((), move |context, ()| {
                    let stream = Stream::of_task(context).map(|it| it.cu_stream());
                    assert_eq!((stream, stream.is_some()), (context.cu_stream(), has_one));
                    Ok(())
                })
            };
            task?.await?;
        }
        Ok(())
    });
}

#[test]
fn what_a_stream_task_keeps_is_dropped_on_another_thread_when_it_ends() {
    struct Witness(Arc<std::sync::OnceLock<std::thread::ThreadId>>);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.set(std::thread::current().id()).unwrap();
        }
    }
    test(async |_, flow| {
        for (place, fails) in [(Place::device(0), false), (Place::device(0), true), (Place::host(), false)] {
            let (dropper, flow) = (Arc::new(std::sync::OnceLock::new()), flow.on(place));
            let theirs = Arc::clone(&dropper);
            // SAFETY: it issues nothing, and does not block.
            let task = unsafe {
                flow.stream_task_inline((), move |context, ()| {
                    context.keep(Witness(Arc::clone(&theirs)));
                    assert!(theirs.get().is_none());
                    if fails { Err("oops".into()) } else { Ok(()) }
                })
            };
            assert_eq!(task?.await.is_err(), fails);
            until(|| dropper.get().is_some()).await;
            assert_ne!(dropper.get(), Some(&std::thread::current().id()));
        }
        Ok(())
    });
}

#[test]
fn what_a_recorded_stream_task_keeps_lasts_as_long_as_its_capture() {
    test(async |runtime, flow| {
        let (x, y, witness) = (array(&[4u32]), array(&[0u32]), Arc::new(()));
        let weak = Arc::downgrade(&witness);
        let body = move |context: &cutask::StreamContext<'_>, spans: Vec<Option<dynamic::Span>>| {
            context.keep(weak.upgrade());
            let [from, to] = [0, 1].map(|at| spans[at].as_ref().unwrap().address());
            // SAFETY: each holds a word.
            unsafe { kernels::copy_on(context, to, from, 4) }
        };
        // SAFETY: it copies `x` to `y`, on its stream.
        let graph =
            flow.record(|flow| unsafe { flow.stream_task(vec![x.read(), y.overwrite()], body) }).await?;
        flow.replay(&graph)?.await?;
        assert_eq!(values::<u32>(&y).await?, [4]);
        // The CPU captures nothing, and calls the closure in each replay.
        if runtime.backend() == Backend::Cuda {
            owners_dropped(&runtime).await?;
            assert!(Arc::strong_count(&witness) > 1);
        }
        drop(graph);
        until(|| Arc::strong_count(&witness) == 1).await;
        Ok(())
    });
}
