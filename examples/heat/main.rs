//! Heat spreading through a plate, on a grid of places. Each place has a block of rows, and reads one row of
//! each neighbour. The program is the same for any places, and so is the result, bit for bit.

mod plate;

use std::time::Instant;

use cutask::{Backend, BoxError, Data, Flow, Grid, Place, PlaceGrid, Runtime};

use self::plate::{COLUMNS, ROWS, STEPS, plate, reference, relax};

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

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("{STEPS} steps on a plate of {ROWS} × {COLUMNS} cells");
    let expected = tokio::task::spawn_blocking(|| reference(STEPS)).await?;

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
