//! One position's share of an index space.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Owners;
use super::coordinates::{Coordinates, MAX_RANK, Space, index, size, take_digit};
use super::cuts::Cuts;
use super::index_map::IndexMap;
use super::mapper::Mapper;
use super::structure::Structure;
use crate::error::{Error, ErrorKind, Result};

/// Looking at this many elements one by one takes seconds.
const MAX_SEARCH: usize = 1 << 28;

/// A box. The axes after the shape's own are `0..1`.
type Ranges = [Range<usize>; MAX_RANK];

/// The elements that one position owns. There may be none.
#[derive(Clone)]
pub struct Part {
    shape: Coordinates,
    source: Source,
    /// Elements outside it are left out.
    window: Ranges,
    len: usize,
    ranges: Option<Ranges>,
    map: Option<IndexMap>,
}

#[derive(Clone)]
enum Source {
    Rules {
        cuts: Cuts,
        position: usize,
    },
    Leaves {
        structure: Arc<Structure>,
        offset: usize,
    },
    /// A bit for each element of the shape, so that iterating runs no user code and cannot fail.
    Marked(Arc<[u64]>),
}

impl Part {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A range for each axis, if the elements fill one box. Those of a blocked partition always do.
    pub fn ranges(&self) -> Option<&[Range<usize>]> {
        self.ranges.as_ref().map(|ranges| &ranges[..self.shape.len()])
    }

    /// The coordinates of each element, in row-major order or in that of the partition's local leaves.
    pub fn iter(&self) -> impl Iterator<Item = Coordinates> {
        let steps = match &self.source {
            Source::Rules { .. } => self.len,
            Source::Leaves { structure, .. } => structure.local_size(),
            Source::Marked(_) => volume(&self.window),
        };
        (0..steps).filter_map(|step| self.element(step))
    }

    /// The elements that also lie in a box, which has a range for each axis. It may reach beyond the shape.
    pub fn within(&self, ranges: &[Range<usize>]) -> Result<Self> {
        if ranges.len() != self.shape.len() {
            return Err(Error::invalid(format!(
                "the box {ranges:?} does not fit the shape {:?}; give one range for each axis",
                self.shape
            )));
        }
        let mut window = self.window.clone();
        for (window, range) in window.iter_mut().zip(ranges) {
            let start = range.start.clamp(window.start, window.end);
            *window = start..range.end.clamp(start, window.end);
        }
        Ok(Self::measure(self.shape, self.source.clone(), window))
    }

    /// The part as a kernel's argument. There is none for a custom partition, or for leaves that no
    /// rules could give.
    pub fn index_map(&self) -> Result<IndexMap> {
        self.map.ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "only a partition that follows a rule on each axis has an index map; give the kernel a \
                 list made with `Part::iter`",
            )
        })
    }

    pub(super) fn new(space: &Space, owners: Owners<'_>, position: usize) -> Result<Self> {
        let mut window: Ranges = std::array::from_fn(|axis| 0..space.shape.get(axis).copied().unwrap_or(1));
        let source = match owners {
            Owners::Cuts(cuts) => {
                if !cuts.reaches(position) {
                    window[0] = 0..0;
                }
                Source::Rules { cuts, position }
            }
            Owners::Leaves(structure) => match structure.as_rules() {
                Some(&cuts) => Source::Rules { cuts, position },
                None => {
                    check_search(structure.local_size())?;
                    Source::Leaves { structure: structure.clone(), offset: structure.offset(position)? }
                }
            },
            Owners::Custom(mapper) => Source::Marked(mark(space, mapper, position)?),
        };
        Ok(Self::measure(space.shape, source, window))
    }

    fn measure(shape: Coordinates, source: Source, window: Ranges) -> Self {
        if let Source::Rules { cuts, position } = &source {
            let map = IndexMap::new(cuts, *position, &window);
            return Self { shape, source, window, len: map.len(), ranges: map.ranges(), map: Some(map) };
        }
        let part = Self { shape, source, window, len: 0, ranges: None, map: None };
        let mut bounds: Ranges = std::array::from_fn(|axis| 0..usize::from(axis >= shape.len()));
        let mut len = 0;
        for element in part.iter() {
            for (range, &at) in bounds.iter_mut().zip(element.iter()) {
                *range = if len == 0 { at..at + 1 } else { range.start.min(at)..range.end.max(at + 1) };
            }
            len += 1;
        }
        Self { len, ranges: (volume(&bounds) == len).then_some(bounds), ..part }
    }

    /// What iteration finds at this step.
    #[inline]
    fn element(&self, mut step: usize) -> Option<Coordinates> {
        let Self { shape, window, .. } = self;
        match &self.source {
            Source::Rules { .. } => self.map.as_ref().map(|map| map.element(shape.len(), step)),
            Source::Leaves { structure, offset } => structure
                .local_element(*offset, step)
                .filter(|element| window.iter().zip(element.iter()).all(|(range, at)| range.contains(at))),
            Source::Marked(bits) => {
                let element = Coordinates::from_last(shape.len(), |axis| {
                    window[axis].start + take_digit(&mut step, window[axis].len())
                });
                let index = index(shape, &element);
                (bits[index / 64] >> (index % 64) & 1 == 1).then_some(element)
            }
        }
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part")
            .field("shape", &self.shape)
            .field("len", &self.len)
            .field("ranges", &self.ranges())
            .finish_non_exhaustive()
    }
}

fn volume(ranges: &Ranges) -> usize {
    ranges.iter().map(Range::len).product()
}

fn check_search(elements: usize) -> Result<()> {
    if elements <= MAX_SEARCH {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "finding this part means looking at {elements} elements, and the limit is {MAX_SEARCH}; use a \
         partition that follows a rule on each axis"
    )))
}

fn mark(space: &Space, mapper: &Mapper, position: usize) -> Result<Arc<[u64]>> {
    let elements = size(&space.shape);
    check_search(elements)?;
    let mut bits = vec![0; elements.div_ceil(64)];
    for index in 0..elements {
        let owner = mapper.owner(space, &Coordinates::at(&space.shape, index))?;
        bits[index / 64] |= u64::from(owner == position) << (index % 64);
    }
    Ok(bits.into())
}
