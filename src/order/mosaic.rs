//! An array's state, kept for each piece into which its parts have cut it.

use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use super::Region;

/// A grid of pieces. Every region that has been [cut](Self::cut) out is a union of them.
pub(crate) struct Mosaic<P> {
    /// Row by row, so in the order of their first bytes.
    pieces: SmallVec<[P; 1]>,
    /// Absent while the array is one piece.
    lines: Option<Box<Lines>>,
    bytes: usize,
}

/// Where the bands of rows and of columns start, and where the last ones end.
struct Lines {
    /// One, until a region with gaps is cut out.
    pitch: usize,
    rows: Vec<usize>,
    columns: Vec<usize>,
}

impl Lines {
    fn new(bytes: usize, pitch: usize) -> Box<Self> {
        Box::new(Self { pitch, rows: vec![0, bytes / pitch], columns: vec![0, pitch] })
    }

    fn across(&self) -> usize {
        self.columns.len() - 1
    }

    fn index_of(&self, byte: usize) -> usize {
        let band = |lines: &[usize], at: usize| lines.partition_point(|&line| line <= at) - 1;
        band(&self.rows, byte / self.pitch) * self.across() + band(&self.columns, byte % self.pitch)
    }

    /// The rows and columns at which to cut, so that a piece starts at `byte` and none crosses it.
    fn at(&self, byte: usize) -> ([usize; 2], usize) {
        ([byte / self.pitch, byte.div_ceil(self.pitch)], byte % self.pitch)
    }
}

impl<P> Mosaic<P> {
    pub fn new(bytes: usize, piece: P) -> Self {
        Self { pieces: SmallVec::from_buf([piece]), lines: None, bytes }
    }

    /// The only piece.
    #[inline(always)]
    pub fn whole(&mut self) -> Option<&mut P> {
        if let [piece] = self.pieces.as_mut_slice() { Some(piece) } else { None }
    }

    pub fn all(&mut self) -> &mut [P] {
        &mut self.pieces
    }

    /// Makes the first piece stand for all.
    pub fn merge(&mut self) {
        self.pieces.truncate(1);
        self.lines = None;
    }

    /// The pieces of a region that has been cut out.
    #[inline]
    pub fn within(&self, region: &Region) -> impl Iterator<Item = usize> + Clone + use<P> {
        self.within_from(region, 0)
    }

    /// The same, from piece `cursor` on.
    #[inline]
    pub fn within_from(
        &self,
        region: &Region,
        cursor: usize,
    ) -> impl Iterator<Item = usize> + Clone + use<P> {
        let (first, last, across) = self.lines.as_ref().map_or((0, 0, 1), |lines| {
            (lines.index_of(region.start), lines.index_of(region.extent().end - 1), lines.across())
        });
        let columns = (!region.is_flat()).then(|| first % across..=last % across);
        (first.max(cursor)..last + 1)
            .filter(move |index| columns.as_ref().is_none_or(|it| it.contains(&(index % across))))
    }

    /// The rectangle with these pieces in its first and last corners.
    pub fn region(&self, first: usize, last: usize) -> Region {
        let Some(lines) = &self.lines else { return Region::flat(0..self.bytes) };
        let (rows, columns, across) = (&lines.rows, &lines.columns, lines.across());
        let (top, left) = (rows[first / across], columns[first % across]);
        let (bottom, right) = (rows[last / across + 1], columns[last % across + 1]);
        Region::new(top * lines.pitch + left, right - left, bottom - top, lines.pitch)
    }

    /// A large rectangle that starts at piece `first`, and has only pieces that are `alike`.
    pub fn grow(&self, first: usize, alike: impl Fn(usize) -> bool) -> Region {
        let across = self.lines.as_ref().map_or(1, |lines| lines.across());
        let more = (first + 1..first - first % across + across).take_while(|&index| alike(index)).count();
        let below = (first..self.pieces.len()).step_by(across).skip(1);
        let left = below.take_while(|&left| (left..=left + more).all(&alike)).last().unwrap_or(first);
        self.region(first, left + more)
    }

    /// Cuts along the region's edges. A region with gaps has the pitch of any earlier one, which divides the
    /// array. `split` makes the state of each further piece that one is cut into.
    #[inline]
    pub fn cut(&mut self, region: &Region, split: impl Fn(&P) -> P) {
        if region.width != self.bytes {
            self.cut_part(region, &split);
        }
    }

    #[inline(never)]
    fn cut_part(&mut self, region: &Region, split: &dyn Fn(&P) -> P) {
        let mut lines = self.lines.take().unwrap_or_else(|| Lines::new(self.bytes, 1));
        if !region.is_flat() && lines.pitch != region.pitch {
            lines = self.fold(&lines, region.pitch, split);
        }
        let (rows, columns) = if region.is_flat() {
            let (([a, b], left), ([c, d], right)) = (lines.at(region.start), lines.at(region.extent().end));
            ([a, b, c, d], [left, right])
        } else {
            let (top, left) = (region.start / region.pitch, region.start % region.pitch);
            ([top, top, top, top + region.rows], [left, left + region.width])
        };
        for row in rows {
            let Err(at) = lines.rows.binary_search(&row) else { continue };
            let band = (at - 1) * lines.across()..at * lines.across();
            let copies: Vec<_> = self.pieces[band.clone()].iter().map(split).collect();
            self.pieces.insert_many(band.end, copies);
            lines.rows.insert(at, row);
        }
        for column in columns {
            let Err(at) = lines.columns.binary_search(&column) else { continue };
            for (index, piece) in std::mem::take(&mut self.pieces).into_iter().enumerate() {
                let copy = (index % lines.across() == at - 1).then(|| split(&piece));
                self.pieces.push(piece);
                self.pieces.extend(copy);
            }
            lines.columns.insert(at, column);
        }
        self.lines = Some(lines);
    }

    /// Lays the pieces of a line of bytes out in rows of `pitch`.
    fn fold(&mut self, line: &Lines, pitch: usize, split: &dyn Fn(&P) -> P) -> Box<Lines> {
        let mut lines = Lines::new(self.bytes, pitch);
        for &byte in &line.rows {
            let (rows, column) = lines.at(byte);
            lines.rows.extend(rows);
            lines.columns.push(column);
        }
        for cuts in [&mut lines.rows, &mut lines.columns] {
            cuts.sort_unstable();
            cuts.dedup();
        }
        let mut old = std::mem::take(&mut self.pieces).into_iter();
        let mut previous = None;
        for band in lines.rows.windows(2) {
            for column in &lines.columns[..lines.across()] {
                let source = Some(line.index_of(band[0] * pitch + column));
                let again = std::mem::replace(&mut previous, source) == source;
                let piece = if again { self.pieces.last().map(split) } else { old.next() };
                self.pieces.extend(piece);
            }
        }
        lines
    }
}

impl<P> Index<usize> for Mosaic<P> {
    type Output = P;

    #[inline]
    fn index(&self, index: usize) -> &P {
        &self.pieces[index]
    }
}

impl<P> IndexMut<usize> for Mosaic<P> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut P {
        &mut self.pieces[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_keep_the_state_of_each_byte() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut mosaic, mut bytes) = (Mosaic::new(9 * 7, 0), [0; 9 * 7]);
            for step in 1..8 {
                let region = Region::random(&mut rng, 9, 7);
                mosaic.cut(&region, Clone::clone);
                mosaic.within(&region).for_each(|index| mosaic[index] = step);
                region.offsets().for_each(|at| bytes[at] = step);

                let mut seen = [-1; 9 * 7];
                for index in mosaic.within(&Region::flat(0..9 * 7)) {
                    mosaic.region(index, index).offsets().for_each(|at| seen[at] = mosaic[index]);
                    let grown = mosaic.grow(index, |other| mosaic[other] == mosaic[index]);
                    assert!(grown.offsets().all(|at| bytes[at] == mosaic[index]), "seed {seed}");
                }
                assert_eq!(seen, bytes, "seed {seed}");
            }
        }
    }

    #[test]
    fn like_pieces_grow_into_one_region() {
        let mut mosaic = Mosaic::new(100, ());
        mosaic.cut(&Region::new(22, 3, 4, 10), |()| ());
        assert_eq!(mosaic.grow(0, |_| true), Region::flat(0..100));
    }
}
