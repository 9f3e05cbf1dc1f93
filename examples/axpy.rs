//! The smallest program: one kernel, awaited.

use cutask::{Data, Grid, Runtime};

cutask::kernel! {
    /// y += a·x
    // SAFETY: for any grid and arguments the source stays inside both slices.
    unsafe fn axpy(a: f32, x: &[f32], y: &mut [f32]);
    cuda = r"
        __global__ void axpy(float a, const float* x, size_t x_len, float* y, size_t y_len) {
            size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
            if (i < x_len && i < y_len) y[i] += a * x[i];
        }";
    host = |a, x, y| y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::new().await?;
    let x = Data::from([1.0, 2.0, 3.0]);
    let y = Data::from([10.0, 20.0, 30.0]);

    runtime.flow().launch(axpy(2.0, &x, &y), Grid::over(y.len()))?;

    // Reading waits for the kernel, because the kernel writes `y`.
    let result = y.read().await?.to_vec();
    println!("y = {result:?}");
    assert_eq!(result, [12.0, 24.0, 36.0]);

    println!("{}", runtime.shutdown().await?);
    Ok(())
}
