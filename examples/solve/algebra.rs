//! Vector operations as tasks. Each works the same on an eager flow and in the body of a loop.

use cutask::{Data, Flow, Grid, Result};

use crate::kernels;
use crate::matrix::Matrix;

const THREADS: usize = 256;

/// A matrix in compressed rows.
pub struct Sparse {
    starts: Data<u64>,
    columns: Data<u32>,
    values: Data<f64>,
}

impl Sparse {
    /// `matrix`, divided by `unit`.
    pub fn new(matrix: &Matrix, unit: f64) -> Self {
        let entries = matrix.entries();
        Self {
            starts: (0..=matrix.rows)
                .map(|row| entries.partition_point(|entry| entry.0 < row) as u64)
                .collect(),
            columns: entries.iter().map(|entry| entry.1 as u32).collect(),
            values: entries.iter().map(|entry| entry.2 / unit).collect(),
        }
    }

    /// y = A·x
    pub fn multiply(&self, flow: &Flow, x: &Data<f64>, y: &Data<f64>) -> Result<()> {
        let call = kernels::multiply(&self.starts, &self.columns, &self.values, x, y);
        flow.launch(call, Grid::over(y.len())).map(drop)
    }
}

/// Data for `N` numbers that stay on the device.
pub fn numbers<const N: usize>() -> [Data<f64>; N] {
    std::array::from_fn(|_| Data::from([0.0]))
}

/// out = x·y
pub fn dot(flow: &Flow, x: &Data<f64>, y: &Data<f64>, out: &Data<f64>) -> Result<()> {
    reduce(flow, false, x, y, out)
}

/// out = |x|·|y|, which sets the rounding error of x·y.
pub fn absolute_dot(flow: &Flow, x: &Data<f64>, y: &Data<f64>, out: &Data<f64>) -> Result<()> {
    reduce(flow, true, x, y, out)
}

fn reduce(flow: &Flow, absolute: bool, x: &Data<f64>, y: &Data<f64>, out: &Data<f64>) -> Result<()> {
    let parts = Data::unwritten(x.len().div_ceil(THREADS).min(1024))?;
    flow.launch(kernels::products(absolute, x, y, &parts), Grid::new(parts.len(), THREADS))?;
    flow.launch(kernels::total(&parts, out), Grid::new(1, THREADS)).map(drop)
}

/// y += sign·a·x
pub fn axpy(flow: &Flow, sign: f64, a: &Data<f64>, x: &Data<f64>, y: &Data<f64>) -> Result<()> {
    flow.launch(kernels::axpy(sign, a, x, y), Grid::over(y.len())).map(drop)
}

/// y = x + a·y
pub fn xpay(flow: &Flow, x: &Data<f64>, a: &Data<f64>, y: &Data<f64>) -> Result<()> {
    flow.launch(kernels::xpay(x, a, y), Grid::over(y.len())).map(drop)
}

/// out = top / bottom
pub fn divide(flow: &Flow, top: &Data<f64>, bottom: &Data<f64>, out: &Data<f64>) -> Result<()> {
    flow.launch(kernels::divide(top, bottom, out), Grid::over(1)).map(drop)
}
