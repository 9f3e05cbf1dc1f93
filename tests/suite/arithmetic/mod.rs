//! Reductions, scans and maps.

mod axis;
mod edges;
mod gpu_large;
mod gpu_twins;
mod graphs;
mod map;
mod parts;
mod reduce;
mod refusals;
mod scan;

use cutask::bytemuck::cast_slice_mut;
use cutask::{Data, Element, Result, Task};

/// Lengths around the sizes, in bytes, at which a kernel changes its ways.
fn lengths_around<T>(sizes: &[usize]) -> Vec<usize> {
    let around = sizes.iter().map(|bytes| bytes / size_of::<T>()).flat_map(|len| [len - 1, len, len + 1]);
    [1, 3].into_iter().chain(around).filter(|&len| len > 0).collect()
}

fn random_bits<T: Element>(len: usize, seed: u64) -> Vec<T> {
    let mut elements = vec![T::zeroed(); len];
    fastrand::Rng::with_seed(seed).fill(cast_slice_mut(&mut elements));
    elements
}

/// Whole numbers from -8 to 8, which every float holds and adds exactly.
fn small_numbers(len: usize, seed: u64) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.i64(-8..=8)).collect()
}

/// Floats of many magnitudes, whose sum depends on the order of the additions.
fn rough_floats(len: usize) -> Data<f64> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..len).map(|_| (random.f64() - 0.5) * f64::from(1 << random.u8(..30))).collect()
}

/// What an operation writes into new data of one element.
async fn result<T: Element>(operation: impl FnOnce(&Data<T>) -> Result<Task>) -> Result<T> {
    let out = Data::unwritten(1)?;
    operation(&out)?;
    Ok(out.read().await?[0])
}
