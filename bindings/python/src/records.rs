//! What a runtime tells about itself.

use pyo3::prelude::*;

use crate::error::exception;

/// Declares a class over a type of the core, with a property for each of some of its methods.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident($inner:ty) { $($getter:ident: $type:ty,)* } $($more:tt)*) => {
        $(#[$doc])*
        #[pyclass(frozen, module = "cutask")]
        pub struct $name(pub $inner);

        #[pymethods]
        impl $name {
            $(#[getter]
            fn $getter(&self) -> $type {
                self.0.$getter()
            })*

            $($more)*

            fn __repr__(&self) -> String {
                format!("{:?}", self.0)
            }
        }
    };
}
pub(crate) use record;

record! {
    /// A GPU, or a device of the CPU backend.
    Device(cutask::Device) {
        ordinal: usize,
        name: &str,
        compute_capability: Option<(u32, u32)>,
        memory: usize,
        processors: u32,
        max_shared_memory: u32,
    }

    #[getter]
    fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    /// The optional things that it supports, such as "ClusterLaunch".
    #[getter]
    fn features(&self) -> Vec<String> {
        self.0.features().iter().map(|feature| format!("{feature:?}")).collect()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

record! {
    /// What a runtime has run so far, where, and why there. It prints as one sentence.
    Report(cutask::Report) {
        gpu_tasks: u64,
        cpu_tasks: u64,
        batched_tasks: u64,
        host_tasks: u64,
        failed_tasks: u64,
        host_driven_controls: u64,
        bytes_uploaded: u64,
        bytes_downloaded: u64,
    }

    #[getter]
    fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    #[getter]
    fn devices(&self) -> Vec<Device> {
        self.0.devices().iter().cloned().map(Device).collect()
    }

    /// Why no GPU can be used. It is None on a GPU, and when the CPU was asked for.
    #[getter]
    fn unavailable(&self) -> Option<String> {
        self.0.unavailable().map(ToString::to_string)
    }

    #[getter]
    fn first_gpu_error<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.0.first_gpu_error().map(|error| exception(py, error)).transpose()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

record! {
    /// A runtime's load at one moment.
    Counters(cutask::Counters) {
        in_flight: usize,
        held: usize,
        failed: u64,
    }
}

record! {
    /// The memory of one place at one moment, in bytes.
    Usage(cutask::Usage) {
        live: usize,
        cached: usize,
        peak: usize,
        budget: usize,
        pinned: usize,
        moved_in: u64,
        moved_out: u64,
    }
}

/// The sums over some tasks, in seconds.
#[pyclass(frozen, get_all, module = "cutask")]
pub struct Times {
    on_device: f64,
    held: f64,
}

impl From<cutask::Times> for Times {
    fn from(times: cutask::Times) -> Self {
        Self { on_device: times.on_device().as_secs_f64(), held: times.held().as_secs_f64() }
    }
}

#[pymethods]
impl Times {
    fn __repr__(&self) -> String {
        format!("Times(on_device={}, held={})", self.on_device, self.held)
    }
}
