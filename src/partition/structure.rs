//! Structured partitions: an index into the padded shape, read as digits that are called leaves.

use std::cmp::Reverse;
use std::ops::Range;

use super::coordinates::{Coordinates, MAX_RANK, Space, contains, index, size, stride, take_digit};
use super::cuts::Cuts;
use crate::error::{Error, Result};

const MAX_LEAVES: usize = 16;

/// One digit of an index into the padded shape: `index / stride % extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Leaf {
    extent: usize,
    stride: usize,
}

impl Leaf {
    /// A leaf of `extent` steps, each of `stride` elements.
    pub const fn new(extent: usize, stride: usize) -> Self {
        Self { extent, stride }
    }

    /// The number of steps.
    pub const fn extent(self) -> usize {
        self.extent
    }

    /// The length of a step, in elements of the padded shape.
    pub const fn stride(self) -> usize {
        self.stride
    }
}

/// What a structured [`Partition`](super::Partition) is made of.
///
/// Padding exists only in this arithmetic. It takes no memory, and is in no [`Part`](super::Part).
#[derive(Debug)]
pub struct Structure {
    space: Space,
    padded: Coordinates,
    place: Vec<(Leaf, usize)>,
    local: Vec<Leaf>,
    replicated: Vec<usize>,
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    /// Each place leaf cuts an axis of its own, as with rules.
    Aligned(Cuts),
    /// The cuts are of the padded indices, folded into an axis for each place leaf.
    Folded(Cuts),
}

impl Structure {
    /// The true shape.
    pub fn shape(&self) -> &[usize] {
        &self.space.shape
    }

    /// The shape that the leaves count through, in which all positions have equal parts.
    pub fn padded_shape(&self) -> &[usize] {
        &self.padded
    }

    /// The extents of the grid.
    pub fn grid(&self) -> &[usize] {
        &self.space.grid
    }

    /// The leaves that give an owner's grid coordinates, each with its grid axis.
    pub fn place_leaves(&self) -> &[(Leaf, usize)] {
        &self.place
    }

    /// The leaves that count through one owner's elements, the last fastest.
    pub fn local_leaves(&self) -> &[Leaf] {
        &self.local
    }

    /// The grid axes along which every position holds a copy.
    pub fn replicated_axes(&self) -> &[usize] {
        &self.replicated
    }

    /// The index in the padded shape from which the local leaves count for `position`.
    pub fn offset(&self, position: usize) -> Result<usize> {
        self.space.check_position(position)?;
        let at = Coordinates::at(self.grid(), position);
        Ok(self.place.iter().map(|&(leaf, grid_axis)| at[grid_axis] * leaf.stride).sum())
    }

    pub(super) fn new(
        space: Space,
        padded: &[usize],
        place: &[(Leaf, usize)],
        local: &[Leaf],
        replicated: &[usize],
    ) -> Result<Self> {
        let Space { shape, grid } = &space;
        check_filled(shape)?;
        let padded = Coordinates::extents("padded shape", padded)?;
        if padded.len() != shape.len() || padded.iter().zip(shape.iter()).any(|(padded, real)| padded < real)
        {
            return Err(Error::invalid(format!(
                "the padded shape {padded:?} does not hold the shape {shape:?}; give it the same axes, each \
                 at least as long"
            )));
        }
        let most = place.len().max(local.len());
        if most > MAX_LEAVES {
            return Err(Error::invalid(format!("a list has {most} leaves; use at most {MAX_LEAVES}")));
        }
        check_grid_axes(grid, place, replicated)?;
        check_digits(&padded, place.iter().map(|(leaf, _)| leaf).chain(local))?;

        let mut splits: Vec<_> = place.iter().copied().filter(|(leaf, _)| leaf.extent > 1).collect();
        splits.sort_by_key(|(leaf, _)| Reverse(leaf.stride));
        let layout = align(&space, &padded, &splits)
            .map_or_else(|| Layout::Folded(fold(grid, size(&padded), &splits)), Layout::Aligned);
        Ok(Self {
            space,
            padded,
            place: place.into(),
            local: local.into(),
            replicated: replicated.into(),
            layout,
        })
    }

    pub(super) fn check_fit(&self, space: &Space) -> Result<()> {
        if *space == self.space {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the partition was made for the shape {:?} on the grid {:?}; make another for {:?} on {:?}",
            self.space.shape, self.space.grid, space.shape, space.grid
        )))
    }

    pub(super) fn owner(&self, element: &[usize]) -> usize {
        let index = index(&self.padded, element);
        let splits = self.place.iter().filter(|(leaf, _)| leaf.extent > 1);
        splits.map(|&(leaf, axis)| index / leaf.stride % leaf.extent * stride(self.grid(), axis)).sum()
    }

    /// The cuts of the true shape, if rules could give these owners and this order of elements.
    pub(super) fn as_rules(&self) -> Option<&Cuts> {
        let strides = self.local.iter().filter(|leaf| leaf.extent > 1).map(|leaf| Reverse(leaf.stride));
        match &self.layout {
            Layout::Aligned(cuts) if strides.is_sorted() => Some(cuts),
            _ => None,
        }
    }

    /// The number of a position's elements, padding included.
    pub(super) fn local_size(&self) -> usize {
        self.local.iter().map(|leaf| leaf.extent).product()
    }

    /// The element that the local leaves reach from `offset` in `steps`, unless it is padding.
    pub(super) fn local_element(&self, offset: usize, mut steps: usize) -> Option<Coordinates> {
        let moves = self.local.iter().rev().map(|leaf| take_digit(&mut steps, leaf.extent) * leaf.stride);
        let element = Coordinates::at(&self.padded, offset + moves.sum::<usize>());
        contains(self.shape(), &element).then_some(element)
    }

    /// Indices are counted in stretches of this length, which padding does not interrupt.
    pub(super) fn stretch(&self) -> usize {
        let shape = self.shape();
        let padded_axis = (0..shape.len()).rfind(|&axis| shape[axis] < self.padded[axis]);
        match (&self.layout, padded_axis) {
            (Layout::Folded(_), Some(axis)) => size(&shape[axis..]),
            _ => size(shape),
        }
    }

    /// As [`Cuts::count`], for indices within one [`stretch`](Self::stretch).
    pub(super) fn count(&self, indices: Range<usize>, report: &mut impl FnMut(usize, usize)) {
        match &self.layout {
            Layout::Aligned(cuts) => cuts.count(indices, report),
            Layout::Folded(cuts) => {
                let start = index(&self.padded, &Coordinates::at(self.shape(), indices.start));
                cuts.count(start..start + indices.len(), report);
            }
        }
    }
}

pub(super) fn check_filled(shape: &[usize]) -> Result<()> {
    if !shape.contains(&0) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the shape {shape:?} is empty; a structured partition needs each extent to be at least 1"
    )))
}

pub(super) fn extent_of(grid: &[usize], axis: usize) -> Result<usize> {
    grid.get(axis).copied().ok_or_else(|| {
        let last = grid.len() - 1;
        Error::invalid(format!("the grid {grid:?} has no axis {axis}; use one from 0 to {last}"))
    })
}

fn check_grid_axes(grid: &[usize], place: &[(Leaf, usize)], replicated: &[usize]) -> Result<()> {
    let mut roles = [None; MAX_RANK];
    let bound = place.iter().map(|&(_, axis)| (axis, "bound"));
    for (axis, role) in bound.chain(replicated.iter().map(|&axis| (axis, "replicated"))) {
        extent_of(grid, axis)?;
        let clash = match roles[axis].replace(role) {
            None => continue,
            Some(earlier) if earlier == role => format!("{role} twice"),
            Some(earlier) => format!("both {earlier} and {role}"),
        };
        return Err(Error::invalid(format!("axis {axis} of the grid {grid:?} is {clash}; name it once")));
    }
    if let Some(axis) = (0..grid.len()).find(|&axis| grid[axis] > 1 && roles[axis].is_none()) {
        return Err(Error::invalid(format!(
            "axis {axis} of the grid {grid:?} is unbound; bind it to an axis of the shape, or replicate over it"
        )));
    }
    match place.iter().find(|&&(leaf, axis)| leaf.extent != grid[axis]) {
        None => Ok(()),
        Some(&(leaf, axis)) => Err(Error::invalid(format!(
            "the place leaf {leaf:?} is bound to axis {axis} of the grid {grid:?}; give it the extent {}",
            grid[axis]
        ))),
    }
}

/// Checks that the leaves reach every index of the padded shape once.
fn check_digits<'a>(padded: &[usize], leaves: impl Iterator<Item = &'a Leaf>) -> Result<()> {
    let mut leaves: Vec<_> = leaves.filter(|leaf| leaf.extent != 1).collect();
    if let Some(leaf) = leaves.iter().find(|leaf| leaf.extent == 0) {
        return Err(Error::invalid(format!("{leaf:?} is empty; give it an extent of at least 1")));
    }
    leaves.sort_by_key(|leaf| leaf.stride);
    let (mut covered, elements) = (1_u128, size(padded));
    for leaf in leaves {
        if leaf.stride as u128 != covered {
            return Err(Error::invalid(format!(
                "the leaves overlap or leave a gap: after those with smaller strides, {leaf:?} needs the \
                 stride {covered}"
            )));
        }
        covered *= leaf.extent as u128;
    }
    if covered == elements as u128 {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the leaves' extents multiply to {covered}; the padded shape {padded:?} needs {elements}"
    )))
}

fn align(space: &Space, padded: &[usize], splits: &[(Leaf, usize)]) -> Option<Cuts> {
    let mut cuts = Cuts::whole(&space.shape);
    for &(leaf, grid_axis) in splits {
        let axis = (0..padded.len()).find(|&axis| {
            leaf.stride.is_multiple_of(stride(padded, axis))
                && size(&padded[axis..]).is_multiple_of(leaf.stride * leaf.extent)
                && cuts[axis].takers == 1
        })?;
        cuts.deal(axis, leaf.stride / stride(padded, axis), &space.grid, grid_axis);
    }
    Some(cuts)
}

/// Each axis reaches from one leaf's stride up to the next larger one, and the last down to 1.
fn fold(grid: &[usize], elements: usize, splits: &[(Leaf, usize)]) -> Cuts {
    let top = |axis: usize| axis.checked_sub(1).map_or(elements, |outer| splits[outer].0.stride);
    let bottom = |axis: usize| if axis + 1 == splits.len() { 1 } else { splits[axis].0.stride };
    let mut cuts = Cuts::whole(&Coordinates::from_last(splits.len(), |axis| top(axis) / bottom(axis)));
    for (axis, &(leaf, grid_axis)) in splits.iter().enumerate() {
        cuts.deal(axis, leaf.stride / bottom(axis), grid, grid_axis);
    }
    cuts
}
