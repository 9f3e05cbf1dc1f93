//! `ops.*`: the built-in operations, over a device-to-device copy.

use std::time::Instant;

use cutask::{Backend, Data, Flow, Task};

use crate::Result;
use crate::bare::{Memory, Stream};
use crate::bare_copy::BareCopy;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, gigabytes_per_second, micros_each};
use crate::kernels::{bumped, check};

// As in the PyTorch peer.
const SIDE: usize = 8192;
const IN_FLIGHT: usize = 64;
const SMALL_GETS: usize = 4000;
const SMALL_INDICES: [usize; 16] = [907, 3, 512, 77, 1000, 256, 31, 640, 8, 333, 799, 128, 64, 470, 2, 581];

/// The side, and the operations in flight, without a GPU.
const ON_CPU: (usize, usize) = (512, 4);
/// Sums only read, so they can run side by side. On one array they would share it in the cache.
const SUMMED_ARRAYS: usize = 8;

cutask::map! {
    // SAFETY: the expression is plain arithmetic.
    unsafe fn saxpy(a: f32, x: [f32], y: [f32]) -> f32;
    cuda = "a * x + y";
    host = |a, x, y| a * x + y;
}

pub async fn run(bench: &mut Bench) -> Result {
    let names = ["fill", "map", "get_rows", "set_rows", "get_columns", "get_elements", "sum", "scan"];
    if names.iter().any(|name| bench.wants(&format!("ops.{name}"))) {
        let mut arrays = Arrays::new(bench)?;
        arrays.elementwise(bench).await?;
        arrays.permutations(bench).await?;
        arrays.sums(bench).await?;
        arrays.baseline.check()?;
    }
    small(bench).await
}

/// Between -0.5 and 0.5, with 24 random bits.
pub fn random(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..1 << 24) as f32 / (1 << 24) as f32 - 0.5).collect()
}

fn permutation(len: usize) -> Vec<u32> {
    let mut indices: Vec<_> = (0..len as u32).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut indices);
    indices
}

struct Arrays {
    side: usize,
    in_flight: usize,
    flow: Flow,
    /// What `x` holds.
    elements: Vec<f32>,
    x: Data<f32>,
    out: Data<f32>,
    baseline: BareCopy,
}

impl Arrays {
    fn new(bench: &Bench) -> Result<Self> {
        let (side, in_flight) =
            if bench.runtime.backend() == Backend::Cuda { (SIDE, IN_FLIGHT) } else { ON_CPU };
        let elements = random(side * side, 1);
        let (x, out) = (Data::from(&elements[..]).reshape([side; 2])?, Data::zeros([side; 2])?);
        let baseline = BareCopy::new(bench.bare(), cutask::bytemuck::cast_slice(&elements))?;
        Ok(Self { side, in_flight, flow: bench.runtime.flow(), elements, x, out, baseline })
    }

    /// Measures an operation that reads or writes `passes` arrays.
    async fn measure(
        &mut self,
        bench: &mut Bench,
        name: &str,
        passes: usize,
        operation: impl Fn(&Flow, usize) -> cutask::Result<Task>,
    ) -> Result<Figure> {
        let (mut figure, bytes) =
            (Figure::new(name, "GB/s"), self.in_flight * size_of_val(&self.elements[..]));
        for _ in 0..ROUNDS {
            let start = self.baseline.copy(self.in_flight)?;
            figure.baseline(gigabytes_per_second(start, 2 * bytes));
            let start = Instant::now();
            for turn in 1..self.in_flight {
                operation(&self.flow, turn)?;
            }
            // They all write the same data, so this one ends last.
            operation(&self.flow, 0)?.await?;
            figure.ours(gigabytes_per_second(start, passes * bytes));
            bench.peers.join(&mut figure, &["pytorch"]);
        }
        self.flow.fence().await?;
        Ok(figure)
    }

    /// Records the figure if `is_right` holds for `x` with each position and element of `out`.
    async fn conclude(
        &self,
        bench: &mut Bench,
        figure: Figure,
        mut is_right: impl FnMut(&[f32], usize, f32) -> bool,
    ) -> Result {
        let out = self.out.read().await?;
        check(figure.name(), out.iter().enumerate().all(|(at, &found)| is_right(&self.elements, at, found)))?;
        bench.record(figure);
        Ok(())
    }

    async fn elementwise(&mut self, bench: &mut Bench) -> Result {
        let (x, out) = (self.x.clone(), self.out.clone());
        if bench.wants("ops.fill") {
            let figure = self.measure(bench, "ops.fill", 1, |flow, _| flow.fill(&out, 1.5)).await?;
            self.conclude(bench, figure, |_, _, found| found == 1.5).await?;
        }
        if bench.wants("ops.map") {
            let ys = random(x.len(), 2);
            let y = Data::from(&ys[..]).reshape(x.shape())?;
            let figure =
                self.measure(bench, "ops.map", 3, |flow, _| flow.map(saxpy(2.0, &x, &y), &out)).await?;
            self.conclude(bench, figure, |x, at, found| found == x[at] + x[at] + ys[at]).await?;
        }
        Ok(())
    }

    async fn permutations(&mut self, bench: &mut Bench) -> Result {
        let (x, out, side, order) = (self.x.clone(), self.out.clone(), self.side, permutation(self.side));
        let list = Data::from(&order[..]);
        if bench.wants("ops.get_rows") {
            let figure =
                self.measure(bench, "ops.get_rows", 2, |flow, _| flow.get_into(&x, &list, &out)).await?;
            self.conclude(bench, figure, |x, at, found| {
                found == x[order[at / side] as usize * side + at % side]
            })
            .await?;
        }
        if bench.wants("ops.set_rows") {
            let mut sources = vec![0; side];
            order.iter().enumerate().for_each(|(source, &row)| sources[row as usize] = source);
            let figure = self.measure(bench, "ops.set_rows", 2, |flow, _| flow.set(&out, &list, &x)).await?;
            self.conclude(bench, figure, |x, at, found| found == x[sources[at / side] * side + at % side])
                .await?;
        }
        if bench.wants("ops.get_columns") {
            let get = |flow: &Flow, _| flow.get_into(&x, (.., &list), &out);
            let figure = self.measure(bench, "ops.get_columns", 2, get).await?;
            self.conclude(bench, figure, |x, at, found| {
                found == x[at / side * side + order[at % side] as usize]
            })
            .await?;
        }
        if bench.wants("ops.get_elements") {
            let order = permutation(x.len());
            let (list, x, out) = (Data::from(&order[..]), x.reshape(x.len())?, out.reshape(x.len())?);
            let figure =
                self.measure(bench, "ops.get_elements", 2, |flow, _| flow.get_into(&x, &list, &out)).await?;
            self.conclude(bench, figure, |x, at, found| found == x[order[at] as usize]).await?;
        }
        Ok(())
    }

    async fn sums(&mut self, bench: &mut Bench) -> Result {
        let (x, out) = (self.x.clone(), self.out.clone());
        let is_near = |found: f32, exact: f64| (f64::from(found) - exact).abs() < 0.01;
        if bench.wants("ops.sum") {
            let (mut arrays, total) = (Vec::new(), Data::unwritten(1)?);
            for _ in 0..SUMMED_ARRAYS {
                self.flow.copy(&x, arrays.push_mut(Data::unwritten(x.shape())?))?.await?;
            }
            let sum = |flow: &Flow, turn| flow.sum(&arrays[turn % SUMMED_ARRAYS], &total);
            let figure = self.measure(bench, "ops.sum", 1, sum).await?;
            let exact = self.elements.iter().copied().map(f64::from).sum();
            check("ops.sum", is_near(total.read().await?[0], exact))?;
            bench.record(figure);
        }
        if bench.wants("ops.scan") {
            let figure = self.measure(bench, "ops.scan", 2, |flow, _| flow.inclusive_scan(&x, &out)).await?;
            let mut exact = 0.0;
            self.conclude(bench, figure, |x, at, found| {
                exact += f64::from(x[at]);
                is_near(found, exact)
            })
            .await?;
        }
        Ok(())
    }
}

async fn small(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("ops.small") else { return Ok(()) };
    bare.bind()?;
    let (stream, memory, elements) = (Stream::new()?, Memory::new(&[0])?, random(1024, 1));
    let (flow, x, mut figure) =
        (bench.runtime.flow(), Data::from(&elements[..]), Figure::new("ops.small", "us"));
    for _ in 0..ROUNDS {
        bare.bind()?;
        let start = Instant::now();
        (0..SMALL_GETS).try_for_each(|_| stream.launch(bare.mixers[1], [1, 1], 0, [&memory]))?;
        stream.sync()?;
        figure.baseline(micros_each(start, SMALL_GETS));

        let start = Instant::now();
        for _ in 1..SMALL_GETS {
            flow.get(&x, &SMALL_INDICES[..])?;
        }
        let last = flow.get(&x, &SMALL_INDICES[..])?;
        flow.fence().await?;
        figure.ours(micros_each(start, SMALL_GETS));
        check("cutask", *last.read().await? == SMALL_INDICES.map(|at| elements[at]))?;
        bench.peers.join(&mut figure, &["pytorch"]);
    }
    bench.record(figure);
    bare.bind()?;
    check("the baseline", stream.first(&memory)? == bumped(ROUNDS * SMALL_GETS))
}
