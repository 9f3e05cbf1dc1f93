//! Tasks on parts of one array.

use std::ops::Range;

use fastrand::Rng;

use super::{assert_linear, builder, steps_of};
use crate::tests::support::{block_on, contents, stall, test_with, with_env};
use crate::{Builder, Data, Flow, Grid, Result};

crate::kernel! {
    /// Changes the first and the last element.
    // SAFETY: one thread touches two elements of the tile, if it has any.
    unsafe fn stamp(salt: u32, x: &mut Tile<u32>);
    cuda = r#"
        __global__ void stamp(unsigned salt, unsigned* x, size_t rows, size_t columns, size_t pitch) {
            if (threadIdx.x || blockIdx.x || !rows || !columns) return;
            x[0] = x[0] * 31 + salt;
            x[(rows - 1) * pitch + columns - 1] ^= salt;
        }"#;
    host = |salt, mut x| {
        let last = x.shape().map(|len| len - 1);
        x[[0, 0]] = x[[0, 0]].wrapping_mul(31).wrapping_add(salt);
        x[last] ^= salt;
    };
}

crate::kernel! {
    /// Adds the first and the last element to `total`.
    // SAFETY: as for `stamp`.
    unsafe fn sample(x: &Tile<u32>, total: &acc [u32]);
    cuda = r#"
        __global__ void sample(const unsigned* x, size_t rows, size_t columns, size_t pitch, unsigned* total, size_t n) {
            if (threadIdx.x || blockIdx.x || !rows || !columns || !n) return;
            atomicAdd(total, x[0] + x[(rows - 1) * pitch + columns - 1]);
        }"#;
    host = |x, total| total[0] = total[0].wrapping_add(x[[0, 0]]).wrapping_add(x[x.shape().map(|len| len - 1)]);
}

/// The rows and columns of a tile, and whether it is written.
type Touch = (Range<usize>, Range<usize>, bool);

/// The shape of an array, and about `n` tasks on it.
type Pattern = fn(usize, &mut Rng) -> ([usize; 2], Vec<Touch>);

fn somewhere(rng: &mut Rng, len: usize, within: usize) -> Range<usize> {
    let start = rng.usize(..=within - len);
    start..start + len
}

fn shuffled(rng: &mut Rng, n: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let mut all = Vec::from_iter(0..n);
    rng.shuffle(&mut all);
    all.into_iter().map(|at| at..at + 1)
}

const PATTERNS: [(&str, Pattern); 9] = [
    ("windows", |n, rng| ([8192, 2], (0..n).map(|_| (somewhere(rng, 256, 8192), 0..2, false)).collect())),
    ("written windows", |n, rng| {
        ([8192, 2], (0..n).map(|_| (somewhere(rng, 256, 8192), 0..2, rng.bool())).collect())
    }),
    ("crops", |n, rng| {
        ([270, 480], (0..n).map(|_| (somewhere(rng, 28, 270), somewhere(rng, 28, 480), false)).collect())
    }),
    ("written crops", |n, rng| {
        ([135, 240], (0..n).map(|_| (somewhere(rng, 28, 135), somewhere(rng, 28, 240), rng.bool())).collect())
    }),
    ("rows, then all", |n, _| {
        let rows = (0..n / 2).map(|row| (row..row + 1, 0..4, true));
        ([n / 2, 4], rows.chain((0..n / 2).map(|_| (0..n / 2, 0..4, false))).collect())
    }),
    ("a growing cache", |n, _| {
        (
            [n / 2, 4],
            (0..n / 2).flat_map(|row| [(row..row + 1, 0..4, true), (0..row + 1, 0..4, false)]).collect(),
        )
    }),
    ("shuffled rows", |n, rng| ([n, 4], shuffled(rng, n).map(|row| (row, 0..4, true)).collect())),
    ("shuffled columns", |n, rng| ([8, n], shuffled(rng, n).map(|column| (0..8, column, true)).collect())),
    ("rows, then columns", |n, rng| {
        let (n, rows) = (n / 8, shuffled(rng, n / 8));
        (
            [n, n],
            rows.map(|row| (row, 0..n, true))
                .chain(shuffled(rng, n).map(|column| (0..n, column, false)))
                .collect(),
        )
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Eager,
    Held,
    Recorded,
}

fn submit(flow: &Flow, x: &Data<u32>, total: &Data<u32>, (salt, touch): (u32, &Touch)) -> Result<()> {
    let (tile, one) = (x.tile(touch.0.clone(), touch.1.clone())?, Grid::over(1));
    flow.launch(if touch.2 { stamp(salt, &tile) } else { sample(&tile, total) }, one).map(drop)
}

/// Runs a pattern, and compares the results with those of a plain loop.
async fn run(flow: &Flow, route: Route, (shape, touches): ([usize; 2], Vec<Touch>)) -> Result<()> {
    let (mut values, mut sum) = (Vec::from_iter(0..(shape[0] * shape[1]) as u32), 0u32);
    let (x, total) = (Data::from(values.clone()).reshape(shape)?, Data::zeros(1)?);
    let tasks = Vec::from_iter((1u32..).zip(&touches));
    let all = |flow: &Flow, tasks: &[_]| tasks.iter().try_for_each(|&task| submit(flow, &x, &total, task));
    match route {
        Route::Eager => {
            for some in tasks.chunks(50) {
                all(flow, some)?;
                flow.fence().await?;
            }
        }
        Route::Held => stall(flow, x.write()).and_then(|_stalled| all(flow, &tasks))?,
        Route::Recorded => drop(flow.replay(&flow.record(|flow| all(flow, &tasks)).await?)?),
    }
    for (salt, (rows, columns, writes)) in tasks {
        let (first, last) =
            (rows.start * shape[1] + columns.start, (rows.end - 1) * shape[1] + columns.end - 1);
        if *writes {
            values[first] = values[first].wrapping_mul(31).wrapping_add(salt);
            values[last] ^= salt;
        } else {
            sum = sum.wrapping_add(values[first]).wrapping_add(values[last]);
        }
    }
    assert!(contents(&x).await? == values && contents(&total).await? == [sum]);
    Ok(())
}

/// If `tight`, the budget holds a quarter of each array, or else the largest part of it that a task needs.
fn all_patterns(route: Route, tight: bool) {
    let job = async |pattern: Pattern, n| {
        let (shape, touches) = pattern(n, &mut Rng::with_seed(1));
        let rows = touches.iter().map(|touch| touch.0.len()).fold(shape[0] / 4, usize::max);
        let budget = tight.then_some(rows * shape[1] * 5 + 4096);
        let runtime = budget.into_iter().fold(builder(), Builder::memory_budget).build().await?;
        run(&runtime.flow(), route, (shape, touches)).await
    };
    for (name, pattern) in PATTERNS {
        block_on(assert_linear(name, 250, async |n| job(pattern, n).await));
    }
}

#[test]
fn eager_tasks_cost_what_they_touch() {
    with_env(&[], || all_patterns(Route::Eager, false));
}

#[test]
fn held_tasks_cost_what_they_touch() {
    with_env(&[], || all_patterns(Route::Held, false));
}

#[test]
fn recorded_tasks_cost_what_they_touch() {
    with_env(&[], || all_patterns(Route::Recorded, false));
}

#[test]
fn tasks_under_a_budget_cost_what_they_touch() {
    with_env(&[], || [Route::Eager, Route::Held].into_iter().for_each(|route| all_patterns(route, true)));
}

#[test]
fn a_table_that_was_filled_by_rows_is_read_like_one_filled_at_once() {
    with_env(&[], || {
        test_with(builder(), async |_, flow| {
            let (total, mut costs) = (Data::zeros(1)?, Vec::new());
            for (rows, freezes) in [(2000, false), (2000, false), (1, false), (1, true)] {
                let table = Data::<u32>::unwritten([2000, 4])?;
                for row in (0..2000).step_by(rows) {
                    flow.fill(&table.rows(row..row + rows)?, 1)?;
                }
                freezes.then(|| table.freeze());
                let read = async || {
                    (0..200).try_for_each(|_| submit(&flow, &table, &total, (0, &(0..2000, 0..4, false))))?;
                    flow.fence().await
                };
                flow.fence().await?;
                read().await?;
                costs.push(steps_of(read()).await?);
            }
            assert!(costs[2].max(costs[3]) < 2 * costs[1], "{costs:?}");
            assert_eq!(contents(&total).await?, [4 * 400 * 2]);
            Ok(())
        });
    });
}
