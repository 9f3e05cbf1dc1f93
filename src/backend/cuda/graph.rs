//! Building, updating and launching CUDA graphs.

use std::borrow::Cow;
use std::ops::Range;
use std::ptr::{self, null_mut};

use cudarc::driver::sys::{CUcontext, CUgraph, CUgraphExec, CUgraphNode, CUstream};
use smallvec::SmallVec;

use super::abi::{self, ConditionalParams, KernelParams, LaunchAttribute};
use super::api::Api;
use super::context::Current;
use crate::backend::graph::{Action, Control, OwnedLaunch, Test, Vertex, outermost};
use crate::backend::{Address, Capture, Code, Geometry, Stream};
use crate::error::{Error, ErrorKind, Result};

pub(super) const CONTROL_PTX: &str = concat!(include_str!("../../ptx/control.ptx"), "\0");

/// Any thread that synchronises the context invalidates a capture, which is no fault of the captured task.
const CAPTURE_TRIES: usize = 4;

/// Nodes that could run side by side are put into this many chains. A GPU runs at most 128 kernels at once, and the
/// driver's time to instantiate grows with the square of the width.
const WIDTH: usize = 128;

/// A graph with its executable. Updates name the nodes of the first, so it is kept.
pub(super) struct Graph {
    graph: CUgraph,
    pub executable: CUgraphExec,
    /// By vertex.
    parts: Vec<Part>,
    /// The kernel of `control.cu`, if the graph needs it.
    decide: usize,
}

#[derive(Clone, Copy, Default)]
struct Part {
    /// A launch's node, or those that decide a control node at first and after each turn.
    kernels: [Option<CUgraphNode>; 2],
    /// The conditional handle of each body.
    handles: [Option<u64>; 2],
}

struct Builder<'a, 'b> {
    api: &'static Api,
    context: CUcontext,
    vertices: &'a [Vertex],
    capture: &'a mut Capture<'b>,
    built: &'a mut Graph,
}

impl Graph {
    /// # Safety
    /// That of [`Driver::instantiate`](crate::backend::Driver::instantiate).
    pub unsafe fn build(
        current: &Current<'_>,
        context: CUcontext,
        vertices: &[Vertex],
        decide: usize,
        capture: &mut Capture<'_>,
    ) -> Result<Self> {
        let (api, parts) = (current.api, vec![Part::default(); vertices.len()]);
        let mut built = Self { graph: null_mut(), executable: null_mut(), parts, decide };
        // SAFETY: the pointers are to locals, and the caller vouches for the vertices.
        unsafe {
            api.cuGraphCreate(&mut built.graph, 0)?;
            let graph = built.graph;
            let added = Builder { api, context, vertices, capture, built: &mut built }
                .add_body(graph, 0..vertices.len());
            match added.and_then(|_| Ok(api.cuGraphInstantiateWithFlags(&mut built.executable, graph, 0)?)) {
                Ok(()) => Ok(built),
                Err(error) => {
                    built.destroy(api);
                    Err(error)
                }
            }
        }
    }

    /// # Safety
    /// That of [`Driver::update`](crate::backend::Driver::update).
    pub unsafe fn update(&self, api: &'static Api, position: usize, action: &Action) -> Result<()> {
        let part = self.parts[position];
        for (again, node) in part.kernels.into_iter().enumerate() {
            let (Some(node), Some(launch)) = (node, self.launch_of(part, action, again)) else { continue };
            // SAFETY: the node is of this graph, and the caller vouches for the launch.
            with_params(&launch, |params| unsafe {
                api.cuGraphExecKernelNodeSetParams_v2(self.executable, node, params)
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// The context is current, and the graph is not used again.
    pub unsafe fn destroy(&self, api: &'static Api) {
        // SAFETY: by the caller's promise. Conditional bodies go with their graph.
        unsafe {
            if !self.executable.is_null() {
                let _ = api.cuGraphExecDestroy(self.executable);
            }
            let _ = api.cuGraphDestroy(self.graph);
        }
    }

    fn launch_of<'a>(&self, part: Part, action: &'a Action, again: usize) -> Option<Cow<'a, OwnedLaunch>> {
        match action {
            Action::Launch(launch) => Some(Cow::Borrowed(launch)),
            &Action::Control { control, status, value } => {
                Some(Cow::Owned(self.decision(part, control, [status, value], again)))
            }
            Action::Capture | Action::Nothing => None,
        }
    }

    fn decision(
        &self,
        part: Part,
        control: Control,
        [status, value]: [Address; 2],
        again: usize,
    ) -> OwnedLaunch {
        let [handle, opposite] = part.handles;
        let test = control.test.map_or([0; 2], |Test { bound, class, bytes, if_below, if_above, .. }| {
            [bound, u64::from_le_bytes([class, bytes, if_below.into(), if_above.into(), 0, 0, 0, 0])]
        });
        let handles = [handle.unwrap_or(0), opposite.unwrap_or(0), opposite.is_some().into()];
        let words =
            handles.into_iter().chain([status, value, control.cap.unwrap_or(0), again as u64]).chain(test);
        let geometry =
            Geometry { blocks: [1; 3], threads: [1; 3], cluster: None, shared_memory: 0, cooperative: false };
        OwnedLaunch {
            code: Code::Device(self.decide),
            geometry,
            words: words.collect(),
            offsets: [0, 1, 2, 3, 4, 5, 6, 7].into(),
        }
    }
}

fn with_params<T>(launch: &OwnedLaunch, call: impl FnOnce(&KernelParams) -> T) -> T {
    let words = launch.words.as_ptr();
    let pointers: SmallVec<[_; 32]> =
        launch.offsets.iter().map(|&word| words.wrapping_add(word.into())).collect();
    let Geometry { blocks, threads, shared_memory, .. } = launch.geometry;
    // The driver refuses a null function, which is what a twin would be to it.
    let function = if let Code::Device(function) = launch.code { function } else { 0 };
    call(&KernelParams {
        function,
        blocks,
        threads,
        shared_memory,
        parameters: pointers.as_ptr(),
        unused: [0; 3],
    })
}

// Each method needs the context to be current, `graph` and `after` to be live, and the vertices to be valid.
impl Builder<'_, '_> {
    /// Returns the nodes that no other comes after.
    unsafe fn add_body(&mut self, graph: CUgraph, body: Range<usize>) -> Result<Vec<CUgraphNode>> {
        let vertices = self.vertices;
        let (mut ends, mut followed) = (vec![Vec::new(); body.len()], vec![false; body.len()]);
        // For each node, how many come before it in the longest chain. For each such depth, its nodes.
        let (mut depths, mut rows) = (vec![0; body.len()], Vec::<Vec<usize>>::new());
        for position in outermost(body.clone(), |at| vertices[at].inside()) {
            let mut before: Vec<_> =
                vertices[position].after.iter().map(|earlier| earlier - body.start).collect();
            let depth = before.iter().map(|&earlier| depths[earlier] + 1).max().unwrap_or(0);
            rows.resize_with(rows.len().max(depth + 1), Vec::new);
            if let Some(above) = rows[depth].len().checked_sub(WIDTH).map(|at| rows[depth][at]) {
                before.retain(|earlier| {
                    vertices[body.start + above].after.binary_search(&(body.start + earlier)).is_err()
                });
                before.push(above);
            }
            rows[depth].push(position - body.start);
            depths[position - body.start] = depth;
            let mut after = Vec::new();
            for earlier in before {
                after.extend_from_slice(&ends[earlier]);
                followed[earlier] = true;
            }
            // SAFETY: as for this method.
            ends[position - body.start] = unsafe { self.add(graph, position, &after) }?;
        }
        Ok(ends
            .into_iter()
            .zip(followed)
            .filter(|(_, followed)| !followed)
            .flat_map(|(nodes, _)| nodes)
            .collect())
    }

    /// Returns the nodes that the vertex's successors come after.
    unsafe fn add(
        &mut self,
        graph: CUgraph,
        position: usize,
        after: &[CUgraphNode],
    ) -> Result<Vec<CUgraphNode>> {
        let mut node = null_mut();
        // SAFETY: as for this method.
        unsafe {
            match self.vertices[position].action {
                Action::Launch(_) => node = self.add_kernel(graph, position, 0, after)?,
                Action::Capture => node = self.add_captured(graph, position, after)?,
                Action::Nothing => {
                    self.api.cuGraphAddEmptyNode(&mut node, graph, list(after), after.len())?
                }
                Action::Control { control, .. } => return self.add_control(graph, position, control, after),
            }
        }
        Ok(vec![node])
    }

    unsafe fn add_kernel(
        &mut self,
        graph: CUgraph,
        position: usize,
        again: usize,
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        let launch = self.built.launch_of(self.built.parts[position], &self.vertices[position].action, again);
        let launch = launch.ok_or_else(|| Error::invalid("the node launches nothing"))?;
        let (api, mut node) = (self.api, null_mut());
        // SAFETY: as for this method. The driver copies the parameters and attributes.
        unsafe {
            with_params(&launch, |params| {
                api.cuGraphAddKernelNode_v2(&mut node, graph, list(after), after.len(), params)
            })?;
            for attribute in LaunchAttribute::of(&launch.geometry) {
                api.cuGraphKernelNodeSetAttribute(node, attribute.id(), attribute.value())?;
            }
        }
        self.built.parts[position].kernels[again] = Some(node);
        Ok(node)
    }

    unsafe fn add_captured(
        &mut self,
        graph: CUgraph,
        position: usize,
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        let mut tries = 1;
        loop {
            let mut invalidated = false;
            // SAFETY: as for this method.
            let captured = unsafe { self.try_capture(graph, position, after, &mut invalidated) };
            if !invalidated || tries == CAPTURE_TRIES {
                return captured;
            }
            tries += 1;
        }
    }

    /// Captures on a stream of its own, so that a broken capture harms nothing else.
    unsafe fn try_capture(
        &mut self,
        graph: CUgraph,
        position: usize,
        after: &[CUgraphNode],
        invalidated: &mut bool,
    ) -> Result<CUgraphNode> {
        let api = self.api;
        let (mut stream, mut child, mut node): (CUstream, CUgraph, _) = (null_mut(), null_mut(), null_mut());
        // SAFETY: as for this method. The capture is always ended, as the callback does not unwind.
        unsafe {
            api.cuStreamCreateWithPriority(&mut stream, abi::STREAM_NON_BLOCKING, 0)?;
            let mut finish = || {
                api.cuStreamEndCapture(stream, &mut child).inspect_err(|failure| {
                    *invalidated = failure.code == abi::code::STREAM_CAPTURE_INVALIDATED
                })?;
                let added = api.cuGraphAddChildGraphNode(&mut node, graph, list(after), after.len(), child);
                let _ = api.cuGraphDestroy(child);
                Ok(added?)
            };
            let begun =
                api.cuStreamBeginCapture_v2(stream, abi::STREAM_CAPTURE_MODE_RELAXED).map_err(Error::from);
            let captured =
                begun.and_then(|()| (self.capture)(position, Stream(stream as usize), &mut finish));
            let _ = api.cuStreamDestroy_v2(stream);
            captured.map(|()| node)
        }
    }

    /// The second body is a node of its own, with the opposite condition, which needs no driver 12.8.
    unsafe fn add_control(
        &mut self,
        graph: CUgraph,
        position: usize,
        control: Control,
        after: &[CUgraphNode],
    ) -> Result<Vec<CUgraphNode>> {
        let missing = || Error::new(ErrorKind::Unsupported, "the driver has no conditional graph nodes");
        let (api, bodies) = (self.api, control.ranges(position));
        let count = if bodies[1].is_empty() { 1 } else { 2 };
        let mut nodes = Vec::new();
        // SAFETY: as for this method. A body belongs to its node, and is there once that has been added.
        unsafe {
            for handle in &mut self.built.parts[position].handles[..count] {
                api.cuGraphConditionalHandleCreate(handle.insert(0), graph, self.context, 0, 0)
                    .ok_or_else(missing)??;
            }
            let decided = self.add_kernel(graph, position, 0, after)?;
            for (body, handle) in
                bodies.into_iter().zip(self.built.parts[position].handles.into_iter().flatten())
            {
                let (mut node, mut params) =
                    (null_mut(), ConditionalParams::new(handle, control.cap.is_some(), self.context));
                api.cuGraphAddNode_v2(&mut node, graph, &decided, ptr::null(), 1, &mut params)
                    .ok_or_else(missing)??;
                let inner = *params.bodies;
                let last = self.add_body(inner, body)?;
                if control.cap.is_some() {
                    self.add_kernel(inner, position, 1, &last)?;
                } else if last.is_empty() {
                    api.cuGraphAddEmptyNode(&mut null_mut(), inner, ptr::null(), 0)?;
                }
                nodes.push(node);
            }
        }
        Ok(nodes)
    }
}

fn list(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { ptr::null() } else { nodes.as_ptr() }
}

/// The graph that a stream is being captured into, and the nodes that the next one comes after.
///
/// # Safety
/// The stream is live.
pub(super) unsafe fn capture_of(current: &Current<'_>, stream: Stream) -> Result<(CUgraph, Vec<usize>)> {
    let (mut graph, mut tips, mut count) = (null_mut(), ptr::null(), 0);
    // SAFETY: by the caller's promise. The list lasts until the stream's next use.
    unsafe {
        current.api.cuStreamGetCaptureInfo_v2(
            stream.0 as CUstream,
            &mut 0,
            &mut 0,
            &mut graph,
            &mut tips,
            &mut count,
        )?;
        Ok((
            graph,
            if tips.is_null() { Vec::new() } else { std::slice::from_raw_parts(tips, count).to_vec() },
        ))
    }
}

/// Adds an empty node behind those tips.
///
/// # Safety
/// The stream is live and capturing.
pub(super) unsafe fn join_capture(current: &Current<'_>, stream: Stream) -> Result<usize> {
    // SAFETY: by the caller's promise, and the tips are nodes of the graph.
    unsafe {
        let ((graph, tips), mut node) = (capture_of(current, stream)?, null_mut());
        let tips: Vec<_> = tips.into_iter().map(|tip| tip as CUgraphNode).collect();
        current.api.cuGraphAddEmptyNode(&mut node, graph, list(&tips), tips.len())?;
        Ok(node as usize)
    }
}
