//! Tests of data, for loops and branches.

use std::fmt;
use std::ops::{BitAnd, BitOr, Not};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::backend::graph::Test;
use crate::data::{Data, Element};
use crate::error::{Error, Result};
use crate::flow::Flow;
use crate::order::Mode;
use crate::schedule::{ArrayView, Use};
use crate::{Grid, Module};

/// As in condition.cu.
const MAX_TESTS: usize = 32;

/// What a [`Condition`] can test: an integer of up to 64 bits, an `f32` or an `f64`.
pub trait Number: Element + Widen {}

/// Its items are in scope wherever `Number` is a bound, so they have names that nobody else uses.
pub trait Widen {
    const __CUTASK_CLASS: u8;
    fn __cutask_bits(self) -> u64;
}

macro_rules! numbers {
    ($class:ident, $value:ident => $bits:expr; $($number:ty)*) => {$(
        impl Number for $number {}

        impl Widen for $number {
            const __CUTASK_CLASS: u8 = Test::$class;

            fn __cutask_bits(self) -> u64 {
                let $value = self;
                $bits
            }
        }
    )*};
}

numbers!(SIGNED, value => value as i64 as u64; i8 i16 i32 i64 isize);
numbers!(UNSIGNED, value => value as u64; u8 u16 u32 u64 usize);
numbers!(FLOAT, value => (value as f64).to_bits(); f32 f64);

/// A test of a one-element [`Data`], made where the data lies. `&`, `|` and `!` combine up to 32 of them.
///
/// A comparison with NaN is unknown, and so is its negation: neither holds. So `a & b` and `!(a | b)` do not hold if
/// either number is NaN, and `a | b` holds only by the other.
#[derive(Clone)]
pub struct Condition {
    /// In the order in which they are made. Past the limit it has one too many.
    tests: Vec<Leaf>,
    stride: u32,
}

#[derive(Clone)]
struct Leaf {
    view: Arc<ArrayView>,
    test: Test,
    /// What comes next if the test fails, and if it holds.
    next: [Next; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Test(usize),
    Answer(bool),
}

/// `Step` in condition.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    value: u64,
    test: Test,
    next: [u32; 2],
}

crate::kernel! {
    // SAFETY: only `Condition::evaluate` calls it, with steps that go forwards and have the addresses of their numbers.
    unsafe fn evaluate(steps: [Step; MAX_TESTS], flag: &out [u32]);
    cuda = Module::built_in(include_str!("../ptx/condition.ptx"));
    host = |steps, flag| {
        let mut at = 0;
        while let Some(step) = steps.get(at) {
            // SAFETY: the task reads that number.
            at = step.next[usize::from(unsafe { step.test.holds(step.value) })] as usize;
        }
        flag[0] = (at - MAX_TESTS) as u32;
    };
}

impl Condition {
    /// Holds while `value` is not zero.
    pub fn nonzero<T: Number>(value: &Data<T>) -> Self {
        Self::new(value, T::zeroed(), Test::BELOW | Test::ABOVE)
    }

    /// Holds while `value > bound`.
    pub fn above<T: Number>(value: &Data<T>, bound: T) -> Self {
        Self::new(value, bound, Test::ABOVE)
    }

    /// Holds while `value < bound`.
    pub fn below<T: Number>(value: &Data<T>, bound: T) -> Self {
        Self::new(value, bound, Test::BELOW)
    }

    /// Holds while `value >= bound`.
    pub fn at_least<T: Number>(value: &Data<T>, bound: T) -> Self {
        !Self::below(value, bound)
    }

    /// Holds while `value <= bound`.
    pub fn at_most<T: Number>(value: &Data<T>, bound: T) -> Self {
        !Self::above(value, bound)
    }

    /// Has a [loop](Flow::repeat_while) test it only before every `turns`th turn, which makes turns cheaper. The loop can
    /// then run up to `turns - 1` turns after the condition has stopped holding, but never past its cap.
    ///
    /// A combination is tested as often as the more frequent of its parts.
    #[must_use]
    pub fn every(self, turns: u32) -> Self {
        Self { stride: turns, ..self }
    }

    pub(crate) fn ordered<T: Number>(value: &Data<T>, order: std::cmp::Ordering, bound: T) -> Self {
        Self::new(value, bound, 1 << (order as i8 + 1))
    }

    fn new<T: Number>(value: &Data<T>, bound: T, orders: u16) -> Self {
        let (bound, class, bytes) = (bound.__cutask_bits(), T::__CUTASK_CLASS, size_of::<T>() as u8);
        let (view, test) = (Arc::clone(value.view()), Test { bound, class, bytes, orders, stride: 1 });
        Self { tests: vec![Leaf { view, test, next: [false, true].map(Next::Answer) }], stride: 1 }
    }

    /// Goes on to `other` where this one would give `answer`.
    fn then(mut self, answer: bool, mut other: Self) -> Self {
        let start = self.tests.len();
        self.steps().filter(|next| **next == Next::Answer(answer)).for_each(|next| *next = Next::Test(start));
        for next in other.steps() {
            if let Next::Test(index) = next {
                *index += start;
            }
        }
        self.tests.append(&mut other.tests);
        self.tests.truncate(MAX_TESTS + 1);
        Self { stride: self.stride.min(other.stride), ..self }
    }

    fn steps(&mut self) -> impl Iterator<Item = &mut Next> {
        self.tests.iter_mut().flat_map(|leaf| &mut leaf.next)
    }

    pub(super) fn check(&self) -> Result<()> {
        let len = |leaf: &Leaf| leaf.view.bytes / usize::from(leaf.test.bytes);
        let why = match self.tests.iter().find(|leaf| len(leaf) != 1) {
            Some(leaf) => format!(", {}, has {} elements; test data of one", leaf.view.describe(), len(leaf)),
            None if self.stride == 0 => " is tested every 0 turns; give `every` at least 1".into(),
            None if self.tests.len() > MAX_TESTS => {
                format!(" has more than {MAX_TESTS} tests; reduce the numbers to fewer first")
            }
            None => return Ok(()),
        };
        Err(Error::invalid(format!("its condition{why}")))
    }

    /// The one test that a control node makes, and its data. For a combination that is a flag, which
    /// [`evaluate`](Self::evaluate) sets.
    pub(super) fn single(&self) -> Result<(Arc<ArrayView>, Test)> {
        let Leaf { view, test, .. } = match &self.tests[..] {
            [only] => only.clone(),
            _ => Self::nonzero(&Data::<u32>::unwritten(1)?.named("condition")).tests.remove(0),
        };
        Ok((view, Test { stride: self.stride, ..test }))
    }

    /// Records what brings the flag of a combination up to date.
    pub(super) fn evaluate(&self, flow: &Flow, flag: &Arc<ArrayView>) -> Result<()> {
        if self.tests.len() == 1 {
            return Ok(());
        }
        let (mut steps, flag) = ([Step::zeroed(); MAX_TESTS], Data::new(Arc::clone(flag), 1.into(), 1));
        for (step, &Leaf { test, next, .. }) in steps.iter_mut().zip(&self.tests) {
            let position = |next| match next {
                Next::Test(index) => index as u32,
                Next::Answer(holds) => MAX_TESTS as u32 + u32::from(holds),
            };
            *step = Step { value: 0, test, next: next.map(position) };
        }
        let (mut call, words) = (evaluate(steps, &flag), (0..).step_by(size_of::<Step>() / 8));
        call.arguments
            .extend(self.tests.iter().zip(words).map(|(it, word)| Use::new(&it.view, Mode::Read, word)));
        flow.named("condition").launch(call, Grid::new(1, 1).tiny(true)).map(drop)
    }
}

impl BitAnd for Condition {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.then(true, other)
    }
}

impl BitOr for Condition {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.then(false, other)
    }
}

impl Not for Condition {
    type Output = Self;

    /// It negates each comparison, and swaps `&` and `|`.
    fn not(mut self) -> Self {
        for Leaf { test, next, .. } in &mut self.tests {
            test.orders ^= Test::BELOW | Test::EQUAL | Test::ABOVE;
            *next = [next[1], next[0]]
                .map(|it| if let Next::Answer(holds) = it { Next::Answer(!holds) } else { it });
        }
        self
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.tests.iter().map(|leaf| leaf.view.name()));
        f.debug_struct("Condition").field("names", &names).finish_non_exhaustive()
    }
}
