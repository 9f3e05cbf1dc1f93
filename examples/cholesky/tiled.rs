//! The algorithms, as loops over tiles. Their order of execution follows from the tiles that each call uses.
//!
//! They work on the upper triangle: cuSOLVER and cuBLAS go by columns, and are much faster at what they see as the
//! lower one.

use cutask::linalg::Side::{Left, Right};
use cutask::linalg::Triangle::Upper;
use cutask::linalg::{gemm, potrf_ahead, syrk, transposed, trsm};
use cutask::{Data, Flow, Priority, Result, Tile};

/// The tiles of an upper triangle, by column and row.
pub type Tiles = Vec<Vec<Tile<f64>>>;

/// So many rows of tiles after the next are updated ahead of the rest.
const LOOK_AHEAD: usize = 2;

/// The rows of a tile: as few tiles as have at most 4,096 each, but two at least. Each step waits for a `potrf` and a
/// `trsm`, and those leave most of a GPU idle on small tiles.
pub fn side_for(rows: usize) -> usize {
    rows.div_ceil(rows.div_ceil(4096).max(2)).next_multiple_of(32)
}

/// Cuts a square matrix into tiles of `side`, or less at its edges.
pub fn cut(matrix: &Data<f64>, side: usize) -> Result<Tiles> {
    let n = matrix.shape()[0];
    let range = |index: usize| index * side..n.min((index + 1) * side);
    (0..n.div_ceil(side)).map(|j| (0..=j).map(|i| matrix.tile(range(i), range(j))).collect()).collect()
}

/// Replaces `a` with the `U` of `a = Uᵀ · U`. The flow's fence fails if `a` is not positive definite.
pub fn factorise(flow: &Flow, a: &Tiles) -> Result<()> {
    // Each row of tiles waits for the one before, while the later ones only fill the device.
    let [next, soon, later] = [Priority::High, Priority::Normal, Priority::Low].map(|it| flow.priority(it));
    for k in 0..a.len() {
        potrf_ahead(&next, Upper, &a[k][k])?;
        for column in &a[k + 1..] {
            trsm(&next, Left, 1.0, Upper.of(&a[k][k]).transposed(), &column[k])?;
        }
        for (ahead, i) in (k + 1..a.len()).enumerate() {
            let flow = match ahead {
                0 => &next,
                1..=LOOK_AHEAD => &soon,
                _ => &later,
            };
            syrk(flow, -1.0, transposed(&a[i][k]), 1.0, Upper, &a[i][i])?;
            for column in &a[i + 1..] {
                gemm(flow, -1.0, transposed(&a[i][k]), &column[k], 1.0, &column[i])?;
            }
        }
    }
    Ok(())
}

/// Turns `w` from the identity into `U⁻¹`, and adds `(Uᵀ · U)⁻¹ = w · wᵀ` to `inverse`.
pub fn invert(flow: &Flow, u: &Tiles, w: &Tiles, inverse: &Tiles) -> Result<()> {
    for k in 0..u.len() {
        for j in 0..=k {
            trsm(flow, Right, 1.0, Upper.of(&u[k][k]), &w[k][j])?;
            for i in k + 1..u.len() {
                gemm(flow, -1.0, &w[k][j], &u[i][k], 1.0, &w[i][j])?;
            }
            syrk(flow, 1.0, &w[k][j], 1.0, Upper, &inverse[j][j])?;
            for i in 0..j {
                gemm(flow, 1.0, &w[k][i], transposed(&w[k][j]), 1.0, &inverse[j][i])?;
            }
        }
    }
    Ok(())
}
