//! A run of recorded tasks that one device replays as a native graph.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::issue::{Attempt, Ending, Obstacle, Step};
use super::tape::{Tape, resolve};
use super::verdict::Reports;
use super::wave::ReadyList;
use super::{ArrayView, HeldTask, Scheduler, Target, Use, Uses, lower, reserve};
use crate::backend::graph::Executable;
use crate::backend::{Address, Driver};
use crate::error::Result;
use crate::memory::Buffer;
use crate::order::Ticket;

/// An executor thread updates at most this many nodes, and leaves more to the dispatcher.
const QUICK_UPDATES: usize = 48;
/// About this many nodes are in flight, so that replays cannot fill the driver's queue.
const NODES_IN_FLIGHT: usize = 2048;

pub(crate) struct Segment {
    pub range: Range<usize>,
    pub target: Target,
    pub uses: Vec<Use<u32>>,
    /// The positions of the checked kernels.
    checked: Vec<usize>,
    built: Mutex<Option<Built>>,
    scheduler: Arc<Scheduler>,
}

/// An executable, and what its nodes hold now.
struct Built {
    native: Option<Native>,
    tape: Arc<Tape>,
    /// By the data's number.
    addresses: Vec<Address>,
    /// The latest replays, of which each comes after the one before.
    recent: VecDeque<Ticket>,
    scheduler: Arc<Scheduler>,
}

struct Native {
    executable: Executable,
    driver: Arc<dyn Driver>,
    /// What captured closures may have pointed the graph at.
    _keep: (Vec<Buffer>, Arc<Tape>),
}

impl Drop for Native {
    fn drop(&mut self) {
        // SAFETY: it is dropped only after its last replay.
        unsafe { self.driver.destroy_graph(self.executable) };
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        let owned = (self.native.take(), Arc::clone(&self.tape));
        self.scheduler.retire(self.recent.back().copied().into_iter().collect(), owned, false);
    }
}

/// One replay of a segment, with the scalars and grids of `tape`.
pub(crate) struct Replay {
    segment: Arc<Segment>,
    tape: Arc<Tape>,
    /// Where a worker leaves an executable that it has built for this replay.
    fresh: Option<Arc<Mutex<Option<Built>>>>,
}

/// The making of an executable.
pub(super) struct Build(Replay, Vec<Address>);

impl Segment {
    pub fn new(scheduler: &Arc<Scheduler>, tape: &Tape, range: Range<usize>) -> Arc<Self> {
        let (target, uses) = (tape.0[range.start].target, tape.uses(range.clone()));
        let checked = range.clone().filter(|&at| tape.0[at].check().is_some()).collect();
        Arc::new(Self {
            range,
            target,
            uses,
            checked,
            built: Mutex::default(),
            scheduler: Arc::clone(scheduler),
        })
    }

    pub fn replay(self: &Arc<Self>, tape: &Arc<Tape>) -> Replay {
        Replay { segment: Arc::clone(self), tape: Arc::clone(tape), fresh: None }
    }

    fn no_addresses(&self) -> Vec<Address> {
        vec![0; self.uses.last().map_or(0, |used| used.view as usize + 1)]
    }

    /// Instantiates ahead of the first replay, which gives the data memory but no contents. Blocks.
    pub fn warm(&self, tape: &Arc<Tape>, views: &[Arc<ArrayView>]) -> Result<()> {
        let mut uses = reserve::direct(&self.scheduler, self.target, resolve(&self.uses, views))?;
        let built = reserve::with_addresses(&self.scheduler, self.target, &mut uses, true, |at| {
            self.build(tape, at)
        })?;
        *self.built.lock() = Some(built);
        Ok(())
    }

    /// Blocks.
    fn build(&self, tape: &Arc<Tape>, addresses: Vec<Address>) -> Result<Built> {
        let (executable, scratch) =
            lower::instantiate(&self.scheduler, self.target.engine, tape, self.range.clone(), &addresses)?;
        let driver = Arc::clone(&self.scheduler.engines[self.target.engine].driver);
        let native = Some(Native { executable, driver, _keep: (scratch, Arc::clone(tape)) });
        Ok(Built {
            native,
            tape: Arc::clone(tape),
            addresses,
            recent: VecDeque::new(),
            scheduler: Arc::clone(&self.scheduler),
        })
    }
}

impl Built {
    /// The positions of the items whose nodes are out of date.
    fn stale(&self, range: Range<usize>, tape: &Arc<Tape>, addresses: &[Address]) -> Vec<usize> {
        let (moved, edited) = (addresses != self.addresses, !Arc::ptr_eq(tape, &self.tape));
        if !moved && !edited {
            return Vec::new();
        }
        let has_moved = |used: &Use<u32>| addresses[used.view as usize] != self.addresses[used.view as usize];
        let differs = |&at: &usize| {
            (moved && tape.0[at].uses.iter().any(has_moved))
                || (edited && !tape.0[at].has_values_of(&self.tape.0[at]))
        };
        range.filter(differs).collect()
    }
}

pub(super) fn issue(
    attempt: &mut Attempt<'_>,
    replay: &mut Replay,
    reports: Option<&Reports>,
    uses: &mut Uses,
    turn: &mut ReadyList,
) -> Result<Ending, Step> {
    let (origin, scheduler, driver) = (attempt.origin, attempt.scheduler, &*attempt.engine.driver);
    let (segment, tape) = (Arc::clone(&replay.segment), Arc::clone(&replay.tape));
    let mut addresses = segment.no_addresses();
    attempt.needs.gather(origin, uses, Some(origin.target.site()), &mut addresses, turn)?;
    for (index, (token, _)) in segment.checked.iter().filter_map(|&at| tape.0[at].check()).enumerate() {
        addresses[token as usize] = reports.map_or(0, |reports| reports.address(index));
    }

    let mut slot = segment.built.lock();
    if let Some(fresh) = replay.fresh.take().and_then(|fresh| fresh.lock().take()) {
        *slot = Some(fresh);
    }
    let Some((executable, built)) =
        slot.as_mut().and_then(|built| Some((built.native.as_ref()?.executable, built)))
    else {
        return Err(replay.rebuild(addresses));
    };
    while built.recent.len() >= (NODES_IN_FLIGHT / segment.range.len()).clamp(4, 64) {
        match built.recent.front() {
            Some(&oldest) if !scheduler.timelines.reached(oldest) => {
                return Err(Obstacle::Ticket(oldest).into());
            }
            _ => drop(built.recent.pop_front()),
        }
    }

    let stale = built.stale(segment.range.clone(), &tape, &addresses);
    if stale.len() > QUICK_UPDATES && !turn.on_dispatcher {
        return Err(Obstacle::Dispatcher.into());
    }
    if lower::update(scheduler, executable, &tape, segment.range.start, &stale, &addresses).is_err() {
        // Building anew takes what an update does not, or else reports the error properly.
        *slot = None;
        return Err(replay.rebuild(addresses));
    }
    // The old tape can own a user's closures, which are not dropped under the lock.
    let old = std::mem::replace(&mut built.tape, tape);
    built.addresses = addresses;

    attempt.needs.waits.extend(built.recent.back().copied());
    let issued = attempt.begin(turn).and_then(|claim| {
        // SAFETY: each node is a launch that was checked when it was recorded, and holds the current
        // addresses. The stream waits for every conflicting use, and later ones will wait for the ticket.
        let launched = unsafe { driver.replay(claim.stream(), executable) };
        launched.map(move |()| claim.commit(Some(origin.label))).map_err(|error| attempt.failed(error))
    });
    built.recent.extend(issued.as_ref().ok());
    drop((slot, old));
    issued.map(Ending::Ran)
}

impl Replay {
    pub(super) fn reports(&self, scheduler: &Scheduler) -> Result<Option<Reports>, Step> {
        let items = self.segment.checked.iter().map(|&at| &self.tape.0[at]);
        let checks: Vec<_> = items.filter_map(|item| Some((item.check()?.1, Some(item.label)))).collect();
        (!checks.is_empty()).then(|| Reports::new(scheduler, checks)).transpose()
    }

    fn rebuild(&mut self, addresses: Vec<Address>) -> Step {
        let fresh = Some(Arc::clone(self.fresh.insert(Arc::default())));
        Obstacle::Build(Box::new(Build(Self { fresh, ..self.segment.replay(&self.tape) }, addresses))).into()
    }
}

impl Build {
    /// Builds on a worker thread, and then runs `node` again.
    pub fn start(self, node: Arc<HeldTask>) {
        let Self(Replay { segment, tape, fresh }, addresses) = self;
        Arc::clone(&segment.scheduler).workers.run(move || {
            let built =
                segment.build(&tape, addresses).map(|built| fresh.map(|fresh| fresh.lock().replace(built)));
            let mut turn = ReadyList::default();
            node.resume(built.err(), &mut turn);
            turn.finish();
        });
    }
}
