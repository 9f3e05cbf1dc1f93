//! A picture of a field's strength, in the slice that goes through the source.

use std::path::Path;

use image::{Rgb, RgbImage};

use crate::Result;
use crate::mesh::{Mesh, SOURCE};

const PIXELS_PER_UNIT: f64 = 6.0;

/// Blocks until the file is written. The strongest point is white.
pub fn save(mesh: &Mesh, field: &[f32], path: &Path) -> Result<()> {
    let [nx, ny, nz] = mesh.size;
    let first = (SOURCE[2] * nz as f64) as usize * nx * ny;
    let strength = |cell| (0..3).map(|c| field[c * mesh.cells() + cell]).fold(0.0, f32::hypot);
    let slice: Vec<_> = (first..first + nx * ny).map(strength).collect();
    let strongest = slice.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let colours: Vec<_> = slice.iter().map(|strength| heat(strength / strongest)).collect();

    // Cells are not square, and the picture keeps their shape.
    let [width, height] =
        [0, 1].map(|axis| (mesh.size[axis] as f64 * mesh.spacing[axis] * PIXELS_PER_UNIT) as u32);
    let cell = |pixel: u32, pixels: u32, cells: usize| pixel as usize * cells / pixels as usize;
    RgbImage::from_fn(width, height, |x, y| colours[cell(y, height, ny) * nx + cell(x, width, nx)])
        .save(path)
        .map_err(|why| format!("cannot write {}: {why}", path.display()).into())
}

/// From black through red and yellow to white.
fn heat(level: f32) -> Rgb<u8> {
    Rgb([0.0, 1.0, 2.0].map(|start| (255.0 * (3.0 * level - start).clamp(0.0, 1.0)) as u8))
}
