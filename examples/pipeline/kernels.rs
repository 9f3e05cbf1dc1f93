//! The two kernels and their CPU twins. This file needs only `cutask`, so other targets can include it.

use cutask::{Data, Error, Flow, Grid, Runtime};

/// The CUDA source of both kernels.
pub const SOURCE: &str = include_str!("kernels.cu");

cutask::kernel! {
    /// Turns 8-bit RGB into grey levels: `(77R + 150G + 29B) >> 8`.
    // SAFETY: for any grid and lengths the source stays inside both slices and fills `levels`.
    pub unsafe fn grey(rgb: &[u8], levels: &out [u8]);
    cuda = SOURCE;
    host = |rgb, levels| grey_on_cpu(rgb, levels);
}

cutask::kernel! {
    /// The 3×3 Sobel filter with clamped borders: `min(255, |gx| + |gy|)`.
    // SAFETY: for any grid, width and lengths the source reads only whole rows of `levels`, stays
    // inside `edges` and fills it.
    pub unsafe fn sobel(width: usize, levels: &[u8], edges: &out [u8]);
    cuda = SOURCE;
    host = |width, levels, edges| sobel_on_cpu(width, levels, edges);
}

/// Compiles and loads both kernels, so that the first image does not wait for that.
pub async fn prepare(runtime: &Runtime) -> Result<(), Error> {
    futures::try_join!(runtime.prepare(grey::kernel()), runtime.prepare(sobel::kernel()))?;
    Ok(())
}

/// Queues both kernels and returns the data that will hold the edges.
pub fn find_edges(flow: &Flow, rgb: &Data<u8>, width: usize, height: usize) -> Result<Data<u8>, Error> {
    let levels = Data::unwritten([height, width])?.named("levels");
    let edges = Data::unwritten([height, width])?.named("edges");
    flow.launch(grey(rgb, &levels), Grid::over(levels.len()))?;
    flow.launch(sobel(width, &levels, &edges), Grid::over(edges.len()))?;
    Ok(edges)
}

fn grey_on_cpu(rgb: &[u8], levels: &mut [u8]) {
    levels.fill(0);
    for (level, pixel) in levels.iter_mut().zip(rgb.as_chunks().0) {
        let [r, g, b] = pixel.map(u16::from);
        *level = ((77 * r + 150 * g + 29 * b) >> 8) as u8;
    }
}

fn sobel_on_cpu(width: usize, levels: &[u8], edges: &mut [u8]) {
    edges.fill(0);
    let Some(height) = levels.len().checked_div(width) else { return };
    for (y, edges) in edges.chunks_mut(width).take(height).enumerate() {
        let rows = [y.saturating_sub(1), y, (y + 1).min(height - 1)].map(|y| &levels[y * width..][..width]);
        let column = |x: usize| rows.map(|row| i32::from(row[x]));
        let weigh = |[a, b, c]: [i32; 3]| a + 2 * b + c;

        let (mut left, mut middle) = (column(0), column(0));
        for (x, edge) in edges.iter_mut().enumerate() {
            let right = column((x + 1).min(width - 1));
            let gx = weigh(right) - weigh(left);
            let gy = weigh([left[2], middle[2], right[2]]) - weigh([left[0], middle[0], right[0]]);
            *edge = (gx.abs() + gy.abs()).min(255) as u8;
            (left, middle) = (middle, right);
        }
    }
}
