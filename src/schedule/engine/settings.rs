//! What a runtime was built with.

use std::path::PathBuf;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::code::compile::Precompiled;
use crate::device::{Backend, Device};
use crate::error::{Error, ErrorKind, Result};
use crate::probe::Unavailable;
use crate::reactor::{Batching, Depth, Waiting};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub waiting: Waiting,
    pub depth: Depth,
    pub batching: Option<Batching>,
    pub max_held: usize,
    pub pinned_limit: usize,
    pub memory_budget: Option<usize>,
    pub kernel_cache: Option<PathBuf>,
    pub precompiled: Precompiled,
    /// The capability for which the CPU backend compiles each kernel's CUDA code, to check it.
    pub check_cuda: Option<(u32, u32)>,
    pub device_control_flow: bool,
    pub trace: Option<PathBuf>,
    pub task_graph: bool,
    pub fallback: bool,
    pub zero_memory: bool,
    pub slow_task: Option<Duration>,
    pub driver_major: Option<u32>,
    /// Why the runtime fell back to the CPU.
    pub no_gpu: Option<Unavailable>,
    pub executor: Option<Handle>,
    pub built_on: Option<Handle>,
    /// No task takes the short path: each is held before it is issued.
    #[cfg(test)]
    pub hold_all: bool,
    /// The CPU backend waits for quiet moments too.
    #[cfg(test)]
    pub always_quiet: bool,
}

impl Settings {
    /// Whether loading and the like wait for a quiet moment. On the CPU they disturb nothing.
    pub fn needs_quiet(&self, device: &Device) -> bool {
        #[cfg(test)]
        if self.always_quiet {
            return true;
        }
        device.backend == Backend::Cuda
    }

    /// Where a host task that is submitted from this thread runs.
    pub fn executor(&self) -> Result<Handle> {
        let found = self.executor.clone().or_else(|| Handle::try_current().ok());
        found.or_else(|| self.built_on.clone()).ok_or_else(|| {
            let message = "host tasks run on tokio, and there is none; set `Builder::executor`";
            Error::new(ErrorKind::Unavailable, message)
        })
    }
}
