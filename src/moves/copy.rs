//! Copies.

use std::sync::{Arc, LazyLock};

use bytemuck::{Pod, Zeroable};

use super::pieces::{COPY_BATCHES, Pieces};
use crate::code::scalar::{Argument, check_offset};
use crate::data::{Data, Element, Inputs, Rectangle, Tile, Untyped, pair};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::{ArrayView, Use, Uses, Work, check_aliases};
use crate::{Call, Grid, Module};

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::built_in(include_str!("../ptx/copy.ptx")));

/// Rows of bytes, each `width` long and a pitch after the one before.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Rows {
    count: usize,
    width: usize,
    from_start: usize,
    from_pitch: usize,
    to_start: usize,
    to_pitch: usize,
}

crate::kernel! {
    // SAFETY: only `Rows::call` calls it, with the pieces of the rows.
    unsafe fn copy(rows: Rows, pieces: Pieces, offset: usize, step: usize, from: &[u8], to: &mut [u8]);
    cuda = MODULE.clone();
    host = |rows, _, offset, step, from, to| {
        for row in 0..rows.count {
            let from = &from[rows.from_start + row * rows.from_pitch..][..rows.width];
            to[rows.to_start + offset * step + row * rows.to_pitch..][..rows.width].copy_from_slice(from);
        }
    };
}

crate::kernel! {
    // SAFETY: only `Flow::copy_tile` calls it, with the pieces of the one shape of both tiles.
    unsafe fn copy_tile(pieces: Pieces, from: &Tile<u8>, to: &out Tile<u8>);
    cuda = MODULE.clone();
    host = |_, from, mut to| to.rows_mut().zip(from.rows()).for_each(|(to, from)| to.copy_from_slice(from));
}

impl Rows {
    /// The launch that copies them, `offset * step` bytes further into `to`.
    ///
    /// # Safety
    /// The rows lie within both arrays, for every offset that the call is allowed.
    unsafe fn call<'a>(
        self,
        offset: impl Argument<usize>,
        step: usize,
        from: &'a Data<u8>,
        to: &'a Data<u8>,
    ) -> (Call<'a>, Grid) {
        let pieces = Pieces::new(self.count, self.width);
        let pitches = if self.count > 1 { self.from_pitch | self.to_pitch } else { 0 };
        let grid = pieces.grid(self.from_start | self.to_start | pitches | step, COPY_BATCHES);
        (copy(self, pieces, offset, step, from, to), grid)
    }
}

/// Declares that the call's last argument is written whole.
fn overwriting(mut call: Call<'_>) -> Call<'_> {
    call.arguments.iter_mut().rev().take(1).for_each(|used| used.mode = Mode::Overwrite);
    call
}

impl Flow {
    /// Copies one [`Data`] into another of the same shape, or each of some [`Inputs`] into its counterpart.
    ///
    /// If any input does not match, the error names it and nothing is copied.
    #[track_caller]
    pub fn copy<I: Inputs + ?Sized>(&self, from: &I, to: &I) -> Result<Task> {
        let mut pairs = Vec::new();
        let origin = self.origin("copy", || {
            pairs = pair(to, from)?;
            let mut uses = Vec::new();
            for (to, from) in &pairs {
                let pair =
                    [Use::new(from.data.view, Mode::Read, 0), Use::new(to.data.view, Mode::Overwrite, 0)];
                self.check_data(&pair)
                    .map_err(|error| error.context(format!("cannot copy {}", from.describe())))?;
                uses.extend(pair);
            }
            check_aliases(&uses)
        })?;
        if let [(to, from)] = &pairs[..] {
            return self.copy_view(from.data.view, to.data.view);
        }
        let (whole, mut copied) = (self.reserve_now(origin, pairs.len() + 1)?, Uses::default());
        for (to, from) in &pairs {
            whole.copy_view(from.data.view, to.data.view)?;
            copied.push(to.data.view, Mode::Read);
        }
        if self.recorder().is_some() {
            Ok(self.recorded(origin.label))
        } else {
            whole.submit(origin, &copied, Work::NOTHING)
        }
    }

    /// Writes `from` into `to`, starting at index `offset` of `axis`. Their other axes have to match.
    ///
    /// With a [`&Scalar`](crate::Scalar) as the offset, a graph can change it, as for a position in a cache.
    #[track_caller]
    pub fn copy_at<T: Element>(
        &self,
        from: &Data<T>,
        to: &Data<T>,
        axis: usize,
        offset: impl Argument<usize>,
    ) -> Result<Task> {
        self.copy_into(from.untyped(), to.untyped(), axis, offset)
    }

    /// Both have one type.
    #[track_caller]
    pub(crate) fn copy_into(
        &self,
        from: Untyped<'_>,
        to: Untyped<'_>,
        axis: usize,
        offset: impl Argument<usize>,
    ) -> Result<Task> {
        let (part, whole) = (from.shape, to.shape);
        self.origin("copy_at", || {
            let fits = |(at, (part, whole)): (usize, (&usize, &usize))| if at == axis { part <= whole } else { part == whole };
            if axis >= whole.len() {
                return Err(Error::invalid(format!("the shape {whole:?} has no axis {axis}; count axes from 0")));
            }
            if part.len() != whole.len() || !part.iter().zip(whole).enumerate().all(fits) {
                return Err(Error::invalid(format!(
                    "the shape {part:?} does not fit into {whole:?} along axis {axis}; make the other axes equal"
                )));
            }
            check_offset(offset.__cutask_resolve().0, whole[axis] - part[axis])
        })?;
        let (source, target) = (Data::bytes_of(from.view), Data::bytes_of(to.view));
        // The axes of empty data can multiply to anything, and nothing is copied then.
        let product = |axes: &[usize]| if from.len == 0 { 0 } else { axes.iter().product() };
        let step = product(&whole[axis + 1..]) * from.element.size;
        let (count, width) = (product(&whole[..axis]), part[axis] * step);
        let rows = Rows { count, width, from_pitch: width, to_pitch: whole[axis] * step, ..Rows::default() };
        // SAFETY: the shapes fit at this offset, and the limit keeps a graph to those at which they do.
        let (mut call, grid) = unsafe { rows.call(offset, step, &source, &target) };
        call.variables.iter_mut().for_each(|variable| variable.limit = Some(whole[axis] - part[axis]));
        self.launch(call, grid)
    }

    /// Copies one [`Tile`] into another of the same shape.
    #[track_caller]
    pub fn copy_tile<T: Element>(&self, from: &Tile<T>, to: &Tile<T>) -> Result<Task> {
        self.copy_rectangle(from.rectangle(), to.rectangle())
    }

    /// Both have one type.
    #[track_caller]
    pub(crate) fn copy_rectangle(&self, from: Rectangle, to: Rectangle) -> Result<Task> {
        self.origin("copy_tile", || match (from.shape(), to.shape()) {
            (from, to) if from == to => Ok(()),
            (from, to) => Err(Error::invalid(format!(
                "the tiles have the shapes {from:?} and {to:?}; make them the same"
            ))),
        })?;
        let (from, to) = (from.into_bytes(), to.into_bytes());
        let (pieces, pitches) =
            (Pieces::new(to.shape()[0], to.shape()[1]), from.leading_dimension() | to.leading_dimension());
        let grid = pieces.grid(from.view().region.start | to.view().region.start | pitches, COPY_BATCHES);
        self.launch(copy_tile(pieces, &from, &to), grid)
    }

    #[track_caller]
    pub(crate) fn copy_view(&self, from: &Arc<ArrayView>, to: &Arc<ArrayView>) -> Result<Task> {
        let (from, to) = (Data::bytes_of(from), Data::bytes_of(to));
        let rows = Rows { count: 1, width: from.len().min(to.len()), ..Rows::default() };
        // SAFETY: the row is no longer than either array.
        let (call, grid) = unsafe { rows.call(0, 0, &from, &to) };
        self.launch(overwriting(call), grid)
    }
}
