//! Splitting a tape into what a device replays and what the host drives.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::record::Nested;
use crate::device::{Backend, Feature};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::schedule::{
    self, Due, Footprint, Item, Job, Op, Origin, Recorder, Recording, Scheduler, Segment, Tape, Values,
    Views, Work,
};

/// What becomes of stream tasks on a GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Streams {
    Captured,
    /// All but collectives are.
    Local,
    /// Their closures are new at each replay, so they run as tasks.
    Driven,
}

/// The steps for all tapes of one structure.
pub(super) struct Program {
    pub steps: Vec<Step>,
    footprint: Footprint,
    /// It has collectives to capture, and has not been replayed yet.
    is_unconnected: AtomicBool,
    pub scheduler: Arc<Scheduler>,
}

pub(super) enum Step {
    Native(Arc<Segment>),
    /// The item at a position, submitted by itself.
    Task(usize),
    /// The control item at a position, with its bodies.
    Control(usize, [Vec<Step>; 2]),
}

/// All that one replay needs, which later changes to its graph leave alone.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub program: Arc<Program>,
    pub tape: Arc<Tape>,
    pub values: Values,
    pub views: Views,
}

impl Program {
    pub fn new(scheduler: &Arc<Scheduler>, tape: &Tape, streams: Streams) -> Arc<Self> {
        Self::of(scheduler, tape, split(scheduler, tape, tape.all(), streams, &tape.roaming()))
    }

    fn of(scheduler: &Arc<Scheduler>, tape: &Tape, steps: Vec<Step>) -> Arc<Self> {
        let is_unconnected =
            steps.iter().any(|step| matches!(step, Step::Native(it) if it.peers.is_some())).into();
        Arc::new(Self {
            steps,
            footprint: Footprint::of(tape, tape.all()),
            is_unconnected,
            scheduler: Arc::clone(scheduler),
        })
    }

    /// This program of `tape` for `other`, with the same executables, if they can be updated to it.
    pub fn for_tape(self: &Arc<Self>, tape: &Tape, other: &Tape) -> Option<Arc<Self>> {
        fn again(steps: &[Step], tapes: (&Tape, &Tape)) -> Option<Vec<Step>> {
            let step = |step: &Step| match step {
                Step::Native(segment) => Some(Step::Native(Arc::new(segment.for_tape(tapes.0, tapes.1)?))),
                &Step::Task(at) => Some(Step::Task(at)),
                Step::Control(at, [first, second]) => {
                    Some(Step::Control(*at, [again(first, tapes)?, again(second, tapes)?]))
                }
            };
            steps.iter().map(step).collect()
        }
        match tape.has_structure_of(other).then(|| tape.has_overlaps_of(other))? {
            true => Some(Arc::clone(self)),
            false => Some(Self::of(&self.scheduler, other, again(&self.steps, (tape, other))?)),
        }
    }
}

fn split(
    scheduler: &Arc<Scheduler>,
    tape: &Tape,
    range: Range<usize>,
    streams: Streams,
    roams: &dyn Fn(u32) -> bool,
) -> Vec<Step> {
    let is_native = |item: &Item| {
        let device = scheduler.device_at(item.target);
        match item.op {
            _ if item.target.on_host
                || item.uses.iter().any(|used| used.at.is_some() && roams(used.view)) =>
            {
                false
            }
            Op::Stream(_) if streams == Streams::Local && item.op.peers().is_some() => false,
            // On the CPU the closure is the work, and can fail.
            Op::Stream(_) => streams != Streams::Driven && device.backend == Backend::Cuda,
            Op::Control(_) => {
                scheduler.settings.device_control_flow && device.supports(Feature::ConditionalGraphs)
            }
            _ => item.fits_a_capture(),
        }
    };
    // A run has the collectives of at most one communicator.
    let (mut steps, mut run, mut source) = (Vec::new(), range.start..range.start, None);
    let close = |run: Range<usize>| {
        (!run.is_empty()).then(|| Step::Native(Arc::new(Segment::new(scheduler, tape, run))))
    };
    for at in tape.outermost(range) {
        let (item, end) = (&tape.items[at], at + 1 + tape.items[at].inside());
        // NCCL captures nodes that the body of a loop or branch cannot have.
        let fits = |inner: &Item| is_native(inner) && inner.target == item.target;
        if !fits(item)
            || !tape.items[at + 1..end].iter().all(|inner| fits(inner) && inner.op.peers().is_none())
        {
            steps.extend(close(std::mem::replace(&mut run, end..end)));
            // A body may not run in the first replay, so its collectives are never captured.
            let streams = if streams == Streams::Captured { Streams::Local } else { streams };
            steps.push(match &item.op {
                Op::Control(control) => Step::Control(
                    at,
                    control.ranges(at).map(|body| split(scheduler, tape, body, streams, roams)),
                ),
                _ => Step::Task(at),
            });
            source = None;
            continue;
        }
        let own = item.op.peers().map(|it| it.source());
        if tape.items[run.start].target == item.target
            && own.zip(source).is_none_or(|(own, other)| own == other)
        {
            (run.end, source) = (end, own.or(source));
        } else {
            steps.extend(close(std::mem::replace(&mut run, at..end)));
            source = own;
        }
    }
    steps.extend(close(run));
    steps
}

impl Snapshot {
    pub fn new(
        scheduler: &Arc<Scheduler>,
        Recording { tape, views, .. }: Recording,
        streams: Streams,
    ) -> Self {
        Self { program: Program::new(scheduler, &tape, streams), tape, values: Values::default(), views }
    }

    /// Loads and instantiates all that a replay needs. Blocks.
    pub fn warm(&self) -> Result<()> {
        schedule::load_kernels(&self.program.scheduler, &self.tape.items)?;
        let mut steps: Vec<_> = self.program.steps.iter().collect();
        while let Some(step) = steps.pop() {
            match step {
                // Collectives are captured once they have run, and in their turn among the others.
                Step::Native(segment) if segment.peers.is_some() => {}
                Step::Native(segment) => segment.replay(&self.tape, &self.values).warm(&self.views)?,
                Step::Control(_, bodies) => steps.extend(bodies.iter().flatten()),
                Step::Task(_) => {}
            }
        }
        Ok(())
    }

    /// The same tasks, with those of failed devices moved to the host, if that has been asked for and they can be.
    fn fallen_back(&self) -> Option<Self> {
        let scheduler =
            Some(&self.program.scheduler).filter(|it| it.settings.fallback && it.quarantine.any_fault())?;
        let fault = |item: &Item| {
            scheduler.engines[item.target.engine].timeline.health().err().filter(|_| !item.target.on_host)
        };
        let first = self.tape.items.iter().find_map(fault)?;
        let mut tape = Tape::clone(&self.tape);
        for item in tape.items.iter_mut().filter(|item| fault(item).is_some()) {
            if matches!(item.op, Op::Stream(_)) || item.kernel().is_some_and(|op| op.kernel.twin.is_none()) {
                return None;
            }
            item.target.on_host = true;
            item.uses.iter_mut().for_each(|used| used.at = None);
        }
        scheduler.note_fallback(&first);
        Some(Self {
            program: Program::new(scheduler, &tape, Streams::Driven),
            tape: Arc::new(tape),
            ..self.clone()
        })
    }

    #[track_caller]
    fn origin<'a>(&self, flow: &'a Flow, kind: &'static str) -> Result<Origin<'a>> {
        flow.origin(kind, || match Arc::ptr_eq(flow.scheduler(), &self.program.scheduler) {
            true => Ok(()),
            false => Err(Error::invalid("the graph belongs to another runtime; record it on this one")),
        })
    }

    /// Adds the tasks to the recording that `flow` is making, whose temporaries these become too.
    #[track_caller]
    pub fn record(
        &self,
        flow: &Flow,
        recorder: &Recorder,
        temporaries: impl Iterator<Item = u32>,
    ) -> Result<Task> {
        let (origin, Self { tape, values, views, .. }) = (self.origin(flow, "replay")?, self);
        let record = || {
            Nested::enter(tape.depth())?;
            flow.check_data(&self.program.footprint.resolve(views)?.borrowed())?;
            recorder.edit(|draft| {
                let numbers: Vec<_> = views.iter().map(|view| draft.number(view)).collect();
                draft.temporaries.extend(temporaries.map(|number| numbers[number as usize]));
                draft.items.extend(tape.items.iter().enumerate().map(|(at, item)| {
                    let uses = item.uses.iter().map(|used| used.of(numbers[used.view as usize])).collect();
                    Item { uses, op: values.op(tape, at), ..*item }
                }));
            })
        };
        record()
            .map(|()| flow.recorded(origin.label))
            .map_err(|error| error.in_task(origin.label, "was refused"))
    }

    /// `flow` is not recording.
    #[track_caller]
    pub fn submit(self, flow: &Flow, kind: &'static str) -> Result<Task> {
        let mut origin = self.origin(flow, kind)?;
        if let Some(on_host) = self.fallen_back() {
            return on_host.submit(flow, kind);
        }
        // NCCL connects to other ranks in the first operation of each kind, which a capture could not give up on.
        if self.program.is_unconnected.load(Relaxed) {
            let program = Program::new(&self.program.scheduler, &self.tape, Streams::Driven);
            let first = Self { program, ..self.clone() }.submit(flow, kind)?;
            self.program.is_unconnected.store(false, Relaxed);
            return Ok(first);
        }
        let uses = self
            .program
            .footprint
            .resolve(&self.views)
            .map_err(|error| error.in_task(origin.label, "was refused"))?;
        let due =
            (!self.tape.peers.is_empty()).then(|| Due::new(&self.tape.peers, origin.label)).transpose()?;
        let work = match &self.program.steps[..] {
            [] => Work::NOTHING,
            [Step::Native(segment)] => {
                let mut replay = segment.replay(&self.tape, &self.values);
                (origin.target, replay.due) = (segment.target, due.clone());
                Work::Replay(replay)
            }
            _ => {
                let (terms, due) = (origin.terms.for_parts(), due.clone());
                Work::Drive(Some(Box::new(move |turns| {
                    let run = super::drive::run(self, Arc::clone(turns), origin.priority, terms);
                    Box::pin(async move { run.await.inspect(|()| due.iter().for_each(|due| due.pay())) })
                })))
            }
        };
        let task = flow.submit_with(flow.credit(), &origin, &mut Job::new(uses.borrowed(), work))?;
        due.iter().for_each(|due| due.accept());
        Ok(task)
    }
}
