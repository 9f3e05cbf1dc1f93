//! Heat spreading through a plate, on a grid of places. Each place has a block of rows, and reads one row of
//! each neighbour. The program is the same for any places, and so is the result, bit for bit.

use std::time::Instant;

use cutask::{Backend, BoxError, Data, Flow, Grid, Place, PlaceGrid, Runtime};

const ROWS: usize = 250;
const COLUMNS: usize = 256;
const STEPS: usize = 60;

cutask::kernel! {
    /// Makes each cell the mean of its four neighbours, and keeps those on the edge. `new` begins `offset`
    /// cells into `old`.
    // SAFETY: for any grid and arguments, the source stays inside both slices.
    unsafe fn relax(columns: usize, offset: usize, old: &[f32], new: &out [f32]);
    // No product is added to, so the compiler has nothing to fuse, and a GPU rounds as the CPU does.
    cuda = r"
        __global__ void relax(size_t columns, size_t offset, const float* old, size_t n, float* out, size_t m) {
            size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x, at = i + offset;
            if (i >= m || at >= n || columns == 0) return;
            bool edge = at < columns || n - at <= columns || at % columns == 0 || (at + 1) % columns == 0;
            out[i] = edge ? old[at]
                          : 0.25f * ((old[at - columns] + old[at + columns]) + (old[at - 1] + old[at + 1]));
        }";
    host = |columns, offset, old, new| {
        for (new, at) in new.iter_mut().zip(offset..) {
            let edge = at < columns || old.len() - at <= columns || at % columns == 0 || (at + 1) % columns == 0;
            *new = match edge {
                true => old[at],
                false => 0.25 * ((old[at - columns] + old[at + columns]) + (old[at - 1] + old[at + 1])),
            };
        }
    };
}

/// One step, as one task. Only the rows that a place reads and does not have are copied to it.
fn step(flow: &Flow, grid: &PlaceGrid, old: &Data<f32>, new: &Data<f32>) -> cutask::Result<()> {
    flow.across(grid, |flow, at| {
        let own = at.block(ROWS);
        let with_halo = own.start.saturating_sub(1)..ROWS.min(own.end + 1);
        let offset = (own.start - with_halo.start) * COLUMNS;
        let (old, new) = (old.rows(with_halo)?, new.rows(own)?);
        flow.launch(relax(COLUMNS, offset, &old, &new), Grid::over(new.len())).map(drop)
    })?;
    Ok(())
}

/// Runs all steps on `grid`, and compares the result with `expected`.
async fn run(name: &str, runtime: &Runtime, grid: &PlaceGrid, expected: &[f32]) -> Result<(), BoxError> {
    runtime.prepare(relax::kernel()).await?;
    let (flow, start) = (runtime.flow(), Instant::now());
    let mut old = Data::from(plate()).reshape([ROWS, COLUMNS])?;
    let mut new = Data::unwritten([ROWS, COLUMNS])?;
    for _ in 0..STEPS {
        step(&flow, grid, &old, &new)?;
        std::mem::swap(&mut old, &mut new);
    }
    let result = old.read().await?;
    let time = start.elapsed();
    if !result.iter().map(|cell| cell.to_bits()).eq(expected.iter().map(|cell| cell.to_bits())) {
        return Err(format!("the result on {name} differs from the reference").into());
    }
    println!("{name:<20} {time:>8.1?}  bit-identical to the reference");
    Ok(())
}

/// Uneven temperatures everywhere, so that a stale halo would show.
fn plate() -> Vec<f32> {
    (0..ROWS * COLUMNS).map(|at| (at * at % 1009) as f32 / 10.0).collect()
}

/// The same steps in plain Rust.
fn reference() -> Vec<f32> {
    let (mut old, mut new) = (plate(), plate());
    for _ in 0..STEPS {
        for row in 1..ROWS - 1 {
            for at in row * COLUMNS + 1..(row + 1) * COLUMNS - 1 {
                new[at] = 0.25 * ((old[at - COLUMNS] + old[at + COLUMNS]) + (old[at - 1] + old[at + 1]));
            }
        }
        std::mem::swap(&mut old, &mut new);
    }
    old
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("{STEPS} steps on a plate of {ROWS} × {COLUMNS} cells");
    let expected = tokio::task::spawn_blocking(reference).await?;

    for (count, name) in [(1, "1 host device"), (2, "2 host devices"), (4, "4 host devices")] {
        let runtime = Runtime::builder().backend(Backend::Host).host_devices(count).build().await?;
        run(name, &runtime, &PlaceGrid::line((0..count).map(Place::device))?, &expected).await?;
        runtime.shutdown().await?;
    }

    let runtime = Runtime::new().await?;
    let split = runtime.split(0, 4, (runtime.devices()[0].processors() / 8).max(1)).await?;
    let name = if runtime.backend() == Backend::Cuda { "4 green contexts" } else { "4 slices of the CPU" };
    run(name, &runtime, &PlaceGrid::line(split.groups().to_vec())?, &expected).await?;

    println!("{}", runtime.shutdown().await?);
    Ok(())
}
