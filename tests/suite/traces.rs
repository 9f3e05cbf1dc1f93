//! Timelines, task graphs, spans and counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cutask::{Condition, Data, ErrorKind, Flow, Grid, Result, Runtime};
use serde_json::Value;
use tracing::Instrument;

use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, block_on, stall, test, test_with, until, with_env};

const AWKWARD: &str = "a \"name\"\\N <b>&lt;\n\0";

/// Two kernels side by side, one that joins them, a host task, and a kernel after it.
async fn diamond(flow: &Flow) -> Result<()> {
    let [a, b, c] = ["a", AWKWARD, "c"].map(|name| Data::from(vec![1; 100]).named(name));
    increment(&flow.named("left"), &a)?;
    increment(&flow.named(AWKWARD), &b)?;
    flow.launch(sum(&a, &b, &c), Grid::over(100))?;
    flow.named("look").host(c.write(), |_| async {})?;
    increment(&flow.named("last"), &c)?.await
}

#[test]
fn the_timeline_has_tasks_copies_and_arrows_in_the_order_of_their_times() {
    let file = std::env::temp_dir().join(format!("cutask-trace-{}.json", std::process::id()));
    let file = std::env::var_os("CUTASK_TRACE").map_or(file, Into::into);
    with_env(&[("CUTASK_TRACE", file.to_str().unwrap())], || {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        test(async |runtime, flow| {
            diamond(&flow).instrument(tracing::info_span!("request")).await?;
            runtime.shutdown().await.map(drop)
        });
        let events: Vec<Value> = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        std::fs::remove_file(&file).unwrap();
        let of = |phase: &'static str| events.iter().filter(move |event| event["ph"] == phase);
        let slice_at = |end: &Value| {
            of("X").find(|slice| ["pid", "tid", "ts"].iter().all(|key| slice[key] == end[key])).unwrap()
        };

        let mut arrows = Vec::new();
        for (start, finish) in of("s").zip(of("f")) {
            let (from, to, time) =
                (slice_at(start), slice_at(finish), |value: &Value| value.as_f64().unwrap());
            // The clocks of the host and of a device agree only so well.
            let slack = if from["pid"] == to["pid"] { 2.0 } else { 5000.0 };
            assert!(time(&from["ts"]) + time(&from["dur"]) <= time(&to["ts"]) + slack, "{from} {to}");
            arrows.push([from, to].map(|slice| slice["name"].as_str().unwrap()));
        }
        for arrow in [
            ["upload", "left"],
            ["left", "sum"],
            [AWKWARD, "sum"],
            ["sum", "download"],
            ["sum", "look"],
            ["look", "last"],
        ] {
            assert!(arrows.contains(&arrow), "{arrow:?} is not in {arrows:?}");
        }
        assert!(!arrows.contains(&["left", AWKWARD]));
        let left = of("X").find(|slice| slice["name"] == "left").unwrap();
        assert!(
            left["args"]["span"] == "request" && left["args"]["site"].as_str().unwrap().contains("traces.rs")
        );
        assert!(of("M").any(|name| name["tid"] == left["tid"]
            && name["args"]["name"].as_str().unwrap().starts_with("compute")));
    });
}

#[test]
fn a_trace_that_cannot_be_written_is_an_error() {
    let builder = Runtime::builder().trace(Some("/dev/null/trace.json".into()));
    assert_fails(
        block_on(async { Ok(builder.build().await) }),
        ErrorKind::InvalidInput,
        &["/dev/null/trace.json"],
    );
}

fn edges(dot: &str) -> Vec<&str> {
    dot.lines().filter(|line| line.contains(" -> ")).map(|line| line.trim().trim_end_matches("];")).collect()
}

#[test]
fn the_task_graph_has_the_true_dependencies_and_keeps_names_as_text() {
    test(async |runtime, _| {
        assert_fails(runtime.task_graph(), ErrorKind::Unavailable, &["Builder::task_graph"]);
        Ok(())
    });
    test_with(Runtime::builder().task_graph(true), async |runtime, flow| {
        diamond(&flow).await?;
        let escaped = r#"t1 -> t2 [label="a \"name\"\\N <b>&amp;lt;  ""#;
        let wanted = [r#"t0 -> t2 [label="a""#, escaped, r#"t2 -> t3 [label="c""#, r#"t3 -> t4 [label="c""#];
        assert_eq!(edges(&runtime.task_graph()?), wanted);
        Ok(())
    });
}

#[test]
fn a_graph_draws_its_bodies() {
    test(async |_, flow| {
        let x = Data::from([0u32]).named("x");
        let graph = flow.record(|flow| {
            increment(flow, &x)?;
            flow.when(Condition::nonzero(&x), |flow| increment(flow, &x).and(increment(flow, &x)))
        });
        let dot = graph.await?.to_dot();
        assert_eq!(
            edges(&dot),
            [r#"t0 -> t1 [label="x""#, r#"t2 -> t3 [label="x""#, r#"t1 -> t2 [label="""#]
        );
        assert!(dot.contains("subgraph cluster_2 { label=\"then\""), "{dot}");
        Ok(())
    });
}

#[test]
fn closures_run_in_their_submitters_span() {
    with_env(&[], || {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        test(async |_, flow| {
            let (span, seen) = (tracing::info_span!("request"), Arc::new(AtomicU64::new(0)));
            let current = || tracing::Span::current().id().map_or(0, |id| id.into_u64());
            let in_stream_task = Arc::clone(&seen);
            let (host, blocking, stream) = span.in_scope(|| {
                let note = move |_: &cutask::StreamContext<'_>, ()| {
                    in_stream_task.store(current(), Ordering::SeqCst);
                    Ok(())
                };
                // SAFETY: the closure issues nothing.
                let stream = unsafe { flow.stream_task((), note) };
                (
                    flow.host((), move |()| async move { current() }),
                    flow.host_blocking((), move |()| current()),
                    stream,
                )
            });
            stream?.await?;
            assert_eq!(
                [host?.await?, blocking?.await?, seen.load(Ordering::SeqCst)],
                [span.id().unwrap().into_u64(); 3]
            );
            Ok(())
        });
    });
}

#[test]
fn counters_follow_tasks_from_held_to_gone() {
    test(async |runtime, flow| {
        let x = Data::from([0]);
        let (release, _) = stall(&flow, x.write())?;
        increment(&flow, &x)?;
        assert!(runtime.flow().try_host((), |()| async { Err::<(), _>("no") })?.await.is_err());
        let now = || {
            [runtime.counters().in_flight(), runtime.counters().held(), runtime.counters().failed() as usize]
        };
        assert_eq!(now(), [0, 2, 1]);
        drop(release);
        until(|| now() == [0, 0, 1]).await;
        Ok(())
    });
}
