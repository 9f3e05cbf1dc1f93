//! The field in closed form, with no time stepping.
//!
//! The pulse is a sum of the box's standing waves. On Yee's mesh each keeps its shape and turns by a
//! known angle at each step, so this is what the scheme should give but for rounding.

use std::array::from_fn;
use std::f64::consts::PI;

use crate::mesh::{Mesh, SOURCE};

/// The pulse is the curl of a Gaussian bump with this radius and direction.
const RADIUS: f64 = 2.0;
const DIRECTION: [f64; 3] = [0.2, 0.3, 1.0];

/// The electric field after `steps`, given that the magnetic field starts at zero.
pub fn field(mesh: &Mesh, steps: u64) -> Vec<f32> {
    let [nx, ny, _] = mesh.size;
    let amplitudes: Vec<_> =
        (0..mesh.cells()).map(|i| amplitude(mesh, [i % nx, i / nx % ny, i / (nx * ny)], steps)).collect();
    let component = |component: usize| {
        let amplitudes = amplitudes.iter().map(|amplitude| amplitude[component]).collect();
        (0..3).fold(amplitudes, |values: Vec<_>, axis| sum_waves(mesh, &values, axis, axis == component))
    };
    (0..3).flat_map(component).map(|value| value as f32).collect()
}

/// The amplitude of the standing wave that has `mode` half-periods along each axis.
fn amplitude(mesh: &Mesh, mode: [usize; 3], steps: u64) -> [f64; 3] {
    // Wave numbers as differences see them, rather than derivatives.
    let k: [f64; 3] = from_fn(|axis| {
        2.0 / mesh.spacing[axis] * (PI * mode[axis] as f64 / (2 * mesh.size[axis]) as f64).sin()
    });
    let length = k[0].hypot(k[1]).hypot(k[2]);
    let angle = 2.0 * (mesh.time_step() * length / 2.0).asin();
    let swing = ((steps as f64 + 0.5) * angle).cos() / (angle / 2.0).cos();

    // A cosine series counts its constant term half.
    let share = mode.iter().map(|&mode| if mode == 0 { 0.5 } else { 1.0 }).product::<f64>();
    let weight = share * swing * (-(length * RADIUS).powi(2) / 2.0).exp();
    let phase: [f64; 3] = from_fn(|axis| PI * mode[axis] as f64 * SOURCE[axis]);
    let bump: [f64; 3] = from_fn(|c| {
        weight * DIRECTION[c] * phase[c].sin() * phase[(c + 1) % 3].cos() * phase[(c + 2) % 3].cos()
    });
    from_fn(|c| k[(c + 1) % 3] * bump[(c + 2) % 3] - k[(c + 2) % 3] * bump[(c + 1) % 3])
}

/// Turns modes into positions on one axis: cosines along a component's own axis, and sines across it.
fn sum_waves(mesh: &Mesh, values: &[f64], axis: usize, along: bool) -> Vec<f64> {
    let (size, stride) = (mesh.size[axis], mesh.size[..axis].iter().product::<usize>());
    let wave = |position: usize, mode: usize| {
        let turn = PI * mode as f64 / size as f64;
        if along { (turn * (position as f64 + 0.5)).cos() } else { (turn * position as f64).sin() }
    };
    let waves: Vec<Vec<_>> = (0..size).map(|at| (0..size).map(|mode| wave(at, mode)).collect()).collect();
    let sum = |i: usize| {
        let position = i / stride % size;
        let first = i - position * stride;
        waves[position].iter().enumerate().map(|(mode, wave)| wave * values[first + mode * stride]).sum()
    };
    (0..values.len()).map(sum).collect()
}
