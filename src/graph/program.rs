//! Splitting a tape into what a device replays and what the host drives.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::{Recorder, drive};
use crate::device::{Backend, Feature};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::schedule::tape::{Item, Op, Tape, Views, resolve};
use crate::schedule::{self, Job, Origin, Scheduler, Segment, Use, Work};

/// What becomes of stream tasks on a GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Streams {
    Captured,
    /// Their closures are new at each replay, so they run as tasks.
    Driven,
}

/// The plan for all tapes of one structure.
pub(super) struct Program {
    pub steps: Vec<Step>,
    uses: Vec<Use<u32>>,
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
    pub views: Views,
}

impl Program {
    pub fn new(scheduler: &Arc<Scheduler>, tape: &Tape, streams: Streams) -> Arc<Self> {
        let whole = 0..tape.0.len();
        Arc::new(Self {
            steps: split(scheduler, tape, whole.clone(), streams, &tape.roaming()),
            uses: tape.uses(whole),
            scheduler: Arc::clone(scheduler),
        })
    }
}

fn split(
    scheduler: &Arc<Scheduler>,
    tape: &Tape,
    range: Range<usize>,
    streams: Streams,
    roaming: &HashSet<u32>,
) -> Vec<Step> {
    let is_native = |item: &Item| {
        let device = scheduler.device_at(item.target);
        match item.op {
            _ if item.target.on_host
                || item.uses.iter().any(|used| used.at.is_some() && roaming.contains(&used.view)) =>
            {
                false
            }
            // On the CPU the closure is the work, and can fail.
            Op::Stream(_) => streams == Streams::Captured && device.backend == Backend::Cuda,
            Op::Control(_) => {
                scheduler.settings.device_control_flow && device.supports(Feature::ConditionalGraphs)
            }
            _ => item.fits_a_capture(),
        }
    };
    let (mut steps, mut run) = (Vec::new(), range.start..range.start);
    let close =
        |run: Range<usize>| (!run.is_empty()).then(|| Step::Native(Segment::new(scheduler, tape, run)));
    for at in tape.outermost(range) {
        let (item, end) = (&tape.0[at], at + 1 + tape.0[at].inside());
        if !tape.0[at..end].iter().all(|inner| is_native(inner) && inner.target == item.target) {
            steps.extend(close(std::mem::replace(&mut run, end..end)));
            steps.push(match &item.op {
                Op::Control(control) => Step::Control(
                    at,
                    control.ranges(at).map(|body| split(scheduler, tape, body, streams, roaming)),
                ),
                _ => Step::Task(at),
            });
        } else if tape.0[run.start].target == item.target {
            run.end = end;
        } else {
            steps.extend(close(std::mem::replace(&mut run, at..end)));
        }
    }
    steps.extend(close(run));
    steps
}

impl Snapshot {
    /// Loads and instantiates all that a replay needs. Blocks.
    pub fn warm(&self) -> Result<()> {
        schedule::load_kernels(&self.program.scheduler, &self.tape.0)?;
        let mut steps: Vec<_> = self.program.steps.iter().collect();
        while let Some(step) = steps.pop() {
            match step {
                Step::Native(segment) => segment.warm(&self.tape, &self.views)?,
                Step::Control(_, bodies) => steps.extend(bodies.iter().flatten()),
                Step::Task(_) => {}
            }
        }
        Ok(())
    }

    /// The same tasks, with those of failed devices moved to the host, if that has been asked for and they can be.
    fn fallen_back(&self) -> Option<Self> {
        let scheduler = Some(&self.program.scheduler)
            .filter(|scheduler| scheduler.settings.fallback && scheduler.faults.any())?;
        let fault = |item: &Item| {
            scheduler.engines[item.target.engine].timeline.health().err().filter(|_| !item.target.on_host)
        };
        let first = self.tape.0.iter().find_map(fault)?;
        let mut tape = Tape::clone(&self.tape);
        for item in tape.0.iter_mut().filter(|item| fault(item).is_some()) {
            match &item.op {
                Op::Kernel { kernel, .. } => _ = kernel.0.twin?,
                Op::Stream(_) => return None,
                _ => {}
            }
            item.target.on_host = true;
            item.uses.iter_mut().for_each(|used| used.at = None);
        }
        scheduler.note_fallback(&first);
        Some(Self {
            program: Program::new(scheduler, &tape, Streams::Driven),
            tape: Arc::new(tape),
            views: Arc::clone(&self.views),
        })
    }

    #[track_caller]
    fn origin<'a>(&self, flow: &'a Flow, kind: &'static str) -> Result<Origin<'a>> {
        flow.origin(kind, |_| match Arc::ptr_eq(flow.scheduler(), &self.program.scheduler) {
            true => Ok(()),
            false => Err(Error::invalid("the graph belongs to another runtime; record it on this one")),
        })
    }

    /// Adds the tasks to the recording that `flow` is making.
    #[track_caller]
    pub fn record(&self, flow: &Flow, recorder: &Recorder, temporaries: &[u32]) -> Result<Task> {
        let origin = self.origin(flow, "replay")?;
        recorder
            .append(origin, &self.tape, &self.views, temporaries)
            .map_err(|error| error.in_task(origin.label, "was refused"))?;
        Ok(flow.recorded(origin.label))
    }

    /// `flow` is not recording.
    #[track_caller]
    pub fn submit(self, flow: &Flow, kind: &'static str) -> Result<Task> {
        let origin = self.origin(flow, kind)?;
        if let Some(on_host) = self.fallen_back() {
            return on_host.submit(flow, kind);
        }
        let uses = resolve(&self.program.uses, &self.views);
        match &self.program.steps[..] {
            [] => flow.submit(origin, Job::new(uses, Work::Nothing)),
            [Step::Native(segment)] => {
                let work = Work::Replay(segment.replay(&self.tape));
                flow.submit_at(Origin { target: segment.target, ..origin }, Job::new(uses, work))
            }
            _ => {
                let priority = origin.priority;
                flow.spawn_holder(origin, Job::new(uses, Work::Hold), move |lease| {
                    drive::run(self, Arc::clone(lease), priority)
                })
            }
        }
    }
}
