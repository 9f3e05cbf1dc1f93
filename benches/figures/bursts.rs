//! `task.forward`, `task.random` and `task.tail`: eager code that is less regular than the five patterns.

use std::mem::ManuallyDrop;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cutask::{Call, Data, Flow, Grid, Module, kernel};

use crate::bare::{Bare, Function, Memory, Pinned, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros, micros_each, quantile};
use crate::kernels::{WORDS, check};
use crate::pattern::{self, BUFFERS};
use crate::{Result, tasks};

const SOURCE: &str = include_str!("bursts.cu");
static MODULE: LazyLock<Module> = LazyLock::new(|| SOURCE.into());

const KINDS: usize = 12;
const PASSES: usize = 200;
const LAYERS: usize = 60;
const RANDOM_TASKS: usize = 8000;
const TAIL: u32 = 20;
const TAILS: u32 = 31;

macro_rules! layers {
    ($($name:ident)*) => {
        $(kernel! {
            // SAFETY: its index is checked against both lengths.
            unsafe fn $name(scalar: u64, out: &out [u32], input: &[u32]);
            cuda = MODULE.clone();
        })*

        fn layer<'a>(kind: usize, scalar: usize, out: &'a Data<u32>, input: &'a Data<u32>) -> Call<'a> {
            let all: [fn(u64, &'a Data<u32>, &'a Data<u32>) -> Call<'a>; KINDS] = [$(|a, b, c| $name(a, b, c)),*];
            all[kind](scalar as u64, out, input)
        }
    };
}

layers!(layer0 layer1 layer2 layer3 layer4 layer5 layer6 layer7 layer8 layer9 layer10 layer11);

kernel! {
    // SAFETY: it is only given the address of a pinned word that outlives it.
    unsafe fn count(step: u64, x: &mut [u32], address: usize, words: usize);
    cuda = MODULE.clone();
}

fn expected(kind: usize, scalar: usize, input: u32) -> u32 {
    input.wrapping_mul(2 * kind as u32 + 3).wrapping_add(scalar as u32)
}

/// The layers, and then `count`.
fn load(bare: &Bare) -> Result<Vec<Function>> {
    bare.load(SOURCE, (0..KINDS).map(|kind| format!("layer{kind}")).chain(["count".into()]))
}

pub async fn run(bench: &mut Bench) -> Result {
    let flow = bench.runtime.flow();
    if let Some(bare) = bench.on_gpu("task.forward") {
        let (functions, mut figure) = (load(&bare)?, Figure::new("task.forward", "us"));
        for _ in 0..ROUNDS {
            figure.baseline(forward_by_hand(&bare, &functions)?);
            figure.ours(forward(&flow).await?);
        }
        bench.record(figure);
    }
    if let Some(bare) = bench.on_gpu("task.random") {
        let (functions, mut figure) = (load(&bare)?, Figure::new("task.random", "us"));
        for _ in 0..2 * ROUNDS {
            let draws = Vec::from_iter((0..RANDOM_TASKS).map(|_| Draw::new()));
            figure.baseline(random_by_hand(&bare, &functions, &draws)?);
            figure.ours(random(&flow, &draws).await?);
        }
        bench.record(figure);
    }
    if let Some(bare) = bench.on_gpu("task.tail") {
        let figure = tails(&bare, load(&bare)?[KINDS], &flow).await?;
        bench.record(figure);
    }
    Ok(())
}

fn after_all_passes() -> u32 {
    let layers = (0..PASSES).flat_map(|pass| (0..LAYERS).map(move |at| (at % KINDS, pass)));
    layers.fold(1, |value, (kind, pass)| expected(kind, pass, value))
}

async fn forward(flow: &Flow) -> Result<f64> {
    let mut x = Data::from([1; WORDS]);
    flow.prefetch(&x)?.await?;
    let start = Instant::now();
    for pass in 0..PASSES {
        for at in 0..LAYERS {
            let out = Data::unwritten(WORDS)?;
            flow.launch(layer(at % KINDS, pass, &out, &x), Grid::new(1, WORDS))?;
            x = out;
        }
        flow.fence().await?;
    }
    let time = micros_each(start, PASSES * LAYERS);
    check("cutask", x.read().await?[0] == after_all_passes()).map(|()| time)
}

fn forward_by_hand(bare: &Bare, functions: &[Function]) -> Result<f64> {
    bare.bind()?;
    let (buffers, stream) = ([Memory::new(&[1; WORDS])?, Memory::new(&[0; WORDS])?], Stream::new()?);
    let start = Instant::now();
    for pass in 0..PASSES {
        for at in 0..LAYERS {
            let (out, input) = (&buffers[(at + 1) % 2], &buffers[at % 2]);
            stream.launch(functions[at % KINDS], [1, WORDS as u32], pass as u64, [out, input])?;
        }
        stream.sync()?;
    }
    let time = micros_each(start, PASSES * LAYERS);
    check("the baseline", stream.first(&buffers[LAYERS % 2])? == after_all_passes()).map(|()| time)
}

struct Draw {
    kind: usize,
    out: usize,
    input: usize,
}

impl Draw {
    fn new() -> Self {
        let out = fastrand::usize(..BUFFERS);
        Self { kind: fastrand::usize(..KINDS), out, input: (out + fastrand::usize(1..BUFFERS)) % BUFFERS }
    }

    fn after(draws: &[Self]) -> [u32; BUFFERS] {
        let mut values = pattern::initial();
        draws.iter().for_each(|it| values[it.out] = expected(it.kind, 1, values[it.input]));
        values
    }
}

async fn random(flow: &Flow, draws: &[Draw]) -> Result<f64> {
    let (buffers, start) = (tasks::buffers(flow).await?, Instant::now());
    for it in draws {
        flow.launch(layer(it.kind, 1, &buffers[it.out], &buffers[it.input]), Grid::new(1, WORDS))?;
    }
    flow.fence().await?;
    let time = micros_each(start, draws.len());
    tasks::check_data(&buffers, Draw::after(draws)).await.map(|()| time)
}

fn random_by_hand(bare: &Bare, functions: &[Function], draws: &[Draw]) -> Result<f64> {
    let (memory, stream, start) = (tasks::memory(bare)?, Stream::new()?, Instant::now());
    for it in draws {
        stream.launch(functions[it.kind], [1, WORDS as u32], 1, [&memory[it.out], &memory[it.input]])?;
    }
    stream.sync()?;
    let time = micros_each(start, draws.len());
    tasks::check_memory(&stream, &memory, Draw::after(draws)).map(|()| time)
}

/// The median time from the last launch of a burst until `word` has its count. The runtime comes to rest before each.
fn tail(word: &AtomicU32, launch: impl Fn() -> Result) -> Result<f64> {
    let one = |burst: u32| {
        std::thread::sleep(Duration::from_millis(2));
        (0..TAIL).try_for_each(|_| launch())?;
        let start = Instant::now();
        while word.load(Ordering::Acquire) != burst * TAIL {
            check("a burst", start.elapsed() < Duration::from_secs(10))?;
        }
        Ok(micros(start.elapsed()))
    };
    Ok(quantile((1..=TAILS).map(one).collect::<Result<_>>()?, 0.5))
}

async fn tails(bare: &Bare, function: Function, flow: &Flow) -> Result<Figure> {
    // After an error a kernel may still write to it.
    let (mut figure, mut pinned) = (Figure::new("task.tail", "us"), ManuallyDrop::new(Pinned::new(1)?));
    let address = pinned.words().as_mut_ptr() as usize;
    // SAFETY: the word is never freed, and the host uses it only through this.
    let word = unsafe { AtomicU32::from_ptr(address as *mut u32) };
    for _ in 0..ROUNDS {
        bare.bind()?;
        let (memory, stream) = (Memory::new(&[0])?, Stream::new()?);
        let watched = ManuallyDrop::new(Memory { address: address as u64, len: 1 });
        figure.baseline(100.0 + tail(word, || stream.launch(function, [1, 1], 1, [&memory, &*watched]))?);
        let x = Data::from([0]);
        flow.prefetch(&x)?.await?;
        figure.ours(tail(word, || Ok(flow.launch(count(1, &x, address, 1), Grid::over(1)).map(drop)?))?);
        flow.fence().await?;
    }
    Ok(figure)
}
