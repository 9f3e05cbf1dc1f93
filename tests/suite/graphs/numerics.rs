//! Two numerical methods, against references that share no code with the kernels.

use std::sync::LazyLock;

use cutask::{Condition, Data, Flow, Grid, Module};

use super::kernels::up;
use super::{ending, every_way, first, words};
use crate::support::*;

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::cuda(include_str!("numerics.cu")));

cutask::kernel! {
    /// One Jacobi sweep for the matrix with the diagonals -1, 3, -1.
    // SAFETY: every index is checked against its length.
    unsafe fn sweep(b: &[f64], x: &[f64], next: &out [f64]);
    cuda = MODULE.clone();
    host = |b, x, next| {
        for (i, next) in next.iter_mut().enumerate() {
            *next = (b[i] + x.get(i.wrapping_sub(1)).unwrap_or(&0.0) + x.get(i + 1).unwrap_or(&0.0)) / 3.0;
        }
    };
}

cutask::kernel! {
    // SAFETY: every length is checked.
    unsafe fn distance(a: &[f64], b: &[f64], largest: &out [f64]);
    cuda = MODULE.clone();
    host = |a, b, largest| largest[0] = a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
}

cutask::kernel! {
    /// A Heun-Euler step of y' = -2ty².
    // SAFETY: every length is checked.
    unsafe fn attempt(state: &[f64], trial: &out [f64], error: &out [f64]);
    cuda = MODULE.clone();
    host = |state, trial, error| {
        let (t, y, h) = (state[0], state[1], state[2]);
        let k1 = -2.0 * t * y * y;
        let euler = y + h * k1;
        trial.copy_from_slice(&[t + h, y + h * (k1 - 2.0 * (t + h) * euler * euler) / 2.0]);
        error[0] = (trial[1] - euler).abs();
    };
}

cutask::kernel! {
    // SAFETY: every length is checked.
    unsafe fn accept(end: f64, trial: &[f64], state: &mut [f64], left: &out [f64]);
    cuda = MODULE.clone();
    host = |end, trial, state, left| {
        left[0] = end - trial[0];
        state.copy_from_slice(&[trial[0], trial[1], left[0].min(2.0 * state[2])]);
    };
}

cutask::kernel! {
    // SAFETY: the length is checked.
    unsafe fn reject(state: &mut [f64]);
    cuda = MODULE.clone();
    host = |state| state[2] /= 4.0;
}

#[test]
fn jacobi_runs_until_it_has_converged() {
    const N: usize = 40;
    const TOLERANCE: f64 = 1e-10;
    let times = |x: &[f64]| -> Vec<f64> {
        let padded = [&[0.0], x, &[0.0]].concat();
        padded.windows(3).map(|near| 3.0 * near[1] - near[0] - near[2]).collect()
    };
    let exact: Vec<f64> = (0..N).map(|i| (i as f64 / 5.0).cos()).collect();
    let b = times(&exact);

    // The same iteration in its residual form.
    let (mut guess, mut sweeps, mut largest) = (vec![0.0; N], 0, f64::INFINITY);
    while largest > TOLERANCE {
        let steps: Vec<f64> = times(&guess).iter().zip(&b).map(|(product, b)| (b - product) / 3.0).collect();
        guess.iter_mut().zip(&steps).for_each(|(x, step)| *x += step);
        (sweeps, largest) = (sweeps + 1, steps.iter().fold(0.0, |largest, step| step.abs().max(largest)));
    }

    every_way(async |way| {
        let (b, x, change) = (Data::from(b.clone()), Data::zeros(N)?, Data::from([f64::INFINITY]));
        let turn = |flow: &Flow| {
            let next = Data::unwritten(N)?;
            flow.launch(sweep(&b, &x, &next), Grid::over(N))?;
            flow.launch(distance(&x, &next, &change), Grid::new(1, 1))?;
            flow.copy(&next, &x).map(drop)
        };
        let status =
            way.run(|flow| flow.repeat_while(Condition::above(&change, TOLERANCE), 1000, turn)).await?;
        assert_eq!(ending(&status).await?, (sweeps, false));
        assert!(contents(&x).await?.iter().zip(&exact).all(|(x, exact)| (x - exact).abs() < 1e-9));
        Ok(())
    });
}

#[test]
fn runge_kutta_adapts_its_step() {
    const END: f64 = 2.0;
    const TOLERANCE: f64 = 1e-3;
    let slope = |t: f64, y: f64| -2.0 * t * y.powi(2);
    let (mut t, mut y, mut h, mut attempts, mut rejections) = (0.0, 1.0, 1.0, 0, 0);
    while t < END {
        let (start, end) = (slope(t, y), slope(t + h, y + h * slope(t, y)));
        attempts += 1;
        if (h * (end - start) / 2.0).abs() < TOLERANCE {
            (t, y) = (t + h, y + h * (start + end) / 2.0);
            h = f64::min(2.0 * h, END - t);
        } else {
            (h, rejections) = (h / 4.0, rejections + 1);
        }
    }
    assert!(rejections > 3 && (y - 1.0 / (1.0 + END * END)).abs() < TOLERANCE);

    every_way(async |way| {
        let (state, left, [rejected]) = (Data::from([0.0, 1.0, 1.0]), Data::from([END]), words([0]));
        let turn = |flow: &Flow| {
            let (trial, error, one) = (Data::unwritten(2)?, Data::unwritten(1)?, Grid::new(1, 1));
            flow.launch(attempt(&state, &trial, &error), one)?;
            flow.branch(
                Condition::below(&error, TOLERANCE),
                |flow| flow.launch(accept(END, &trial, &state, &left), one).map(drop),
                |flow| flow.launch(reject(&state), one).and_then(|_| up(flow, &rejected)),
            )
        };
        let status = way.run(|flow| flow.repeat_while(Condition::above(&left, 0.0), 1000, turn)).await?;
        assert_eq!((ending(&status).await?, first(&rejected).await?), ((attempts, false), rejections));
        assert!((contents(&state).await?[1] - y).abs() < 1e-12);
        Ok(())
    });
}
