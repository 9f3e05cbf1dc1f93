//! The launches of `control.cu`, and how far a loop is unrolled.

use crate::backend::graph::{Action, Control, OwnedLaunch, Vertex};
use crate::backend::{Address, Code, Geometry};

pub(super) const CONTROL_PTX: &str = concat!(include_str!("../../ptx/control.ptx"), "\0");

/// An unrolled body has at most this many turns, and this many nodes.
const TURNS: u64 = 8;
const NODES: usize = 128;
/// A loop is unrolled so that its body can still run this often, as each copy takes time to instantiate.
const PASSES: u64 = 4;

/// What one run of the kernel decides.
#[derive(Clone, Copy, Default)]
pub(super) struct Decision {
    /// The conditional handle that it sets, and one that it sets to the opposite.
    pub handle: u64,
    pub opposite: Option<u64>,
    /// The turns since the loop's last decision, unless this is its first.
    pub ran: Option<u64>,
    /// The turns of the body that it decides on.
    pub next: u64,
}

impl Decision {
    pub fn launch(self, decide: usize, control: Control, [status, value]: [Address; 2]) -> OwnedLaunch {
        let test: [u64; 2] = control.test.map_or([0; 2], bytemuck::cast);
        let words = [
            [self.handle, self.opposite.unwrap_or(0), self.opposite.is_some().into()],
            [status, value, control.cap.unwrap_or(0)],
            [self.ran.is_some().into(), self.ran.unwrap_or(0), self.next],
        ];
        OwnedLaunch {
            code: Code::Device(decide),
            geometry: Geometry::ONE_THREAD,
            words: words.into_iter().flatten().chain(test).collect(),
            offsets: (0..10).collect(),
        }
    }
}

/// How many turns of a loop go between two decisions, each of which costs as much as a few small kernels.
///
/// A captured closure is called once, and a nested loop has its own state, so only kernels are copied.
pub(super) fn unrolled_turns(control: Control, body: &[Vertex]) -> u64 {
    let is_plain = body.iter().all(|it| matches!(it.action, Action::Launch(_) | Action::Nothing));
    let room = NODES.checked_div(body.len()).filter(|_| is_plain).unwrap_or(0);
    let most = TURNS.min(room as u64).min(control.cap.unwrap_or(0) / PASSES);
    let skips_no_test =
        |&turns: &u64| control.test.is_none_or(|it| u64::from(it.stride).is_multiple_of(turns));
    (1..=most).rev().find(skips_no_test).unwrap_or(1)
}
