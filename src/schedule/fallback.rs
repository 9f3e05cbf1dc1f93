//! Which tasks go on on the host after a GPU error.

use super::{Job, Scheduler, Use, Work};
use crate::code::signature::Role;
use crate::error::{Error, ErrorKind};
use crate::order::Mode;

impl Job {
    /// Whether it would go on on the host after `error`.
    pub(super) fn can_fall_back(&self, scheduler: &Scheduler, error: &Error) -> bool {
        let lost = error.kind() == ErrorKind::DeviceFault;
        let of_the_gpu = lost
            || matches!(error.kind(), ErrorKind::Driver | ErrorKind::OutOfMemory | ErrorKind::Unavailable);
        let able = match &self.work {
            // Others that accumulate could go on doing so on the device.
            Work::Kernel { kernel, .. } => {
                let simple = || {
                    self.uses.0.iter().all(|used| used.mode != Mode::Accumulate)
                        && !kernel.0.params.iter().any(|param| matches!(param.role, Role::Symbol(_)))
                };
                kernel.0.twin.is_some() && (lost || simple())
            }
            Work::Prefetch | Work::Nothing | Work::After(_) => lost,
            Work::Reset => lost && self.uses.0.iter().all(|used| used.view.bytes == 0),
            _ => false,
        };
        scheduler.settings.fallback && !self.fallen && of_the_gpu && able
    }

    /// Makes it go on on the host after `error`, if that has been asked for and it can.
    #[cold]
    pub(super) fn fall_back(&mut self, scheduler: &Scheduler, error: &Error) -> bool {
        if !self.can_fall_back(scheduler, error) {
            return false;
        }
        scheduler.note_fallback(error);
        self.uses.0.iter_mut().for_each(Use::loosen);
        self.uses.0.iter_mut().for_each(|used| used.at = None);
        self.fallen = true;
        true
    }
}

impl Scheduler {
    pub fn note_fallback(&self, error: &Error) {
        if self.first_gpu_error.set(error.clone()).is_ok() {
            tracing::warn!(%error, "tasks fall back to the CPU");
        }
    }
}
