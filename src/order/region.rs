//! The bytes of an array that a part covers.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::backend::Rows;

/// The pitch of an array that has no tiles: all its bytes are one row.
pub(super) const UNTILED: usize = usize::MAX;

type Regions = SmallVec<[Region; 4]>;

/// Rows of `width` bytes, each a `pitch` after the one before. Contiguous bytes are always one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Region {
    pub start: usize,
    pub width: usize,
    pub rows: usize,
    pub pitch: usize,
}

impl Region {
    #[inline]
    pub fn flat(bytes: Range<usize>) -> Self {
        Self { start: bytes.start, width: bytes.len(), rows: 1, pitch: bytes.len() }
    }

    pub fn new(start: usize, width: usize, rows: usize, pitch: usize) -> Self {
        if rows <= 1 || width == 0 || width == pitch {
            return Self::flat(start..start + width * rows);
        }
        Self { start, width, rows, pitch }
    }

    #[inline]
    pub fn is_flat(&self) -> bool {
        self.rows == 1
    }

    pub fn bytes(&self) -> usize {
        self.width * self.rows
    }

    /// Its copy between two blocks.
    pub fn as_rows(&self) -> Rows {
        Rows { width: self.width, count: self.rows, to_pitch: self.pitch, from_pitch: self.pitch }
    }

    /// From the first byte to the last, gaps included.
    #[inline]
    pub fn extent(&self) -> Range<usize> {
        self.start..self.start + (self.rows - 1) * self.pitch + self.width
    }

    /// The extent, widened to whole rows of the array.
    pub fn band(&self) -> Range<usize> {
        let start = if self.is_flat() { self.start } else { self.start - self.start % self.pitch };
        start..start + self.rows * self.pitch
    }

    /// Two regions with gaps have the same pitch. The one region of an empty array overlaps itself.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        if meet(&self.extent(), &other.extent()) {
            self.overlaps_within(other)
        } else {
            self.width == 0 && self == other
        }
    }

    /// The same, where their extents meet.
    fn overlaps_within(&self, other: &Self) -> bool {
        match (self.is_flat(), other.is_flat()) {
            (true, true) => true,
            (true, false) => other.overlaps_within(self),
            (false, true) => {
                let passed =
                    other.start.checked_sub(self.start + self.width).map_or(0, |gap| gap / self.pitch + 1);
                self.start + passed * self.pitch < other.extent().end
            }
            (false, false) => meet(&self.columns(), &other.columns()),
        }
    }

    fn columns(&self) -> Range<usize> {
        self.start % self.pitch..self.start % self.pitch + self.width
    }

    /// What lies within `other`, which it overlaps, and the rest.
    pub fn split(&self, other: &Self) -> (Regions, Regions) {
        if self == other {
            return (smallvec![*self], Regions::new());
        }
        let pitch = [self, other].into_iter().find(|it| !it.is_flat()).map_or(UNTILED, |tile| tile.pitch);
        let (mut inside, mut outside) = (Regions::new(), self.rectangles(pitch));
        for cutter in other.rectangles(pitch) {
            for piece in std::mem::take(&mut outside) {
                if !piece.meets(&cutter) {
                    outside.push(piece);
                    continue;
                }
                let (top, bottom) = (piece.top.max(cutter.top), piece.bottom.min(cutter.bottom));
                let (left, right) = (piece.left.max(cutter.left), piece.right.min(cutter.right));
                inside.push(Rectangle { top, bottom, left, right }.region(pitch));
                let around = [
                    Rectangle { bottom: top, ..piece },
                    Rectangle { top, bottom, right: left, ..piece },
                    Rectangle { top, bottom, left: right, ..piece },
                    Rectangle { top: bottom, ..piece },
                ];
                outside.extend(around.into_iter().filter(|it| it.area() > 0));
            }
        }
        (inside, outside.iter().map(|it| it.region(pitch)).collect())
    }

    /// The bytes of both, if they are one region. Two flat ones can make a tile of an array with this `pitch`.
    pub(super) fn union(&self, other: &Self, pitch: usize) -> Option<Self> {
        let shared = match self.overlaps(other) {
            true => self.split(other).0.iter().map(Self::bytes).sum(),
            false => 0,
        };
        let (a, b) = (self.extent(), other.extent());
        let pitch = [self, other].into_iter().find(|it| !it.is_flat()).map_or(pitch, |tile| tile.pitch);
        let hulls = [
            Self::flat(a.start.min(b.start)..a.end.max(b.end)),
            self.bounds(pitch).hull(&other.bounds(pitch)).region(pitch),
        ];
        hulls.into_iter().find(|hull| hull.bytes() - self.bytes() == other.bytes() - shared)
    }

    /// A small region that holds `first` and all `others`.
    pub(super) fn around(first: &Self, others: &[Self]) -> Self {
        let pitch = others.iter().chain([first]).find(|it| !it.is_flat()).map_or(UNTILED, |tile| tile.pitch);
        others.iter().fold(first.bounds(pitch), |hull, other| hull.hull(&other.bounds(pitch))).region(pitch)
    }

    /// The smallest rectangle that holds it, in an array with this `pitch`. It is never empty.
    pub(super) fn bounds(&self, pitch: usize) -> Rectangle {
        let (top, left) =
            if pitch == UNTILED { (0, self.start) } else { (self.start / pitch, self.start % pitch) };
        match self.width.max(1) {
            width if width <= pitch - left => {
                Rectangle { top, bottom: top + self.rows, left, right: left + width }
            }
            width => Rectangle { top, bottom: (self.start + width).div_ceil(pitch), left: 0, right: pitch },
        }
    }

    /// A flat region is the end of one row, some whole rows, and the start of another.
    fn rectangles(&self, pitch: usize) -> SmallVec<[Rectangle; 4]> {
        let all = self.bounds(pitch);
        if !self.is_flat() || all.bottom - all.top == 1 {
            return smallvec![all];
        }
        let end = self.start + self.width;
        let (top, bottom) = (self.start.div_ceil(pitch), end / pitch);
        let parts = [
            Rectangle { bottom: top, left: self.start % pitch, ..all },
            Rectangle { top, bottom, ..all },
            Rectangle { top: bottom, right: end % pitch, ..all },
        ];
        parts.into_iter().filter(|it| it.area() > 0).collect()
    }
}

/// Rows and columns of bytes.
#[derive(Clone, Copy)]
pub(super) struct Rectangle {
    pub top: usize,
    pub bottom: usize,
    pub left: usize,
    pub right: usize,
}

impl Rectangle {
    pub fn meets(&self, other: &Self) -> bool {
        self.top < other.bottom
            && other.top < self.bottom
            && self.left < other.right
            && other.left < self.right
    }

    pub fn hull(&self, other: &Self) -> Self {
        let (top, left) = (self.top.min(other.top), self.left.min(other.left));
        Self { top, left, bottom: self.bottom.max(other.bottom), right: self.right.max(other.right) }
    }

    fn area(&self) -> usize {
        (self.bottom - self.top) * (self.right - self.left)
    }

    fn region(&self, pitch: usize) -> Region {
        Region::new(self.top * pitch + self.left, self.right - self.left, self.bottom - self.top, pitch)
    }
}

/// Whether two ranges share a byte.
pub(crate) fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

#[inline]
pub(crate) fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
