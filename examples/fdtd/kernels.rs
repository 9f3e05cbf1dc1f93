//! A step of Yee's scheme: the two kernels and their CPU twins.

use cutask::{Data, Flow, Grid, Result, kernel};

use crate::mesh::Mesh;

const SOURCE: &str = include_str!("kernels.cu");

#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
struct Cells {
    size: [u32; 3],
    /// The time step over the spacing.
    courant: [f32; 3],
}

kernel! {
    /// H -= Δt · curl E
    // SAFETY: the source does nothing unless both fields fit `cells`, and stops at the far walls.
    unsafe fn advance_magnetic(cells: Cells, e: &[f32], h: &mut [f32]);
    cuda = SOURCE;
    host = magnetic_on_cpu;
}

kernel! {
    /// E += Δt · curl H
    // SAFETY: the source does nothing unless both fields fit `cells`, and skips the near walls.
    unsafe fn advance_electric(cells: Cells, h: &[f32], e: &mut [f32]);
    cuda = SOURCE;
    host = electric_on_cpu;
}

pub fn step(flow: &Flow, mesh: &Mesh, electric: &Data<f32>, magnetic: &Data<f32>) -> Result<()> {
    let courant = mesh.spacing.map(|spacing| (mesh.time_step() / spacing) as f32);
    let cells = Cells { size: mesh.size.map(|size| size as u32), courant };
    flow.launch(advance_magnetic(cells, electric, magnetic), Grid::over(mesh.cells()))?;
    flow.launch(advance_electric(cells, magnetic, electric), Grid::over(mesh.cells()))?;
    Ok(())
}

/// Each component, with the two axes that its curl uses.
const CURL: [[usize; 3]; 3] = [[0, 1, 2], [1, 2, 0], [2, 0, 1]];

fn magnetic_on_cpu(cells: Cells, e: &[f32], h: &mut [f32]) {
    let size @ [nx, ny, nz] = cells.size.map(|size| size as usize);
    let (stride, count) = ([1, nx, nx * ny], nx * ny * nz);
    for i in 0..count {
        let at = [i % nx, i / nx % ny, i / (nx * ny)];
        let slope = |component: usize, axis: usize| {
            let here = component * count + i;
            let next = if at[axis] + 1 < size[axis] { e[here + stride[axis]] } else { 0.0 };
            cells.courant[axis] * (next - e[here])
        };
        for &[c, a, b] in &CURL {
            h[c * count + i] -= slope(b, a) - slope(a, b);
        }
    }
}

fn electric_on_cpu(cells: Cells, h: &[f32], e: &mut [f32]) {
    let [nx, ny, nz] = cells.size.map(|size| size as usize);
    let (stride, count) = ([1, nx, nx * ny], nx * ny * nz);
    for i in 0..count {
        let at = [i % nx, i / nx % ny, i / (nx * ny)];
        let slope = |component: usize, axis: usize| {
            let here = component * count + i;
            cells.courant[axis] * (h[here] - h[here - stride[axis]])
        };
        for &[c, a, b] in &CURL {
            if at[a] > 0 && at[b] > 0 {
                e[c * count + i] += slope(b, a) - slope(a, b);
            }
        }
    }
}
