//! `place.*`: partitions and places.

use std::hint::black_box;
use std::time::Instant;

use cutask::partition::{Partition, Rule};

use crate::Result;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::check;

pub fn run(bench: &mut Bench) -> Result {
    if bench.wants("place.evaluate") {
        let mut figure = Figure::new("place.evaluate", "us");
        for _ in 0..ROUNDS {
            figure.baseline(evaluate(1 << 12)?);
            figure.ours(evaluate(1 << 17)?);
        }
        bench.record(figure);
    }
    Ok(())
}

/// Microseconds to score a square of `f32`, whose rows and columns are both split in two.
fn evaluate(side: usize) -> Result<f64> {
    const BLOCKS: usize = 1 << 15;
    const REPEATS: usize = 20;

    let (shape, grid, granularity) = ([side, side], [2, 2], side * side * size_of::<f32>() / BLOCKS);
    let rules = [Rule::Blocked { grid_axis: 0 }, Rule::Blocked { grid_axis: 1 }];
    let partition = Partition::structured(&shape, &grid, &rules, &[])?;
    // A block of whole rows is a tie between two owners, and a smaller one has a single owner.
    let accuracy = if granularity >= side * size_of::<f32>() { (1, 2) } else { (1, 1) };

    let start = Instant::now();
    for _ in 0..REPEATS {
        let placement = black_box(&partition).evaluate(&shape, size_of::<f32>(), &grid, granularity)?;
        let exact = !placement.is_estimate() && placement.accuracy_fraction() == accuracy;
        check("cutask", exact && placement.blocks() == BLOCKS)?;
    }
    Ok(micros_each(start, REPEATS))
}
