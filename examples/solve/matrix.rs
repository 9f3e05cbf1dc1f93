//! A sparse matrix on the host. Its product shares nothing with the kernels, so it can check them.

/// A row, a column and a value. Rows and columns count from zero.
pub type Entry = (usize, usize, f64);

#[derive(Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    entries: Vec<Entry>,
}

impl Matrix {
    /// Entries in one place add up, as in finite-element assembly.
    pub fn new(rows: usize, columns: usize, mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|&(row, column, _)| (row, column));
        entries.dedup_by(|next, kept| {
            let same = (next.0, next.1) == (kept.0, kept.1);
            if same {
                kept.2 += next.2;
            }
            same
        });
        entries.retain(|entry| entry.2 != 0.0);
        Self { rows, columns, entries }
    }

    /// Diffusion on a square grid, with a `wind` along its diagonal. It is symmetric with no wind.
    pub fn transport(side: usize, wind: f64) -> Self {
        let mut entries = Vec::new();
        for point in 0..side * side {
            entries.push((point, point, 4.0));
            for (position, stride) in [(point % side, 1), (point / side, side)] {
                if position > 0 {
                    let before = point - stride;
                    entries.extend([(point, before, -1.0 - wind), (before, point, -1.0 + wind)]);
                }
            }
        }
        Self::new(side * side, side * side, entries)
    }

    /// The nonzeros, by row and then by column.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn at(&self, row: usize, column: usize) -> f64 {
        let found = self.entries.binary_search_by_key(&(row, column), |entry| (entry.0, entry.1));
        found.map_or(0.0, |index| self.entries[index].2)
    }

    /// Up to rounding, since the two triangles may have been summed in different orders.
    pub fn is_symmetric(&self) -> bool {
        let mirrored = |&(row, column, value): &Entry| (self.at(column, row) / value - 1.0).abs() <= 1e-14;
        self.entries.iter().all(mirrored)
    }

    pub fn times(&self, x: &[f64]) -> Vec<f64> {
        let mut y = vec![0.0; self.rows];
        self.entries.iter().for_each(|&(row, column, value)| y[row] += value * x[column]);
        y
    }

    /// ‖b − A·x‖ / ‖b‖, or zero if `x` is exact.
    pub fn residual(&self, x: &[f64], b: &[f64]) -> f64 {
        let error = self.times(x).iter().zip(b).map(|(y, b)| b - y).fold(0.0, f64::hypot);
        if error == 0.0 { 0.0 } else { error / b.iter().copied().fold(0.0, f64::hypot) }
    }
}
