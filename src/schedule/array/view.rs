//! The untyped handle behind a `Data`, a `Tile` or a `Token`.

use std::borrow::Cow;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use super::array::{Anchor, Array, Start};
use super::blocks::Block;
use crate::backend::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::order::{Flags, Region, Share, Site};
use crate::schedule::engine::{At, Scheduler};
use crate::schedule::wait::ReadyList;

/// An array, or a part of one. It derefs to what all parts share.
#[repr(C)]
pub(crate) struct ArrayView {
    /// Those of the region.
    pub bytes: usize,
    pub region: Region,
    /// Where tasks have been told to use it.
    pub at: Option<At>,
    array: Link,
    body: Body,
}

/// Where the array lies, so that a launch reaches it with no branch. It points into the view's own body, or into
/// the whole view that the body keeps alive.
struct Link(NonNull<Array>);

// SAFETY: it stands for a shared reference to an array, which the body has to be able to send anyway.
unsafe impl Send for Link {}
// SAFETY: as for `Send`.
unsafe impl Sync for Link {}

// A whole array is the common case, and is spared a second allocation.
#[allow(clippy::large_enum_variant)]
enum Body {
    Whole(Array),
    Part(Arc<ArrayView>),
}

impl Deref for ArrayView {
    type Target = Array;

    #[inline(always)]
    fn deref(&self) -> &Array {
        // SAFETY: the array lives as long as the body, and a view never leaves its `Arc`.
        unsafe { self.array.0.as_ref() }
    }
}

impl ArrayView {
    pub fn new(bytes: usize, start: Start, pinned: bool) -> Arc<Self> {
        Self::of(Array::new(bytes, start, pinned))
    }

    /// An array that belongs to a runtime from the start.
    pub fn owned(scheduler: &Arc<Scheduler>, bytes: usize, start: Start, pinned: bool) -> Arc<Self> {
        let mut array = Array::new(bytes, start, pinned);
        array.owner = Arc::clone(scheduler).into();
        Self::of(array)
    }

    /// An array in `memory`, which `holds` its contents or else stands for zeros.
    pub fn anchored(
        scheduler: &Arc<Scheduler>,
        bytes: usize,
        memory: Option<Buffer>,
        holds: bool,
        anchor: Anchor,
    ) -> Arc<Self> {
        let (mut array, site) = (Array::new(bytes, Start::Zeros, false), Site::Device(anchor.device));
        let state = array.state.get_mut();
        memory.into_iter().for_each(|memory| state.blocks.add(Block::new(site, 0..bytes, memory, 0), bytes));
        state.blocks.keep(site, 0..bytes, 1);
        state.contents.update(&Region::flat(0..bytes), |_| holds, |contents| contents.written(Some(site)));
        (array.owner, array.anchor) = (Arc::clone(scheduler).into(), Some(Box::new(anchor)));
        Self::of(array)
    }

    #[inline(always)]
    fn of(array: Array) -> Arc<Self> {
        let (bytes, array, body) = (array.size, Link(NonNull::dangling()), Body::Whole(array));
        let view =
            Arc::into_raw(Arc::new(Self { bytes, region: Region::flat(0..bytes), at: None, array, body }));
        // SAFETY: nothing else has the new view yet, and it goes back into its `Arc`.
        unsafe {
            if let Body::Whole(array) = &(*view).body {
                (*view.cast_mut()).array = Link(array.into());
            }
            Arc::from_raw(view)
        }
    }

    /// Another view of this whole array.
    fn with(self: &Arc<Self>, region: Region, at: Option<At>) -> Arc<Self> {
        let (array, body) = (Link(self.array.0), Body::Part(Arc::clone(self)));
        Arc::new(Self { bytes: region.bytes(), region, at, array, body })
    }

    /// An empty array that stands in where only a type and a shape are needed.
    pub fn none() -> Arc<Self> {
        static NONE: LazyLock<Arc<ArrayView>> = LazyLock::new(|| ArrayView::new(0, Start::Nothing, false));
        Arc::clone(&NONE)
    }

    /// The same bytes, to be used at another site.
    pub fn used_at(self: &Arc<Self>, at: Option<At>) -> Arc<Self> {
        match self.whole() {
            _ if at == self.at => Arc::clone(self),
            whole if at.is_none() && self.region == whole.region => Arc::clone(whole),
            whole => whole.with(self.region, at),
        }
    }

    /// The view of the whole array.
    pub fn whole(self: &Arc<Self>) -> &Arc<Self> {
        if let Body::Part(whole) = &self.body { whole } else { self }
    }

    /// The same for all parts of one array.
    #[inline]
    pub fn array_id(&self) -> usize {
        #[cfg(test)]
        crate::tests::growth::count_step();
        std::ptr::from_ref::<Array>(self).addr()
    }

    /// Whether both stand for the same bytes.
    pub fn is(&self, other: &Self) -> bool {
        self.array_id() == other.array_id() && self.region == other.region
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.array_id() == other.array_id() && self.region.overlaps(&other.region)
    }

    /// The view of `region`, which is counted from this one's start and lies within the array. A start before
    /// that has wrapped around.
    pub fn part(self: &Arc<Self>, region: Region) -> Result<Arc<Self>> {
        let (region, whole) =
            (Region { start: self.region.start.wrapping_add(region.start), ..region }, self.whole());
        if region == whole.region {
            return Ok(whole.used_at(self.at));
        }
        if region.bytes() == 0 {
            return Ok(Self::new(0, Start::Nothing, false));
        }
        if !region.is_flat() {
            let fits = self.size.is_multiple_of(region.pitch)
                && region.start % region.pitch + region.width <= region.pitch;
            if !fits || *self.pitch.get_or_init(|| region.pitch) != region.pitch {
                return Err(Error::invalid(format!(
                    "{} cannot be tiled in rows of {} bytes; take all its tiles from one shape of the whole",
                    whole.describe(),
                    region.pitch
                )));
            }
        }
        Ok(whole.with(region, self.at))
    }

    /// How errors speak of the data.
    pub fn describe(&self) -> String {
        let whole = match self.name() {
            Some(name) => format!("`{name}`"),
            None if self.size == 0 => "a token or empty data".into(),
            None => format!("unnamed data of {} bytes", self.size),
        };
        if self.bytes == self.size { whole } else { format!("a part of {whole}") }
    }

    pub fn rename(&self, name: Cow<'static, str>) {
        *self.name.lock() = Some(name);
    }

    pub fn name(&self) -> Option<String> {
        self.name.lock().as_deref().map(str::to_owned)
    }

    #[inline(always)]
    pub fn check_owner(&self, scheduler: &Arc<Scheduler>) -> Result<()> {
        if self.owner().is_none_or(|owner| Arc::ptr_eq(owner, scheduler)) {
            return Ok(());
        }
        Err(self.refusal("", " belongs to another runtime; read it there and make new data"))
    }

    /// Fails if a task that `writes` it is not allowed to.
    #[inline(always)]
    pub fn check_frozen(&self, writes: bool) -> Result<()> {
        if writes && self.frozen.is_set() {
            return Err(self.refusal("it writes ", ", which is frozen; write a copy of it"));
        }
        Ok(())
    }

    #[cold]
    fn refusal(&self, before: &str, after: &str) -> Error {
        Error::invalid(format!("{before}{}{after}", self.describe()))
    }

    #[cold]
    pub fn no_contents(&self) -> Error {
        let name = self.describe();
        let message = format!(
            "it reads {name}, which has no contents; overwrite it first, or start from `Data::zeros`"
        );
        Error::new(ErrorKind::NoContents, message)
    }

    /// Where frozen data lies on a device of its runtime, if launches may read it there untracked.
    #[inline]
    pub fn published(&self, device: usize) -> Option<Address> {
        self.frozen.address(device).map(|address| address + self.region.start as Address)
    }

    /// Whether it lies in somebody else's memory, on the host or on a device.
    pub fn has_adopted_memory(&self) -> bool {
        let on_host = || self.state.lock().blocks.at(Site::Host, 0).is_some_and(|it| it.buffer.is_borrowed());
        self.anchor().is_some() || on_host()
    }

    /// Gives a whole array of ordinary data that has no memory on the host some that is zeroed.
    pub fn offer_host_memory(&self, make: impl FnOnce() -> Option<Buffer>) {
        if self.bytes == self.size && !self.pinned && !self.has_memory(Site::Host) {
            make().into_iter().for_each(|buffer| self.attach_host_memory(buffer));
        }
    }

    /// Makes it the array's memory on the host, unless that has some. It is zeroed, or about to be filled whole.
    pub fn attach_host_memory(&self, buffer: Buffer) {
        let (mut state, all) = (self.state.lock(), 0..self.size);
        if state.blocks.covering(Site::Host, &all).is_none() {
            state.blocks.add(Block::new(Site::Host, all.clone(), buffer, 0), self.size);
            state
                .contents
                .update(&Region::flat(all), Flags::is_zeros, |contents| contents.filled(Site::Host));
        }
    }

    /// Takes the host's memory out of a whole array, with its contents, if it is `wanted`.
    ///
    /// # Safety
    /// The caller has a write guard on the view, and does not use it again.
    pub unsafe fn take_host_memory(&self, wanted: impl FnOnce(&Buffer) -> bool) -> Option<Buffer> {
        let state = &mut *self.state.lock();
        state.blocks.at(Site::Host, 0).filter(|block| self.bytes == self.size && wanted(&block.buffer))?;
        state.contents.update(&self.region, |_| true, |contents| contents.written(None));
        state.blocks.remove(Site::Host, 0).map(|block| block.buffer)
    }

    pub fn has_memory(&self, site: Site) -> bool {
        self.state.lock().blocks.covering(site, &self.region.extent()).is_some()
    }

    /// Whether no task has been accepted on a whole array. Pinned data belongs to its runtime from the start.
    pub fn is_unused(&self) -> bool {
        let state = &mut *self.state.lock();
        let blank = !state.contents.any(&self.region, Flags::is_not_zeros)
            && state.turns.admits(&self.region, Share::Nobody);
        self.owner().is_none() || (self.pinned && blank)
    }

    /// A copy of what a whole array that is unused holds, unless a guard is writing it.
    pub fn first_contents(&self) -> Result<Start> {
        let (mut state, region) = (self.state.lock(), &self.region);
        if !state.contents.any(region, Flags::is_not_zeros) {
            return Ok(Start::Zeros);
        }
        let readable = state.contents.any(region, |it| it.is_at(Site::Host))
            && !state.contents.any(region, |it| it.is_stale(Site::Host));
        let from = state.blocks.covering(Site::Host, &region.extent()).map(|block| block.address(0));
        let Some(from) = from.filter(|_| readable) else { return Ok(Start::Nothing) };
        let Some(turn) = state.turns.try_join(region, Share::Readers) else { return Ok(Start::Nothing) };
        drop(state);
        let copy = Buffer::zeroed(self.bytes).inspect(|copy| {
            // SAFETY: the new block is ours alone, and the turn keeps writers off the old one.
            unsafe { (copy.address() as *mut u8).copy_from_nonoverlapping(from as *const u8, self.bytes) };
        });
        let (mut ready, mut state) = (ReadyList::default(), self.state.lock());
        let (turns, mut tell) = state.turns(false, || self.describe(), &mut ready);
        turns.leave(&turn, &mut tell);
        drop(tell);
        drop(state);
        ready.finish();
        copy.map(Start::Host)
    }
}
