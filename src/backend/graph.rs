//! Graphs, as both backends are given them.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::{Address, Code, Geometry, Launch};

/// An instantiated graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Executable(pub usize);

/// A graph is a list of these. The bodies of a control node follow it directly.
#[derive(Clone, Debug)]
pub(crate) struct Vertex {
    /// The positions of earlier nodes of the same body, in order.
    pub after: Vec<usize>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Launch(OwnedLaunch),
    /// Whatever the caller puts on a capturing stream.
    Capture,
    Nothing,
    /// With the addresses of a loop's status and of the tested value, or zeros.
    Control {
        control: Control,
        status: Address,
        value: Address,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct OwnedLaunch {
    pub code: Code,
    pub geometry: Geometry,
    pub words: SmallVec<[u64; 12]>,
    pub offsets: Arc<[u16]>,
}

impl OwnedLaunch {
    pub fn borrow(&self) -> Launch<'_> {
        Launch { code: &self.code, geometry: self.geometry, words: &self.words, offsets: &self.offsets }
    }
}

/// A loop over its first body, or a branch between its two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Control {
    /// Without one, a loop runs to its cap.
    pub test: Option<Test>,
    /// The most turns of a loop. A branch has none.
    pub cap: Option<u64>,
    /// How many nodes each body has, nested ones included.
    pub bodies: [usize; 2],
}

impl Control {
    /// The test that is made after so many turns, if any. `control.cu` has the same rule.
    pub fn test_after(&self, turns: u64) -> Option<Test> {
        self.test.filter(|test| turns.is_multiple_of(test.stride.into()) || self.cap == Some(turns))
    }

    /// The positions of the bodies, when the node is at `position`.
    pub fn ranges(&self, position: usize) -> [std::ops::Range<usize>; 2] {
        let middle = position + 1 + self.bodies[0];
        [position + 1..middle, middle..middle + self.bodies[1]]
    }
}

/// A comparison of one number with a bound. `test.cuh` reads the same fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Test {
    /// The bits of an `i64`, a `u64` or an `f64`, by `class`.
    pub(crate) bound: u64,
    pub(crate) class: u8,
    pub(crate) bytes: u8,
    /// A bit for each order of the number and the bound in which it holds. NaN is in none.
    pub(crate) orders: u16,
    /// A loop makes it only before every so many turns, and at its cap. Never zero.
    pub(crate) stride: u32,
}

impl Test {
    pub(crate) const SIGNED: u8 = 0;
    pub(crate) const UNSIGNED: u8 = 1;
    pub(crate) const FLOAT: u8 = 2;

    pub(crate) const BELOW: u16 = 1;
    pub(crate) const EQUAL: u16 = 2;
    pub(crate) const ABOVE: u16 = 4;

    /// # Safety
    /// `value` is the host address of such a number.
    pub(crate) unsafe fn holds(&self, value: Address) -> bool {
        let (mut raw, bytes) = ([0; 8], usize::from(self.bytes));
        // SAFETY: by the caller's promise, and no number has more than eight bytes.
        raw[..bytes].copy_from_slice(unsafe { std::slice::from_raw_parts(value as *const u8, bytes) });
        let (bits, unused) = (u64::from_le_bytes(raw), 64 - 8 * bytes);
        let order = match (self.class, bytes) {
            (Self::SIGNED, _) => Some(((bits << unused) as i64 >> unused).cmp(&(self.bound as i64))),
            (Self::UNSIGNED, _) => Some(bits.cmp(&self.bound)),
            (_, 4) => f64::from(f32::from_bits(bits as u32)).partial_cmp(&f64::from_bits(self.bound)),
            _ => f64::from_bits(bits).partial_cmp(&f64::from_bits(self.bound)),
        };
        order.is_some_and(|order| self.orders >> (order as i8 + 1) & 1 != 0)
    }
}

/// The positions in `range` that are not inside a body, given how many nodes each one contains.
pub(crate) fn outermost(
    range: std::ops::Range<usize>,
    inside: impl Fn(usize) -> usize,
) -> impl Iterator<Item = usize> {
    let within = move |position: usize| (position < range.end).then_some(position);
    std::iter::successors(within(range.start), move |&position| within(position + 1 + inside(position)))
}

impl Vertex {
    pub fn inside(&self) -> usize {
        match &self.action {
            Action::Control { control, .. } => control.bodies.iter().sum(),
            _ => 0,
        }
    }
}
