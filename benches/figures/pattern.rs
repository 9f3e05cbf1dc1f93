//! The five task graphs: eight columns, and two rows of buffers that swap at each step.

use smallvec::SmallVec;

use crate::kernels::combine;

pub const COLUMNS: usize = 8;
pub const BUFFERS: usize = 2 * COLUMNS;

#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Chain,
    Independent,
    Stencil,
    Butterfly,
    Scattered,
}

/// A task, by the numbers of its buffers. With no inputs, it reads its output.
pub struct Step {
    pub column: usize,
    pub output: usize,
    pub inputs: SmallVec<[usize; 3]>,
}

impl Pattern {
    pub const ALL: [Self; 5] =
        [Self::Chain, Self::Independent, Self::Stencil, Self::Butterfly, Self::Scattered];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn tasks(self, steps: usize) -> Vec<Step> {
        (0..steps).flat_map(|t| (0..COLUMNS).map(move |i| self.task(t, i))).collect()
    }

    fn task(self, t: usize, i: usize) -> Step {
        let (written, read) = (t % 2 * COLUMNS, (t + 1) % 2 * COLUMNS);
        let (output, columns): (usize, &[usize]) = match self {
            Self::Chain => (0, &[]),
            Self::Independent => (i, &[]),
            Self::Stencil => (written + i, &[i + COLUMNS - 1, i, i + 1]),
            Self::Butterfly => (written + i, &[i, i ^ (1 << (t % 3))]),
            Self::Scattered => (written + i, &[i, i + 1 + (5 * t + 3 * i) % 7]),
        };
        Step { column: i, output, inputs: columns.iter().map(|column| read + column % COLUMNS).collect() }
    }
}

/// The first element of each buffer before the tasks.
pub fn initial() -> [u32; BUFFERS] {
    std::array::from_fn(|buffer| buffer as u32 + 1)
}

/// The same after running them in order, `times` over.
pub fn expected(tasks: &[Step], times: usize) -> [u32; BUFFERS] {
    let mut values = initial();
    (0..times).for_each(|_| apply(tasks, &mut values));
    values
}

/// Runs the tasks in order on these first elements.
pub fn apply(tasks: &[Step], values: &mut [u32; BUFFERS]) {
    for Step { output, inputs, .. } in tasks {
        let read: SmallVec<[u32; 3]> = inputs.iter().map(|&input| values[input]).collect();
        values[*output] = if read.is_empty() { combine(&[values[*output]]) } else { combine(&read) };
    }
}
