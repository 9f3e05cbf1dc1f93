//! New inputs without recording again.

use std::collections::{BTreeMap, HashMap};

use cutask::{Data, ErrorKind, Flow, Graph, Grid, InputList, Inputs, Result, Scalar};

use super::kernels::{add_to, append, digit, pick, up};
use super::{both_drivers, first, firsts, words};
use crate::support::*;

struct Batch {
    tokens: Data<u32>,
    masks: Vec<Data<u32>>,
}

impl Inputs for Batch {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        list.add("tokens", &self.tokens);
        list.add("masks", &self.masks);
    }
}

fn batch([tokens, mask]: [Data<u32>; 2]) -> Batch {
    Batch { tokens, masks: vec![mask] }
}

fn map([left, right]: [Data<u32>; 2]) -> HashMap<&'static str, Data<u32>> {
    HashMap::from([("left", left), ("right", right)])
}

/// A graph that appends two inputs to a log as digits.
struct Logger {
    graph: Graph,
    inputs: [Data<u32>; 2],
    log: Data<u32>,
}

impl Logger {
    async fn new(flow: &Flow) -> Result<Self> {
        let (inputs, log) = (words([1, 2]), Data::from([0]));
        let note = |flow: &Flow, input| append(flow, 0, &log).and_then(|()| add_to(flow, input, &log));
        let graph = flow.record(|flow| inputs.iter().try_for_each(|input| note(flow, input))).await?;
        Ok(Self { graph, inputs, log })
    }
}

#[test]
fn inputs_of_every_form_are_copied_and_bound() {
    async fn check<I: Inputs>(flow: &Flow, pack: impl Fn([Data<u32>; 2]) -> I) -> Result<()> {
        let Logger { graph, inputs, log } = Logger::new(flow).await?;
        let recorded = pack(inputs.clone());
        // Every change below comes while the replays before it are still held.
        let (release, _) = stall(flow, log.write())?;
        flow.replay(&graph)?;
        flow.copy(&pack(words([3, 4])), &recorded)?;
        flow.replay(&graph)?;
        graph.bind(&recorded, &pack(words([5, 6])))?;
        flow.replay(&graph)?;
        graph.bind(&recorded, &recorded)?;
        flow.replay(&graph)?;
        drop(release);
        assert_eq!(firsts([&log, &inputs[0], &inputs[1]]).await?, [12_345_634, 3, 4]);
        Ok(())
    }
    test(async |_, flow| {
        check(&flow, |[a, b]| (a, b)).await?;
        check(&flow, |pair| pair).await?;
        check(&flow, Vec::from).await?;
        check(&flow, map).await?;
        check(&flow, |pair| (0..).zip(pair).collect::<BTreeMap<u8, _>>()).await?;
        check(&flow, |[a, b]| (Some(a), vec![b])).await?;
        check(&flow, batch).await
    });
}

#[test]
fn a_mismatch_names_the_input_and_changes_nothing() {
    test(async |_, flow| {
        let Logger { graph, inputs, log } = Logger::new(&flow).await?;
        macro_rules! refused {
            ($recorded:expr, $other:expr, $name:expr) => {
                assert_fails(graph.bind(&$recorded, &$other), ErrorKind::InvalidInput, &[$name]);
                assert_fails(flow.copy(&$other, &$recorded), ErrorKind::InvalidInput, &[$name]);
            };
        }
        let ([a, b], nine) = (inputs.each_ref(), || Data::from([9u32]));
        let longer = || [nine(), Data::from([9, 9])];
        refused!((a.clone(), b.clone()), (nine(), Data::from([9, 9])), "1");
        refused!(inputs.to_vec(), vec![nine()], "1");
        refused!(map(inputs.clone()), map(longer()), "right");
        refused!(map(inputs.clone()), HashMap::from([("left", nine())]), "right");
        refused!(
            map(inputs.clone()),
            HashMap::from(["left", "right", "extra"].map(|key| (key, nine()))),
            "extra"
        );
        refused!(batch(inputs.clone()), batch(longer()), "masks");
        refused!(batch(inputs.clone()), Batch { tokens: nine(), masks: vec![] }, "masks");
        refused!(batch(inputs.clone()), batch([nine().reshape([1, 1])?, nine()]), "tokens");

        let stranger = nine().named("stranger");
        assert_fails(graph.bind(&stranger, &nine()), ErrorKind::InvalidInput, &["stranger"]);
        assert_fails(graph.bound(&stranger), ErrorKind::InvalidInput, &["stranger"]);
        let unused = Scalar::new(1u32).named("unused");
        assert_fails(graph.set(&unused, 2), ErrorKind::InvalidInput, &["unused"]);
        flow.replay(&graph)?;
        assert_eq!(first(&log).await?, 12);
        Ok(())
    });
}

#[test]
fn binding_cannot_alias_what_a_kernel_writes() {
    test(async |_, flow| {
        let Logger { graph, inputs, log } = Logger::new(&flow).await?;
        let aliased = graph.bind(&inputs[0], &log).and_then(|()| flow.replay(&graph));
        assert_fails(aliased, ErrorKind::InvalidInput, &[]);
        assert_eq!(first(&log).await?, 0);
        Ok(())
    });
}

#[test]
fn buffers_swap_also_under_stream_tasks_and_loops() {
    both_drivers(async |_, flow| {
        let [a, b] = words([1, 0]);
        let step = |flow: &Flow| pick(flow, &a, 0, &b).and_then(|()| flow.repeat(2, |flow| up(flow, &b)));
        let graph = flow.record(step).await?;
        for (from, to) in [(&a, &b), (&b, &a)].into_iter().cycle().take(5) {
            graph.bind(&(&a, &b), &(from, to))?;
            flow.replay(&graph)?;
        }
        assert_eq!(firsts([&a, &b, &graph.bound(&a)?]).await?, [9, 11, 9]);
        Ok(())
    });
}

#[test]
fn a_scalar_changes_for_later_replays_of_one_instance() {
    both_drivers(async |_, flow| {
        for held in [false, true] {
            let ([x], value) = (words([0]), Scalar::new(1u32));
            let note = |flow: &Flow| flow.launch(digit(&value, &x), Grid::over(1)).map(drop);
            let graph = flow.record(|flow| note(flow).and_then(|()| flow.repeat(1, note))).await?;
            let (instance, release) = (graph.instance(), held.then(|| stall(&flow, x.write())).transpose()?);
            flow.replay(&graph)?;
            graph.set(&value, 2)?;
            flow.replay(&graph)?;
            flow.replay(&instance)?;
            graph.set(&value, 3)?;
            flow.replay(&graph)?;
            graph.set(&value, 4)?;
            note(&flow)?;
            drop(release);
            assert_eq!((first(&x).await?, value.get()), (112_211_331, 1));
        }
        Ok(())
    });
}

#[test]
fn a_copy_goes_to_its_offset_along_any_axis() {
    test(async |_, flow| {
        for (axis, shape, wanted) in [
            (0, [1, 2, 2], [0, 0, 0, 0, 1, 2, 3, 4]),
            (1, [2, 1, 2], [0, 0, 1, 2, 0, 0, 3, 4]),
            (2, [2, 2, 1], [0, 1, 0, 2, 0, 3, 0, 4]),
        ] {
            let (from, to) = (Data::from([1u8, 2, 3, 4]).reshape(shape)?, Data::zeros([2, 2, 2])?);
            flow.copy_at(&from, &to, axis, 1)?;
            for (axis, offset) in [(axis, 2), (axis, usize::MAX), ((axis + 1) % 3, 0), (3, 0)] {
                assert_fails(flow.copy_at(&from, &to, axis, offset), ErrorKind::InvalidInput, &[]);
            }
            assert_eq!(contents(&to).await?, wanted);
        }
        Ok(())
    });
}

#[test]
fn a_cache_position_moves_from_replay_to_replay() {
    test(async |_, flow| {
        let (entry, cache) = (Data::from([0, 10]).reshape([2, 1])?, Data::zeros([2, 4])?);
        let position = Scalar::new(0usize).named("position");
        let step = |flow: &Flow| {
            up(flow, &entry).and_then(|()| flow.copy_at(&entry, &cache, 1, &position).map(drop))
        };
        let graph = flow.record(step).await?;
        let (release, _) = stall(&flow, cache.write())?;
        for offset in [0, 3, 4, 1, usize::MAX] {
            let replay = graph.set(&position, offset).and_then(|()| flow.replay(&graph));
            match offset {
                0..4 => drop(replay?),
                _ => drop(assert_fails(replay, ErrorKind::InvalidInput, &[&offset.to_string()])),
            }
        }
        drop(release);
        assert_eq!(contents(&cache).await?, [1, 3, 0, 2, 11, 13, 0, 12]);
        Ok(())
    });
}
