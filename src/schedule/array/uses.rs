//! What a task uses, and which uses cannot go together.

use std::borrow::Borrow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::view::ArrayView;
use crate::error::{Error, Result};
use crate::order::{Mode, Plain, RegionTree, Share, Site, Turn};
use crate::reactor::Touch;
use crate::schedule::engine::At;

/// Up to this many uses of one array are compared each with each.
const FEW: usize = 8;

/// A task's data is borrowed while it is being submitted, and owned once it is held.
pub(crate) trait Handle: Borrow<Arc<ArrayView>> + Clone {}

impl<C: Borrow<Arc<ArrayView>> + Clone> Handle for C {}

/// One task's use of an array, or of a part of one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Use<C = Arc<ArrayView>> {
    pub view: C,
    pub mode: Mode,
    /// Where the address goes: an argument word, or the position in the declared access.
    pub slot: u32,
    /// Bad input leaves the data as it was, so the mark is a soft one.
    pub spares: bool,
    /// Where the data is used, unless that is where the task runs.
    pub at: Option<At>,
    /// It is part of a replay that has the turn on the data.
    pub inner: bool,
    /// It was submitted after the user had seen the cause of the data's soft mark.
    pub forgives: bool,
    /// It has the published address of frozen data, and leaves no trace in the array.
    pub untracked: bool,
    /// It was found ready as it took its turn.
    pub prepared: bool,
    /// The number of its turn, or zero.
    pub turn: u64,
    /// Its turn is among the array's owners.
    pub owned: bool,
    pub share: Share,
    pub hold: BlockHold,
    /// The position of its array among those that are locked.
    pub lock: u32,
}

/// How a task keeps eviction away from its data, from getting its address until it leaves its ticket.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct BlockHold {
    /// The device on which it holds a block.
    pub device: Option<u8>,
    /// It counts among the pending writers.
    pub writes: bool,
}

pub(crate) type UseList<C = Arc<ArrayView>> = SmallVec<[Use<C>; 5]>;

impl<C> Use<C> {
    #[inline(always)]
    pub fn new(view: C, mode: Mode, slot: u32) -> Self {
        let (hold, share) = (BlockHold::default(), Share::Nobody);
        let [spares, inner, forgives, untracked, prepared, owned] = [false; _];
        Self {
            view,
            mode,
            slot,
            spares,
            at: None,
            inner,
            forgives,
            untracked,
            prepared,
            owned,
            turn: 0,
            share,
            hold,
            lock: 0,
        }
    }

    /// Where the data is used by a task at `site`.
    #[inline(always)]
    pub fn site(&self, site: Site) -> Site {
        self.at.map_or(site, Site::from)
    }

    /// The same use of `view`, by a task that has not been submitted.
    #[inline]
    pub fn of<D>(&self, view: D) -> Use<D> {
        Use { spares: self.spares, at: self.at, ..Use::new(view, self.mode, self.slot) }
    }
}

impl<C: Handle> Use<C> {
    #[inline(always)]
    pub fn view(&self) -> &Arc<ArrayView> {
        self.view.borrow()
    }

    #[inline]
    pub fn borrowed(&self) -> Use<&Arc<ArrayView>> {
        self.of(self.view())
    }

    /// The use as it is now, with its turn and its hold, for a task that has to be held.
    pub fn to_held(&self) -> Use {
        let &Self { inner, forgives, turn, share, hold, .. } = self;
        Use { inner, forgives, turn, share, hold, ..self.of(Arc::clone(self.view())) }
    }

    #[inline(always)]
    pub fn turn(&self) -> Turn {
        Turn { number: self.turn, share: self.share, region: self.view().region }
    }

    /// What orders it among the members of a batch, unless nothing can conflict with it.
    #[inline(always)]
    pub fn touch(&self, device: usize) -> Option<Touch<'_>> {
        let (view, share) = (self.view(), self.mode.share(device));
        let array = view.array_id() as u64 ^ u64::from(view.serial) << 48;
        (self.mode != Mode::Locate && !self.untracked).then_some(Touch { array, region: &view.region, share })
    }

    /// Whether the two share a byte that one of them writes.
    pub fn clashes(&self, other: &Self) -> bool {
        let modes = [self.mode, other.mode];
        modes.into_iter().any(Mode::writes)
            && !modes.contains(&Mode::Locate)
            && self.view().overlaps(other.view())
    }
}

impl Use {
    /// The slot of a use that only gives order.
    pub const UNUSED: u32 = u32::MAX;
}

/// What a task uses.
#[derive(Default)]
pub struct Uses(pub(crate) UseList);

impl Uses {
    /// Adds a use whose slot is its position.
    pub(crate) fn push(&mut self, view: &Arc<ArrayView>, mode: Mode) {
        self.0.push(Use::new(Arc::clone(view), mode, self.0.len() as u32));
    }

    pub(crate) fn borrowed(&self) -> UseList<&Arc<ArrayView>> {
        self.0.iter().map(Use::borrowed).collect()
    }
}

impl std::fmt::Debug for Uses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|used| used.mode)).finish()
    }
}

/// Puts uses into the order in which their arrays are locked.
#[inline(always)]
pub(crate) fn sort(uses: &mut [Use<&Arc<ArrayView>>]) {
    if uses.len() > 1 {
        uses.sort_unstable_by_key(|used| used.view.array_id());
    }
}

/// Fails if the uses write some data and also use it otherwise.
pub(crate) fn check_aliases<C: Handle>(uses: &[Use<C>]) -> Result<()> {
    if uses.len() < 2 {
        return Ok(());
    }
    let mut sorted: UseList<_> = uses.iter().map(Use::borrowed).collect();
    sort(&mut sorted);
    check_sorted(&sorted)
}

/// The same for [sorted](sort) uses.
#[inline(always)]
pub(crate) fn check_sorted(uses: &[Use<&Arc<ArrayView>>]) -> Result<()> {
    if uses.windows(2).any(|pair| same_array(&pair[0], &pair[1])) {
        check_shared_arrays(uses)
    } else {
        Ok(())
    }
}

#[inline(always)]
fn same_array(a: &Use<&Arc<ArrayView>>, b: &Use<&Arc<ArrayView>>) -> bool {
    a.view.array_id() == b.view.array_id()
}

#[inline(never)]
fn check_shared_arrays(uses: &[Use<&Arc<ArrayView>>]) -> Result<()> {
    for uses in uses.chunk_by(same_array) {
        let clashing = if uses.len() <= FEW {
            (1..)
                .zip(uses)
                .find(|&(next, used)| uses[next..].iter().any(|other| used.clashes(other)))
                .map(|it| it.1)
        } else {
            let (writers, mut written) =
                (uses.iter().filter(|used| used.mode.writes()), RegionTree::default());
            writers.chain(uses.iter().filter(|used| used.mode == Mode::Read)).find(|used| {
                let clashes = written.overlapping(&used.view.region, |()| true).next().is_some();
                used.mode.writes().then(|| written.insert(&used.view.region, Plain(())));
                clashes
            })
        };
        if let Some(name) = clashing.map(|used| used.view.describe()) {
            return Err(Error::invalid(format!(
                "it writes {name} and also uses it as another argument; pass it once, or use a copy"
            )));
        }
    }
    Ok(())
}
