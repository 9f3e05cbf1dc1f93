//! Loops and branches that the device decides.

use bytemuck::{Pod, Zeroable};

use super::condition::Condition;
use super::record::Runs;
use crate::backend::graph::Control;
use crate::data::Data;
use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::{Draft, Op, Recorder, STATUS, Use, UseList, VALUE};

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
        let single = condition.as_ref().map(Condition::single).transpose()?;
        let control = Control {
            test: single.as_ref().map(|&(_, test)| test),
            cap: looping.map(|(cap, _)| cap),
            bodies: [0; 2],
        };
        let _nested = self.nest(kind)?;
        let status = looping.map(|(_, status)| Use::new(status.view(), Mode::Overwrite, STATUS));
        let uses =
            status.into_iter().chain(single.as_ref().map(|(view, _)| Use::new(view, Mode::Read, VALUE)));
        let uses: UseList<_> = uses.collect();

        let record = |flow: &Flow, recorder: &Recorder| {
            let evaluate = |flow: &Flow| match condition.as_ref().zip(single.as_ref()) {
                Some((condition, (flag, _))) => {
                    flow.record_body(recorder, Runs::Once, |it| condition.evaluate(it, flag))
                }
                None => Ok(((), Vec::new())),
            };
            let mut before = evaluate(flow)?.1;
            before.iter_mut().for_each(|item| item.label.site = origin.label.site);
            let mut items = [Vec::new(), Vec::new()];
            for (items, body) in items.iter_mut().zip(bodies.into_iter().flatten()) {
                *items = flow.record_body(recorder, Runs::Repeatedly, body)?.1;
            }
            items[0].extend(before.iter().filter(|_| looping.is_some()).cloned());
            let control = Op::Control(Control { bodies: items.each_ref().map(Vec::len), ..control });
            let push = |draft: &mut Draft| {
                draft.items.append(&mut before);
                draft.push(&origin, &uses, control);
                items.iter_mut().for_each(|body| draft.items.append(body));
            };
            let checked = flow.check_data(&uses);
            checked.and_then(|()| recorder.edit(push)).map_err(|it| it.in_task(origin.label, "was refused"))
        };
        self.as_one_task(kind, |flow| flow.recorder().map_or(Ok(()), |recorder| record(flow, recorder)))
    }
}
