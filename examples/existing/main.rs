//! Runs the kernel of an ordinary CUDA program, which has its own `main`. On a GPU that takes nvcc.
//!
//! `cargo run --release --example existing`

use cutask::{Data, Grid, Runtime};

const BINS: usize = 256;

cutask::kernel! {
    // SAFETY: each launch promises `n` bytes and 256 counts.
    unsafe fn histogram(bytes: *const u8, n: i32, counts: *mut u32);
    // To read it at run time instead: Module::file("histogram.cu")
    cuda = include_str!("histogram.cu");
    // SAFETY: as above.
    host = |bytes, n, counts| (0..n as usize).for_each(|at| unsafe { *counts.add(usize::from(*bytes.add(at))) += 1 });
}

#[tokio::main]
async fn main() -> Result<(), cutask::BoxError> {
    let runtime = Runtime::new().await?;
    let text = "the quick brown fox jumps over the lazy dog. ".repeat(100_000).into_bytes();
    let expected = Vec::from_iter(
        (0..=u8::MAX).map(|bin| text[..45].iter().filter(|&&byte| byte == bin).count() as u32 * 100_000),
    );
    let (n, bytes, counts) = (i32::try_from(text.len())?, Data::from(text), Data::zeros(BINS)?);

    // SAFETY: `bytes` has `n` elements, and `counts` 256.
    unsafe { runtime.flow().launch_unchecked(histogram(&bytes, n, &counts), Grid::occupancy()) }?;

    let found = counts.read().await?.to_vec();
    if found != expected {
        return Err(format!("the counts are wrong: {found:?}").into());
    }
    println!("{} of {n} bytes are `o`", found[usize::from(b'o')]);
    println!("{}", runtime.shutdown().await?);
    Ok(())
}
