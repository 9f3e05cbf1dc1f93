//! Conjugate gradients and BiCGSTAB. The host submits a loop once, and hears nothing until it ends.

use std::fmt;

use cutask::{Condition, Data, Flow, Grid, LoopStatus, Result};

use crate::algebra::{Sparse, absolute_dot, axpy, divide, dot, numbers, xpay};
use crate::kernels::{guard, judge, verdict};
use crate::matrix::Matrix;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    ConjugateGradients,
    Bicgstab,
}

/// What a run of a method leaves.
pub struct Run {
    pub x: Vec<f64>,
    /// The square of the residual after each iteration, by the method's own recurrence.
    pub squares: Vec<f64>,
    pub verdict: u32,
}

impl Method {
    pub fn choose(a: &Matrix) -> Self {
        if a.is_symmetric() { Self::ConjugateGradients } else { Self::Bicgstab }
    }

    /// Iterates on A·x = b from zero, until the square of the residual is at most `goal`.
    pub async fn run(self, flow: &Flow, a: &Sparse, b: &[f64], goal: f64, cap: usize) -> Result<Run> {
        let (x, progress) = (Data::zeros(b.len())?, Progress::new(goal, cap)?);
        let status = match self {
            Self::ConjugateGradients => conjugate_gradients(flow, a, b, &x, &progress)?,
            Self::Bicgstab => bicgstab(flow, a, b, &x, &progress)?,
        };
        let iterations = status.read().await?[0].iterations() as usize;
        Ok(Run {
            x: x.read().await?.to_vec(),
            squares: progress.history.read().await?[..iterations].to_vec(),
            verdict: progress.verdict.read().await?[0],
        })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ConjugateGradients => "conjugate gradients",
            Self::Bicgstab => "BiCGSTAB",
        })
    }
}

fn conjugate_gradients(
    flow: &Flow,
    a: &Sparse,
    b: &[f64],
    x: &Data<f64>,
    progress: &Progress,
) -> Result<Data<LoopStatus>> {
    let (r, p, q) = (Data::from(b), Data::from(b), Data::zeros(b.len())?);
    let [rho, square, pivot, alpha, beta] = numbers();
    dot(flow, &r, &r, &rho)?;

    progress.iterate(flow, |flow| {
        a.multiply(flow, &p, &q)?;
        dot(flow, &p, &q, &pivot)?;
        progress.guard(flow, &pivot, &pivot, verdict::PIVOT)?;
        divide(flow, &rho, &pivot, &alpha)?;
        axpy(flow, 1.0, &alpha, &p, x)?;
        axpy(flow, -1.0, &alpha, &q, &r)?;

        dot(flow, &r, &r, &square)?;
        progress.judge(flow, &square)?;
        divide(flow, &square, &rho, &beta)?;
        flow.copy(&square, &rho)?;
        xpay(flow, &r, &beta, &p)
    })
}

fn bicgstab(
    flow: &Flow,
    a: &Sparse,
    b: &[f64],
    x: &Data<f64>,
    progress: &Progress,
) -> Result<Data<LoopStatus>> {
    let (r, p, shadow) = (Data::from(b), Data::from(b), Data::from(b));
    let (v, t) = (Data::zeros(b.len())?, Data::zeros(b.len())?);
    let [rho, rho_scale, square, pivot, tr, tt, alpha, omega, ratio, beta] = numbers();
    dot(flow, &shadow, &r, &rho)?;

    progress.iterate(flow, |flow| {
        a.multiply(flow, &p, &v)?;
        dot(flow, &shadow, &v, &pivot)?;
        progress.guard(flow, &pivot, &pivot, verdict::PIVOT)?;
        divide(flow, &rho, &pivot, &alpha)?;
        axpy(flow, 1.0, &alpha, &p, x)?;
        axpy(flow, -1.0, &alpha, &v, &r)?;

        a.multiply(flow, &r, &t)?;
        dot(flow, &t, &r, &tr)?;
        dot(flow, &t, &t, &tt)?;
        divide(flow, &tr, &tt, &omega)?;
        progress.guard(flow, &omega, &omega, verdict::OMEGA)?;
        axpy(flow, 1.0, &omega, &r, x)?;
        axpy(flow, -1.0, &omega, &t, &r)?;

        dot(flow, &r, &r, &square)?;
        progress.judge(flow, &square)?;
        // Whether ρ ever cancels to exactly zero is luck, so it is compared with its rounding error.
        dot(flow, &shadow, &r, &rho)?;
        absolute_dot(flow, &shadow, &r, &rho_scale)?;
        progress.guard(flow, &rho, &rho_scale, verdict::RHO)?;

        divide(flow, &rho, &pivot, &ratio)?;
        divide(flow, &ratio, &omega, &beta)?;
        axpy(flow, -1.0, &omega, &v, &p)?;
        xpay(flow, &r, &beta, &p)
    })
}

/// How the iteration is going, kept on the device.
struct Progress {
    goal: f64,
    history: Data<f64>,
    count: Data<u64>,
    verdict: Data<u32>,
}

impl Progress {
    fn new(goal: f64, cap: usize) -> Result<Self> {
        Ok(Self { goal, history: Data::zeros(cap)?, count: Data::zeros(1)?, verdict: Data::zeros(1)? })
    }

    fn iterate(&self, flow: &Flow, body: impl FnOnce(&Flow) -> Result<()>) -> Result<Data<LoopStatus>> {
        flow.repeat_while(
            Condition::below(&self.verdict, verdict::CONVERGED),
            self.history.len() as u64,
            body,
        )
    }

    /// With `value` as its own `scale`, only zero ends the loop.
    fn guard(&self, flow: &Flow, value: &Data<f64>, scale: &Data<f64>, reason: u32) -> Result<()> {
        flow.launch(guard(value, scale, reason, &self.verdict), Grid::over(1)).map(drop)
    }

    fn judge(&self, flow: &Flow, square: &Data<f64>) -> Result<()> {
        flow.launch(judge(self.goal, square, &self.history, &self.count, &self.verdict), Grid::over(1))
            .map(drop)
    }
}
