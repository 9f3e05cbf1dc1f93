//! Random programs on overlapping parts, under budgets, equal running their steps in order.

use std::convert::Infallible;
use std::ops::Range;

use cutask::{Data, Flow, GraphCache, Grid, Place, Result, Tile};
use fastrand::Rng;

use super::kernels::{WAYS, add_in, mix_in, replace, stir};
use crate::support::{contents, test_with, two_devices};

const ARRAYS: usize = 6;
const ROWS: usize = 12;
const COLUMNS: usize = 64;
const BYTES: usize = ROWS * COLUMNS * 4;

#[derive(Clone, Debug)]
enum Part {
    Tile(usize, Range<usize>, Range<usize>),
    /// Of the flat array, as one row.
    Stretch(usize, Range<usize>),
}

#[derive(Debug)]
struct Step {
    from: Part,
    to: Part,
    way: usize,
    salt: u32,
    /// Two is the host.
    place: usize,
}

impl Part {
    fn random(rng: &mut Rng, array: usize) -> Self {
        let kind = rng.u8(..5);
        let mut within = |len: usize| {
            let start = rng.usize(..len);
            start..rng.usize(start..len) + 1
        };
        match kind {
            0 => Self::Tile(array, 0..ROWS, 0..COLUMNS),
            1 => Self::Tile(array, within(ROWS), 0..COLUMNS),
            2 => Self::Stretch(array, within(ROWS * COLUMNS)),
            _ => Self::Tile(array, within(ROWS), within(COLUMNS)),
        }
    }

    /// The positions of its elements among those of all arrays, row by row.
    fn positions(&self) -> Vec<Vec<usize>> {
        let (array, rows, columns) = match self.clone() {
            Self::Tile(array, rows, columns) => (array, rows, columns),
            Self::Stretch(array, range) => (array, 0..1, range),
        };
        rows.map(|row| columns.clone().map(|column| (array * ROWS + row) * COLUMNS + column).collect())
            .collect()
    }

    fn of(&self, arrays: &[Data<u32>]) -> Result<Tile<u32>> {
        match self.clone() {
            Self::Tile(array, rows, columns) => arrays[array].tile(rows, columns),
            Self::Stretch(array, range) => arrays[array].reshape([1, ROWS * COLUMNS])?.tile(.., range),
        }
    }
}

impl Step {
    fn random(rng: &mut Rng, places: usize) -> Self {
        loop {
            let [from, to] = [(); 2].map(|()| rng.usize(..ARRAYS)).map(|array| Part::random(rng, array));
            let read: std::collections::HashSet<_> = from.positions().concat().into_iter().collect();
            if !to.positions().concat().iter().any(|at| read.contains(at)) {
                return Self { from, to, way: rng.usize(..3), salt: rng.u32(..), place: rng.usize(..places) };
            }
        }
    }

    fn apply(&self, model: &mut [u32]) {
        let from = self.from.positions();
        for (row, positions) in self.to.positions().into_iter().enumerate() {
            for (at, source) in positions.into_iter().zip(from[row % from.len()].iter().cycle()) {
                model[at] = WAYS[self.way](model[at], model[*source] ^ self.salt);
            }
        }
    }

    fn submit(&self, flow: &Flow, arrays: &[Data<u32>]) -> Result<()> {
        let (from, to, &Self { way, salt, .. }) = (self.from.of(arrays)?, self.to.of(arrays)?, self);
        if self.place == 2 {
            let access = (from.read(), [to.write(), to.overwrite(), to.accumulate()][way].clone());
            let task = flow.host_repeatable(access, move |(from, mut to)| async move {
                tokio::task::yield_now().await;
                stir(way, salt, &from, &mut to);
                Ok::<_, Infallible>(())
            });
            return task.map(drop);
        }
        let call = match way {
            0 => mix_in(salt, &from, &to),
            1 => replace(salt, &from, &to),
            _ => add_in(salt, &from, &to),
        };
        flow.on(Place::device(self.place))
            .launch(call, Grid::over(to.shape().iter().product::<usize>()))
            .map(drop)
    }
}

fn check(seed: u64) {
    // Shown only if the test fails, also by hanging.
    println!("seed {seed}");
    let rng = &mut Rng::with_seed(seed);
    // Two arrays, which is the most that a step needs; four, which a recording may; or all.
    let room = [2, 4, 100][seed as usize % 3];
    test_with(two_devices(seed).memory_budget(room * BYTES), async |runtime, flow| {
        let mut model: Vec<_> =
            (0..ARRAYS * BYTES / 4).map(|at| if at < BYTES / 2 { 0 } else { at as u32 }).collect();
        let mut arrays = vec![Data::zeros([ROWS, COLUMNS])?, runtime.pinned([ROWS, COLUMNS])?];
        for values in model.chunks(BYTES / 4).skip(2) {
            arrays.push(Data::from(values).reshape([ROWS, COLUMNS])?);
        }
        let places = rng.usize(1..4);
        let body: Vec<_> =
            (0..if room == 100 { 12 } else { room / 2 }).map(|_| Step::random(rng, places)).collect();
        let submit = |flow: &Flow| body.iter().try_for_each(|step| step.submit(flow, &arrays));
        let (graph, cache) = (flow.record(submit).await?, GraphCache::new(1));

        for _ in 0..60 {
            match rng.u8(..12) {
                0 => drop(flow.replay(&graph)?),
                1 => flow.cached(&cache, submit)?,
                _ => {
                    let step = Step::random(rng, 3);
                    step.apply(&mut model);
                    step.submit(&flow, &arrays)?;
                    continue;
                }
            }
            body.iter().for_each(|step| step.apply(&mut model));
        }
        for (array, expected) in arrays.iter().zip(model.chunks(BYTES / 4)) {
            assert!(contents(array).await? == expected, "seed {seed}");
        }
        assert!(runtime.usage(&Place::device(0))?.peak() <= room * BYTES);
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn random_programs_on_parts_equal_running_in_order() {
    let text = std::env::var("CUTASK_TEST_SEEDS").unwrap_or_else(|_| "0..30".into());
    let (first, end) = text.split_once("..").expect("seeds are given as `first..end`");
    (first.parse().unwrap()..end.parse().unwrap()).for_each(check);
}
