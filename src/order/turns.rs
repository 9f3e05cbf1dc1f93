//! Turns on the regions of one array, given in the order of submission.
//!
//! Each turn has a number, and is granted once no earlier one conflicts with it. Until then it watches one that
//! does, and looks again when that has gone. So a turn is one entry, whatever it overlaps, and can leave at any
//! time without letting later ones pass the earlier.
//!
//! A writer that is given up leaves a *mark* in its place, which waits like a writer. Earlier tasks do not see it,
//! later readers fail at once, and later overwriters wait for it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::mode::Share;
use super::region::{Region, UNTILED};
use super::tree::{RegionTree, Summarize};
use crate::error::Error;
use crate::threads::NumberMap;

/// This many turns are kept in a plain list.
const FEW: usize = 6;

type Numbers = SmallVec<[u64; 8]>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// From one.
    pub number: u64,
    pub share: Share,
    pub region: Region,
}

/// What follows from a change.
pub(crate) enum Event<W> {
    Granted(W),
    /// It reads what a mark stands for. It keeps its turn until it leaves.
    Doomed(W, Error),
    /// Nothing comes before this mark any more, so the region's contents have failed.
    Marked(Region, Error),
    /// The cause of a mark that another has taken over. It can hold a user's error.
    Merged(Error),
}

pub(crate) struct Turns<W> {
    last: u64,
    few: SmallVec<[Turn; 1]>,
    more: Option<Box<More<W>>>,
}

struct More<W> {
    /// The turns that are not among the few.
    lines: Vec<(Share, RegionTree<Line>)>,
    waiting: NumberMap<Waiting<W>>,
    /// The number of each watched turn, with that of each watcher.
    watchers: BTreeSet<(u64, u64)>,
}

/// The turns of one region and share.
#[derive(Default)]
struct Line(BTreeSet<u64>);

/// The first number and the last.
impl Summarize for Line {
    type Summary = (u64, u64);

    fn summary(&self) -> (u64, u64) {
        (self.0.first().copied().unwrap_or(u64::MAX), self.0.last().copied().unwrap_or(0))
    }

    fn combine(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
        (a.0.min(b.0), a.1.max(b.1))
    }
}

struct Waiting<W> {
    turn: Turn,
    watched: u64,
    who: Who<W>,
}

enum Who<W> {
    Task { waiter: W, reads: bool },
    Mark(Error),
}

impl<W> Default for Turns<W> {
    fn default() -> Self {
        Self { last: 0, few: SmallVec::new(), more: None }
    }
}

impl<W: Clone> Turns<W> {
    /// Whether a turn would be granted now.
    #[inline(always)]
    pub fn admits(&mut self, region: &Region, share: Share) -> bool {
        self.blocker(&Turn { number: u64::MAX, share, region: *region }).is_none()
    }

    /// Takes a turn if it is granted now.
    pub fn try_join(&mut self, region: &Region, share: Share) -> Option<Turn> {
        self.admits(region, share).then(|| {
            self.last += 1;
            let turn = Turn { number: self.last, share, region: *region };
            self.add(turn);
            turn
        })
    }

    /// Takes the next turn and returns its number, if there is no other.
    #[inline(always)]
    pub fn join_alone(&mut self, region: &Region, share: Share) -> Option<u64> {
        (self.few.is_empty() && self.more.is_none()).then(|| {
            self.last += 1;
            self.few.push(Turn { number: self.last, share, region: *region });
            self.last
        })
    }

    /// Takes the next turn and returns its number. If it has to wait, `waiter` is asked for who does. A task that
    /// `reads` can be doomed.
    pub fn join(
        &mut self,
        (region, share): (&Region, Share),
        reads: bool,
        waiter: &mut dyn FnMut() -> W,
        tell: &mut dyn FnMut(Event<W>),
    ) -> u64 {
        self.last += 1;
        let turn = Turn { number: self.last, share, region: *region };
        if let Some(watched) = self.blocker(&turn) {
            self.watch(Waiting { turn, watched, who: Who::Task { waiter: waiter(), reads } }, tell);
        }
        self.add(turn);
        turn.number
    }

    /// Ends the caller's turn if it is the only one, and says so.
    #[inline(always)]
    pub fn leave_alone(&mut self) -> bool {
        let alone = self.few.len() == 1 && self.more.is_none();
        alone.then(|| self.few.clear());
        alone
    }

    /// Ends a turn, whether it has been granted or not.
    pub fn leave(&mut self, turn: &Turn, tell: &mut dyn FnMut(Event<W>)) {
        self.remove(turn);
        if self.more.is_some() {
            self.look_again(smallvec![turn.number], tell);
        }
    }

    /// Puts a mark in the place of a writer's turn.
    pub fn leave_mark(&mut self, turn: &Turn, cause: &Error, tell: &mut dyn FnMut(Event<W>)) {
        self.remove(turn);
        let (mut mark, mut gone) = (Turn { share: Share::Mark, ..*turn }, Numbers::new());
        while let Some((earlier, both)) = self.mergeable(&mark, cause) {
            if let Some(Who::Mark(cause)) = self.remove(&earlier) {
                tell(Event::Merged(cause));
            }
            mark.region = both;
            gone.push(earlier.number);
        }
        gone.push(turn.number);
        match self.blocker(&mark) {
            Some(watched) => {
                self.add(mark);
                self.watch(Waiting { turn: mark, watched, who: Who::Mark(cause.clone()) }, tell);
            }
            None => tell(Event::Marked(mark.region, cause.clone())),
        }
        self.look_again(gone, tell);
    }

    /// The last task that waits behind `turn`.
    pub fn behind(&mut self, turn: &Turn) -> Option<&W> {
        let later =
            self.latest(&turn.region, u64::MAX, |share| share != Share::Mark && share.conflicts(turn.share));
        self.more.as_ref()?.waiting.get(later.filter(|&later| later > turn.number)?)?.who.task()
    }

    pub fn waiters(&self) -> impl Iterator<Item = &W> {
        self.more.iter().flat_map(|more| more.waiting.iter()).filter_map(|(_, waiting)| waiting.who.task())
    }

    /// An earlier mark that `mark` can take over, as no task stands between them, and the region of both.
    fn mergeable(&mut self, mark: &Turn, cause: &Error) -> Option<(Turn, Region)> {
        let Range { start, end } = mark.region.extent();
        let near =
            if mark.region.is_flat() { Region::flat(start.saturating_sub(1)..end + 1) } else { mark.region };
        let number = self.latest(&near, mark.number, |share| share == Share::Mark)?;
        let (earlier, other) = self.mark(number)?;
        let both = mark.region.union(&earlier.region, UNTILED)?;
        // Bytes that only the earlier one stands for must keep their cause.
        let same = both == mark.region || other.to_string() == cause.to_string();
        let between = self.latest(&earlier.region, mark.number, |_| true) > Some(number);
        (same && !between).then_some((earlier, both))
    }

    fn mark(&self, number: u64) -> Option<(Turn, &Error)> {
        match self.more.as_ref()?.waiting.get(number)? {
            Waiting { turn, who: Who::Mark(cause), .. } => Some((*turn, cause)),
            _ => None,
        }
    }

    /// The cause of a mark that is the last write before `turn` of some of its bytes.
    fn doom(&mut self, turn: &Turn) -> Option<Error> {
        let number = self.latest(&turn.region, turn.number, |share| share == Share::Mark)?;
        let (mark, cause) = self.mark(number).map(|(mark, cause)| (mark, cause.clone()))?;
        let mut shared = turn.region.split(&mark.region).0.into_iter();
        shared
            .any(|part| self.latest(&part, turn.number, |share| share == Share::Nobody) < Some(number))
            .then_some(cause)
    }

    /// The last turn before this one that conflicts with it.
    #[inline(always)]
    pub fn blocker(&mut self, turn: &Turn) -> Option<u64> {
        self.latest(&turn.region, turn.number, |share| share.conflicts(turn.share))
    }

    /// The last turn before the number `bound` that overlaps `region` and has a `picked` share.
    fn latest(&mut self, region: &Region, bound: u64, picked: impl Fn(Share) -> bool) -> Option<u64> {
        let few =
            self.few.iter().filter(|it| it.number < bound && picked(it.share) && it.region.overlaps(region));
        let best = Cell::new(few.map(|turn| turn.number).max());
        let score = |(first, last): (u64, u64)| {
            Some(last.min(bound)).filter(|&it| first < bound && Some(it) > best.get())
        };
        for (_, tree) in
            self.more.iter_mut().flat_map(|more| &mut more.lines).filter(|(share, _)| picked(*share))
        {
            for (_, line) in tree.search(region, score) {
                best.set(best.get().max(line.0.range(..bound).next_back().copied()));
            }
        }
        best.get()
    }

    fn watch(&mut self, waiting: Waiting<W>, tell: &mut dyn FnMut(Event<W>)) {
        if let Who::Task { waiter, reads: true } = &waiting.who
            && let Some(cause) = self.doom(&waiting.turn)
        {
            tell(Event::Doomed(waiter.clone(), cause));
        }
        let more = self.more();
        more.watchers.insert((waiting.watched, waiting.turn.number));
        more.waiting.insert(waiting.turn.number, waiting);
    }

    /// Has the watchers of the turns that are `gone` find another, or be granted.
    fn look_again(&mut self, mut gone: Numbers, tell: &mut dyn FnMut(Event<W>)) {
        let mut next = 0;
        while let Some(&number) = gone.get(next) {
            next += 1;
            let Some(more) = &mut self.more else { return };
            let watchers = more.watchers.extract_if((number, 0)..(number + 1, 0), |_| true);
            for watcher in watchers.map(|(_, watcher)| watcher).collect::<Numbers>() {
                let Some(Waiting { turn, who, .. }) = self.more().waiting.remove(watcher) else { continue };
                match (self.next_to_watch(&turn, number), who) {
                    (Some(watched), who) => self.watch(Waiting { turn, watched, who }, tell),
                    (None, Who::Task { waiter, .. }) => tell(Event::Granted(waiter)),
                    (None, Who::Mark(cause)) => {
                        self.remove(&turn);
                        tell(Event::Marked(turn.region, cause));
                        gone.push(turn.number);
                    }
                }
            }
        }
        self.more.take_if(|more| more.lines.is_empty() && more.waiting.is_empty());
    }

    /// Turns usually leave in order, so the latest is the one to watch. Where one has left before earlier ones, the
    /// watcher skips far back: else many that leave in reverse would each make every watcher look again.
    fn next_to_watch(&mut self, turn: &Turn, gone: u64) -> Option<u64> {
        let latest = self.blocker(turn)?;
        let longest = (latest < gone).then_some(turn.number - latest);
        let mut skips = std::iter::successors(longest, |&skip| (skip > 1).then_some(skip / 2));
        let conflicts = |share: Share| share.conflicts(turn.share);
        skips
            .find_map(|skip| self.latest(&turn.region, latest.saturating_sub(skip), conflicts))
            .or(Some(latest))
    }

    fn more(&mut self) -> &mut More<W> {
        let new =
            || Box::new(More { lines: Vec::new(), waiting: NumberMap::default(), watchers: BTreeSet::new() });
        self.more.get_or_insert_with(new)
    }

    fn add(&mut self, turn: Turn) {
        if self.few.len() < FEW {
            return self.few.push(turn);
        }
        let lines = &mut self.more().lines;
        let at = lines.iter().position(|(share, _)| *share == turn.share).unwrap_or_else(|| {
            lines.push((turn.share, RegionTree::default()));
            lines.len() - 1
        });
        lines[at].1.edit(&turn.region, |line| line.get_or_insert_default().0.insert(turn.number));
    }

    /// Returns who was waiting for the turn.
    fn remove(&mut self, turn: &Turn) -> Option<Who<W>> {
        let among_few =
            self.few.iter().position(|it| it.number == turn.number).map(|at| self.few.swap_remove(at));
        let more = self.more.as_mut()?;
        more.lines.retain_mut(|(share, tree)| {
            if among_few.is_none() && *share == turn.share {
                tree.edit(&turn.region, |line| {
                    line.take_if(|line| line.0.remove(&turn.number) && line.0.is_empty())
                });
            }
            tree.len() > 0
        });
        let waiting = more.waiting.remove(turn.number)?;
        more.watchers.remove(&(waiting.watched, turn.number));
        Some(waiting.who)
    }
}

impl<W> Who<W> {
    fn task(&self) -> Option<&W> {
        if let Self::Task { waiter, .. } = self { Some(waiter) } else { None }
    }
}
