//! Submitting a [`Program`] to a runtime.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures::executor::block_on;

use super::program::{By, FLOWS, Op, Outcome, PLACES, Program, Step, TOKENS, blend, digest, mix};
use super::support::gate::Untracked;
use super::support::kernels::{SOURCE, copy_on};
use crate::{Data, Flow, Grid, Module, Place, Result, Runtime, Token};

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::cuda([SOURCE, include_str!("program.cu")].concat()));

fn linger(micros: u32) {
    std::thread::sleep(Duration::from_micros(micros.into()));
}

fn tick_word(micros: u32, salt: u32, word: &AtomicU32) {
    linger(micros);
    word.store(mix(word.load(SeqCst), salt), SeqCst);
}

crate::kernel! {
    // SAFETY: every index is checked against its length.
    pub unsafe fn update(micros: u32, salt: u32, a: &[u32], b: &[u32], to: &mut [u32]);
    cuda = MODULE.clone();
    entry = "blend<true>";
    host = |micros, salt, a, b, to| {
        linger(micros);
        blend(salt, a, b, to, true);
    };
}

crate::kernel! {
    // SAFETY: every index is checked against its length.
    pub unsafe fn replace(micros: u32, salt: u32, a: &[u32], b: &[u32], to: &out [u32]);
    cuda = MODULE.clone();
    entry = "blend<false>";
    host = |micros, salt, a, b, to| {
        linger(micros);
        blend(salt, a, b, to, false);
    };
}

crate::kernel! {
    // SAFETY: it is only given words that a `World` keeps until the program ends.
    pub unsafe fn tick(micros: u32, salt: u32, word: usize);
    cuda = MODULE.clone();
    // SAFETY: as for the declaration.
    host = |micros, salt, word| tick_word(micros, salt, unsafe { AtomicU32::from_ptr(word as *mut u32) });
}

crate::kernel! {
    // SAFETY: as for `tick`, and it checks the length of `to`.
    pub unsafe fn peek(micros: u32, word: usize, to: &mut [u32]);
    cuda = MODULE.clone();
    host = |micros, word, to| {
        linger(micros);
        // SAFETY: as for the declaration.
        let word = unsafe { AtomicU32::from_ptr(word as *mut u32) }.load(SeqCst);
        to.iter_mut().for_each(|x| *x = mix(*x, word));
    };
}

/// What one run of a program works on.
pub struct World {
    pub arrays: Vec<Data<u32>>,
    tokens: [Token; TOKENS],
    pub flows: [Flow; FLOWS],
    places: [Place; PLACES],
    words: Untracked,
    /// By step.
    observed: Vec<OnceLock<u32>>,
}

pub async fn run(runtime: &Runtime, program: &Arc<Program>) -> Result<Outcome> {
    let world = World::new(runtime, program).await?;
    let submitted = Arc::new(vec![OnceLock::new(); program.steps.len()]);
    let threads = (0..program.threads).map(|thread| {
        let (world, program, submitted) = (Arc::clone(&world), Arc::clone(program), Arc::clone(&submitted));
        tokio::task::spawn_blocking(move || {
            for (index, step) in program.steps.iter().enumerate().filter(|(_, step)| step.thread == thread) {
                // Only steps that conflict have to be submitted in order. The rest race.
                for earlier in (0..index).filter(|&earlier| program.steps[earlier].op.conflicts(step.op)) {
                    submitted[earlier].wait();
                }
                submitted[index].get_or_init(|| world.submit(&world.flows[step.flow], index, step));
            }
        })
    });
    futures::future::try_join_all(threads).await.unwrap();

    let outcome = world.outcome(program).await;
    submitted.iter().filter_map(OnceLock::get).cloned().collect::<Result<()>>().and(outcome)
}

impl World {
    pub async fn new(runtime: &Runtime, program: &Program) -> Result<Arc<Self>> {
        let (split, [first, second]) = (runtime.split(0, 2, 8).await?, [0, 1].map(Place::device));
        let ([a, b], remote) =
            ([0, 1].map(|group| split.groups()[group].clone()), second.clone().with_data_place(&first));
        for kernel in [update::kernel(), replace::kernel(), tick::kernel(), peek::kernel()] {
            runtime.prepare(kernel).await?;
        }
        let array = |values: &Vec<u32>| match values.iter().all(|&value| value == 0) {
            true => Data::zeros(values.len()),
            false => Ok(Data::from(values.clone())),
        };
        Ok(Arc::new(Self {
            arrays: program.arrays.iter().map(array).collect::<Result<_>>()?,
            tokens: std::array::from_fn(|_| Token::new()),
            flows: std::array::from_fn(|_| runtime.flow()),
            places: [first, second, a, b, remote, Place::host(), Place::any()],
            words: Untracked::new(runtime, program.words).await?,
            observed: vec![OnceLock::new(); program.steps.len()],
        }))
    }

    pub async fn outcome(&self, program: &Program) -> Result<Outcome> {
        let mut arrays = Vec::new();
        for array in &self.arrays {
            arrays.push(array.read().await.map(|array| digest(&array)));
        }
        // Before any early return, as kernels may still be using the words.
        let flows = futures::future::join_all(self.flows.iter().map(Flow::fence)).await;
        flows.into_iter().collect::<Result<()>>()?;
        Ok(Outcome {
            arrays: arrays.into_iter().collect::<Result<_>>()?,
            words: (0..program.words).map(|index| self.words.word(index).load(SeqCst)).collect(),
            observed: self.observed.iter().filter_map(OnceLock::get).copied().collect(),
        })
    }

    pub fn submit(self: &Arc<Self>, flow: &Flow, index: usize, step: &Step) -> Result<()> {
        let &Step { op, salt, micros, .. } = step;
        let flow = flow.on(self.places[step.place].clone()).priority(step.priority);
        let (world, arrays, one) = (Arc::clone(self), &self.arrays, Grid::over(1));
        let word = |index| self.words.word(index).as_ptr() as usize;
        match op {
            Op::Blend { by, from: [a, b], to, keeps } => {
                let (a, b, to) = (&arrays[a], &arrays[b], &arrays[to]);
                let access = (a.read(), b.read(), if keeps { to.write() } else { to.overwrite() });
                let grid = Grid::over(to.len());
                match by {
                    By::Kernel if keeps => flow.launch(update(micros, salt, a, b, to), grid).map(drop),
                    By::Kernel => flow.launch(replace(micros, salt, a, b, to), grid).map(drop),
                    By::Guard => {
                        let (a, b) = (block_on(access.0.into_future())?, block_on(access.1.into_future())?);
                        block_on(access.2.into_future()).map(|mut to| blend(salt, &a, &b, &mut to, keeps))
                    }
                    _ => host(&flow, by, access, move |(a, b, mut to)| blend(salt, &a, &b, &mut to, keeps)),
                }
            }
            Op::Copy { from, to } => {
                let (from, to) = (&arrays[from], &arrays[to]);
                let (access, bytes) = ((from.read(), to.write()), 4 * from.len().min(to.len()));
                // SAFETY: both spans hold that many bytes.
                unsafe {
                    flow.stream_task(access, move |on, (a, b)| copy_on(on, b.address(), a.address(), bytes))
                }
                .map(drop)
            }
            Op::Prefetch { array } => flow.prefetch(&arrays[array]).map(drop),
            Op::Observe { by, array } => {
                let note =
                    move |values: crate::ReadGuard<u32>| world.observed[index].set(digest(&values)).unwrap();
                match by {
                    By::Guard => block_on(arrays[array].read().into_future()).map(note),
                    _ => host(&flow, by, arrays[array].read(), note),
                }
            }
            Op::Tick { by: By::Kernel, token } => {
                let call = tick(micros, salt, word(token)).with(self.tokens[token].write());
                flow.launch(call, one).map(drop)
            }
            Op::Tick { by, token } => host(&flow, by, self.tokens[token].write(), move |()| {
                tick_word(0, salt, world.words.word(token))
            }),
            Op::Peek { token, to } => {
                let call = peek(micros, word(token), &arrays[to]).with(self.tokens[token].read());
                flow.launch(call, Grid::over(arrays[to].len())).map(drop)
            }
            Op::Relay { word: index, follower } => {
                let follower = &self.flows[follower];
                flow.launch(tick(micros, salt, word(index)), one)?;
                follower.wait_for(&flow.fence())?;
                follower.launch(tick(0, !salt, word(index)), one).map(drop)
            }
        }
    }
}

/// Submits `work` as a host task of the kind that `by` names.
fn host<A: crate::Access>(
    flow: &Flow,
    by: By,
    access: A,
    work: impl FnOnce(A::Guards) + Clone + Send + Sync + 'static,
) -> Result<()> {
    let task = match by {
        By::BlockingTask => flow.host_blocking(access, work),
        By::RepeatableTask => flow.host_repeatable(access, move |guards| {
            let work = work.clone();
            async {
                tokio::task::yield_now().await;
                work(guards);
                Ok::<_, Infallible>(())
            }
        }),
        _ => flow.host(access, |guards| async {
            tokio::task::yield_now().await;
            work(guards);
        }),
    };
    task.map(drop)
}
