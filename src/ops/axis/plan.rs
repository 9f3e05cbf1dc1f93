//! How the threads of `axis.cu` share a reduction along an axis.

use bytemuck::NoUninit;

use crate::Grid;
use crate::ops::number::Type;
use crate::ops::reduce::Op;

// As in reduce.h and partial.h.
const THREADS: usize = 256;
const SHARE_BYTES: usize = 64;
const SINGLES: usize = 8;

/// The axis is cut into segments until there are about so many blocks. It does not depend on the GPU, so that sums do not.
const SUM_BLOCKS: usize = 4096;
/// A block that looks for an extreme has more to do at its end.
const EXTREME_BLOCKS: usize = 1024;
/// A thread is through this many loads of all that it has in flight before a second launch would be.
const UNCUT_STEPS: usize = 8;
/// And a segment gives it at least so many.
const SEGMENT_STEPS: usize = 2;
/// Offsets within a segment have 32 bits.
const SEGMENT_BYTES: usize = 1 << 30;

/// The middle axis of `outer` × `len` × `inner` elements is reduced.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct Plan {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub segment: usize,
    pub segments: u32,
    lane_bits: u32,
    column_bits: u32,
    /// Zero if the result is no position.
    pub index_bytes: u32,
    pub op: Op,
    /// It is not complex.
    pub element: Type,
}

impl Plan {
    pub fn new(op: Op, element: Type, index_bytes: u32, [outer, len, inner]: [usize; 3]) -> Self {
        let (segment, segments, lane_bits, column_bits) = (len, 1, 0, 0);
        let mut plan =
            Self { outer, len, inner, segment, segments, lane_bits, column_bits, index_bytes, op, element };
        let at_once = if plan.has_packs() { SHARE_BYTES / element.width() } else { SINGLES };
        plan.arrange(at_once);
        let (step, blocks) = (at_once << plan.lane_bits, plan.blocks().max(1));
        let steps = len.div_ceil(step);
        if steps > UNCUT_STEPS {
            let wanted = if op == Op::Sum { SUM_BLOCKS } else { EXTREME_BLOCKS };
            let each = steps.div_ceil(wanted.div_ceil(blocks)).max(SEGMENT_STEPS);
            plan.segment = each.saturating_mul(step).min(SEGMENT_BYTES / element.width());
            plan.segments = u32::try_from(len.div_ceil(plan.segment)).unwrap_or(u32::MAX);
        }
        plan
    }

    /// That of the second pass.
    pub fn over_segments(&self) -> Self {
        let len = self.segments as usize;
        let mut plan = Self { len, segment: len, segments: 1, ..*self };
        plan.arrange(1);
        plan
    }

    /// Gives the axis a lane for each `at_once` elements, as far as that leaves a warp's loads side by side.
    fn arrange(&mut self, at_once: usize) {
        let lanes = self.len.div_ceil(at_once).min(THREADS).next_power_of_two();
        let line = (128 / self.element.width()).max(32);
        let columns = self.inner.min((THREADS / lanes).max(line)).next_power_of_two();
        (self.lane_bits, self.column_bits) = (lanes.min(THREADS / columns).ilog2(), columns.ilog2());
    }

    /// Whether the axis is read sixteen bytes at a time.
    pub fn has_packs(&self) -> bool {
        self.inner == 1 && self.len >= SHARE_BYTES / self.element.width()
    }

    fn blocks(&self) -> usize {
        let rows = THREADS >> (self.lane_bits + self.column_bits);
        (self.outer.div_ceil(rows) * self.inner.div_ceil(1 << self.column_bits))
            .saturating_mul(self.segments as usize)
    }

    pub fn grid(&self) -> Grid {
        Grid::new(self.blocks(), THREADS)
    }
}
