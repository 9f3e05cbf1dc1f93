//! A run of recorded tasks that one device replays as a native graph.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::footprint::Footprint;
use super::lower::{Filled, load_kernels};
use super::plan::Plan;
use super::tape::Tape;
use super::values::Values;
use crate::backend::graph::Executable;
use crate::backend::{Address, Driver};
use crate::code::MAX_THREADS;
use crate::error::Result;
use crate::memory::Buffer;
use crate::order::{Follows, Ticket};
use crate::reactor::{Branches, Class, Cost};
use crate::schedule::array::{ArrayView, Handle, Use};
use crate::schedule::engine::{Scheduler, Target};
use crate::schedule::residency::{self, Holds, Obstacle, Stop};
use crate::schedule::work::{Attempt, Awaited, Discard, Due, Ending, Op, Peers, Reports, work_before};
use crate::threads::{Mutex, rank};

/// An executor thread updates at most this many nodes, and leaves more to the dispatcher.
const QUICK_UPDATES: usize = 48;

type Slot = Mutex<Option<Built>, { rank::EXECUTABLE }>;

impl Discard for Slot {
    fn discard(&self) {
        let _built = self.lock().take();
    }
}

pub(crate) struct Segment {
    pub range: Range<usize>,
    pub target: Target,
    pub footprint: Footprint,
    /// The positions of the checked kernels.
    checked: Vec<usize>,
    /// Those of its largest grid, unless a stream task hides some.
    threads: Option<u64>,
    /// The one communicator of its collectives.
    pub peers: Option<Arc<dyn Peers>>,
    plan: OnceLock<Plan>,
    /// Segments with the same plan can share it.
    built: Arc<Slot>,
    scheduler: Arc<Scheduler>,
}

/// An executable, and what its nodes hold now.
struct Built {
    native: Option<Native>,
    tape: Arc<Tape>,
    values: Values,
    addresses: Vec<Address>,
    /// For each of those, the nodes that hold it.
    holders: Vec<Vec<usize>>,
    /// The latest replays, of which each comes after the one before.
    recent: VecDeque<Ticket>,
    scheduler: Arc<Scheduler>,
}

struct Native {
    executable: Executable,
    driver: Arc<dyn Driver>,
    _branches: Branches,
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

/// One replay of a segment, with the scalars and grids of `tape` and `values`.
#[derive(Clone)]
pub(crate) struct Replay {
    segment: Arc<Segment>,
    tape: Arc<Tape>,
    values: Values,
    /// Where a worker leaves an executable that it has built for this replay.
    fresh: Option<Arc<Mutex<Option<Built>>>>,
    pub due: Option<Arc<Due>>,
}

impl Segment {
    pub fn new(scheduler: &Arc<Scheduler>, tape: &Tape, range: Range<usize>) -> Self {
        let (target, footprint) = (tape.items[range.start].target, Footprint::of(tape, range.clone()));
        let checked = range
            .clone()
            .filter(|&at| tape.items[at].kernel().is_some_and(|op| op.check.is_some()))
            .collect();
        let threads = tape.items[range.clone()].iter().try_fold(0, |most, item| match &item.op {
            Op::Kernel(op) => {
                Some(Cost::threads_of(&op.grid.geometry(MAX_THREADS, u32::MAX).ok()?).max(most))
            }
            Op::Stream(_) => None,
            _ => Some(most),
        });
        let (plan, built, scheduler) = (OnceLock::new(), Arc::<Slot>::default(), Arc::clone(scheduler));
        let peers = tape.items[range.clone()].iter().find_map(|item| item.op.peers()).cloned();
        peers.iter().for_each(|peers| peers.captured_in(Arc::<Slot>::downgrade(&built)));
        Self { range, target, footprint, checked, threads, peers, plan, built, scheduler }
    }

    /// This segment of `tape` for `other`, which has its structure but whose data overlaps in another way. They
    /// share an executable, so there is none unless that leaves the edges as they are.
    pub fn for_tape(&self, tape: &Tape, other: &Tape) -> Option<Self> {
        let new =
            Self { built: Arc::clone(&self.built), ..Self::new(&self.scheduler, other, self.range.clone()) };
        (new.plan(other) == self.plan(tape)).then_some(new)
    }

    fn plan(&self, tape: &Tape) -> &Plan {
        self.plan.get_or_init(|| Plan::of(tape, self.range.clone()))
    }

    pub fn replay(self: &Arc<Self>, tape: &Arc<Tape>, values: &Values) -> Replay {
        Replay {
            segment: Arc::clone(self),
            tape: Arc::clone(tape),
            values: values.clone(),
            fresh: None,
            due: None,
        }
    }

    fn slots(&self) -> usize {
        self.footprint.uses.len() + self.checked.len()
    }
}

impl Replay {
    /// Instantiates ahead of the first replay, which gives the data memory but no contents. Blocks.
    pub fn warm(&self, views: &[Arc<ArrayView>]) -> Result<()> {
        let segment @ &Segment { ref scheduler, target, .. } = &*self.segment;
        let mut holds = residency::bind(scheduler, target, segment.footprint.resolve(views)?)?;
        let built =
            self.build(residency::with_addresses(scheduler, target, &mut holds, segment.slots(), true)?)?;
        *segment.built.lock() = Some(built);
        Ok(())
    }

    fn filled<'a>(&'a self, addresses: &'a [Address]) -> Filled<'a> {
        let (Segment { scheduler, footprint, checked, .. }, Self { tape, values, .. }) =
            (&*self.segment, self);
        Filled { scheduler, tape, values, footprint, checked, addresses }
    }

    /// Blocks.
    fn build(&self, addresses: Vec<Address>) -> Result<Built> {
        let (Self { segment, tape, values, .. }, plan) = (self, self.segment.plan(&self.tape));
        let (scheduler, engine) = (Arc::clone(&segment.scheduler), segment.target.engine);
        load_kernels(&scheduler, &tape.items[segment.range.clone()])?;
        let (executable, scratch, _branches) = self.filled(&addresses).instantiate(engine, plan)?;
        let mut holders = vec![Vec::new(); addresses.len()];
        for (position, at) in
            plan.0.iter().enumerate().filter_map(|(position, node)| Some((position, node.item?)))
        {
            let report =
                segment.checked.binary_search(&at).ok().map(|index| segment.footprint.uses.len() + index);
            let slots = tape.items[at].uses.iter().map(|used| segment.footprint.slot(used.view));
            slots.chain(report).for_each(|slot| holders[slot].push(position));
        }
        let driver = Arc::clone(&scheduler.engines[engine].driver);
        let native = Some(Native { executable, driver, _branches, _keep: (scratch, Arc::clone(tape)) });
        let (tape, values, recent) = (Arc::clone(tape), values.clone(), VecDeque::new());
        Ok(Built { native, tape, values, addresses, holders, recent, scheduler })
    }

    /// The positions of the nodes that are out of date.
    fn stale(&self, built: &Built, addresses: &[Address]) -> Vec<usize> {
        let (Self { tape, values, .. }, mut stale) = (self, Vec::new());
        for (slot, _) in
            addresses.iter().zip(&built.addresses).enumerate().filter(|(_, (new, old))| new != old)
        {
            stale.extend_from_slice(&built.holders[slot]);
        }
        let (other_tape, set) = (!Arc::ptr_eq(tape, &built.tape), !values.is(&built.values));
        if other_tape || set {
            let differs = |at: usize| {
                let item = &tape.items[at];
                (other_tape && !item.has_values_of(&built.tape.items[at]))
                    || (set && item.kernel().is_some_and(|op| values.differ(&built.values, tape, op)))
            };
            let nodes = self.segment.plan(tape).0.iter().enumerate();
            stale.extend(
                nodes.filter(|(_, node)| node.item.is_some_and(differs)).map(|(position, _)| position),
            );
        }
        stale.sort_unstable();
        stale.dedup();
        stale
    }

    /// The memory for the reports of its checked kernels, if it has any.
    pub(in crate::schedule) fn reports(&self, scheduler: &Arc<Scheduler>) -> Result<Option<Reports>, Stop> {
        let items = self.segment.checked.iter().map(|&at| &self.tape.items[at]);
        let checks: Vec<_> =
            items.filter_map(|item| Some((item.kernel()?.check?, Some(item.label)))).collect();
        (!checks.is_empty()).then(|| Reports::new(scheduler, checks)).transpose()
    }

    pub(in crate::schedule) fn issue<C: Handle>(
        &mut self,
        attempt: &mut Attempt<'_, '_>,
        reports: Option<&Reports>,
        uses: &mut [Use<C>],
    ) -> Result<(Ending, Option<Awaited>), Stop> {
        let (segment, driver) = (Arc::clone(&self.segment), &*attempt.engine.driver);
        let (peers, mut addresses) = (segment.peers.as_deref(), vec![0; segment.slots()]);
        attempt.data.needs.follows = peers.map_or(Follows::Any, |it| Follows::Source(it.source()));
        attempt.gather(uses, &mut addresses)?;
        for (index, address) in addresses[segment.footprint.uses.len()..].iter_mut().enumerate() {
            *address = reports.map_or(0, |reports| reports.address(index));
        }

        attempt
            .engine
            .timeline
            .family
            .check_open()
            .map_err(|full| Obstacle::Lane(Arc::clone(attempt.engine), full))?;
        let fresh = self.fresh.take().and_then(|fresh| fresh.lock().take());
        let mut slot = segment.built.lock();
        // Under the lock, so that a communicator which ends now finds the executable.
        let _held =
            peers.map(Peers::hold).transpose().map_err(|error| Stop::failed(attempt.origin.label, error))?;
        if fresh.is_some() {
            *slot = fresh;
        }
        let Some((executable, built)) =
            slot.as_mut().and_then(|built| Some((built.native.as_ref()?.executable, built)))
        else {
            drop(slot);
            return Err(self.rebuild(addresses, uses));
        };
        while built.recent.len() >= attempt.engine.timeline.depth.replays(segment.range.len()) {
            match built.recent.front() {
                Some(&oldest) if !attempt.scheduler.timelines.reached(oldest) => {
                    return Err(Obstacle::Ticket(oldest).into());
                }
                _ => drop(built.recent.pop_front()),
            }
        }

        let (stale, filled, plan) =
            (self.stale(built, &addresses), self.filled(&addresses), segment.plan(&self.tape));
        if stale.len() > QUICK_UPDATES && !attempt.ready.on_dispatcher {
            return Err(Obstacle::Dispatcher.into());
        }
        // SAFETY: the item has the structure of the one that the node was made of, and the lock keeps others away.
        let update = |&position: &usize| unsafe {
            driver.update(executable, position, &filled.action(&plan.0[position])?)
        };
        if stale.iter().try_for_each(update).is_err() {
            // Building anew takes what an update does not, or else reports the error properly.
            *slot = None;
            drop(slot);
            return Err(self.rebuild(addresses, uses));
        }
        // The old tape can own a user's closures, which are not dropped under the lock.
        let old = std::mem::replace(&mut built.tape, Arc::clone(&self.tape));
        (built.addresses, built.values) = (addresses, self.values.clone());

        attempt.data.needs.waits.extend(built.recent.back().copied());
        let label = attempt.origin.label;
        let learnt = || attempt.cost_of(Arc::as_ptr(&segment.built).addr()).with_threads(segment.threads);
        let lane = attempt
            .begin(Class::Compute(attempt.origin.priority), peers.map_or_else(learnt, |_| Cost::COLLECTIVE));
        let issued = lane.and_then(|lane| {
            let (attempt, watch) = (&*attempt, attempt.time(&lane));
            let launched =
                peers.map(|it| it.begin(label, work_before(attempt, &lane))).transpose().and_then(|own| {
                    // SAFETY: each node is a launch that was checked when it was recorded, and holds the current
                    // addresses. The stream waits for every conflicting use, and later ones will wait for the ticket.
                    unsafe { driver.replay(lane.stream(), executable) }.map(|()| own)
                });
            launched
                .map(move |own| (attempt.commit(lane, watch, Some(label)), own))
                .map_err(|error| attempt.failed(error))
        });
        built.recent.extend(issued.as_ref().ok().map(|&(ticket, _)| ticket));
        drop((slot, old));
        let (ticket, own) = issued?;
        peers.iter().for_each(|peers| peers.issued(ticket));
        self.due.iter().for_each(|due| due.pay());
        Ok((Ending::Ran(ticket), own.map(|confirmation| Awaited { confirmation, is_own: true })))
    }

    fn rebuild<C: Handle>(&mut self, addresses: Vec<Address>, uses: &[Use<C>]) -> Stop {
        let (fresh, holds) = (Arc::<Mutex<_>>::default(), Holds::again(uses));
        let replay = Self { due: None, ..self.clone() };
        self.fresh = Some(Arc::clone(&fresh));
        let build = move |_: &Scheduler| {
            let _holds = holds;
            replay.build(addresses).map(|built| *fresh.lock() = Some(built))
        };
        Obstacle::worker(&self.segment.scheduler, build).into()
    }
}
