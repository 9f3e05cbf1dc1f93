//! The kernels that move what a plan chooses, and their twins.

use std::sync::LazyLock;

use super::check::Verdict;
use super::plan::{Axis, FAR_32, FAR_64, NEAR, Plan};
use crate::moves::fill::Pattern;
use crate::schedule::ArrayView;
use crate::{Device, Grid, Module};

pub(super) static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::built_in(include_str!("../../ptx/index.ptx")));

const STAGE_THREADS: usize = 512;
/// Those of `get_or_set_long`, and the bytes that each moves.
const LONG_THREADS: usize = 256;
const LONG_BYTES: usize = 32;

// The calls are packed by `Planned::call`, from plans that were made for their arrays. Those keep ranges and near
// lists within bounds, and the kernels clamp the entries of far lists.

crate::kernel! {
    #[allow(dead_code)]
    // SAFETY: as above.
    pub(super) unsafe fn get(from: &[u8], to: &out [u8], plan: Plan);
    cuda = MODULE.clone();
    entry = "get_or_set";
    host = gather;
}

crate::kernel! {
    #[allow(dead_code)]
    // SAFETY: as above, and only with the grid of `staged_grid`.
    pub(super) unsafe fn get_staged(from: &[u8], to: &out [u8], plan: Plan);
    cuda = MODULE.clone();
    host = gather;
}

crate::kernel! {
    #[allow(dead_code)]
    // SAFETY: as above.
    pub(super) unsafe fn set(from: &[u8], to: &mut [u8], plan: Plan);
    cuda = MODULE.clone();
    entry = "get_or_set";
    host = scatter;
}

crate::kernel! {
    #[allow(dead_code)]
    // SAFETY: as above, and only with the grid of `long_grid`.
    pub(super) unsafe fn get_long(from: &[u8], to: &out [u8], plan: Plan);
    cuda = MODULE.clone();
    entry = "get_or_set_long";
    host = gather;
}

crate::kernel! {
    #[allow(dead_code)]
    // SAFETY: the same.
    pub(super) unsafe fn set_long(from: &[u8], to: &mut [u8], plan: Plan);
    cuda = MODULE.clone();
    entry = "get_or_set_long";
    host = scatter;
}

crate::kernel! {
    #[allow(dead_code)]
    // SAFETY: as above, and the pattern is attached.
    pub(super) unsafe fn set_all(to: &mut [u8], plan: Plan, pattern: Pattern);
    cuda = MODULE.clone();
    host = |to, plan, pattern| {
        // SAFETY: the pattern is this twin's argument.
        plan.walk(|_, indexed| unsafe { pattern.write(&mut to[indexed..][..plan.pieces.width.value]) });
    };
}

/// The grid of `get_staged`, if that can do the get and is the faster kernel for it.
pub(super) fn staged_grid(plan: &Plan, device: &Device) -> Option<Grid> {
    let (axis, width) = (&plan.axes[0], plan.pieces.width.value);
    let count = axis.count.value;
    let suits = matches!(axis.kind, FAR_32 | FAR_64) && width.is_power_of_two() && width <= 16;
    // A row has to keep a block busy, and the rows the device.
    if !suits || !(2 * STAGE_THREADS..1 << 24).contains(&count) {
        return None;
    }
    // The row is staged at its own alignment. Reading it whole costs what picking one in sixteen bytes does.
    let (rows, bytes) = (plan.pieces.count / count, axis.last * axis.stride + width + 16);
    let pays = rows >= device.processors() as usize && bytes <= count * 16 + 16;
    (pays && bytes <= device.max_shared_memory() as usize)
        .then(|| Grid::new(rows.min(1 << 30), STAGE_THREADS).shared_memory(bytes))
}

/// The grid of `get_or_set_long`, if the pieces are whole aligned words and each keeps two warps busy.
pub(super) fn long_grid(plan: &Plan, arrays: [&ArrayView; 2]) -> Option<Grid> {
    let (width, [from, to]) = (plan.pieces.width.value, arrays.map(|it| it.region.start));
    let is_aligned = (plan.low_bits | width | from | to).is_multiple_of(16);
    // It reads ahead of the verdict, and an empty array has nothing to clamp an index to.
    if !(64 * LONG_BYTES..1 << 31).contains(&width) || !is_aligned || arrays.iter().any(|it| it.bytes == 0) {
        return None;
    }
    let threads = width.div_ceil(width.div_ceil(LONG_THREADS * LONG_BYTES) * LONG_BYTES).next_multiple_of(32);
    let blocks = plan.pieces.count * width.div_ceil(threads * LONG_BYTES);
    (1..1 << 31).contains(&blocks).then(|| Grid::new(blocks, threads).tiny(blocks == 1))
}

fn scatter(from: &[u8], to: &mut [u8], plan: Plan) {
    let width = plan.pieces.width.value;
    plan.walk(|packed, indexed| to[indexed..indexed + width].copy_from_slice(&from[packed..packed + width]));
}

fn gather(from: &[u8], to: &mut [u8], plan: Plan) {
    let width = plan.pieces.width.value;
    plan.walk(|packed, indexed| to[packed..packed + width].copy_from_slice(&from[indexed..indexed + width]));
}

/// The twins' side. The plan is an argument of the one that is running, so its addresses can be read.
impl Plan {
    /// Calls `visit` with each piece's offset in the packed and in the indexed array, unless the check failed.
    fn walk(&self, mut visit: impl FnMut(usize, usize)) {
        // SAFETY: the task reads the verdict.
        let verdict = unsafe { (self.verdict as *const Verdict).as_ref() };
        if self.pieces.count > 0 && verdict.is_none_or(|verdict| *verdict == [0; _]) {
            self.walk_axes(&self.axes[..self.rank], self.start, &mut 0, &mut visit);
        }
    }

    fn walk_axes(
        &self,
        axes: &[Axis],
        start: usize,
        packed: &mut usize,
        visit: &mut impl FnMut(usize, usize),
    ) {
        let [faster @ .., axis] = axes else {
            visit(*packed, start);
            return *packed += self.pieces.width.value;
        };
        for at in 0..axis.count.value {
            let index = match axis.kind {
                NEAR => self.near[axis.list + at],
                // SAFETY: the task reads the list, which has `count` entries.
                FAR_32 => axis.last.min(unsafe { *(axis.list as *const u32).add(at) } as usize),
                // SAFETY: the same.
                FAR_64 => axis.last.min(unsafe { *(axis.list as *const usize).add(at) }),
                _ => at,
            };
            self.walk_axes(faster, start.wrapping_add(index.wrapping_mul(axis.stride)), packed, visit);
        }
    }
}
