//! Closures that are given a stream.

use std::sync::{Arc, Barrier};

use cudarc::driver::sys;
use cutask::{Backend, Data, ErrorKind, Span, SpanMut, StreamContext};

use crate::support::kernels::{copy_on, increment};
use crate::support::*;

#[test]
fn a_stream_task_runs_between_kernels_with_scratch_memory() {
    /// Copies `x` to `y` by way of scratch memory, with its halves swapped.
    fn rotate(stream: &StreamContext, (x, y): (Span<u32>, SpanMut<u32>)) -> Result<(), cutask::BoxError> {
        assert_eq!((x.len(), y.len()), (4, 4));
        assert_eq!(stream.cu_stream().is_some(), stream.device().backend() == Backend::Cuda);
        let scratch = stream.scratch::<u32>(4)?.address();
        // SAFETY: all three hold 16 bytes.
        unsafe {
            copy_on(stream, scratch, x.address() + 8, 8)?;
            copy_on(stream, scratch + 8, x.address(), 8)?;
            copy_on(stream, y.address(), scratch, 16)
        }
    }
    test(async |_, flow| {
        let (x, y, z) = (Data::from([1u32, 2, 3, 4]), Data::unwritten(4)?, Data::unwritten(4)?);
        increment(&flow, &x)?;
        // SAFETY: `rotate` stays on its stream and inside its spans.
        unsafe { flow.stream_task((x.read(), y.overwrite()), rotate) }?;
        increment(&flow, &y)?;
        // SAFETY: as above, and it does not block.
        unsafe { flow.stream_task_inline((y.read(), z.overwrite()), rotate) }?;
        increment(&flow, &z)?;
        assert_eq!([contents(&y).await?, contents(&z).await?], [[5, 6, 3, 4], [4, 5, 6, 7]]);
        Ok(())
    });
}

#[test]
fn an_error_or_a_panic_fails_the_task_and_not_the_device() {
    test(async |_, flow| {
        let [x, y, z] = [(); 3].map(|()| Data::from([1u32]));
        // SAFETY: the closures issue nothing.
        let tasks = unsafe {
            [
                flow.stream_task(x.write(), |_, _| Err("oops".into()))?,
                flow.stream_task_inline(y.write(), |_, _| panic!("oops"))?,
            ]
        };
        for (data, task) in [x, y].iter().zip(tasks) {
            assert_fails(task.await, ErrorKind::Task, &["oops", file!()]);
            assert_fails(data.read().await, ErrorKind::Task, &["oops"]);
        }
        increment(&flow, &z)?;
        assert_eq!(contents(&z).await?, [2]);
        Ok(())
    });
}

#[test]
fn closures_that_block_run_side_by_side_off_the_executor() {
    test(async |_, flow| {
        let (meeting, submitter) = (Arc::new(Barrier::new(2)), std::thread::current().id());
        let tasks = [(); 2].map(|()| {
            let meeting = Arc::clone(&meeting);
            // SAFETY: the closure issues nothing.
            unsafe {
                flow.stream_task((), move |_, ()| {
                    assert_ne!(std::thread::current().id(), submitter);
                    meeting.wait();
                    Ok(())
                })
            }
        });
        for task in tasks {
            task?.await?;
        }
        until(|| Arc::strong_count(&meeting) == 1).await;
        Ok(())
    });
}

#[test]
fn more_stream_tasks_than_streams_all_run() {
    test(async |_, flow| {
        let x = Data::from([41u32]);
        increment(&flow, &x)?;
        let outputs: Vec<_> = (0..200).map(|_| Data::<u32>::unwritten(1)).collect::<Result<_, _>>()?;
        for y in &outputs {
            let access = (x.read(), y.overwrite());
            // SAFETY: both spans hold 4 bytes.
            unsafe {
                flow.stream_task(access, |stream, (x, y)| copy_on(stream, y.address(), x.address(), 4))
            }?;
        }
        for y in &outputs {
            assert_eq!(contents(y).await?, [42]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_context_is_current_in_the_closure_and_restored_after() {
    fn current() -> usize {
        let mut context = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuCtxGetCurrent(&mut context) }.result().unwrap();
        context as usize
    }
    test_with(cutask::Runtime::builder().backend(Backend::Cuda), async |_, flow| {
        let x = Data::from([1u32]);
        increment(&flow, &x)?.await?;
        // SAFETY: the closure sets its span, on its stream.
        unsafe {
            flow.stream_task_inline(x.overwrite(), |stream, x| {
                assert_eq!(current(), stream.cu_context().unwrap() as usize);
                let raw = stream.cu_stream().unwrap().cast();
                Ok(sys::cuMemsetD32Async(x.address(), 77, x.len(), raw).result()?)
            })
        }?;
        assert_eq!((contents(&x).await?, current()), (vec![77], 0));
        Ok(())
    });
}
