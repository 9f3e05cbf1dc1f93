//! The bytes of an array that a part covers.

use std::ops::Range;

use crate::backend::Rows;

/// Rows of `width` bytes, each a `pitch` after the one before. Contiguous bytes are always one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

    /// Two regions with gaps have the same pitch.
    pub fn overlaps(&self, other: &Self) -> bool {
        if !meet(&self.extent(), &other.extent()) {
            return false;
        }
        match (self.is_flat(), other.is_flat()) {
            (true, true) => true,
            (true, false) => other.overlaps(self),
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
}

/// Whether two ranges share a byte.
pub(crate) fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

#[inline]
pub(crate) fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[cfg(test)]
impl Region {
    /// Any region of an array of `rows` rows of `pitch` bytes.
    pub fn random(rng: &mut fastrand::Rng, rows: usize, pitch: usize) -> Self {
        let mut within = |len: usize| {
            let start = rng.usize(..len);
            start..rng.usize(start..len) + 1
        };
        let (flat, down, across) = (within(rows * pitch), within(rows), within(pitch));
        let tile = Self::new(down.start * pitch + across.start, across.len(), down.len(), pitch);
        if rng.bool() { Self::flat(flat) } else { tile }
    }

    pub fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.rows).flat_map(move |row| (0..self.width).map(move |at| self.start + row * self.pitch + at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_overlap_exactly_when_they_share_a_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let [a, b] = [(); 2].map(|()| Region::random(&mut rng, 6, 7));
            let shared = a.offsets().any(|ours| b.offsets().any(|theirs| ours == theirs));
            assert_eq!(a.overlaps(&b), shared, "{a:?} {b:?}");
        }
    }
}
