//! An operation as a task. Each writes the communicator's token, which keeps them in order.

use std::sync::Arc;

use super::Communicator;
use super::operation::{Kind, Operation};
use crate::error::{Error, Result};
use crate::flow::{Flow, StreamContext, Task};
use crate::order::Mode;
use crate::schedule::{ArrayView, Due, Op, Peers, StreamBody, StreamOp, Uses, Work};

impl Communicator {
    /// With only one of `input` and `output`, the operation works in place.
    ///
    /// # Safety
    /// If `kind` is not an error, the lengths of `input` and `output` fit it. With one rank they are equal.
    #[track_caller]
    pub(super) unsafe fn submit(
        &self,
        flow: &Flow,
        name: &'static str,
        kind: Result<Kind>,
        input: Option<&Arc<ArrayView>>,
        output: Option<(&Arc<ArrayView>, Mode)>,
    ) -> Result<Task> {
        let flow = flow.on(self.place.clone());
        let origin = flow.origin(name, || match Arc::ptr_eq(flow.scheduler(), &self.scheduler) {
            true => Ok(()),
            false => {
                Err(Error::invalid("its communicator belongs to another runtime; use a flow of that one"))
            }
        })?;
        let peers: Arc<dyn Peers> = Arc::clone(&self.session) as _;
        let due = Due::new(std::slice::from_ref(&peers), origin.label)?;
        let kind = kind.map_err(|error| error.in_task(origin.label, "was refused"))?;

        let (mut uses, session) = (Uses::default(), Arc::clone(&self.session));
        let declared = [input.map(|view| (view, Mode::Read)), output];
        let spans = declared.map(|it| {
            it.map(|(view, mode)| {
                uses.push(view, mode);
                (uses.0.len() - 1, view.bytes)
            })
        });
        uses.push(&self.order.0, Mode::Write);
        let body: StreamBody = Arc::new(move |run| {
            let [input, output] = spans.map(|it| it.map(|(slot, len)| (run.addresses[slot], len)));
            // SAFETY: the token keeps operations in order, and `connect` was promised that the ranks agree.
            unsafe { session.issue(Operation::new(kind, input, output), StreamContext(run).cu_stream()) }
        });
        let due = flow.recorder().is_none().then_some(due);
        let op = StreamOp { body, inline: false, peers: Some(peers), due: due.clone() };
        let task = flow.submit(origin, &uses, Work::Op(Op::Stream(op)))?;
        due.iter().for_each(|due| due.accept());
        Ok(task)
    }
}
