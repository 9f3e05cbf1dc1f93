//! Loops and branches that the device decides.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::record::Runs;
use crate::backend::graph::{Control, Test};
use crate::data::{Data, Element};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::{ArrayView, Draft, Op, Recorder, STATUS, Use, UseList, VALUE};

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

/// A test of a one-element [`Data`], made where the data lies. It never holds for NaN.
#[derive(Clone)]
pub struct Condition {
    view: Arc<ArrayView>,
    test: Test,
}

impl Condition {
    /// Holds while `value` is not zero.
    pub fn nonzero<T: Number>(value: &Data<T>) -> Self {
        Self::new(value, T::zeroed(), true, true)
    }

    /// Holds while `value > bound`.
    pub fn above<T: Number>(value: &Data<T>, bound: T) -> Self {
        Self::new(value, bound, false, true)
    }

    /// Holds while `value < bound`.
    pub fn below<T: Number>(value: &Data<T>, bound: T) -> Self {
        Self::new(value, bound, true, false)
    }

    /// Has a [loop](Flow::repeat_while) test it only before every `turns`th turn, which makes turns cheaper. The loop can
    /// then run up to `turns - 1` turns after the condition has stopped holding, but never past its cap.
    #[must_use]
    pub fn every(mut self, turns: u32) -> Self {
        self.test.stride = turns;
        self
    }

    fn new<T: Number>(value: &Data<T>, bound: T, if_below: bool, if_above: bool) -> Self {
        let test = Test {
            bound: bound.__cutask_bits(),
            class: T::__CUTASK_CLASS,
            bytes: size_of::<T>() as u8,
            if_below,
            if_above,
            stride: 1,
        };
        Self { view: Arc::clone(value.view()), test }
    }

    fn check(&self) -> Result<()> {
        match self.view.bytes / usize::from(self.test.bytes) {
            1 if self.test.stride == 0 => {
                Err(Error::invalid("its condition is tested every 0 turns; give `every` at least 1"))
            }
            1 => Ok(()),
            len => Err(Error::invalid(format!(
                "its condition, {}, has {len} elements; test data of one",
                self.view.describe()
            ))),
        }
    }
}

impl std::fmt::Debug for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Condition").field("name", &self.view.name()).finish_non_exhaustive()
    }
}

/// How a [`Flow::repeat_while`] ended, the last time that it ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct LoopStatus {
    iterations: u64,
    capped: u64,
}

impl LoopStatus {
    /// How many times the body ran.
    pub fn iterations(&self) -> u64 {
        self.iterations
    }

    /// Whether the cap ended it while the condition still held.
    pub fn capped(&self) -> bool {
        self.capped != 0
    }
}

type Body<'a> = Box<dyn FnOnce(&Flow) -> Result<()> + 'a>;

fn boxed<'a, R>(body: impl FnOnce(&Flow) -> Result<R> + 'a) -> Option<Body<'a>> {
    Some(Box::new(|flow| body(flow).map(drop)))
}

/// Control flow. Each body is called once, to record its tasks, and what it returns is dropped. Data that it
/// makes starts afresh each time that they run. Outside a recording, the whole is submitted as one task.
impl Flow {
    /// Runs the tasks of `body` `count` times.
    #[track_caller]
    pub fn repeat<R>(&self, count: u64, body: impl FnOnce(&Flow) -> Result<R>) -> Result<Task> {
        self.control("repeat", None, Some((count, &Data::unwritten(1)?)), [boxed(body), None])
    }

    /// Runs the tasks of `body` while `condition` holds, which is tested before each turn, but at most `cap`
    /// times. The one element of the result tells how it ended.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Condition, Data, Runtime};
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let [first, second, third] = [3, 2, 0].map(|n| Data::from([n]));
    /// let status = flow.repeat_while(Condition::nonzero(&first), 100, |flow| {
    ///     flow.copy(&second, &first)?;
    ///     flow.copy(&third, &second)
    /// })?;
    /// assert_eq!(status.read().await?[0].iterations(), 2);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn repeat_while<R>(
        &self,
        condition: Condition,
        cap: u64,
        body: impl FnOnce(&Flow) -> Result<R>,
    ) -> Result<Data<LoopStatus>> {
        let status = Data::unwritten(1)?.named("loop status");
        self.control("repeat_while", Some(condition), Some((cap, &status)), [boxed(body), None])?;
        Ok(status)
    }

    /// Runs the tasks of `then` if `condition` holds.
    #[track_caller]
    pub fn when<R>(&self, condition: Condition, then: impl FnOnce(&Flow) -> Result<R>) -> Result<Task> {
        self.control("when", Some(condition), None, [boxed(then), None])
    }

    /// Runs the tasks of `then` if `condition` holds, and else those of `otherwise`.
    #[track_caller]
    pub fn branch<R, S>(
        &self,
        condition: Condition,
        then: impl FnOnce(&Flow) -> Result<R>,
        otherwise: impl FnOnce(&Flow) -> Result<S>,
    ) -> Result<Task> {
        self.control("branch", Some(condition), None, [boxed(then), boxed(otherwise)])
    }

    #[track_caller]
    fn control(
        &self,
        kind: &'static str,
        condition: Option<Condition>,
        looping: Option<(u64, &Data<LoopStatus>)>,
        bodies: [Option<Body<'_>>; 2],
    ) -> Result<Task> {
        let origin = self.origin(kind, || condition.as_ref().map_or(Ok(()), Condition::check))?;
        let control = Control {
            test: condition.as_ref().map(|it| it.test),
            cap: looping.map(|(cap, _)| cap),
            bodies: [0; 2],
        };
        let _nested = self.nest(kind)?;
        let status = looping.map(|(_, status)| Use::new(status.view(), Mode::Overwrite, STATUS));
        let uses =
            status.into_iter().chain(condition.as_ref().map(|it| Use::new(&it.view, Mode::Read, VALUE)));
        let uses: UseList<_> = uses.collect();

        let record = |flow: &Flow, recorder: &Recorder| {
            let mut items = [Vec::new(), Vec::new()];
            for (items, body) in items.iter_mut().zip(bodies.into_iter().flatten()) {
                *items = flow.record_body(recorder, Runs::Repeatedly, body)?.1;
            }
            let control = Op::Control(Control { bodies: items.each_ref().map(Vec::len), ..control });
            let push = |draft: &mut Draft| {
                draft.push(&origin, &uses, control);
                items.iter_mut().for_each(|body| draft.items.append(body));
            };
            let checked = flow.check_data(&uses);
            checked.and_then(|()| recorder.edit(push)).map_err(|it| it.in_task(origin.label, "was refused"))
        };
        self.as_one_task(kind, |flow| flow.recorder().map_or(Ok(()), |recorder| record(flow, recorder)))
    }
}
