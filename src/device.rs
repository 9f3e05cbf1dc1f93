//! What a device tells about itself.

use std::fmt;

/// Which kind of hardware runs a runtime's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA GPUs, through the CUDA driver.
    Cuda,
    /// The CPU, which runs each kernel's Rust twin.
    Host,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "cuda",
            Self::Host => "host",
        })
    }
}

/// Something that only some devices can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// Launches whose blocks all run at once and can synchronise with each other.
    CooperativeLaunch,
    /// Launches that group blocks into clusters.
    ClusterLaunch,
    /// Stream-ordered memory pools. A device without them is served by plain allocations.
    MemoryPools,
    /// Graphs whose loops and branches the device decides. Without it, the host drives them.
    ConditionalGraphs,
}

/// A GPU, or a device of the CPU backend.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) backend: Backend,
    pub(crate) ordinal: usize,
    pub(crate) name: String,
    pub(crate) compute_capability: Option<(u32, u32)>,
    pub(crate) memory: u64,
    pub(crate) processors: u32,
    pub(crate) shared_memory: u32,
    pub(crate) features: Vec<Feature>,
}

impl Device {
    /// The backend that the device belongs to.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The device's number within its backend. For a GPU it is CUDA's ordinal.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The product name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Major and minor compute capability. A CPU device has none.
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        self.compute_capability
    }

    /// Total memory in bytes.
    pub fn memory(&self) -> usize {
        self.memory as usize
    }

    /// The number of streaming multiprocessors, or of CPU cores.
    pub fn processors(&self) -> u32 {
        self.processors
    }

    /// The most shared memory that one block can have, in bytes.
    pub fn max_shared_memory(&self) -> u32 {
        self.shared_memory
    }

    /// Everything optional that the device supports.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// Whether the device supports `feature`.
    pub fn supports(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.backend, self.ordinal, self.name)
    }
}
