//! Running a graph on a stream's thread.

use std::ops::Range;
use std::sync::Arc;

use super::stream::launch_twin;
use crate::backend::graph::{Action, Vertex, outermost};
use crate::backend::{Code, HostCode};
use crate::error::Result;

/// Runs the nodes of one body. With `random`, in any order that their edges allow.
pub(super) fn run(graph: &[Vertex], body: Range<usize>, random: &mut Option<fastrand::Rng>) -> Result<()> {
    let mut order: Vec<_> = outermost(body.clone(), |at| graph[at].inside()).collect();
    if let Some(random) = random {
        // Each node starts a random time after its last predecessor.
        let mut starts = vec![0; body.len()];
        for &at in &order {
            let ready = graph[at].after.iter().map(|earlier| starts[earlier - body.start]).max();
            starts[at - body.start] = ready.unwrap_or(0) + (1u64 << random.u8(..12));
        }
        order.sort_by_key(|at| starts[at - body.start]);
    }
    order.into_iter().try_for_each(|at| run_one(graph, at, random))
}

fn run_one(graph: &[Vertex], at: usize, random: &mut Option<fastrand::Rng>) -> Result<()> {
    let (control, status, value) = match &graph[at].action {
        Action::Launch(launch) => {
            return twin(&launch.code).and_then(|twin| launch_twin(&**twin, &launch.words));
        }
        Action::Capture => return super::no_device_code(),
        Action::Nothing => return Ok(()),
        &Action::Control { control, status, value } => (control, status, value),
    };
    let [first, second] = control.ranges(at);
    // SAFETY: the replay promised that the value is there, and the CPU's device memory is the host's.
    let holds = |turns| control.test_after(turns).is_none_or(|test| unsafe { test.holds(value) });
    let Some(cap) = control.cap else { return run(graph, if holds(0) { first } else { second }, random) };
    let mut turns = 0;
    while holds(turns) && turns < cap {
        run(graph, first.clone(), random)?;
        turns += 1;
    }
    // SAFETY: as for the value, and the status is this node's to write.
    unsafe { (status as *mut [u64; 2]).write([turns, holds(turns).into()]) };
    Ok(())
}

pub(super) fn twin(code: &Code) -> Result<&Arc<dyn HostCode>> {
    let Code::Twin(twin) = code else { return super::no_device_code() };
    Ok(twin)
}
