//! Which tasks go on on the host after a GPU error.

use super::job::{Job, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::order::Mode;
use crate::schedule::array::Handle;
use crate::schedule::engine::Scheduler;
use crate::schedule::work::Op;

impl<C: Handle> Job<C> {
    /// Whether it would go on on the host after `error`.
    pub(super) fn can_fall_back(&self, scheduler: &Scheduler, error: &Error) -> bool {
        let lost = error.kind() == ErrorKind::DeviceFault;
        let of_the_gpu = lost
            || matches!(error.kind(), ErrorKind::Driver | ErrorKind::OutOfMemory | ErrorKind::Unavailable);
        let able = match &self.work {
            Work::Op(Op::Kernel(op)) => {
                // Others that accumulate could go on doing so on the device.
                let simple =
                    || self.uses.iter().all(|used| used.mode != Mode::Accumulate) && !op.kernel.has_symbols();
                op.kernel.twin.is_some() && (lost || simple())
            }
            Work::Prefetch | Work::Op(Op::Nothing) | Work::After(_) => lost,
            Work::Reset => lost && self.uses.iter().all(|used| used.view().bytes == 0),
            _ => false,
        };
        scheduler.settings.fallback && !self.fallen && of_the_gpu && able
    }

    /// Makes it go on on the host after `error`, if that has been asked for and it can. Else the error comes back.
    #[cold]
    pub(super) fn fall_back(&mut self, scheduler: &Scheduler, error: Error) -> Result<()> {
        if !self.can_fall_back(scheduler, &error) {
            return Err(error);
        }
        scheduler.note_fallback(&error);
        for used in &mut self.uses {
            used.loosen();
            used.at = None;
        }
        self.fallen = true;
        Ok(())
    }
}
