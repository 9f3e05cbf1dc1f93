//! The algorithms, as loops over tiles. Their order of execution follows from the tiles that each call uses.

use cutask::linalg::Side::{Left, Right};
use cutask::linalg::Triangle::Lower;
use cutask::linalg::{gemm, potrf, syrk, transposed, trsm};
use cutask::{Data, Flow, Priority, Result, Tile};

/// The tiles of a lower triangle, by row and column.
pub type Tiles = Vec<Vec<Tile<f64>>>;

/// Cuts a square matrix into tiles of `side`, or less at its edges.
pub fn cut(matrix: &Data<f64>, side: usize) -> Result<Tiles> {
    let n = matrix.shape()[0];
    let range = |index: usize| index * side..n.min((index + 1) * side);
    (0..n.div_ceil(side)).map(|i| (0..=i).map(|j| matrix.tile(range(i), range(j))).collect()).collect()
}

/// Replaces `a` with the `L` of `a = L · Lᵀ`.
pub fn factorise(flow: &Flow, a: &Tiles) -> Result<()> {
    // Each column waits for the one before, while the other updates only fill the device.
    let urgent = &flow.priority(Priority::High);
    for k in 0..a.len() {
        potrf(urgent, Lower, &a[k][k])?;
        for row in &a[k + 1..] {
            trsm(urgent, Right, 1.0, Lower.of(&a[k][k]).transposed(), &row[k])?;
        }
        for j in k + 1..a.len() {
            let flow = if j == k + 1 { urgent } else { flow };
            syrk(flow, -1.0, &a[j][k], 1.0, Lower, &a[j][j])?;
            for row in &a[j + 1..] {
                gemm(flow, -1.0, &row[k], transposed(&a[j][k]), 1.0, &row[j])?;
            }
        }
    }
    Ok(())
}

/// Turns `w` from the identity into `L⁻¹`, and adds `(L · Lᵀ)⁻¹ = wᵀ · w` to `inverse`.
pub fn invert(flow: &Flow, l: &Tiles, w: &Tiles, inverse: &Tiles) -> Result<()> {
    for k in 0..l.len() {
        for j in 0..=k {
            trsm(flow, Left, 1.0, Lower.of(&l[k][k]), &w[k][j])?;
            for i in k + 1..l.len() {
                gemm(flow, -1.0, &l[i][k], &w[k][j], 1.0, &w[i][j])?;
            }
            syrk(flow, 1.0, transposed(&w[k][j]), 1.0, Lower, &inverse[j][j])?;
            for i in 0..j {
                gemm(flow, 1.0, transposed(&w[k][j]), &w[k][i], 1.0, &inverse[j][i])?;
            }
        }
    }
    Ok(())
}
