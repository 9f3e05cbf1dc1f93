//! Turning recorded tasks into a backend's graph nodes.

use std::ops::Range;

use super::job::Addresses;
use super::tape::{Item, Op, STATUS, Tape, VALUE};
use super::{Scheduler, StreamBody, StreamRun};
use crate::backend::graph::{Action, Executable, OwnedLaunch, Vertex};
use crate::backend::{Address, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::order::Dag;

/// Makes an executable of `range`, and returns it with the scratch memory that it uses. Blocks.
pub(super) fn instantiate(
    scheduler: &Scheduler,
    engine: usize,
    tape: &Tape,
    range: Range<usize>,
    addresses: &[Address],
) -> Result<(Executable, Vec<Buffer>)> {
    let items = &tape.0[range.clone()];
    load(scheduler, items)?;
    let vertex = |(item, after)| Ok(Vertex { after, action: action(scheduler, item, addresses)? });
    let vertices = items.iter().zip(edges(tape, range)).map(vertex).collect::<Result<Vec<_>>>()?;

    let (engine, mut scratch) = (&scheduler.engines[engine], Vec::new());
    let mut capture = |position: usize, stream, finish: &mut dyn FnMut() -> Result<()>| {
        let item = &items[position];
        let Op::Stream(body) = &item.op else { return finish() };
        let ran = run_closure(scheduler, item, body, stream, addresses, &mut scratch);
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
    Ok((executable.map_err(|error| engine.timeline.escalate(error))?, scratch))
}

/// Brings the nodes of the `stale` items up to date. The executable starts at item `first`.
pub(super) fn update(
    scheduler: &Scheduler,
    executable: Executable,
    tape: &Tape,
    first: usize,
    stale: &[usize],
    addresses: &[Address],
) -> Result<()> {
    stale.iter().try_for_each(|&at| {
        let item = &tape.0[at];
        // SAFETY: the item has the structure of the one that the node was made of, and the caller has
        // the executable to itself.
        unsafe {
            scheduler.engines[item.target.engine].driver.update(
                executable,
                at - first,
                &action(scheduler, item, addresses)?,
            )
        }
    })
}

/// Compiles and loads the items' kernels. Blocks.
pub(crate) fn load(scheduler: &Scheduler, items: &[Item]) -> Result<()> {
    items.iter().try_for_each(|item| match item.op {
        Op::Kernel { kernel, .. } if !item.target.on_host => {
            super::library::load_now(scheduler, item.target.engine, kernel)
                .map_err(|error| error.in_task(item.label, "cannot be recorded"))
        }
        _ => Ok(()),
    })
}

/// For each item of `range`, the ones that it comes after, counted from the start of the range.
pub(crate) fn edges(tape: &Tape, range: Range<usize>) -> Vec<Vec<usize>> {
    let (mut edges, mut bodies) = (vec![Vec::new(); range.len()], vec![range.clone()]);
    while let Some(body) = bodies.pop() {
        let mut dag = Dag::default();
        for at in tape.outermost(body) {
            let item = &tape.0[at];
            edges[at - range.start] = dag.add(at - range.start, tape.summary(at..at + 1 + item.inside()));
            if let Op::Control(control) = &item.op {
                bodies.extend(control.ranges(at));
            }
        }
    }
    edges
}

/// What the item does with its data at `addresses`. Its kernel has been loaded.
pub(super) fn action(scheduler: &Scheduler, item: &Item, addresses: &[Address]) -> Result<Action> {
    Ok(match &item.op {
        Op::Kernel { kernel, words, grid, .. } => {
            let refuse = |error: Error| error.in_task(item.label, "cannot be recorded");
            let Some(Ok(loaded)) = scheduler.engines[item.target.engine].library.get(*kernel) else {
                return Err(refuse(Error::new(
                    ErrorKind::NotReady,
                    "its kernel is not loaded; prepare it first",
                )));
            };
            let geometry = grid.geometry(loaded.max_threads, loaded.max_shared_memory).map_err(refuse)?;
            let mut words = words.clone();
            place(item, addresses, &mut words);
            Action::Launch(OwnedLaunch { code: loaded.code, geometry, words, offsets: &kernel.0.offsets })
        }
        &Op::Control(control) => {
            let mut slots = [0; 2];
            place(item, addresses, &mut slots);
            Action::Control { control, status: slots[STATUS as usize], value: slots[VALUE as usize] }
        }
        Op::Stream(_) => Action::Capture,
        Op::Host(_) | Op::Nothing => Action::Nothing,
    })
}

fn place(item: &Item, addresses: &[Address], slots: &mut [Address]) {
    for used in &item.uses {
        if let Some(slot) = slots.get_mut(used.slot as usize) {
            *slot = addresses[used.view as usize];
        }
    }
}

/// Calls a stream task's closure on a capturing stream.
pub(super) fn run_closure(
    scheduler: &Scheduler,
    item: &Item,
    body: &StreamBody,
    stream: Stream,
    addresses: &[Address],
    scratch: &mut Vec<Buffer>,
) -> Result<()> {
    let mut slots = Addresses::from_elem(0, item.uses.len());
    place(item, addresses, &mut slots);
    let mut run = StreamRun::new(scheduler, item.target, stream, &slots);
    let result = run.call(body);
    scratch.append(&mut run.take_scratch(false));
    result
}
