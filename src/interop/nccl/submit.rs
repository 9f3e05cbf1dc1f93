//! An operation as a task.
//!
//! Each writes the communicator's token and is checked, so the next is issued only when it has ended well.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Communicator;
use super::operation::{Kind, Operation};
use super::watchdog::Link;
use crate::data::{Element, Read, Write};
use crate::error::{Error, ErrorKind, Result};
use crate::flow::{Flow, Task};
use crate::label::Label;

/// Breaks the communicator if an accepted task is dropped without a verdict: it was cancelled, or failed
/// before it could be issued, and the other ranks are waiting for it.
struct Due {
    link: Link,
    label: Label,
    accepted: AtomicBool,
    judged: AtomicBool,
}

impl Drop for Due {
    fn drop(&mut self) {
        if *self.accepted.get_mut() && !*self.judged.get_mut() {
            let message = format!("task {} did not finish, which left the ranks out of step", self.label);
            self.link.fail(Error::new(ErrorKind::Unavailable, message));
        }
    }
}

impl Communicator {
    /// # Safety
    /// If `kind` is not an error, the lengths of `input` and `output` fit it. With one rank they are equal.
    #[track_caller]
    pub(super) unsafe fn submit<T: Element>(
        &self,
        flow: &Flow,
        name: &'static str,
        kind: Result<Kind>,
        input: Option<Read<T>>,
        output: Option<Write<T>>,
    ) -> Result<Task> {
        let flow = flow.on(self.place.clone());
        let label = flow.origin(name, || self.check_usable(&flow))?.label;
        let kind = kind.map_err(|error| error.in_task(label, "was refused"))?;

        let session = Arc::clone(&self.link.session);
        let due =
            Arc::new(Due { link: self.link.clone(), label, accepted: false.into(), judged: false.into() });
        // In the verdict, which unlike the body is dropped before anybody can see the task fail.
        let owed = Arc::clone(&due);
        // SAFETY: the token keeps operations apart, and `connect` was promised that the ranks agree. When
        // `issue` returns, all work is on the stream or has been aborted.
        let task = unsafe {
            flow.named(label.name).stream_task_checked(
                (Vec::from_iter(input), Vec::from_iter(output), self.order.write()),
                move |context, (input, output, ())| {
                    Ok(session
                        .issue(&Operation::new(kind, input.first(), output.first()), context.cu_stream())?)
                },
                move || {
                    owed.judged.store(true, Ordering::Relaxed);
                    owed.link.session.verdict()
                },
            )
        }?;
        due.accepted.store(true, Ordering::Relaxed);
        Ok(task)
    }

    fn check_usable(&self, flow: &Flow) -> Result<()> {
        if !Arc::ptr_eq(flow.scheduler(), &self.scheduler) {
            return Err(Error::invalid(
                "its communicator belongs to another runtime; use a flow of that one",
            ));
        }
        self.link.session.health().map_err(|failure| {
            failure.reclassify(
                ErrorKind::Unavailable,
                "its communicator has failed; connect a new one on every rank",
            )
        })
    }
}
