//! The work that may still be using an array, by the region that it uses.
//!
//! Regions overlap freely, so nothing is cut. A region is forgotten once its work is known to be complete.

use std::sync::Arc;

use smallvec::SmallVec;

use super::confirmation::{Confirmation, Follows};
use super::contents::Site;
use super::mode::Mode;
use super::region::Region;
use super::ticket::{Ticket, Tickets};
use super::tree::{RegionTree, Summarize};

/// Complete work is looked for when this many regions have been added to twice as many as were left last time.
const SWEEP: usize = 8;

/// Whether a ticket is known to be complete.
pub(crate) type IsComplete<'a> = &'a dyn Fn(Ticket) -> bool;

/// What a task has to come after.
#[derive(Default)]
pub(crate) struct Needs {
    pub waits: Tickets,
    /// The last write of something that it writes.
    pub last_write: Option<Ticket>,
    pub follows: Follows,
    /// The latest that its inputs have yet to get.
    pub confirmation: Option<Arc<Confirmation>>,
}

impl Needs {
    /// Lets the task go ahead of a confirmation, if it can.
    pub fn follow(&mut self, confirmation: &Arc<Confirmation>) -> bool {
        match self.follows {
            Follows::Nothing => return false,
            Follows::Source(source) if source != confirmation.source => return false,
            _ => self.follows = Follows::Source(confirmation.source),
        }
        if self.confirmation.as_ref().is_none_or(|known| known.number < confirmation.number) {
            self.confirmation = Some(Arc::clone(confirmation));
        }
        true
    }
}

/// The work on one region: the last write, and what has come since.
#[derive(Default)]
pub(crate) struct Activity {
    written: Option<Ticket>,
    /// The writers that have read the history and are yet to add to it. Eviction copies nothing meanwhile.
    pub pending_writers: u32,
    /// The copies that have begun and have no ticket yet.
    pub filling: u32,
    /// Fills count here too.
    reads: Tickets,
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    sums: Tickets,
    /// The latest on each lane for each site.
    fills: SmallVec<[(Site, Ticket); 2]>,
}

/// Whether a reader can have to wait for it.
impl Summarize for Activity {
    type Summary = bool;

    fn summary(&self) -> bool {
        self.written.is_some() || self.rare.is_some() || self.pending_writers > 0 || self.filling > 0
    }

    fn combine(a: bool, b: bool) -> bool {
        a || b
    }
}

impl Activity {
    /// Adds what a use in `mode` has to come after. If it reads the copy at `site`, that includes its fills.
    #[inline(always)]
    fn hazards(&self, mode: Mode, site: Option<Site>, needs: &mut Needs) {
        needs.waits.extend(self.written);
        if mode.writes() {
            needs.waits.extend(self.reads.iter());
            needs.last_write = needs.last_write.or(self.written);
        }
        if let Some(rare) = &self.rare {
            rare.hazards(mode, site, &mut needs.waits);
        }
    }

    /// Notes a use that waited for its hazards. It has no ticket if it has already ended.
    #[inline(always)]
    pub fn record(&mut self, mode: Mode, ticket: Option<Ticket>) {
        if mode == Mode::Accumulate {
            self.rare.get_or_insert_default().sums.extend(ticket);
        } else if mode.writes() {
            (self.written, self.rare) = (ticket, None);
            self.reads.clear();
        } else {
            self.reads.extend(ticket);
        }
    }

    /// Notes a copy to `site`.
    pub fn record_fill(&mut self, site: Site, ticket: Ticket) {
        let fills = &mut self.rare.get_or_insert_default().fills;
        fills.retain(|&mut (at, earlier)| at != site || earlier.lane() != ticket.lane());
        fills.push((site, ticket));
        self.reads.insert(ticket);
    }

    /// Takes the writes and fills with `picked` tickets out, and tells `found` the site of each fill.
    fn take(&mut self, picked: IsComplete<'_>, mut found: impl FnMut(Option<Site>, Ticket)) {
        let mut stays = |site, ticket| {
            let goes = picked(ticket);
            goes.then(|| found(site, ticket));
            !goes
        };
        self.written = self.written.filter(|&ticket| stays(None, ticket));
        self.rare.take_if(|rare| {
            rare.sums.retain(|ticket| stays(None, ticket));
            rare.fills.retain(|&mut (site, ticket)| stays(Some(site), ticket));
            rare.sums.last().is_none() && rare.fills.is_empty()
        });
    }

    #[inline(never)]
    fn forget_complete(&mut self, is_complete: IsComplete<'_>) {
        self.take(is_complete, |_, _| {});
        self.reads.retain(|ticket| !is_complete(ticket));
    }

    fn is_empty(&self) -> bool {
        !self.summary() && self.reads.last().is_none()
    }
}

impl Rare {
    #[inline(never)]
    fn hazards(&self, mode: Mode, site: Option<Site>, waits: &mut Tickets) {
        waits.extend(self.sums.iter().filter(|_| mode != Mode::Accumulate));
        waits.extend(self.fills.iter().filter(|&&(at, _)| Some(at) == site).map(|&(_, ticket)| ticket));
    }
}

pub(crate) struct History {
    bytes: usize,
    whole: Activity,
    parts: Option<Box<Parts>>,
}

#[derive(Default)]
struct Parts {
    tree: RegionTree<Activity>,
    /// How many were left by the last sweep.
    swept: usize,
}

impl History {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, whole: Activity::default(), parts: None }
    }

    /// Adds what a use of `region` in `mode` has to come after, which for a read at `site` includes the fills of
    /// that copy. Returns whether a copy of some of the region is being filled.
    #[inline(always)]
    pub fn hazards(
        &mut self,
        region: &Region,
        mode: Mode,
        site: Option<Site>,
        is_complete: IsComplete<'_>,
        needs: &mut Needs,
    ) -> bool {
        let filling = self.parts.is_some() && self.hazards_of_parts(region, mode, site, is_complete, needs);
        if self.whole.rare.is_some() {
            // Else every read would look at the fills of an array that is never written.
            self.whole.forget_complete(is_complete);
        }
        self.whole.hazards(mode, site, needs);
        filling || self.whole.filling > 0
    }

    #[inline(never)]
    fn hazards_of_parts(
        &mut self,
        region: &Region,
        mode: Mode,
        site: Option<Site>,
        is_complete: IsComplete<'_>,
        needs: &mut Needs,
    ) -> bool {
        let Some(Parts { tree, swept }) = self.parts.as_deref_mut() else { return false };
        if tree.len() >= 2 * *swept + SWEEP {
            tree.retain(|activity| {
                activity.forget_complete(is_complete);
                !activity.is_empty()
            });
            *swept = tree.len();
        }
        let (mut filling, mut over) = (false, SmallVec::<[Region; 4]>::new());
        for (part, activity) in tree.overlapping(region, |stops_readers| stops_readers || mode.writes()) {
            let mut own = Needs::default();
            activity.hazards(if mode.writes() { Mode::Write } else { mode }, site, &mut own);
            filling |= activity.filling > 0;
            // The region's own entry is about to be used again.
            if part != *region && own.waits.iter().all(is_complete) {
                over.push(part);
            } else {
                activity.hazards(mode, site, needs);
            }
        }
        over.iter().for_each(|part| self.edit(part, |activity| activity.forget_complete(is_complete)));
        filling
    }

    /// Whether some work on `region` that a reader can have to wait for is `picked`.
    pub fn any(&mut self, region: &Region, picked: impl Fn(&Activity) -> bool) -> bool {
        let mut parts = self.parts.iter_mut().flat_map(|parts| parts.tree.overlapping(region, |stops| stops));
        picked(&self.whole) || parts.any(|(_, activity)| picked(activity))
    }

    /// Changes what is known of exactly this region.
    #[inline(always)]
    pub fn edit(&mut self, region: &Region, change: impl FnOnce(&mut Activity)) {
        if region.width == self.bytes { change(&mut self.whole) } else { self.edit_part(region, change) }
    }

    #[inline(never)]
    fn edit_part(&mut self, region: &Region, change: impl FnOnce(&mut Activity)) {
        self.parts.get_or_insert_default().tree.edit(region, |slot| {
            change(slot.get_or_insert_default());
            slot.take_if(|activity| activity.is_empty());
        });
        self.parts.take_if(|parts| parts.tree.len() == 0);
    }

    /// Takes out the writes and fills on `region` whose tickets are `lost`. Returns the region of each, and the
    /// site of a fill. They stay as reads, so that writers and the release of memory still find them.
    pub fn take_lost(
        &mut self,
        region: &Region,
        lost: IsComplete<'_>,
    ) -> Vec<(Region, Option<Site>, Ticket)> {
        let parts = self.parts.iter_mut().flat_map(|parts| parts.tree.overlapping(region, |stops| stops));
        let (mut regions, mut found) = (Vec::from_iter(parts.map(|(part, _)| part)), Vec::new());
        regions.push(Region::flat(0..self.bytes));
        for part in regions {
            self.edit(&part, |activity| {
                let first = found.len();
                activity.take(lost, |site, ticket| found.push((part, site, ticket)));
                activity.reads.extend(found[first..].iter().map(|&(.., ticket)| ticket));
            });
        }
        found
    }
}
