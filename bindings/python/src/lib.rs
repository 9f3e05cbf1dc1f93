//! The native part of the Python package. It converts arguments and errors, and leaves the rest to the core.

mod access;
mod adopt;
mod batcher;
mod block;
mod call;
mod convert;
mod data;
mod direct;
mod dlpack;
mod error;
mod flow;
mod functions;
mod graph;
mod grid;
mod holders;
mod kernel;
mod linalg;
mod listener;
mod memory;
mod operands;
mod options;
mod partition;
mod place;
mod process;
mod ranks;
mod records;
mod runtime;
mod view;
mod waitable;

use pyo3::prelude::*;

/// A function of one of the package's Python modules.
macro_rules! helper {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        FOUND.import($py, $module, $name)
    }};
}
use helper;

// Checking that a block is open and exporting its memory is one step only under the GIL.
#[pymodule(gil_used = true)]
mod _cutask {
    #[pymodule_export]
    use crate::{
        access::{Access, Token},
        batcher::Batcher,
        block::{Block, StreamContext},
        data::{Data, Tile},
        direct::{Entered, Joined, Stream, StreamFlow},
        flow::{Fence, Flow},
        functions::HostRun,
        graph::{Condition, Graph, GraphCache, Scalar},
        grid::Grid,
        kernel::{Call, Kernel, Module, kernel, map},
        linalg::{submit_batched, submit_routine},
        listener::{Bell, Listener},
        partition::{Part, Partition, Placement, Rule, Structure},
        place::{Place, PlaceGrid, Position, Split},
        process::{at_exit, start},
        ranks::Communicator,
        records::{Counters, Device, Report, Times, Usage},
        runtime::{Runtime, cuda_device_count},
        view::View,
        waitable::Waitable,
    };
}
