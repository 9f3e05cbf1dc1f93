//! Going on on the CPU, when that has been asked for.

use cutask::{Backend, Data, ErrorKind, Grid, Place, Runtime};

use super::{crash, fail_device};
use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, block_on, contents, stall, test, test_with, with_env};

cutask::kernel! {
    // SAFETY: it touches no memory.
    unsafe fn twinless(x: &mut [u32]);
    cuda = "__global__ void twinless(unsigned*, size_t) {}";
}

#[test]
fn twins_go_on_after_a_fault() {
    with_env(&[], || {
        test_with(Runtime::builder().fallback(true), async |runtime, flow| {
            let [a, b, held, lost] = [1, 2, 3, 4].map(|value| Data::from([value; 2]));
            let graph = flow.record(|flow| flow.repeat(2, |flow| increment(flow, &b))).await?;
            runtime.prepare(crash::kernel()).await?;
            increment(&flow, &a)?;
            assert_eq!(contents(&a).await?, [2; 2]);
            let (release, _) = stall(&flow, held.write())?;
            let waiting = increment(&flow, &held)?;
            assert_fails(fail_device(&runtime.flow(), 0, &lost)?.await, ErrorKind::DeviceFault, &[]);

            drop(release);
            waiting.await?;
            flow.replay(&graph)?;
            flow.launch(sum(&b, &held, &a), Grid::over(2))?;
            assert_eq!(contents(&a).await?, [8; 2]);
            assert_fails(increment(&flow, &lost)?.await, ErrorKind::DeviceFault, &["crash"]);
            flow.fill(&lost, 5)?;
            assert_eq!(contents(&flow.get(&lost, &Data::<u32>::from([1]))?).await?, [5]);
            assert!(flow.launch(twinless(&a), Grid::over(1)).is_err());

            let report = runtime.report();
            assert!(report.first_gpu_error().unwrap().to_string().contains("crash"), "{report}");
            let on_gpu = if report.backend() == Backend::Cuda { 2 } else { 0 };
            assert_eq!((report.gpu_tasks(), report.cpu_tasks()), (on_gpu, 9 - on_gpu));
            Ok(())
        });
    });
}

#[test]
fn a_task_that_the_device_cannot_take_runs_on_the_host() {
    test_with(Runtime::builder().fallback(true).memory_budget(1024), async |runtime, flow| {
        let x = Data::from(vec![1; 1000]);
        increment(&flow, &x)?;
        increment(&flow.on(Place::device(99)), &x)?;
        assert_eq!(contents(&x).await?, [3; 1000]);
        assert_eq!(runtime.report().first_gpu_error().unwrap().kind(), ErrorKind::OutOfMemory);
        Ok(())
    });
}

#[test]
fn an_absent_gpu_is_an_error_unless_falling_back_was_asked_for() {
    let absent = || Runtime::builder().backend(Backend::Cuda).gpus([63]);
    assert_fails(block_on(async { Ok(absent().build().await) }), ErrorKind::Unavailable, &[]);
    test_with(absent().fallback(true), async |runtime, flow| {
        increment(&flow, &Data::from([1]))?.await?;
        let report = runtime.report();
        assert_eq!((report.backend(), report.cpu_tasks()), (Backend::Host, 1));
        assert_eq!(report.first_gpu_error().unwrap().kind(), ErrorKind::Unavailable);
        Ok(())
    });
    test(async |_, flow| {
        assert_fails(increment(&flow.on(Place::device(99)), &Data::from([1])), ErrorKind::Unavailable, &[]);
        Ok(())
    });
}
