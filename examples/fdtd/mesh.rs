//! The box and its cells, in units in which light has a speed of one.
//!
//! A component of the electric field lies half a cell along its own axis, and one of the magnetic field
//! half a cell along the other two. The far walls are not stored: the field along a wall is zero.

pub struct Mesh {
    /// Cells along x, y and z.
    pub size: [usize; 3],
    pub spacing: [f64; 3],
}

/// Where the pulse starts, as a share of each side.
pub const SOURCE: [f64; 3] = [0.35, 0.45, 0.5];

impl Mesh {
    pub fn cells(&self) -> usize {
        self.size.iter().product()
    }

    /// The shape of a field: component, z, y, x.
    pub fn shape(&self) -> [usize; 4] {
        [3, self.size[2], self.size[1], self.size[0]]
    }

    /// Just under Courant's limit, past which the scheme is unstable.
    pub fn time_step(&self) -> f64 {
        0.95 / self.spacing.iter().map(|spacing| spacing.powi(-2)).sum::<f64>().sqrt()
    }
}
