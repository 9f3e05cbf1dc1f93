//! The workload of `graph.loop`: conjugate gradients on Poisson's equation in one dimension.

use std::sync::LazyLock;

use cutask::{Data, Flow, Grid, Module, Result, kernel};

pub const THREADS: usize = 256;
pub const SOURCE: &str = include_str!("gradients.cu");

static MODULE: LazyLock<Module> = LazyLock::new(|| SOURCE.into());

kernel! {
    /// Adds up r·r, makes the next direction, and leaves p·Ap in parts.
    // SAFETY: the source checks every index against its slice's length.
    unsafe fn aim(
        squares: &[f64], old_square: &[f64], r: &[f64], old_p: &[f64],
        p: &mut [f64], square: &mut [f64], pivots: &mut [f64]
    );
    cuda = MODULE.clone();
}

kernel! {
    /// Adds up p·Ap, steps along the direction, and leaves r·r in parts.
    // SAFETY: the source checks every index against its slice's length.
    unsafe fn advance(
        pivots: &[f64], square: &[f64], p: &[f64],
        x: &mut [f64], r: &mut [f64], old_p: &mut [f64], old_square: &mut [f64], squares: &mut [f64]
    );
    cuda = MODULE.clone();
}

pub struct System {
    x: Data<f64>,
    r: Data<f64>,
    p: Data<f64>,
    old_p: Data<f64>,
    square: Data<f64>,
    old_square: Data<f64>,
    squares: Data<f64>,
    pivots: Data<f64>,
}

impl System {
    pub fn new(unknowns: usize) -> Self {
        let zeros = |len| Data::from(vec![0.0; len]);
        let [x, r, p, old_p] = [unknowns; 4].map(zeros);
        let [squares, pivots] = [unknowns.div_ceil(THREADS); 2].map(zeros);
        Self { x, r, p, old_p, square: zeros(1), old_square: zeros(1), squares, pivots }
    }

    /// The square of the residual.
    pub fn square(&self) -> &Data<f64> {
        &self.square
    }

    /// Starts from x = 0, with b = A·1, which is one at both ends. It leaves all data on the device.
    pub async fn restart(&self, flow: &Flow) -> Result<()> {
        for data in [&self.x, &self.r, &self.old_p, &self.squares] {
            data.overwrite().await?.fill(0.0);
        }
        for end in [0, self.r.len() - 1] {
            self.r.write().await?[end] = 1.0;
        }
        self.squares.write().await?[0] = 2.0;
        self.old_square.overwrite().await?.fill(1.0);
        flow.prefetch(&self.x)?;
        self.aim(flow)?;
        flow.fence().await
    }

    pub fn iterate(&self, flow: &Flow) -> Result<()> {
        let Self { x, r, p, old_p, square, old_square, squares, pivots } = self;
        flow.launch(advance(pivots, square, p, x, r, old_p, old_square, squares), self.grid())?;
        self.aim(flow)
    }

    fn aim(&self, flow: &Flow) -> Result<()> {
        let Self { r, p, old_p, square, old_square, squares, pivots, .. } = self;
        flow.launch(aim(squares, old_square, r, old_p, p, square, pivots), self.grid()).map(drop)
    }

    fn grid(&self) -> Grid {
        Grid::new(self.pivots.len(), THREADS)
    }

    pub async fn is_after(&self, iterations: usize) -> Result<bool> {
        Ok(is_after(&self.x.read().await?, iterations))
    }
}

/// Whether x is that of exactly so many iterations: a ramp from each end, one unknown longer each time.
pub fn is_after(x: &[f64], iterations: usize) -> bool {
    let ramp = |i: usize| iterations.saturating_sub(i.min(x.len() - 1 - i)) as f64 / (iterations + 1) as f64;
    x.iter().enumerate().all(|(i, x)| (x - ramp(i)).abs() < 1e-8)
}
