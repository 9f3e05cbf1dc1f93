//! Batches give the results of single launches, and take only what they may.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;

use super::program::{blend, mix};
use super::property::seeds;
use super::release::complete_journal;
use super::runner::{peek, replace, tick, update};
use super::spy::{Call, Resource, Sabotage, Spy};
use super::support::gate::{Gate, Untracked};
use super::support::kernels::{MODULE, add, increment};
use super::support::{block_on, contents, test_with, two_devices, until, with_env};
use crate::dynamic::{self, Argument, Code};
use crate::reactor::{Batching, FEWEST_BRANCHES, MOST_BRANCHES};
use crate::{Backend, Builder, Data, ErrorKind, Flow, Grid, Result, Runtime, Token};

const ARRAYS: usize = 6;
const LEN: usize = 12;

pub fn eager(builder: Builder) -> Builder {
    builder.tweak(|it| it.batching = Some(Batching::EAGER))
}

/// An array and some of its rows.
type Part = (usize, Range<usize>);

#[derive(Debug)]
enum Step {
    /// It goes through a new array if it has a `temporary`.
    Blend {
        from: [Part; 2],
        to: Part,
        temporary: bool,
    },
    Fill(Part),
    Tick,
    Peek(Part),
    /// A kernel of another flow.
    Visit(Part),
}

/// A pass of random steps that is run again and again, beside a model on the host.
struct Passes {
    steps: Vec<Step>,
    flows: [Flow; 2],
    arrays: Vec<Data<u32>>,
    token: Token,
    word: Untracked,
    model: (Vec<Vec<u32>>, u32),
}

impl Passes {
    async fn new(runtime: &Runtime, seed: u64) -> Result<Self> {
        let rng = &mut Rng::with_seed(seed);
        let step = |rng: &mut Rng| {
            let to = rng.usize(..ARRAYS);
            let [to, a, b] = [0, rng.usize(1..ARRAYS), rng.usize(1..ARRAYS)].map(|offset| {
                let start = rng.usize(..LEN);
                ((to + offset) % ARRAYS, if rng.bool() { 0..LEN } else { start..rng.usize(start + 1..=LEN) })
            });
            match rng.u8(..40) {
                0 => Step::Visit(to),
                1..4 => Step::Fill(to),
                4..8 => Step::Tick,
                8..12 => Step::Peek(to),
                kind => Step::Blend { from: [a, b], to, temporary: kind % 4 == 0 },
            }
        };
        let model = Vec::from_iter((0..ARRAYS).map(|_| Vec::from_iter((0..LEN).map(|_| rng.u32(..)))));
        Ok(Self {
            steps: (0..rng.usize(20..80)).map(|_| step(rng)).collect(),
            flows: [runtime.flow(), runtime.flow()],
            arrays: model.iter().cloned().map(Data::from).collect(),
            token: Token::new(),
            word: Untracked::new(runtime, 1).await?,
            model: (model, 0),
        })
    }

    /// The scalars and the grids change with `pass`.
    async fn run(&mut self, pass: u32) -> Result<()> {
        let Self { steps, flows: [flow, other], arrays, token, word, model: (model, ticks) } = self;
        let (rows, address) =
            (|(array, rows): &Part| arrays[*array].rows(rows.clone()), word.word(0).as_ptr() as usize);
        let grid = Grid::new(1 + pass as usize % 2, LEN);
        for (salt, step) in (pass..).zip(&*steps) {
            match step {
                Step::Blend { from: [a, b], to, temporary } => {
                    let [mut first, second] =
                        [a, b].map(|(array, rows)| model[*array][rows.clone()].to_vec());
                    let (mut a, b) = (rows(a)?, rows(b)?);
                    if *temporary {
                        let new = Data::unwritten(LEN)?;
                        flow.launch(replace(0, salt, &a, &b, &new), grid)?;
                        let mut values = vec![0; LEN];
                        blend(salt, &first, &second, &mut values, false);
                        (a, first) = (new, values);
                    }
                    flow.launch(update(0, salt, &a, &b, &rows(to)?), grid)?;
                    blend(salt, &first, &second, &mut model[to.0][to.1.clone()], true);
                }
                Step::Fill(to) => {
                    flow.fill(&rows(to)?, salt)?;
                    model[to.0][to.1.clone()].fill(salt);
                }
                Step::Tick => {
                    flow.launch(tick(0, salt, address).with(token.write()), Grid::over(1))?;
                    *ticks = mix(*ticks, salt);
                }
                Step::Peek(to) => {
                    flow.launch(peek(0, address, &rows(to)?).with(token.read()), grid)?;
                    model[to.0][to.1.clone()].iter_mut().for_each(|x| *x = mix(*x, *ticks));
                }
                Step::Visit(to) => {
                    other.launch(add(salt, &rows(to)?), grid)?;
                    model[to.0][to.1.clone()].iter_mut().for_each(|x| *x = x.wrapping_add(salt));
                }
            }
        }
        flow.fence().await.and(other.fence().await)
    }

    async fn check(&self) -> Result<()> {
        for (array, model) in self.arrays.iter().zip(&self.model.0) {
            assert_eq!(contents(array).await?, *model, "{:#?}", self.steps);
        }
        assert_eq!(self.word.word(0).load(SeqCst), self.model.1);
        Ok(())
    }

    /// Runs until at least `batched` tasks have gone in graphs.
    async fn run_until(&mut self, runtime: &Runtime, batched: u64) -> Result<()> {
        for pass in (0..).take_while(|&pass| pass < 5 || runtime.report().batched_tasks() < batched) {
            self.run(pass).await?;
        }
        self.check().await
    }
}

#[test]
fn repeated_random_programs_equal_running_in_order() {
    for (seed, batching) in seeds().step_by(4).flat_map(|seed| [(seed, Some(Batching::BLIND)), (seed, None)])
    {
        println!("seed {seed}");
        test_with(two_devices(seed).tweak(|it| it.batching = batching), async |runtime, _| {
            Passes::new(&runtime, seed).await?.run_until(&runtime, batching.map_or(0, |_| 300)).await?;
            assert_eq!(runtime.shutdown().await?.batched_tasks() > 0, batching.is_some());
            Ok(())
        });
    }
}

/// Has `submit` make chains until some of their tasks go in a graph.
pub async fn warm(runtime: &Runtime, submit: impl Fn() -> Result<crate::Task>) -> Result<u32> {
    let (before, mut count) = (runtime.report().batched_tasks(), 0);
    while runtime.report().batched_tasks() == before {
        (0..15).try_for_each(|_| submit().map(drop))?;
        submit()?.await?;
        count += 16;
    }
    Ok(count)
}

#[test]
fn a_dynamic_kernel_is_freed_with_the_graphs_of_its_batches() {
    with_env(&[], || {
        let spy = Spy::default();
        test_with(eager(spy.watch(Runtime::builder())), async |runtime, flow| {
            let (state, x) = (Arc::new(AtomicU32::new(1)), Data::from([0u32]));
            let (amount, untyped) = (Arc::clone(&state), dynamic::Data::of(&x).unwrap());
            let code = Code::new().module(MODULE.clone()).twin(move |spans| {
                // SAFETY: the twin may write its span, which has one element.
                unsafe { *(spans[1].address() as *mut u32) += amount.load(SeqCst) };
                Ok(())
            });
            // SAFETY: it is launched only on `x`.
            let kernel = unsafe { dynamic::Kernel::new("add(amount: u32, x: &mut [u32])", code) }?;
            let arguments = [Argument::Value(&1u32.to_ne_bytes()), Argument::Data(&untyped)];
            // SAFETY: it takes no raw pointer.
            let submit = || unsafe { flow.launch_unchecked(kernel.call(&arguments)?, Grid::over(1)) };
            let count = warm(&runtime, submit).await?;
            assert_eq!(contents(&x).await?, [count]);
            drop(kernel);
            runtime.trim().await;
            let released =
                || spy.journal().iter().any(|it| matches!(it.call, Call::Released(Resource::Graph, _)));
            until(|| Arc::strong_count(&state) == 1 && released()).await;
            Ok(())
        });
    });
}

#[test]
fn a_batch_that_nobody_waits_for_is_sent() {
    with_env(&[], || {
        test_with(eager(Runtime::builder()), async |runtime, flow| {
            let (word, token) = (Untracked::new(&runtime, 1).await?, Token::new());
            let submit =
                || flow.launch(tick(0, 1, word.word(0).as_ptr() as usize).with(token.write()), Grid::over(1));
            let count = warm(&runtime, submit).await?;
            (0..5).try_for_each(|_| submit().map(drop))?;
            until(|| word.word(0).load(SeqCst) == (0..count + 5).fold(0, |word, _| mix(word, 1))).await;
            Ok(())
        });
    });
}

/// Asserts that none of 16 tasks from `submit` is left in a batch. One can be held, behind a kernel that seemed long.
#[track_caller]
fn assert_single(runtime: &Runtime, submit: impl Fn() -> Result<crate::Task>) -> Result<()> {
    for _ in 0..16 {
        submit()?;
        assert!(!runtime.scheduler().engines[0].timeline.has_open_batch());
    }
    Ok(())
}

#[test]
fn some_launches_are_never_batched() {
    with_env(&[], || {
        test_with(eager(Runtime::builder()), async |runtime, flow| {
            let (input, x, one) = (Data::from([1]), Data::from([0]), Grid::new(1, 1));
            let submit = |flow: &Flow, micros, grid| flow.launch(update(micros, 0, &input, &input, &x), grid);
            warm(&runtime, || submit(&flow, 0, one)).await?;
            assert_single(&runtime, || submit(&flow, 0, one.cooperative()))?;
            flow.fence().await?;
            // The driver could refuse a grid that it has not seen.
            let bytes = std::cell::Cell::new(0);
            assert_single(&runtime, || {
                submit(&flow, 0, one.shared_memory(bytes.replace(bytes.get() + 1) + 1))
            })?;
            flow.fence().await?;

            // The call site has been long, though with another size of grid.
            submit(&flow, 20_000, Grid::new(1, 1024))?.await?;
            assert_single(&runtime, || submit(&flow, 0, one))?;
            flow.fence().await?;

            // The last two cases pause all batches, which would hide any case right after them.
            warm(&runtime, || submit(&flow, 0, one)).await?;
            assert_single(&runtime, || submit(&flow.unbatched(), 0, one))?;
            flow.fence().await
        });
    });
}

#[test]
fn gated_work_of_another_flow_holds_no_batch_up() {
    with_env(&[], || {
        test_with(eager(Runtime::builder()), async |runtime, flow| {
            let (gate, [x, y]) = (Gate::new(&runtime).await?, [(); 2].map(|()| Data::from([0])));
            let submit = |x| increment(&flow, x);
            let mut count = warm(&runtime, || submit(&y)).await?;
            gate.hold(&runtime.flow(), &x).await?;
            let earlier = [submit(&y)?, submit(&y)?];
            submit(&x)?;
            futures::future::try_join_all(earlier).await?;
            count += 2 + warm(&runtime, || submit(&y)).await?;
            gate.open();
            assert_eq!([contents(&x).await?, contents(&y).await?], [[2], [count]]);
            Ok(())
        });
    });
}

#[test]
fn nothing_is_batched_behind_a_launch_that_may_outlast_its_forecast() {
    // The pause is then longer than the test, so a kernel that a busy machine delays must not start it.
    let batching = Batching::BLIND.with_window(10_000_000);
    let builder = Runtime::builder().backend(Backend::Host).tweak(|it| it.batching = Some(batching));
    test_with(builder, async |runtime, flow| {
        let x = Data::from([0]);
        let submit = |flow: &Flow| increment(flow, &x);
        let count = warm(&runtime, || submit(&flow)).await?;
        submit(&runtime.flow().unbatched())?;
        assert_single(&runtime, || submit(&flow))?;
        assert_eq!(contents(&x).await?, [count + 17]);
        Ok(())
    });
}

#[test]
fn workers_make_a_bounded_number_of_graphs() {
    let (spy, most) = (Spy::default(), MOST_BRANCHES / FEWEST_BRANCHES);
    let builder = Runtime::builder().backend(Backend::Host).tweak(|it| it.batching = Some(Batching::BLIND));
    test_with(spy.watch(builder), async |runtime, flow| {
        let (arrays, mut counts, mut made, mut beyond) =
            ([(); 2].map(|()| Data::from([0])), [0; 2], Vec::new(), 0);
        // Each number stands for another order among the tasks of two chains.
        for order in (0..1 << 12).flat_map(|order: usize| [order; 2]).cycle() {
            for array in [0].into_iter().chain((0..12).map(|at| order >> at & 1)) {
                increment(&flow, &arrays[array])?;
                counts[array] += 1;
            }
            flow.fence().await?;
            made.extend(
                spy.take_entries().into_iter().filter(|it| matches!(it.call, Call::Made(Resource::Graph, _))),
            );
            beyond += usize::from(made.len() >= most);
            if beyond == 300 {
                break;
            }
        }
        assert!(made.len() == most && made.iter().all(|it| it.thread == "cutask-worker"), "{}", made.len());
        assert_eq!([contents(&arrays[0]).await?, contents(&arrays[1]).await?], counts.map(|count| [count]));
        runtime.trim().await;
        let released =
            spy.take().into_iter().filter(|call| matches!(call, Call::Released(Resource::Graph, _)));
        assert_eq!(released.count(), most);
        Ok(())
    });
}

/// Says whether the call was reached before the program had batched enough.
fn survives(sabotage: Sabotage) -> bool {
    // Shown only if the test fails, also by hanging.
    println!("{sabotage:?}");
    let spy = Spy::failing(sabotage);
    let program = async || {
        let runtime = eager(spy.watch(Runtime::builder().backend(Backend::Host))).build().await?;
        let (flow, arrays, mut total) = (runtime.flow(), [(); 3].map(|()| Data::from([0])), 0);
        for pass in (1..).take_while(|_| runtime.report().batched_tasks() < 12) {
            (0..6).try_for_each(|at| flow.launch(add(pass, &arrays[at % 3]), Grid::over(1)).map(drop))?;
            flow.fence().await?;
            total += 2 * pass;
        }
        for array in &arrays {
            assert_eq!(contents(array).await?, [total]);
        }
        runtime.shutdown().await.map(drop)
    };
    block_on(async {
        if let Err(error) = program().await {
            assert!(spy.has_struck() && error.to_string().contains("injected"), "{error}");
        }
        complete_journal(&spy).await;
        Ok(spy.has_struck())
    })
}

#[test]
fn any_call_for_a_batch_can_fail() {
    for kind in [ErrorKind::Driver, ErrorKind::DeviceFault] {
        let first = crate::reactor::MOST_LANES;
        let calls = (first..).take_while(|&call| survives(Sabotage { call, queries: false, kind })).count();
        assert!(calls > 50, "only {calls} calls were made");
    }
}
