//! Running a task whose place is the host.

use super::closure::StreamRun;
use super::op::{KernelOp, Op, StreamOp};
use crate::backend::Stream;
use crate::backend::host::run_twin;
use crate::error::{Error, Result};
use crate::schedule::engine::{Scheduler, Target};

/// `slots` are a kernel's words or a stream task's addresses. Blocks.
///
/// # Safety
/// They have the host's copies in place, and no conflicting use is left.
pub(crate) unsafe fn run_on_host(
    scheduler: &Scheduler,
    target: Target,
    op: &Op,
    slots: &mut [u64],
) -> Result<()> {
    match op {
        Op::Kernel(KernelOp { kernel, check, .. }) => {
            let (twin, mut report) =
                (kernel.twin.as_ref().ok_or_else(|| kernel.no_code(&scheduler.host))?, [0u64; 4]);
            if check.is_some() {
                slots[0] = report.as_mut_ptr() as u64;
            }
            // SAFETY: the words are the call's, and by the caller's promise.
            unsafe { run_twin(&**twin, slots) }?;
            check.filter(|_| report[0] != 0).map_or(Ok(()), |explain| Err(Error::invalid(explain(report))))
        }
        Op::Stream(StreamOp { body, .. }) => StreamRun::new(scheduler, target, Stream(0), slots).call(body),
        _ => Ok(()),
    }
}
