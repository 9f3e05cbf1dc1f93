//! The untyped handle behind a `Data`, a `Tile` or a `Token`.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use super::array::{Anchor, Array, Block, Piece, Start};
use super::turns::Effect;
use super::wave::ReadyList;
use super::{At, Scheduler, Use, gather};
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::order::{Mode, Region, Share, Site};

/// An array, or a part of one. It derefs to what all parts share.
pub(crate) struct ArrayView {
    /// Those of the region.
    pub bytes: usize,
    pub region: Region,
    /// Where tasks have been told to use it.
    pub at: Option<At>,
    body: Body,
}

// A whole array is the common case, and is spared a second allocation.
#[allow(clippy::large_enum_variant)]
enum Body {
    Whole(Array),
    Part(Arc<ArrayView>),
}

impl Deref for ArrayView {
    type Target = Array;

    #[inline]
    fn deref(&self) -> &Array {
        let mut view = self;
        loop {
            match &view.body {
                Body::Whole(array) => return array,
                Body::Part(whole) => view = whole,
            }
        }
    }
}

impl ArrayView {
    pub fn new(bytes: usize, start: Start, pinned: bool) -> Arc<Self> {
        Arc::new(Self {
            bytes,
            region: Region::flat(0..bytes),
            at: None,
            body: Body::Whole(Array::new(bytes, start, pinned)),
        })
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
        state.blocks.extend(memory.map(|memory| Block::new(site, 0..bytes, memory, 0)));
        state.kept.push((anchor.device, 0..bytes));
        state.pieces.all().iter_mut().filter(|_| holds).for_each(|piece| piece.copies.written(Some(site)));
        (array.scheduler, array.anchor) = (Arc::clone(scheduler).into(), Some(Box::new(anchor)));
        Arc::new(Self { bytes, region: Region::flat(0..bytes), at: None, body: Body::Whole(array) })
    }

    /// The same bytes, to be used at another site.
    pub fn used_at(self: &Arc<Self>, at: Option<At>) -> Arc<Self> {
        match self.whole() {
            _ if at == self.at => Arc::clone(self),
            whole if at.is_none() && self.region == whole.region => Arc::clone(whole),
            whole => Arc::new(Self {
                bytes: self.bytes,
                region: self.region,
                at,
                body: Body::Part(Arc::clone(whole)),
            }),
        }
    }

    /// The array, unless this is a part of it or names a site.
    #[inline]
    pub(super) fn as_array(&self) -> Option<&Array> {
        if let Body::Whole(array) = &self.body { Some(array) } else { None }
    }

    /// The cell of the whole array.
    pub fn whole(self: &Arc<Self>) -> &Arc<Self> {
        if let Body::Part(whole) = &self.body { whole } else { self }
    }

    /// The same for all parts of one array.
    #[inline]
    pub fn array_id(&self) -> usize {
        std::ptr::from_ref::<Array>(self).addr()
    }

    /// Whether both stand for the same bytes.
    pub fn is(&self, other: &Self) -> bool {
        self.array_id() == other.array_id() && self.region == other.region
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.array_id() == other.array_id() && (self.size == 0 || self.region.overlaps(&other.region))
    }

    /// The cell of `region`, which is counted from this one's start and lies within it.
    pub fn part(self: &Arc<Self>, region: Region) -> Result<Arc<Self>> {
        let (region, whole) = (Region { start: self.region.start + region.start, ..region }, self.whole());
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
        Ok(Arc::new(Self { bytes: region.bytes(), region, at: self.at, body: Body::Part(Arc::clone(whole)) }))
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
        *self.label.lock() = Some(name);
    }

    pub fn name(&self) -> Option<String> {
        self.label.lock().as_deref().map(str::to_owned)
    }

    #[inline]
    pub fn check_owner(&self, scheduler: &Arc<Scheduler>) -> Result<()> {
        if self.scheduler.get().is_none_or(|owner| Arc::ptr_eq(owner, scheduler)) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{} belongs to another runtime; read it there and make new data",
            self.describe()
        )))
    }

    /// Whether it has contents, or a task that writes them has been submitted.
    pub fn is_promised(&self) -> bool {
        let mut state = self.state.lock();
        state.cut(&self.region);
        state.pieces.within(&self.region).all(|index| state.pieces[index].promised)
    }

    /// Fails unless each piece is promised, or is part of something that is about to be `written`.
    pub fn check_promised<'a>(&self, written: impl Iterator<Item = &'a Self> + Clone) -> Result<()> {
        if self.is_promised() {
            return Ok(());
        }
        let (written, mut state) = (written.filter(|other| other.overlaps(self)), self.state.lock());
        written.clone().for_each(|other| state.cut(&other.region));
        state.cut(&self.region);
        let is_written = |region: Region| written.clone().any(|other| other.region.overlaps(&region));
        let pieces = &state.pieces;
        let promised = pieces
            .within(&self.region)
            .all(|index| pieces[index].promised || is_written(pieces.region(index, index)));
        if promised { Ok(()) } else { Err(gather::no_contents(self)) }
    }

    /// Whether no task has been accepted on it. Pinned data belongs to its runtime from the start.
    pub fn is_unused(&self) -> bool {
        let blank = |piece: &mut Piece| piece.copies.is_zeros() && piece.queue.admits(Share::Nobody);
        self.scheduler.get().is_none()
            || (self.pinned && self.state.lock().pieces.all().iter_mut().all(blank))
    }

    /// A copy of what a whole array that is unused holds, unless a guard is writing it.
    pub fn first_contents(self: &Arc<Self>) -> Result<Start> {
        let mut state = self.state.lock();
        if state.pieces.all().iter().all(|piece| piece.copies.is_zeros()) {
            return Ok(Start::Zeros);
        }
        let pieces = state.pieces.all();
        let readable = pieces.iter().any(|piece| piece.copies.valid_at(Site::Host).is_some())
            && pieces.iter().all(|piece| piece.queue.admits(Share::Readers));
        let from = state.block(Site::Host, &self.region).map(|block| block.address(0));
        let Some(from) = from.filter(|_| readable) else { return Ok(Start::Nothing) };
        state.pieces.all().iter_mut().for_each(|piece| _ = piece.queue.try_enter(Share::Readers));
        drop(state);
        let copy = Buffer::zeroed(self.bytes).inspect(|copy| {
            // SAFETY: the new block is ours alone, and the turn keeps writers off the old one.
            unsafe { (copy.address() as *mut u8).copy_from_nonoverlapping(from as *const u8, self.bytes) };
        });
        let mut turn = ReadyList::default();
        Use::new(self, Mode::Read, 0).release(Effect::Withdrawn, &mut turn);
        turn.finish();
        copy.map(Start::Host)
    }
}
