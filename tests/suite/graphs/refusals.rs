//! What goes wrong while recording.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;

use cutask::{Data, Error, ErrorKind, Flow, Grid, Result, Runtime};
use futures::FutureExt;

use super::kernels::{accumulate, append, pick, up};
use super::{every_way, first, firsts, words};
use crate::support::*;

#[test]
fn an_error_or_a_panic_while_recording_leaves_everything_as_it_was() {
    every_way(async |way| {
        let [x, y] = words([1, 2]);
        let program = |flow: &Flow, end: fn() -> Result<()>| {
            flow.repeat(2, |flow| {
                up(flow, &x)?;
                pick(flow, &x, 0, &y)?;
                flow.repeat(2, |flow| up(flow, &y).and_then(|()| end()))
            })
        };
        let failed = way.run(|flow| program(flow, || Err(Error::other("oops")))).await;
        assert_fails(failed, ErrorKind::Task, &["oops"]);
        let panicked =
            AssertUnwindSafe(way.run(|flow| program(flow, || panic!("oops")))).catch_unwind().await;
        assert!(panicked.is_err());
        way.flow.fence().await?;
        assert_eq!(firsts([&x, &y]).await?, [1, 2]);

        way.run(|flow| program(flow, || Ok(()))).await?;
        assert_eq!(firsts([&x, &y]).await?, [3, 5]);
        Ok(())
    });
}

#[test]
fn what_cannot_be_recorded_is_refused_by_name_and_the_recording_goes_on() {
    test(async |_, flow| {
        let ([x], fence) = (words([0]), flow.fence());
        let graph = flow
            .record(|flow| {
                append(flow, 1, &x)?;
                let fine = || Ok::<_, Infallible>(());
                for (name, refused) in [
                    ("host", flow.host(x.read(), |_| async {}).map(drop)),
                    ("host", flow.try_host(x.read(), move |_| async move { fine() }).map(drop)),
                    ("host", flow.host_blocking(x.read(), drop).map(drop)),
                    ("`save`", flow.named("save").try_host_blocking(x.read(), move |_| fine()).map(drop)),
                    ("wait_for", flow.wait_for(&fence)),
                    ("record", flow.record(|_| Ok(())).now_or_never().unwrap().map(drop)),
                    // SAFETY: the null stream is always valid.
                    ("on_stream", unsafe { flow.on_stream(std::ptr::null_mut()) }.map(drop)),
                ] {
                    assert_fails(refused, ErrorKind::Unsupported, &[name, "record"]);
                }
                assert_fails(
                    flow.launch(accumulate(&x, &x), Grid::over(1)),
                    ErrorKind::InvalidInput,
                    &["accumulate"],
                );
                flow.prefetch(&x)?;
                append(flow, 2, &x)
            })
            .await?;
        flow.replay(&graph)?;
        assert_eq!(first(&x).await?, 12);
        Ok(())
    });
}

#[test]
fn waiting_while_recording_is_an_error_at_once() {
    #[track_caller]
    fn refused<T>(wait: impl IntoFuture<Output = Result<T>>) {
        let outcome = wait.into_future().now_or_never().expect("it waits");
        assert_fails(outcome, ErrorKind::Unsupported, &["record"]);
    }
    test(async |_, flow| {
        let ([x], mut escaped) = (words([0]), None);
        let graph = flow
            .record(|flow| {
                refused(kernels::increment(flow, &x)?);
                refused(flow.fence());
                refused(x.read());
                refused(x.write());
                kernels::increment(flow, &x).map(|task| escaped = Some(task))
            })
            .await?;
        refused(escaped.unwrap());
        flow.replay(&graph)?;
        assert_eq!(first(&x).await?, 2);
        Ok(())
    });
}

#[test]
fn a_flow_that_outlives_its_recording_is_refused() {
    test(async |_, flow| {
        let ([x], mut escaped) = (words([0]), None);
        let graph = flow.record(|flow| up(escaped.insert(flow.clone()), &x)).await?;
        assert!(up(&escaped.unwrap(), &x).is_err());
        flow.replay(&graph)?;
        assert_eq!(first(&x).await?, 1);
        Ok(())
    });
}

#[test]
fn a_temporary_that_nothing_wrote_cannot_be_read() {
    test(async |_, flow| {
        let replayed = async {
            let graph = flow.record(|flow| up(flow, &Data::unwritten(1)?.named("blank"))).await?;
            flow.replay(&graph)?.await
        };
        assert_fails(replayed.await, ErrorKind::NoContents, &["blank"]);
        Ok(())
    });
}

#[test]
fn a_graph_belongs_to_its_runtime() {
    test(async |_, flow| {
        let [x] = words([0]);
        let graph = flow.record(|flow| up(flow, &x)).await?;
        assert_fails(Runtime::new().await?.flow().replay(&graph), ErrorKind::InvalidInput, &["runtime"]);
        flow.replay(&graph)?;
        assert_eq!(first(&x).await?, 1);
        Ok(())
    });
}

#[test]
fn the_cpu_has_no_streams_of_a_caller() {
    test_with(Runtime::builder().backend(cutask::Backend::Host), async |_, flow| {
        // SAFETY: the null stream is always valid.
        assert_fails(unsafe { flow.on_stream(std::ptr::null_mut()) }, ErrorKind::Unsupported, &["stream"]);
        Ok(())
    });
}
