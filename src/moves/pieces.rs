//! The host's side of `pieces.cuh`, which moves equal pieces of bytes.

use bytemuck::{Pod, Zeroable};

use crate::Grid;

const THREADS: usize = 256;
const LONG_PIECE: usize = 256;

/// The steps that a thread takes at once, when the pieces are aligned and when they are ragged.
pub(crate) type Batches = (usize, usize);
pub(crate) const COPY_BATCHES: Batches = (4, 2);
/// Ragged words are filled one by one, and four of them pay for a thread's start.
pub(crate) const FILL_BATCHES: Batches = (4, 4);

/// A number that a kernel divides by with one multiplication.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Divisor {
    pub value: usize,
    /// 2^(63 + ⌈log₂ value⌉) / value, rounded up. Granlund and Montgomery show that it is exact below 2^63.
    magic: u64,
}

impl Divisor {
    /// Dividing by zero, or by more than 2^63, gives nonsense.
    #[inline]
    pub fn new(value: usize) -> Self {
        if value.is_power_of_two() || value == 0 {
            return Self { value, magic: 1 << 63 };
        }
        Self { value, magic: ((1_u128 << (64 + value.ilog2())) / value as u128 + 1) as u64 }
    }
}

/// `count` pieces of `width` bytes, which are at most `isize::MAX` in all.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Pieces {
    pub count: usize,
    pub width: Divisor,
    /// Whole wide words that cover a piece wherever it starts. Short pieces have no use for it.
    padded: Divisor,
}

impl Pieces {
    #[inline]
    pub fn new(count: usize, width: usize) -> Self {
        let padded = if width >= LONG_PIECE { (width + 30) / 16 * 16 } else { 0 };
        Self { count, width: Divisor::new(width), padded: Divisor::new(padded) }
    }

    /// A batch for each thread, if the arrays are aligned and `low_bits` has all offsets within them or-ed
    /// together. Otherwise the kernel loops.
    #[inline]
    pub fn grid(&self, low_bits: usize, (aligned, ragged): Batches) -> Grid {
        let (width, size) = (self.width.value, 1 << (low_bits | self.width.value | 16).trailing_zeros());
        let (span, batch) = match size < 16 && width >= LONG_PIECE * size {
            true => (self.padded.value, 16 * ragged),
            false => (width, size * aligned),
        };
        let blocks = (self.count * span).div_ceil(THREADS * batch).min(1 << 30);
        Grid::new(blocks, THREADS).tiny(blocks == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn magic_numbers_divide_exactly() {
        const MAX: usize = isize::MAX as usize;
        let mut random = fastrand::Rng::with_seed(1);
        let near_powers = (1..63).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        let others: Vec<_> = (0..2000).map(|bits| random.usize(1..=MAX >> (bits % 63))).collect();
        for value in near_powers.chain(others).chain([MAX]) {
            let (magic, last) = (Divisor::new(value).magic, MAX / value * value);
            for n in [0, value - 1, value, last - 1, last, MAX, random.usize(..MAX)] {
                // As `Divisor::divide` in the header.
                let high = (((n as u128 * 2) * u128::from(magic)) >> 64) as usize;
                assert_eq!(high >> (64 - (value - 1).leading_zeros()), n / value, "{n} / {value}");
            }
        }
    }
}
