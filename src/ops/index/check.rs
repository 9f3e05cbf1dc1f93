//! Finding bad indices in lists that only the device can read.

use std::fmt::Display;
use std::mem::offset_of;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::kernels::MODULE;
use super::plan::MAX_AXES;
use super::select::DeviceList;
use crate::data::Data;
use crate::error::Result;
use crate::order::Mode;
use crate::schedule::{ArrayView, Use};
use crate::{Call, Grid};

const THREADS: usize = 1024;
const BATCH: usize = 8;

/// A byte for each block of the check. All are zero if the indices are good.
pub(super) type Verdict = [u32; 32];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct List {
    address: usize,
    len: usize,
    bytes: usize,
    signed: usize,
    /// The least bad entry, when entries are read as unsigned.
    limit: usize,
    axis: usize,
    extent: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Lists {
    count: usize,
    lists: [List; MAX_AXES],
}

impl List {
    pub fn new(&DeviceList { len, bytes, signed, .. }: &DeviceList, axis: usize, extent: usize) -> Self {
        let limit = if signed { extent.min(1 << (bytes * 8 - 1)) } else { extent };
        Self { address: 0, len, bytes, signed: signed.into(), limit, axis, extent }
    }

    /// The report on the first bad entry.
    ///
    /// # Safety
    /// The list is an argument of the twin that is running.
    unsafe fn first_bad(&self) -> Option<[usize; 4]> {
        // SAFETY: the address is that of `len` entries of this size, which the task reads.
        let (at, index) = unsafe {
            if self.bytes == 8 {
                let entries = std::slice::from_raw_parts(self.address as *const usize, self.len);
                entries.iter().position(|&index| index >= self.limit).map(|at| (at, entries[at]))?
            } else {
                let entries = std::slice::from_raw_parts(self.address as *const u32, self.len);
                let at = entries.iter().position(|&index| index as usize >= self.limit)?;
                (at, if self.signed == 1 { entries[at] as i32 as usize } else { entries[at] as usize })
            }
        };
        Some([(self.axis + 1) << 1 | self.signed, index, at, self.extent])
    }
}

crate::kernel! {
    // SAFETY: only `Check::call` calls it, as a reporting kernel, with the address and length of each list and
    // with at most as many blocks as the verdict has bytes.
    unsafe fn check_indices(report: u64, verdict: &out [Verdict], all: Lists);
    cuda = MODULE.clone();
    host = |report, verdict, all| {
        // SAFETY: this is that twin.
        let bad = all.lists[..all.count].iter().find_map(|list| unsafe { list.first_bad() });
        verdict[0] = [bad.is_some().into(); _];
        // SAFETY: these four words are this kernel's alone while it runs.
        let report = unsafe { &mut *(report as *mut [usize; 4]) };
        // An earlier turn of a loop keeps its report.
        *report = bad.filter(|_| report[0] == 0).unwrap_or(*report);
    };
}

/// The check of one selection.
pub(super) struct Check {
    lists: Vec<(Arc<ArrayView>, List)>,
    pub verdict: Data<Verdict>,
}

impl Check {
    /// There are at most [`MAX_AXES`] lists. A bad index of an earlier one is reported first.
    pub fn new(lists: Vec<(Arc<ArrayView>, List)>) -> Result<Self> {
        Ok(Self { lists, verdict: Data::unwritten(1)?.named("the check of the indices") })
    }

    pub fn call(&self) -> (Call<'_>, Grid) {
        let mut all = Lists { count: self.lists.len(), ..Lists::zeroed() };
        all.lists.iter_mut().zip(&self.lists).for_each(|(slot, (_, list))| *slot = *list);
        let mut call = check_indices(0, &self.verdict, all);
        let first = call.words.len() - size_of_val(&all.lists) / 8;
        for (at, (view, _)) in self.lists.iter().enumerate() {
            let slot = first + (at * size_of::<List>() + offset_of!(List, address)) / 8;
            call.arguments.push(Use::new(view, Mode::Read, slot as u32));
        }
        let longest = self.lists.iter().map(|(_, list)| list.len).max().unwrap_or(0);
        let blocks = longest.div_ceil(THREADS * BATCH).clamp(1, size_of::<Verdict>());
        (call.reporting(explain), Grid::new(blocks, THREADS))
    }
}

fn explain([tag, index, at, extent]: [u64; 4]) -> String {
    let index = if tag & 1 == 1 { i128::from(index as i64) } else { i128::from(index) };
    bad_index(index, Some(at as usize), (tag as usize >> 1).saturating_sub(1), extent as usize)
}

/// `at` is the index's position in its list.
pub(super) fn bad_index(index: impl Display, at: Option<usize>, axis: usize, extent: usize) -> String {
    let place = at.map(|at| format!(" at position {at} of the list")).unwrap_or_default();
    format!(
        "index {index}{place} is out of bounds for axis {axis}, of extent {extent}; use indices in 0..{extent}"
    )
}
