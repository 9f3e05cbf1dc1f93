//! Rules for one axis each, and the leaves that they stand for.

use super::coordinates::{Coordinates, Space, stride};
use super::structure::{Leaf, Structure, check_filled, extent_of};
use crate::error::{Error, Result};

/// How a [structured](super::Partition::structured) partition divides one axis. Below, `i` is a
/// coordinate on it, `n` its extent, and `P` the extent of the grid axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// The axis is not divided.
    Whole,
    /// `i` goes to `i / ceil(n / P)`.
    Blocked {
        /// The grid axis that it goes along.
        grid_axis: usize,
    },
    /// `i` goes to `i % P`.
    Cyclic {
        /// The grid axis that it goes along.
        grid_axis: usize,
    },
    /// `i` goes to `i / block % P`.
    BlockCyclic {
        /// The grid axis that it goes along.
        grid_axis: usize,
        /// How many coordinates stay together.
        block: usize,
    },
}

impl Rule {
    /// The grid axis, and how many coordinates go to one position at a time.
    fn binding(self, extent: usize, grid: &[usize]) -> Result<Option<(usize, usize)>> {
        let (grid_axis, block) = match self {
            Self::Whole => return Ok(None),
            Self::Blocked { grid_axis } => (grid_axis, None),
            Self::Cyclic { grid_axis } => (grid_axis, Some(1)),
            Self::BlockCyclic { block: 0, .. } => {
                return Err(Error::invalid("a block-cyclic rule has an empty block; use at least 1"));
            }
            Self::BlockCyclic { grid_axis, block } => (grid_axis, Some(block)),
        };
        let takers = extent_of(grid, grid_axis)?;
        Ok(Some((grid_axis, block.unwrap_or(extent.div_ceil(takers)))))
    }
}

pub(super) fn structure(space: Space, rules: &[Rule], replicated: &[usize]) -> Result<Structure> {
    let Space { shape, grid } = &space;
    if rules.len() != shape.len() {
        return Err(Error::invalid(format!(
            "the shape {shape:?} needs one rule for each axis, so give {} and not {}",
            shape.len(),
            rules.len()
        )));
    }
    check_filled(shape)?;
    let bindings = rules.iter().zip(shape.iter()).map(|(rule, &extent)| rule.binding(extent, grid));
    let bindings = bindings.collect::<Result<Vec<_>>>()?;

    // What saturates here is refused as too large.
    let padded = Coordinates::from_last(shape.len(), |axis| {
        let round = bindings[axis].map_or(1, |(grid_axis, block)| block.saturating_mul(grid[grid_axis]));
        shape[axis].div_ceil(round).saturating_mul(round)
    });
    let padded = Coordinates::extents("padded shape", &padded)?;

    let (mut place, mut local) = (Vec::new(), Vec::new());
    for (axis, (rule, binding)) in rules.iter().zip(bindings).enumerate() {
        let (extent, stride) = (padded[axis], stride(&padded, axis));
        let Some((grid_axis, block)) = binding else {
            local.push(Leaf::new(extent, stride));
            continue;
        };
        let round = block * grid[grid_axis];
        place.push((Leaf::new(grid[grid_axis], block * stride), grid_axis));
        if !matches!(rule, Rule::Blocked { .. }) {
            local.push(Leaf::new(extent / round, round * stride));
        }
        if !matches!(rule, Rule::Cyclic { .. }) {
            local.push(Leaf::new(block, stride));
        }
    }
    Structure::new(space, &padded, &place, &local, replicated)
}
