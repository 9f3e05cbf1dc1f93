//! Trouble that has to be reported although nobody is looking.

use std::time::Duration;

use cutask::{Backend, Data, ErrorKind, Flow, Grid, Result, Runtime, Task};

use crate::support::kernels::increment;
use crate::support::log::{self, count};
use crate::support::{assert_fails, test, test_with, until, with_env};

const MOMENT: Duration = Duration::from_millis(20);

#[test]
fn a_guard_that_is_older_than_its_datas_runtime_is_logged() {
    with_env(&[], || {
        log::capture();
        test_with(Runtime::builder().slow_task(Some(MOMENT)), async |_, flow| {
            let x = Data::from([0]);
            let (guard, line) = (x.write().await?, line!());
            let task = increment(&flow.named("patient"), &x)?;
            let warning = format!("waits for the guard `write` at {}:{line}", file!());
            until(|| count(&warning) > 0).await;
            drop(guard);
            task.await?;
            assert_eq!([count(&warning), count("task `patient`")], [1, 1]);
            Ok(())
        });
    });
}

#[test]
fn a_guard_that_is_older_than_its_datas_runtime_is_named_at_the_deadline() {
    test(async |runtime, flow| {
        let x = Data::from([0]);
        let (_guard, line) = (x.read().await?, line!());
        let task = increment(&flow, &x)?;
        let guard = format!("guard `read` at {}:{line}", file!());
        assert_fails(runtime.shutdown_within(MOMENT).await, ErrorKind::Timeout, &[&guard]);
        assert_fails(task.await, ErrorKind::Timeout, &["deadline"]);
        Ok(())
    });
}

fn fail(flow: &Flow, why: &'static str) -> Result<Task> {
    flow.try_host((), move |()| async move { Err(why) })
}

#[test]
fn a_failure_is_a_warning_only_if_nobody_awaits_it() {
    with_env(&[], || {
        log::capture();
        test(async |runtime, flow| {
            assert_fails(fail(&runtime.flow(), "seen by its task")?.await, ErrorKind::Task, &[]);
            fail(&flow, "seen by a fence")?;
            assert_fails(flow.fence().await, ErrorKind::Task, &[]);

            // Failures are logged in their order, so a warning of the others would come before this one.
            fail(&runtime.flow(), "seen by nobody")?;
            until(|| count("seen by nobody") > 0).await;
            assert_fails(runtime.shutdown().await, ErrorKind::Task, &["seen by nobody"]);
            assert_eq!(["seen by its task", "seen by a fence", "seen by nobody"].map(count), [0, 0, 1]);
            Ok(())
        });
    });
}

cutask::kernel! {
    // SAFETY: it does not compile.
    unsafe fn broken(x: &mut [u32]);
    cuda = "__global__ void broken(unsigned* x, size_t n) { undeclared(); }";
}

cutask::kernel! {
    // SAFETY: it does nothing.
    unsafe fn narrow(stride: usize);
    cuda = "__global__ void narrow(unsigned stride) {}";
}

cutask::kernel! {
    // SAFETY: it does nothing.
    unsafe fn correct();
    cuda = "__global__ void correct() {}";
}

#[test]
#[ignore = "needs NVRTC"]
fn checking_finds_the_mistake_in_a_kernel_without_a_twin() {
    with_env(&[("CUTASK_CHECK_CUDA", "1")], || {
        // Each has a runtime of its own, so that neither finds what the other has compiled.
        for prepare in [false, true] {
            test_with(Runtime::builder().backend(Backend::Host), async |runtime, flow| {
                let x = Data::from([0]);
                for (kernel, call, kind, detail) in [
                    (broken::kernel(), broken(&x), ErrorKind::Compile, "undeclared"),
                    (narrow::kernel(), narrow(1), ErrorKind::Signature, "stride"),
                    (correct::kernel(), correct(), ErrorKind::Unsupported, "correct"),
                ] {
                    let result = match prepare {
                        true => runtime.prepare(kernel).await,
                        false => flow.launch(call, Grid::over(1)).map(drop),
                    };
                    assert_fails(result, kind, &[detail]);
                }
                Ok(())
            });
        }
    });
}
