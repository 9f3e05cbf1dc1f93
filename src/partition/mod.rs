//! Who owns which element of an array on a grid, and where its memory would then lie.
//!
//! Shapes and grids have one to four axes, and are row-major. A *position* is an index into the grid in
//! that order. Everything here is arithmetic, and needs no runtime.
//!
//! ```
//! use cutask::partition::{DEFAULT_GRANULARITY, Partition};
//!
//! let (shape, grid, rows) = ([4096, 1024], [4], Partition::blocked());
//! assert_eq!(rows.owner(&shape, &grid, &[3000, 7])?, 2);
//! assert_eq!(rows.part(&shape, &grid, 2)?.ranges(), Some(&[2048..3072, 0..1024][..]));
//!
//! let placement = rows.evaluate(&shape, &grid, size_of::<f32>(), DEFAULT_GRANULARITY)?;
//! assert_eq!(placement.bytes_per_position(), [4 << 20; 4]);
//! assert_eq!(placement.accuracy(), 1.0);
//! # Ok::<(), cutask::Error>(())
//! ```

mod coordinates;
mod cuts;
mod index_map;
mod mapper;
mod part;
mod placement;
mod rule;
mod structure;
mod vote;

use std::sync::Arc;

pub use self::coordinates::Coordinates;
use self::coordinates::Space;
use self::cuts::Cuts;
pub use self::index_map::IndexMap;
use self::mapper::Mapper;
pub use self::part::Part;
pub use self::placement::{Placement, Run};
pub use self::rule::Rule;
pub use self::structure::{Leaf, Structure};
use self::vote::Election;
use crate::error::{BoxError, Error, Result};

/// The size of a block of memory where no device sets one: 2 MiB.
pub const DEFAULT_GRANULARITY: usize = 2 << 20;

/// Gives each element of an array an *owner*, which is a position in a grid. It is cheap to clone.
///
/// A [structured](Self::structured) partition fits one shape and grid, and is checked when it is made.
/// The others fit any, and are checked when they are used. Their owners have coordinate 0 on the grid
/// axes that they do not use.
#[derive(Clone, Debug)]
pub struct Partition {
    kind: Kind,
    probes: usize,
}

#[derive(Clone, Debug)]
enum Kind {
    Blocked { axis: usize },
    Cyclic,
    Tiled { tile: usize },
    Custom(Mapper),
    Structured(Arc<Structure>),
}

/// A partition that has been checked against a shape and a grid.
enum Owners<'a> {
    Cuts(Cuts),
    Leaves(&'a Arc<Structure>),
    Custom(&'a Mapper),
}

impl Partition {
    /// Splits the first axis longer than 1, or else the last, over the last grid axis.
    ///
    /// Parts are as long as the axis over their number, rounded up, so 5 over 4 gives 2, 2, 1 and 0.
    pub fn blocked() -> Self {
        Self::blocked_on(0)
    }

    /// Like [`blocked`](Self::blocked), but splits `axis` if that is a later one.
    pub fn blocked_on(axis: usize) -> Self {
        Self::new(Kind::Blocked { axis })
    }

    /// Pairs the axes of the shape and the grid, counting from the last, and deals each pair's
    /// coordinates out in turn.
    pub fn cyclic() -> Self {
        Self::new(Kind::Cyclic)
    }

    /// Deals the last axis out over the last grid axis, `tile` coordinates at a time.
    pub fn tiled(tile: usize) -> Self {
        Self::new(Kind::Tiled { tile })
    }

    /// Asks `mapper(coordinates, shape, grid)` for the grid coordinates of each element's owner. It has
    /// to give the same answer each time.
    ///
    /// If it fails, panics or answers outside the grid, the call that asked returns an error.
    pub fn custom<C: AsRef<[usize]>>(
        mapper: impl Fn(&[usize], &[usize], &[usize]) -> Result<C, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Kind::Custom(Mapper::new(mapper)))
    }

    /// Divides each axis of `shape` by a rule of its own.
    ///
    /// Each grid axis longer than 1 is either named by one rule or listed in `replicated`. Positions
    /// along a replicated axis each hold a copy, and the owner is the first of them.
    pub fn structured(shape: &[usize], grid: &[usize], rules: &[Rule], replicated: &[usize]) -> Result<Self> {
        rule::structure(Space::new(shape, grid)?, rules, replicated).map(Self::from_structure)
    }

    /// A structured partition from the leaves that its [`Structure`] would report.
    ///
    /// Each place leaf comes with its grid axis, and is as long as that. The leaves of both lists, at
    /// most 16 in each, have to count through the padded shape like the digits of a number.
    pub fn from_leaves(
        shape: &[usize],
        padded_shape: &[usize],
        grid: &[usize],
        place_leaves: &[(Leaf, usize)],
        local_leaves: &[Leaf],
        replicated: &[usize],
    ) -> Result<Self> {
        Structure::new(Space::new(shape, grid)?, padded_shape, place_leaves, local_leaves, replicated)
            .map(Self::from_structure)
    }

    /// Sets how many elements of each block are asked where the vote is
    /// [sampled](Placement::is_estimate). The default is 10. At least one is asked, and no more than a
    /// block holds.
    #[must_use]
    pub fn probes(self, probes: usize) -> Self {
        Self { probes, ..self }
    }

    /// The leaves and shapes of a structured partition.
    pub fn structure(&self) -> Option<&Structure> {
        match &self.kind {
            Kind::Structured(structure) => Some(structure),
            _ => None,
        }
    }

    /// Whether a grid axis, of any length, is declared as replicated.
    pub fn is_replicated(&self) -> bool {
        self.structure().is_some_and(|structure| !structure.replicated_axes().is_empty())
    }

    /// The position that owns the element at `coordinates`.
    pub fn owner(&self, shape: &[usize], grid: &[usize], coordinates: &[usize]) -> Result<usize> {
        let space = Space::new(shape, grid)?;
        let owners = self.fit(&space)?;
        if !coordinates::contains(shape, coordinates) {
            return Err(Error::invalid(format!(
                "{coordinates:?} is outside the shape {shape:?}; give each axis a coordinate below its extent"
            )));
        }
        owners.of(&space, coordinates)
    }

    /// The elements of `position`. Along a replicated axis, every position has the same ones.
    ///
    /// Rules need no allocation and no search. A custom mapper is asked about every element, and leaves
    /// that no rules could give are walked through; either is refused beyond 2²⁸ elements.
    pub fn part(&self, shape: &[usize], grid: &[usize], position: usize) -> Result<Part> {
        let space = Space::new(shape, grid)?;
        let owners = self.fit(&space)?;
        space.check_position(position)?;
        Part::new(&space, owners, position)
    }

    /// Predicts where an array's memory would lie, in blocks of `granularity` bytes.
    ///
    /// The time grows with the blocks and the owners in each, and not with the elements. More than 2²⁴
    /// blocks or 2¹⁶ positions are refused, and so is an element that is empty or larger than a block.
    pub fn evaluate(
        &self,
        shape: &[usize],
        grid: &[usize],
        element_size: usize,
        granularity: usize,
    ) -> Result<Placement> {
        let space = Space::new(shape, grid)?;
        let owners = self.fit(&space)?;
        let outcome = Election::new(&space, element_size, granularity)?.hold(&owners, self.probes)?;
        let replicated = self.structure().map_or(&[][..], Structure::replicated_axes);
        Placement::new(outcome, granularity, grid, replicated)
    }

    fn new(kind: Kind) -> Self {
        Self { kind, probes: 10 }
    }

    fn from_structure(structure: Structure) -> Self {
        Self::new(Kind::Structured(Arc::new(structure)))
    }

    fn fit(&self, space: &Space) -> Result<Owners<'_>> {
        let Space { shape, grid } = space;
        let (last, last_of_grid) = (shape.len() - 1, grid.len() - 1);
        let mut cuts = Cuts::whole(shape);
        match self.kind {
            Kind::Blocked { axis } if axis > last => {
                return Err(Error::invalid(format!(
                    "the shape {shape:?} has no axis {axis} to split; choose one from 0 to {last}"
                )));
            }
            Kind::Blocked { axis } => {
                let axis = axis.max(shape.iter().position(|&extent| extent > 1).unwrap_or(last));
                cuts.deal(axis, shape[axis].div_ceil(grid[last_of_grid]).max(1), grid, last_of_grid);
            }
            Kind::Cyclic => {
                for back in 0..=last.min(last_of_grid) {
                    cuts.deal(last - back, 1, grid, last_of_grid - back);
                }
            }
            Kind::Tiled { tile: 0 } => return Err(Error::invalid("a tile cannot be empty; use at least 1")),
            Kind::Tiled { tile } => cuts.deal(last, tile, grid, last_of_grid),
            Kind::Custom(ref mapper) => return Ok(Owners::Custom(mapper)),
            Kind::Structured(ref structure) => {
                structure.check_fit(space)?;
                return Ok(Owners::Leaves(structure));
            }
        }
        Ok(Owners::Cuts(cuts))
    }
}

impl Owners<'_> {
    fn of(&self, space: &Space, element: &[usize]) -> Result<usize> {
        match self {
            Self::Cuts(cuts) => Ok(cuts.owner(element)),
            Self::Leaves(structure) => Ok(structure.owner(element)),
            Self::Custom(mapper) => mapper.owner(space, element),
        }
    }
}
