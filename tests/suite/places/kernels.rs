//! The declarations of `kernels.cu`, and a kernel that only the host can run.

use std::sync::LazyLock;

use cutask::Module;
use cutask::partition::IndexMap;

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::cuda(include_str!("kernels.cu")).header("index_map.h", IndexMap::HEADER));

cutask::kernel! {
    /// Adds `value` to the elements of a part.
    // SAFETY: every index is checked against its length.
    pub unsafe fn stamp(map: IndexMap, value: u32, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |map, value, x| map.indices().for_each(|i| x[i] += value);
}

cutask::kernel! {
    /// `to[i]` is the sum of `from[i + offset]` and its neighbours.
    // SAFETY: every index is checked against its length.
    pub unsafe fn smooth(offset: usize, from: &[u32], to: &out [u32]);
    cuda = MODULE.clone();
    host = |offset, from, to| {
        for (to, at) in to.iter_mut().zip(offset..) {
            *to = from[at.saturating_sub(1)..from.len().min(at + 2)].iter().sum();
        }
    };
}

cutask::kernel! {
    /// Sets the element of each SM that runs a block.
    // SAFETY: the index is checked against the length.
    pub unsafe fn mark_sms(seen: &mut [u32]);
    cuda = MODULE.clone();
}

cutask::kernel! {
    /// x /= divisor, which panics for zero.
    // SAFETY: it has no CUDA code.
    pub unsafe fn divide(divisor: u32, x: &mut [u32]);
    host = |divisor, x| x.iter_mut().for_each(|x| *x /= divisor);
}
