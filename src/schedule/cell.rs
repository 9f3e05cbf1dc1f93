//! The untyped handle behind a `Data`, a `Tile` or a `Token`.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use super::array::{Array, Start};
use super::node::Turn;
use super::turns::Effect;
use super::{Core, Use};
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::order::{Mode, Region, Share, Site};

/// An array, or a part of one. It derefs to what all parts share.
pub(crate) struct Cell {
    /// Those of the region.
    pub bytes: usize,
    pub region: Region,
    body: Body,
}

// A whole array is the common case, and is spared a second allocation.
#[allow(clippy::large_enum_variant)]
enum Body {
    Whole(Array),
    Part(Arc<Cell>),
}

impl Deref for Cell {
    type Target = Array;

    #[inline]
    fn deref(&self) -> &Array {
        let mut cell = self;
        loop {
            match &cell.body {
                Body::Whole(array) => return array,
                Body::Part(whole) => cell = whole,
            }
        }
    }
}

impl Cell {
    pub fn new(bytes: usize, start: Start, pinned: bool) -> Arc<Self> {
        Arc::new(Self {
            bytes,
            region: Region::flat(0..bytes),
            body: Body::Whole(Array::new(bytes, start, pinned)),
        })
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
            return Ok(Arc::clone(whole));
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
        Ok(Arc::new(Self { bytes: region.bytes(), region, body: Body::Part(Arc::clone(whole)) }))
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
    pub fn check_owner(&self, core: &Arc<Core>) -> Result<()> {
        if self.core.get().is_none_or(|owner| Arc::ptr_eq(owner, core)) {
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

    /// A copy of what a whole array that no runtime has accepted holds, unless a guard is writing it.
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
        let mut turn = Turn::default();
        Use::new(self, Mode::Read, 0).release(Effect::Withdrawn, &mut turn);
        turn.finish();
        copy.map(Start::Host)
    }
}
