//! From a selection to what the kernels are told.
//!
//! What is chosen is a number of equal pieces, each contiguous in the indexed array. The other array has them
//! back to back. A piece's number splits into a position along each axis, and each of those gives an offset.

use std::mem::offset_of;
use std::ops::Bound;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::check::{Check, List, bad_index};
use super::select::{Choice, DeviceList, Selects};
use crate::data::Data;
use crate::error::{Error, Result};
use crate::moves::pieces::{Divisor, Pieces};
use crate::schedule::ArrayView;
use crate::shape::Shape;

pub(super) const MAX_AXES: usize = 8;
const NEAR_INDICES: usize = 32;

/// Position `i` is index `i`.
pub(super) const RANGE: u64 = 0;
/// The indices are in the plan, from `list` on.
pub(super) const NEAR: u64 = 1;
/// The indices are at the address `list`.
pub(super) const FAR_32: u64 = 2;
pub(super) const FAR_64: u64 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Axis {
    pub count: Divisor,
    /// In bytes. It wraps if it is negative.
    pub stride: usize,
    pub kind: u64,
    pub list: usize,
    /// The highest index, to which those of a far list are clamped.
    pub last: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Plan {
    pub pieces: Pieces,
    /// The offset that the axes add to.
    pub start: usize,
    /// That and all strides, or-ed together.
    pub low_bits: usize,
    /// Whether the indexed array is the one that is written.
    pub scatter: u64,
    /// The address of the check's verdict, or zero.
    pub verdict: u64,
    pub rank: usize,
    /// The fastest first.
    pub axes: [Axis; MAX_AXES],
    pub near: [usize; NEAR_INDICES],
}

/// A selection that fits an array.
pub(super) struct Planned {
    pub plan: Plan,
    /// The shape of what is chosen.
    pub shape: Shape,
    /// The far lists and the verdict, each with the word of the plan that takes its address.
    pub far: SmallVec<[(Arc<ArrayView>, usize); 2]>,
    pub check: Option<Check>,
}

impl Planned {
    /// `size` is that of an element.
    pub fn new(extents: &[usize], size: usize, mut selects: Selects) -> Result<Self> {
        if selects.len() > extents.len() {
            let (given, rank) = (selects.len(), extents.len());
            return Err(Error::invalid(format!(
                "the selection has {given} axes, but the shape {extents:?} has {rank}; select at most {rank}"
            )));
        }
        let mut builder = Builder {
            plan: Plan::zeroed(),
            width: size,
            near: 0,
            far: SmallVec::new(),
            unchecked: Vec::new(),
        };
        let (mut shape, mut stride) = (SmallVec::<[usize; 4]>::new(), size);
        for (axis, &extent) in extents.iter().enumerate().rev() {
            let choice = if axis < selects.len() { selects.pop() } else { None };
            shape.extend(builder.add(choice.map(|select| select.0), Along { axis, extent, stride })?);
            stride = stride.wrapping_mul(extent);
        }
        shape.reverse();
        let shape = Shape::from(shape.as_slice());

        let Builder { mut plan, width, mut far, mut unchecked, .. } = builder;
        // From an empty array, a device list can choose a shape that is not empty. Its check then fails.
        let bytes = shape.elements(size)? * size;
        if bytes > 0 && !extents.contains(&0) {
            plan.pieces = Pieces::new(bytes / width, width);
        }
        plan.low_bits = plan.axes[..plan.rank].iter().fold(plan.start, |bits, axis| bits | axis.stride);
        unchecked.reverse();
        let check = (!unchecked.is_empty()).then(|| Check::new(unchecked)).transpose()?;
        far.extend(
            check.iter().map(|check| (Arc::clone(check.verdict.view()), offset_of!(Plan, verdict) / 8)),
        );
        Ok(Self { plan, shape, far, check })
    }
}

/// An axis of the indexed array.
#[derive(Clone, Copy)]
struct Along {
    axis: usize,
    extent: usize,
    stride: usize,
}

/// Its arithmetic wraps: for negative steps, and for the axes of empty data, which can multiply to anything.
struct Builder {
    plan: Plan,
    width: usize,
    /// How many near indices are taken.
    near: usize,
    far: SmallVec<[(Arc<ArrayView>, usize); 2]>,
    unchecked: Vec<(Arc<ArrayView>, List)>,
}

impl Builder {
    /// Adds the next slower axis, and returns its size in the result unless it is dropped.
    fn add(&mut self, choice: Option<Choice>, along: Along) -> Result<Option<usize>> {
        match choice {
            None => self.range(0, along.extent, 1, along).map(Some),
            Some(Choice::Range { start, end, step }) => {
                let (first, count) = resolve(start, end, step, along)?;
                self.range(first, count, step, along).map(Some)
            }
            Some(Choice::One(index)) if index < along.extent => self.range(index, 1, 1, along).map(|_| None),
            Some(Choice::One(index)) => Err(Error::invalid(bad_index(index, None, along.axis, along.extent))),
            Some(Choice::Host(list)) => self.host_list(list, along).map(Some),
            Some(Choice::Device(list)) => self.device_list(list, along).map(Some),
        }
    }

    /// It joins the piece or the faster axis, if it continues that.
    fn range(&mut self, first: usize, count: usize, step: isize, along: Along) -> Result<usize> {
        self.plan.start = self.plan.start.wrapping_add(first.wrapping_mul(along.stride));
        let stride = along.stride.wrapping_mul(step as usize);
        match self.plan.axes[..self.plan.rank].last_mut() {
            _ if count == 1 => {}
            None if stride == self.width => self.width = self.width.wrapping_mul(count),
            Some(last) if last.kind == RANGE && last.stride.wrapping_mul(last.count.value) == stride => {
                last.count = Divisor::new(last.count.value.wrapping_mul(count));
            }
            _ => self.push(RANGE, 0, count, Along { stride, ..along })?,
        }
        Ok(count)
    }

    fn host_list(&mut self, list: SmallVec<[usize; 16]>, along: Along) -> Result<usize> {
        if let Some(at) = list.iter().position(|&index| index >= along.extent) {
            return Err(Error::invalid(bad_index(list[at], Some(at), along.axis, along.extent)));
        }
        let count = list.len();
        if let [index] = list[..] {
            return self.range(index, 1, 1, along);
        }
        if let Some(near) = self.plan.near.get_mut(self.near..self.near + count) {
            near.copy_from_slice(&list);
            self.push(NEAR, self.near, count, along)?;
            self.near += count;
        } else {
            let list = Data::from(list.into_vec()).named("the list of indices");
            self.push_far(FAR_64, list.view(), count, along)?;
        }
        Ok(count)
    }

    fn device_list(&mut self, list: DeviceList, along: Along) -> Result<usize> {
        self.push_far(if list.bytes == 4 { FAR_32 } else { FAR_64 }, &list.view, list.len, along)?;
        if list.len > 0 {
            self.unchecked.push((Arc::clone(&list.view), List::new(&list, along.axis, along.extent)));
        }
        Ok(list.len)
    }

    fn push_far(&mut self, kind: u64, view: &Arc<ArrayView>, count: usize, along: Along) -> Result<()> {
        let offset = offset_of!(Plan, axes) + self.plan.rank * size_of::<Axis>() + offset_of!(Axis, list);
        self.far.push((Arc::clone(view), offset / 8));
        self.push(kind, 0, count, along)
    }

    fn push(&mut self, kind: u64, list: usize, count: usize, along: Along) -> Result<()> {
        let Some(axis) = self.plan.axes.get_mut(self.plan.rank) else {
            return Err(Error::invalid(format!(
                "the selection has more than {MAX_AXES} axes that cannot be merged with a neighbour; select in \
                 two steps"
            )));
        };
        let (count, last) = (Divisor::new(count), along.extent.saturating_sub(1));
        *axis = Axis { count, stride: along.stride, kind, list, last };
        self.plan.rank += 1;
        Ok(())
    }
}

/// The first index of a stepped range, and how many it has.
fn resolve(start: Bound<usize>, end: Bound<usize>, step: isize, along: Along) -> Result<(usize, usize)> {
    let Along { axis, extent, .. } = along;
    // Wide, since a range can end after `usize::MAX`.
    let start = match start {
        Bound::Included(start) => start as u128,
        Bound::Excluded(start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let stop = match end {
        Bound::Included(end) => end as u128 + 1,
        Bound::Excluded(end) => end as u128,
        Bound::Unbounded => extent as u128,
    };
    let fault = if start.max(stop) > extent as u128 {
        format!("is out of bounds for its extent of {extent}; keep it within 0..{extent}")
    } else if start > stop {
        "ends before it starts; to go backwards, use `Select::step` with a negative step".into()
    } else if step == 0 {
        "has a step of zero; use any other".into()
    } else {
        let (start, stop) = (start as usize, stop as usize);
        let first = if step < 0 && start < stop { stop - 1 } else { start };
        return Ok((first, (stop - start).div_ceil(step.unsigned_abs())));
    };
    let end = match end {
        Bound::Included(end) => format!("={end}"),
        Bound::Excluded(end) => end.to_string(),
        Bound::Unbounded => String::new(),
    };
    Err(Error::invalid(format!("the range {start}..{end} of axis {axis} {fault}")))
}
