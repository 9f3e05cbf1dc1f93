//! Recording, binding, replaying and tracing.

use super::{assert_linear, builder, heap};
use crate::tests::support::kernels::{add, increment, sum};
use crate::tests::support::{contents, stall, test_with, with_env};
use crate::{Data, Flow, Grid, Result, Runtime, Scalar};

crate::kernel! {
    // SAFETY: it touches only a first element, if there is one.
    unsafe fn count(x: &acc [u32]);
    cuda = "__global__ void count(unsigned* x, size_t n) { if (n && !threadIdx.x && !blockIdx.x) atomicAdd(x, 1); }";
    host = |x| x[0] += 1;
}

fn test(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    crate::tests::support::in_child(std::any::type_name_of_val(&body), &[], || test_with(builder(), body));
}

/// `n` tasks accumulate into an array, and then each of `outputs` gets twice the sum.
fn accumulate_then_read(flow: &Flow, x: &Data<u32>, outputs: &[Data<u32>]) -> Result<()> {
    outputs.iter().try_for_each(|_| flow.launch(count(x), Grid::over(1)).map(drop))?;
    outputs.iter().try_for_each(|output| flow.launch(sum(x, x, output), Grid::over(1)).map(drop))
}

fn arrays(n: usize, value: u32) -> Vec<Data<u32>> {
    (0..n).map(|_| Data::from([value])).collect()
}

#[test]
fn a_chain_with_fresh_outputs_is_recorded_in_linear_work() {
    test(async |_, flow| {
        let chain = async |n| {
            let (one, out) = (Data::from([1]), Data::zeros(1)?);
            let record = |flow: &Flow| {
                let last = (0..n).try_fold(one.clone(), |last, _| {
                    Data::unwritten(1)
                        .and_then(|next| flow.launch(sum(&last, &one, &next), Grid::over(1)).map(|_| next))
                });
                flow.copy(&last?, &out)
            };
            let graph = flow.record(record).await?;
            for graph in [graph.instance(), graph] {
                flow.replay(&graph)?;
                assert_eq!(contents(&out).await?, [n as u32 + 1]);
            }
            Ok(())
        };
        assert_linear("a chain", 300, chain).await
    });
}

#[test]
fn many_readers_follow_many_accumulators_by_about_two_edges_each() {
    test(async |_, flow| {
        let job = async |n| {
            let (x, outputs) = (Data::zeros(1)?, arrays(n, 0));
            let graph = flow.record(|flow| accumulate_then_read(flow, &x, &outputs)).await?;
            let edges = graph.to_dot().matches("->").count();
            assert!((2 * n..n * 9 / 4).contains(&edges), "{edges} edges for {n}");
            flow.replay(&graph)?;
            assert_eq!([contents(&outputs[0]).await?, contents(&outputs[n - 1]).await?], [[2 * n as u32]; 2]);
            Ok(())
        };
        assert_linear("two groups", 150, job).await
    });
}

#[test]
fn traces_are_linear_in_the_tasks() {
    let sizes = |n| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut dot = 0;
        test_with(builder().trace(Some(file.path().into())).task_graph(true), async |runtime, flow| {
            accumulate_then_read(&flow, &Data::zeros(1)?, &arrays(n, 0))?;
            dot = runtime.task_graph()?.len();
            runtime.shutdown().await.map(drop)
        });
        [dot, std::fs::read(file.path()).unwrap().len()]
    };
    let (small, large) = (sizes(100), sizes(800));
    assert!(
        (0..2).all(|kind| (4 * small[kind]..12 * small[kind]).contains(&large[kind])),
        "{small:?} {large:?}"
    );
}

#[test]
fn a_vec_of_arrays_is_bound_in_linear_work() {
    test(async |_, flow| {
        let job = async |n| {
            let [a, b, c] = [1, 10, 20].map(|value| arrays(n, value));
            let graph = flow.record(|flow| a.iter().try_for_each(|x| increment(flow, x).map(drop))).await?;
            graph.bind(&a, &b)?;
            graph.bind(&b, &c)?;
            flow.replay(&graph)?;
            assert_eq!([contents(&b[n / 2]).await?, contents(&c[n / 2]).await?], [[10], [21]]);
            Ok(())
        };
        assert_linear("binding", 300, job).await
    });
}

#[test]
fn a_queued_replay_with_a_new_value_takes_bytes() {
    with_env(&[], || {
        test_with(builder(), async |_, flow| {
            let (x, amount) = (Data::from([0]), Scalar::new(0));
            let body = |flow: &Flow| {
                (0..1000).try_for_each(|_| flow.launch(add(&amount, &x), Grid::over(1)).map(drop))
            };
            let graph = flow.record(body).await?;
            let (stalled, before) = (stall(&flow, x.write())?, heap());
            for value in 1..=50 {
                graph.set(&amount, value)?;
                flow.replay(&graph)?;
            }
            let each = heap().saturating_sub(before) / 50;
            assert!(each < 4096, "{each} bytes a replay");
            drop(stalled);
            assert_eq!(contents(&x).await?, [1000 * 25 * 51]);
            Ok(())
        });
    });
}
