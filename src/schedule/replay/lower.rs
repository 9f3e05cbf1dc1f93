//! Turning recorded tasks into a backend's graph nodes.

use super::footprint::Footprint;
use super::plan::{Node, Plan};
use super::tape::{Item, STATUS, Tape, VALUE};
use super::values::Values;
use crate::backend::graph::{Action, Control, Executable, OwnedLaunch, Vertex};
use crate::backend::{Address, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::reactor::Branches;
use crate::schedule::engine::Scheduler;
use crate::schedule::residency::Addresses;
use crate::schedule::work::{Op, StreamRun};

/// Compiles and loads the items' kernels. Blocks.
pub(crate) fn load_kernels(scheduler: &Scheduler, items: &[Item]) -> Result<()> {
    items.iter().filter(|item| !item.target.on_host).try_for_each(|item| {
        let loaded = item.kernel().map_or(Ok(()), |op| scheduler.load_kernel(item.target.engine, &op.kernel));
        loaded.map_err(|error| error.in_task(item.label, "cannot be recorded"))
    })
}

/// Some recorded tasks with all that one replay fills in.
pub(super) struct Filled<'a> {
    pub scheduler: &'a Scheduler,
    pub tape: &'a Tape,
    pub values: &'a Values,
    pub footprint: &'a Footprint,
    /// The positions of the checked kernels.
    pub checked: &'a [usize],
    /// For each slot of the footprint, and then for the report of each checked kernel.
    pub addresses: &'a [Address],
}

impl Filled<'_> {
    /// Makes an executable, and returns it with what it uses. The kernels are loaded. Blocks.
    pub fn instantiate(&self, engine: usize, plan: &Plan) -> Result<(Executable, Vec<Buffer>, Branches)> {
        let vertex =
            |(position, node)| Ok(Vertex { after: plan.after(position), action: self.action(node)? });
        let vertices = plan.0.iter().enumerate().map(vertex).collect::<Result<Vec<_>>>()?;
        let (engine, mut scratch) = (&self.scheduler.engines[engine], Vec::new());
        if vertices.iter().any(|vertex| matches!(vertex.action, Action::Control { .. })) {
            engine.load_control()?;
        }
        let branches =
            engine.timeline.branches_for(&vertices).map_err(|error| engine.timeline.escalate(error))?;
        let mut capture = |position: usize, stream, finish: &mut dyn FnMut() -> Result<()>| {
            let Some(item) = plan.0[position].item.map(|at| &self.tape.items[at]) else { return finish() };
            let ran = self.call_closure(item, stream, &mut scratch);
            let broken = |error: Error| {
                error.reclassify(
                    ErrorKind::Unsupported,
                    "its work cannot be captured, or another thread keeps synchronising the context; submit it \
                     outside the graph",
                )
            };
            ran.and(finish().map_err(broken)).map_err(|error| error.in_task(item.label, "cannot be recorded"))
        };
        // SAFETY: each launch was checked when it was recorded, and nothing runs yet.
        let executable = unsafe { engine.driver.instantiate(&vertices, &mut capture) };
        Ok((executable.map_err(|error| engine.timeline.escalate(error))?, scratch, branches))
    }

    /// What the node does.
    pub fn action(&self, node: &Node) -> Result<Action> {
        let Some((at, item)) = node.item.map(|at| (at, &self.tape.items[at])) else {
            return Ok(Action::Nothing);
        };
        Ok(match &item.op {
            Op::Kernel(op) => {
                let refuse = |error: Error| error.in_task(item.label, "cannot be recorded");
                let engine = &self.scheduler.engines[item.target.engine];
                let Some(Ok(loaded)) = engine.library.get(&op.kernel) else {
                    return Err(refuse(Error::new(
                        ErrorKind::NotReady,
                        "its kernel is not loaded; prepare it first",
                    )));
                };
                let geometry = loaded.geometry(&op.grid, &*engine.driver).map_err(refuse)?;
                let mut words = self.values.words(self.tape, op);
                self.place(item, &mut words);
                if let Ok(index) = self.checked.binary_search(&at) {
                    words[0] = self.addresses[self.footprint.uses.len() + index];
                }
                let (code, offsets) = (loaded.code.clone(), op.kernel.offsets.clone());
                Action::Launch(OwnedLaunch { code, geometry, words, offsets })
            }
            &Op::Control(control) => {
                let (mut slots, control) = ([0; 2], Control { bodies: node.bodies, ..control });
                self.place(item, &mut slots);
                Action::Control { control, status: slots[STATUS as usize], value: slots[VALUE as usize] }
            }
            Op::Stream(_) => Action::Capture,
            Op::Host(_) | Op::Nothing => Action::Nothing,
        })
    }

    /// Calls a stream task's closure on a capturing stream.
    pub fn call_closure(&self, item: &Item, stream: Stream, scratch: &mut Vec<Buffer>) -> Result<()> {
        let Op::Stream(op) = &item.op else { return Ok(()) };
        let mut slots = Addresses::from_elem(0, item.uses.len());
        self.place(item, &mut slots);
        let mut run = StreamRun::new(self.scheduler, item.target, stream, &slots);
        let result = run.call(&op.body);
        scratch.append(&mut run.take_scratch(false));
        result
    }

    fn place(&self, item: &Item, slots: &mut [Address]) {
        for used in &item.uses {
            if let Some(slot) = slots.get_mut(used.slot as usize) {
                *slot = self.addresses[self.footprint.slot(used.view)];
            }
        }
    }
}
