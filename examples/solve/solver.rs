//! Runs a method until the host agrees that it has converged, or says why it will not.

use cutask::Flow;

use crate::Result;
use crate::algebra::Sparse;
use crate::kernels::verdict;
use crate::krylov::Method;
use crate::matrix::Matrix;

pub struct Solution {
    pub x: Vec<f64>,
    /// The true relative residual of `x`, computed on the host.
    pub residual: f64,
    /// The method's estimate of it, at the start and after each iteration.
    pub history: Vec<f64>,
    pub failure: Option<String>,
}

impl Solution {
    pub fn iterations(&self) -> usize {
        self.history.len() - 1
    }
}

pub async fn solve(
    flow: &Flow,
    method: Method,
    a: &Matrix,
    b: &[f64],
    tolerance: f64,
    cap: usize,
) -> Result<Solution> {
    let a_unit = unit(a.entries().iter().map(|entry| entry.2))?;
    let (sparse, x) = (Sparse::new(a, a_unit), vec![0.0; b.len()]);
    let mut solution = Solution { residual: a.residual(&x, b), x, history: vec![1.0], failure: None };

    // A method's estimate drifts from the truth, so it is run again on what is left while that helps.
    while solution.failure.is_none() && (solution.residual > tolerance || solution.residual.is_nan()) {
        let before = solution.residual;
        let mut r: Vec<_> = a.times(&solution.x).iter().zip(b).map(|(y, b)| b - y).collect();
        let r_unit = unit(r.iter().copied())?;
        r.iter_mut().for_each(|r| *r /= r_unit);
        let start: f64 = r.iter().map(|r| r * r).sum();
        let goal = start * (tolerance / before).powi(2);

        let run = method.run(flow, &sparse, &r, goal, cap - solution.iterations()).await?;
        solution.x.iter_mut().zip(run.x).for_each(|(x, step)| *x += step * (r_unit / a_unit));
        solution.history.extend(run.squares.iter().map(|square| before * (square / start).sqrt()));
        solution.residual = a.residual(&solution.x, b);

        let worth_another = solution.residual < before / 2.0 && solution.iterations() < cap;
        if !(solution.residual <= tolerance || worth_another) {
            solution.failure = Some(explain(method, run.verdict, solution.iterations(), cap));
        }
    }
    Ok(solution)
}

/// A power of two near the largest value. Dividing by it is exact, and keeps squares within range.
fn unit(values: impl Iterator<Item = f64>) -> Result<f64> {
    let largest = values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0);
    if !largest.is_finite() {
        return Err("the values are so large that their sums overflow".into());
    }
    Ok(largest.max(f64::MIN_POSITIVE).log2().floor().min(1023.0).exp2())
}

fn explain(method: Method, verdict: u32, iterations: usize, cap: usize) -> String {
    let breakdown = |cause| format!("{method} broke down in iteration {iterations}: {cause}");
    match (verdict, method) {
        (verdict::PIVOT, Method::ConjugateGradients) => {
            breakdown("p·Ap vanished, so the matrix is not positive definite")
        }
        (verdict::PIVOT, Method::Bicgstab) => breakdown("A·p became orthogonal to the first residual"),
        (verdict::RHO, _) => breakdown("the residual became orthogonal to the first one"),
        (verdict::OMEGA, _) => breakdown("the stabilising step vanished"),
        (verdict::OVERFLOWED, _) => format!("{method} diverged in iteration {iterations}"),
        _ if iterations < cap => "rounding errors keep the true residual above the tolerance".into(),
        _ => format!("it reached the limit of {cap} iterations, which --max-iterations sets"),
    }
}
