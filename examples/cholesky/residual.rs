//! The matrix, and checks of the results on a random vector. They use neither cutask nor its libraries.

/// A symmetric matrix that is positive definite.
pub fn matrix(n: usize) -> Vec<f64> {
    let entry =
        |i: usize, j: usize| 1.0 / (1 + i.abs_diff(j)) as f64 + if i == j { (i % 7) as f64 } else { 0.0 };
    (0..n * n).map(|at| entry(at / n, at % n)).collect()
}

pub struct Probe {
    x: Vec<f64>,
    ax: Vec<f64>,
}

impl Probe {
    pub fn new(a: &[f64], n: usize) -> Self {
        let x: Vec<_> = (0..n).map(|_| fastrand::f64() - 0.5).collect();
        Self { ax: symmetric(a, &x), x }
    }

    /// How far `Uᵀ · U · x` is from `A · x`.
    pub fn of_factor(&self, u: &[f64]) -> f64 {
        distance(&lower(u, &upper(u, &self.x)), &self.ax)
    }

    /// How far `A⁻¹ · A · x` is from `x`.
    pub fn of_inverse(&self, inverse: &[f64]) -> f64 {
        distance(&symmetric(inverse, &self.ax), &self.x)
    }
}

// These products read only the upper triangle of `a`.

fn upper(a: &[f64], x: &[f64]) -> Vec<f64> {
    a.chunks(x.len())
        .enumerate()
        .map(|(i, row)| row[i..].iter().zip(&x[i..]).map(|(a, x)| a * x).sum())
        .collect()
}

fn lower(a: &[f64], x: &[f64]) -> Vec<f64> {
    let mut y = vec![0.0; x.len()];
    for (i, row) in a.chunks(x.len()).enumerate() {
        y[i..].iter_mut().zip(&row[i..]).for_each(|(y, a)| *y += a * x[i]);
    }
    y
}

fn symmetric(a: &[f64], x: &[f64]) -> Vec<f64> {
    let (below, above, n) = (lower(a, x), upper(a, x), x.len());
    (0..n).map(|i| below[i] + above[i] - a[i * n + i] * x[i]).collect()
}

fn distance(found: &[f64], expected: &[f64]) -> f64 {
    let squares: f64 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / expected.iter().map(|b| b * b).sum::<f64>()).sqrt()
}
