//! The plate, one step on some of its rows, and all steps in plain Rust.

pub const ROWS: usize = 250;
pub const COLUMNS: usize = 256;
pub const STEPS: usize = 60;

cutask::kernel! {
    /// Makes each cell the mean of its four neighbours, and keeps those on the edge. `new` begins `offset`
    /// cells into `old`.
    // SAFETY: for any grid and arguments, the source stays inside both slices.
    pub unsafe fn relax(columns: usize, offset: usize, old: &[f32], new: &out [f32]);
    // No product is added to, so the compiler has nothing to fuse, and a GPU rounds as the CPU does.
    cuda = r"
        __global__ void relax(size_t columns, size_t offset, const float* old, size_t n, float* out, size_t m) {
            size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x, at = i + offset;
            if (i >= m || at >= n || columns == 0) return;
            bool edge = at < columns || n - at <= columns || at % columns == 0 || (at + 1) % columns == 0;
            out[i] = edge ? old[at]
                          : 0.25f * ((old[at - columns] + old[at + columns]) + (old[at - 1] + old[at + 1]));
        }";
    host = |columns, offset, old, new| {
        for (new, at) in new.iter_mut().zip(offset..) {
            let edge = at < columns || old.len() - at <= columns || at % columns == 0 || (at + 1) % columns == 0;
            *new = match edge {
                true => old[at],
                false => 0.25 * ((old[at - columns] + old[at + columns]) + (old[at - 1] + old[at + 1])),
            };
        }
    };
}

/// Uneven temperatures everywhere, so that a stale halo would show.
pub fn plate() -> Vec<f32> {
    (0..ROWS * COLUMNS).map(|at| (at * at % 1009) as f32 / 10.0).collect()
}

pub fn reference(steps: usize) -> Vec<f32> {
    let (mut old, mut new) = (plate(), plate());
    for _ in 0..steps {
        for row in 1..ROWS - 1 {
            for at in row * COLUMNS + 1..(row + 1) * COLUMNS - 1 {
                new[at] = 0.25 * ((old[at - COLUMNS] + old[at + COLUMNS]) + (old[at - 1] + old[at + 1]));
            }
        }
        std::mem::swap(&mut old, &mut new);
    }
    old
}
