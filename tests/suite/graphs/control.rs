//! Loops, branches, and graphs inside graphs.

use cutask::{Condition, Data, Element, ErrorKind, Flow, Grid, Result, Runtime, Scalar};

use super::kernels::{add_to, append, digit, down, pick, sink, up};
use super::{both_drivers, ending, every_way, first, firsts, words};
use crate::support::kernels::fill;
use crate::support::*;

#[test]
fn repeat_runs_its_body_that_often_between_its_neighbours() {
    every_way(async |way| {
        for (turns, wanted) in [(0, 14), (1, 1234), (3, 12_323_234)] {
            let [x] = words([0]);
            way.run(|flow| {
                append(flow, 1, &x)?;
                flow.repeat(turns, |flow| append(flow, 2, &x).and_then(|()| append(flow, 3, &x)))?;
                flow.repeat(turns, |_| Ok(()))?;
                append(flow, 4, &x)
            })
            .await?;
            assert_eq!(first(&x).await?, wanted);
        }
        Ok(())
    });
}

#[test]
fn a_body_that_never_runs_overwrites_nothing() {
    every_way(async |way| {
        let [no, x, y, z] = words([0, 1, 2, 3]);
        let clear = |flow: &Flow, x| flow.launch(fill(0, x), Grid::over(1)).map(drop);
        way.run(|flow| {
            flow.repeat(0, |flow| clear(flow, &x))?;
            flow.when(Condition::nonzero(&no), |flow| clear(flow, &y))?;
            flow.repeat_while(Condition::nonzero(&no), 5, |flow| clear(flow, &z))
        })
        .await?;
        assert_eq!(firsts([&x, &y, &z]).await?, [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_while_loop_tells_its_count_and_whether_the_cap_ended_it() {
    every_way(async |way| {
        for (start, cap, turns, capped) in
            [(5, 100, 5, false), (5, 3, 3, true), (5, 5, 5, false), (0, 9, 0, false), (2, u64::MAX, 2, false)]
        {
            let [left] = words([start]);
            let status = way
                .run(|flow| flow.repeat_while(Condition::nonzero(&left), cap, |flow| down(flow, &left)))
                .await?;
            assert_eq!(
                (ending(&status).await?, first(&left).await?),
                ((turns, capped), start - turns as u32)
            );
        }
        Ok(())
    });
}

#[test]
fn each_replay_counts_and_decides_anew() {
    both_drivers(async |_, flow| {
        let ([left, log], mut status) = (words([0; 2]), None);
        let graph = flow
            .record(|flow| {
                status = Some(flow.repeat_while(Condition::nonzero(&left), 4, |flow| down(flow, &left))?);
                flow.branch(
                    Condition::nonzero(&left),
                    |flow| append(flow, 1, &log),
                    |flow| append(flow, 2, &log),
                )
            })
            .await?;
        for (start, wanted) in [(3, (3, false)), (9, (4, true)), (0, (0, false)), (2, (2, false))] {
            left.overwrite().await?.fill(start);
            flow.replay(&graph)?;
            assert_eq!(ending(status.as_ref().unwrap()).await?, wanted);
        }
        assert_eq!(first(&log).await?, 2122);
        Ok(())
    });
}

#[test]
fn nan_ends_a_loop_under_every_condition() {
    every_way(async |way| {
        for kind in 0..3 {
            // It goes on to 5, 1.24, 0.11, -0.67 and NaN.
            let x = Data::from([36.0f32]);
            let condition = match kind {
                0 => Condition::nonzero(&x),
                1 => Condition::above(&x, -100.0),
                _ => Condition::below(&x, 100.0),
            };
            let turn = |flow: &Flow| flow.launch(sink(&x), Grid::over(1)).map(drop);
            let status = way.run(|flow| flow.repeat_while(condition, 50, turn)).await?;
            assert_eq!(ending(&status).await?, (5, false));
        }
        Ok(())
    });
}

#[test]
fn conditions_compare_in_the_type_of_their_data() {
    fn one<T: Element>(value: T) -> Data<T> {
        Data::from([value])
    }
    every_way(async |way| {
        let (conditions, wanted): (Vec<_>, Vec<u32>) = [
            (Condition::above(&one(200u8), 100), 1),
            (Condition::below(&one(-1i8), 0), 1),
            (Condition::nonzero(&one(256u16)), 1),
            (Condition::above(&one(-300i16), 5), 2),
            (Condition::above(&one(7u32), 7), 2),
            (Condition::below(&one(-7i32), -7), 2),
            (Condition::above(&one(u64::MAX), u64::MAX - 1), 1),
            (Condition::below(&one(i64::MIN), i64::MIN + 1), 1),
            (Condition::nonzero(&one(-0.0f32)), 2),
            (Condition::above(&one(1e-300f64), 0.0), 1),
            (Condition::nonzero(&one(f64::NAN)), 2),
        ]
        .into_iter()
        .unzip();
        let (sides, arms) = (Data::zeros(wanted.len())?, words([1, 2]));
        way.run(|flow| {
            conditions.into_iter().enumerate().try_for_each(|(index, condition)| {
                let note = |flow: &Flow, arm| flow.copy_at(arm, &sides, 0, index).map(drop);
                flow.branch(condition, |flow| note(flow, &arms[0]), |flow| note(flow, &arms[1])).map(drop)
            })
        })
        .await?;
        assert_eq!(contents(&sides).await?, wanted);
        Ok(())
    });
}

#[test]
fn only_one_arm_runs_even_if_it_changes_the_condition() {
    every_way(async |way| {
        let [flag, log] = words([1, 0]);
        way.run(|flow| {
            flow.repeat(4, |flow| {
                flow.when(Condition::nonzero(&flag), |flow| append(flow, 9, &log))?;
                flow.branch(
                    Condition::nonzero(&flag),
                    |flow| down(flow, &flag).and_then(|()| append(flow, 1, &log)),
                    |flow| up(flow, &flag).and_then(|()| append(flow, 2, &log)),
                )
            })
        })
        .await?;
        assert_eq!(first(&log).await?, 912_912);
        Ok(())
    });
}

#[test]
fn nested_loops_run_exact_counts() {
    every_way(async |way| {
        let [outer, middle, inner, late] = words([0; 4]);
        let status = way
            .run(|flow| {
                flow.repeat_while(Condition::below(&outer, 5), 100, |flow| {
                    up(flow, &outer)?;
                    let left = Data::zeros(1)?;
                    pick(flow, &outer, 0, &left)?;
                    let turn = |flow: &Flow| {
                        down(flow, &left)?;
                        up(flow, &middle)?;
                        flow.repeat(3, |flow| {
                            up(flow, &inner)?;
                            flow.when(Condition::above(&outer, 3), |flow| {
                                flow.repeat(2, |flow| up(flow, &late))
                            })
                        })
                    };
                    flow.repeat_while(Condition::nonzero(&left), 4, turn).map(drop)
                })
            })
            .await?;
        assert_eq!(ending(&status).await?, (5, false));
        assert_eq!(firsts([&middle, &inner, &late]).await?, [1 + 2 + 3 + 4 + 4, 14 * 3, 8 * 3 * 2]);
        Ok(())
    });
}

#[test]
fn loops_nest_eight_deep() {
    fn nest(flow: &Flow, depth: u32, x: &Data<u32>) -> Result<()> {
        if depth == 0 { up(flow, x) } else { flow.repeat(2, |flow| nest(flow, depth - 1, x)).map(drop) }
    }
    every_way(async |way| {
        let [x] = words([0]);
        way.run(|flow| nest(flow, 8, &x)).await?;
        assert_eq!(first(&x).await?, 256);
        Ok(())
    });
}

#[test]
fn a_graph_with_a_loop_runs_inside_loops_and_graphs() {
    every_way(async |way| {
        let [total] = words([0]);
        let add_three = |flow: &Flow| {
            let count = Data::zeros(1)?;
            flow.repeat_while(Condition::below(&count, 3), 10, |flow| up(flow, &count))?;
            add_to(flow, &count, &total)
        };
        let inner = way.flow.record(add_three).await?;
        let twice = way.flow.record(|flow| (0..2).try_for_each(|_| flow.replay(&inner).map(drop))).await?;
        way.run(|flow| flow.repeat(4, |flow| flow.replay(&twice))).await?;
        way.flow.replay(&inner)?;
        assert_eq!(first(&total).await?, 4 * 2 * 3 + 3);
        Ok(())
    });
}

#[test]
fn an_inner_graph_keeps_the_inputs_that_it_had_when_it_was_recorded() {
    test(async |_, flow| {
        let ([x, y], value) = (words([0; 2]), Scalar::new(1u32));
        let inner = flow.record(|flow| flow.launch(digit(&value, &x), Grid::over(1))).await?;
        let outer = flow
            .record(|flow| {
                flow.replay(&inner)?;
                inner.set(&value, 2)?;
                flow.replay(&inner)?;
                inner.bind(&x, &y)?;
                flow.replay(&inner).map(drop)
            })
            .await?;
        inner.set(&value, 3)?;
        drop(inner);
        flow.replay(&outer)?;
        flow.replay(&outer)?;
        assert_eq!(firsts([&x, &y]).await?, [1212, 22]);
        Ok(())
    });
}

#[test]
fn a_condition_has_one_element() {
    every_way(async |way| {
        for len in [0, 2] {
            let flags = Data::<u32>::zeros(len)?.named("flags");
            let refused = way.run(|flow| flow.when(Condition::nonzero(&flags), |_| Ok(()))).await;
            assert_fails(refused, ErrorKind::InvalidInput, &["flags"]);
        }
        Ok(())
    });
}

#[test]
fn the_report_says_when_the_host_drove_a_loop() {
    for on_device in [device_loops(), false] {
        test_with(Runtime::builder().device_control_flow(on_device), async |runtime, flow| {
            let [left] = words([3]);
            flow.repeat_while(Condition::nonzero(&left), 9, |flow| down(flow, &left))?;
            let report = runtime.shutdown().await?;
            let native = on_device && runtime.devices()[0].supports(cutask::Feature::ConditionalGraphs);
            assert_eq!(report.host_driven_controls() == 0, native, "{report}");
            assert_eq!(report.to_string().contains("from the host"), !native, "{report}");
            Ok(())
        });
    }
}
