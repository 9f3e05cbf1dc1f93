//! Capturing a stream into an executable graph.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUgraphNodeType, CUstreamCaptureMode};
use cudarc::driver::{CudaStream, DriverError, result};
use parking_lot::RwLock;

use crate::error::{Error, Result};
use crate::interop::cudarc::from_cudarc;

/// Captures share it.
static CAPTURES: RwLock<()> = RwLock::new(());

/// Runs `work` while no runner captures. Opening or closing a candle device synchronises the context, which would
/// invalidate every capture in it.
pub(in crate::interop::candle) fn between_captures<T>(work: impl FnOnce() -> T) -> T {
    let _alone = CAPTURES.write();
    work()
}

pub(super) struct Executable(sys::CUgraphExec);

// SAFETY: a graph may move between threads, as long as only one uses it at a time.
unsafe impl Send for Executable {}

impl Executable {
    /// Captures what `body` puts on `stream`. The capture ends on every path.
    pub fn capture(stream: &CudaStream, body: impl FnOnce() -> Result<()>) -> Result<Self> {
        // A capture does not queue behind a waiting writer, so two can always overlap.
        let _shared = CAPTURES.read_recursive();
        stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            .map_err(from_cudarc)?;
        let mut capture = Capture(Some(stream));
        body()?;
        let graph = capture.end().map_err(from_cudarc)?;

        let unfreed = graph.unfreed().map_err(from_cudarc)?;
        if unfreed > 0 {
            return Err(Error::invalid(format!(
                "the closure kept {unfreed} of the tensors that it made; return them, or write them to a `KvCache`"
            )));
        }
        let mut handle = null_mut();
        // SAFETY: the graph is live, and the pointer is to a local.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut handle, graph.0, 0) }.result().map_err(from_cudarc)?;
        let executable = Self(handle);
        // SAFETY: both are live. This maps the graph's memory now, and not in its first replay.
        unsafe { result::graph::upload(handle, stream.cu_stream()) }.map_err(from_cudarc)?;
        Ok(executable)
    }

    /// # Safety
    /// All that the graph points to lives until `stream` has run it.
    pub unsafe fn launch(&self, stream: &CudaStream) -> Result<()> {
        // SAFETY: both are live, and the caller answers for the rest.
        unsafe { result::graph::launch(self.0, stream.cu_stream()) }.map_err(from_cudarc)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The driver lets launches in flight finish.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}

/// Holds the stream until its capture has been ended.
struct Capture<'a>(Option<&'a CudaStream>);

impl Capture<'_> {
    fn end(&mut self) -> Result<Template, DriverError> {
        let Some(stream) = self.0.take() else { return Ok(Template(null_mut())) };
        // cudarc's own method returns early, with the stream still capturing, if a drop has left an error behind.
        // SAFETY: this thread began the capture.
        let graph = unsafe { result::stream::end_capture(stream.cu_stream()) }.map(Template);
        stream.context().check_err().and(graph)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

struct Template(sys::CUgraph);

impl Template {
    /// How many allocations outlive the graph. With any, it could be launched only once.
    fn unfreed(&self) -> Result<isize, DriverError> {
        let mut count = 0;
        // SAFETY: the graph is live, and a null list asks for the count.
        unsafe { sys::cuGraphGetNodes(self.0, null_mut(), &mut count) }.result()?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            // SAFETY: the list has room for `count` nodes.
            unsafe { sys::cuGraphGetNodes(self.0, nodes.as_mut_ptr(), &mut count) }.result()?;
        }
        nodes.into_iter().try_fold(0, |unfreed, node| {
            let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
            // SAFETY: the node is live, and the pointer is to a local.
            unsafe { sys::cuGraphNodeGetType(node, &mut kind) }.result()?;
            Ok(unfreed + isize::from(kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC)
                - isize::from(kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE))
        })
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is ours, and an executable does not need its template.
            let _ = unsafe { result::graph::destroy(self.0) };
        }
    }
}
