//! Surroundings that do not play along.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use cutask::{Data, ErrorKind, Grid, Runtime};

use crate::support::gate::Gate;
use crate::support::kernels::{add, increment};
use crate::support::{alone, assert_fails, block_on, contents, stall, test, test_with, with_env};

#[test]
fn tokio_can_shut_down_first() {
    let (x, y) = (Data::from([1]), Data::from([1]));
    let (runtime, flow, running, behind) = block_on(async {
        let runtime = Runtime::new().await?;
        let flow = runtime.flow();
        let running = flow.host(x.write(), |_| std::future::pending::<()>())?;
        let behind = increment(&flow, &x)?;
        Ok((runtime, flow, running, behind))
    });
    futures::executor::block_on(async {
        for result in [running.await, behind.await, flow.host((), |()| async {}).unwrap().await] {
            assert_fails(result, ErrorKind::Cancelled, &[]);
        }
        increment(&flow, &y).unwrap();
        assert_eq!(contents(&y).await.unwrap(), [2]);
        runtime.shutdown().await.unwrap();
    });
}

#[test]
fn the_process_can_exit_with_gated_work_in_flight() {
    alone(async |runtime, flow| {
        let (gate, x) = (Gate::new(&runtime).await?, Data::from([0]));
        gate.hold(&flow, &x).await?;
        for _ in 0..1000 {
            increment(&flow, &x)?;
        }
        increment(&flow, &Data::from(vec![0; 16 << 20]))?;
        // The child ends here, and its parent checks how.
        std::mem::forget((runtime, flow, x));
        drop(gate);
        Ok(())
    });
}

#[test]
fn a_forked_child_is_refused_and_harms_nobody() {
    alone(async |runtime, flow| {
        let (x, y) = (Data::from([1]), Data::from([1]));
        increment(&flow, &x)?.await?;
        let (release, held) = stall(&flow, y.write())?;
        let behind = increment(&flow, &y)?;
        // Until the other threads rest, so that the child inherits no held lock.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        // SAFETY: the child uses only this thread, and ends without unwinding.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let results = futures::executor::block_on(async {
                let refused = [
                    increment(&flow, &x).map(drop),
                    runtime.shutdown().await.map(drop),
                    x.read().await.map(drop),
                ];
                refused.into_iter().chain([
                    behind.await,
                    held.await,
                    flow.fence().await,
                    runtime.split(0, 1, 8).await.map(drop),
                ])
            });
            let all_fail = results
                .into_iter()
                .all(|result| result.is_err_and(|error| error.to_string().contains("forked")));
            flow.cancel();
            drop((x, flow, runtime));
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(i32::from(!all_fail)) }
        }
        let status = tokio::task::spawn_blocking(move || {
            let mut status = -1;
            // SAFETY: the pointer is to a local.
            unsafe { libc::waitpid(child, &mut status, 0) };
            status
        });
        assert_eq!(status.await.unwrap(), 0);
        drop(release);
        assert_eq!((contents(&x).await?, contents(&y).await?), (vec![2], vec![2]));
        Ok(())
    });
}

#[test]
fn a_host_task_can_submit_more_work_and_then_panic() {
    test(async |_, flow| {
        let (x, y) = (Data::from([1]), Data::from([1]));
        let (inner, data) = (flow.clone(), [x.clone(), y.clone()]);
        let task = flow.host(x.write(), move |_| async move {
            data.iter().for_each(|data| drop(increment(&inner, data).unwrap()));
            panic!("after submitting");
        })?;
        assert_fails(task.await, ErrorKind::Task, &["after submitting"]);
        assert_fails(x.read().await, ErrorKind::Task, &["after submitting"]);
        assert_eq!(contents(&y).await?, [2]);
        Ok(())
    });
}

/// Drops what it holds when it is woken, says so, and panics.
struct Spiteful(Mutex<Option<Box<dyn Send>>>, mpsc::Sender<()>);

impl Wake for Spiteful {
    fn wake(self: Arc<Self>) {
        drop(self.0.lock().unwrap().take());
        self.1.send(()).unwrap();
        panic!("from a waker");
    }
}

#[test]
fn a_waker_behind_a_gated_kernel_can_drop_the_last_handles_and_panic() {
    alone(async |keeper, _| {
        for keeps_the_runtime in [true, false] {
            let (gate, runtime, x) = (Gate::new(&keeper).await?, Runtime::new().await?, Data::from([0]));
            let (woken, wakes) = mpsc::channel();
            let spiteful = Arc::new(Spiteful(Mutex::default(), woken));
            let waker = Waker::from(Arc::clone(&spiteful));
            let mut task = gate.hold(&runtime.flow(), &x).await?;
            // A wait yields once before it sleeps, through another waker here.
            for waker in [Waker::noop(), Waker::noop(), &waker] {
                assert!(pin!(&mut task).poll(&mut Context::from_waker(waker)).is_pending());
            }
            let (kept, ended) = (keeps_the_runtime.then(|| runtime.clone()), runtime.device_failure(0));
            *spiteful.0.lock().unwrap() = Some(Box::new((task, runtime, x)));
            gate.open();
            tokio::task::spawn_blocking(move || wakes.recv()).await.unwrap().unwrap();
            match kept {
                Some(runtime) => increment(&runtime.flow(), &Data::from([1]))?.await?,
                None => assert_eq!(ended.await.kind(), ErrorKind::Shutdown),
            }
        }
        Ok(())
    });
}

/// Needs NVRTC on the CPU backend, where it is the check that fills the cache.
#[test]
#[ignore = "needs NVRTC"]
fn processes_can_fill_one_kernel_cache_at_once_and_survive_its_corruption() {
    let folder =
        std::env::var_os("CUTASK_TEST_CACHE").map_or_else(|| tempfile::tempdir().unwrap().keep(), Into::into);
    let child = || {
        with_env(&[("CUTASK_TEST_CACHE", folder.to_str().unwrap())], || {
            test_with(
                Runtime::builder().check_cuda(true).kernel_cache(Some(folder.clone())),
                async |_, flow| {
                    let x = Data::from([1]);
                    flow.launch(add(2, &x), Grid::over(1))?;
                    assert_eq!(contents(&x).await?, [3]);
                    Ok(())
                },
            );
        });
    };
    if std::env::var_os("CUTASK_TEST_CACHE").is_some() {
        return child();
    }
    for _ in 0..2 {
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(child))));
        let entries: Vec<_> =
            std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(entries.len(), 1, "{entries:?}");
        let bytes = std::fs::read(&entries[0]).unwrap();
        std::fs::write(&entries[0], &bytes[..bytes.len() / 2]).unwrap();
    }
    std::fs::remove_dir_all(folder).unwrap();
}
