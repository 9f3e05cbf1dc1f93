//! Building, updating and launching CUDA graphs.

use std::borrow::Cow;
use std::ops::Range;
use std::ptr::{self, null_mut};

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode, CUstream};
use foldhash::HashSet;
use smallvec::SmallVec;

use super::abi::{self, ConditionalParams, DEPENDENT_EDGE, KernelParams, LaunchAttribute};
use super::api::Api;
use super::context::Current;
use super::decision::{Decision, unrolled_turns};
use super::lasting;
use crate::backend::graph::{Action, Control, OwnedLaunch, Vertex, outermost};
use crate::backend::{Capture, Code, Geometry, Stream};
use crate::error::{Error, ErrorKind, Result};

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
    /// The lasting streams that it was captured on. Libraries keep workspaces by stream, so no other capture gets them.
    streams: Vec<Stream>,
}

/// The kernel nodes of a vertex: each copy of a launch, or those that decide a control node.
type Part = SmallVec<[(CUgraphNode, Decision); 1]>;

struct Builder<'a, 'b> {
    api: &'static Api,
    current: &'a Current<'a>,
    vertices: &'a [Vertex],
    capture: &'a mut Capture<'b>,
    built: &'a mut Graph,
    /// The nodes that a dependent launch can follow.
    kernels: HashSet<CUgraphNode>,
}

impl Graph {
    /// # Safety
    /// That of [`Driver::instantiate`](crate::backend::Driver::instantiate).
    pub unsafe fn build(
        current: &Current<'_>,
        vertices: &[Vertex],
        decide: usize,
        capture: &mut Capture<'_>,
    ) -> Result<Self> {
        let (api, parts) = (current.api, vec![Part::default(); vertices.len()]);
        let mut built =
            Self { graph: null_mut(), executable: null_mut(), parts, decide, streams: Vec::new() };
        // SAFETY: the pointers are to locals, and the caller vouches for the vertices.
        unsafe {
            api.cuGraphCreate(&mut built.graph, 0)?;
            let graph = built.graph;
            let added =
                Builder { api, current, vertices, capture, built: &mut built, kernels: HashSet::default() }
                    .add_body(graph, 0..vertices.len(), &[]);
            match added.and_then(|_| Ok(api.cuGraphInstantiateWithFlags(&mut built.executable, graph, 0)?)) {
                Ok(()) => Ok(built),
                Err(error) => {
                    built.destroy(current);
                    Err(error)
                }
            }
        }
    }

    /// # Safety
    /// That of [`Driver::update`](crate::backend::Driver::update).
    pub unsafe fn update(&self, api: &'static Api, position: usize, action: &Action) -> Result<()> {
        for &(node, decision) in &self.parts[position] {
            let Some(launch) = self.launch_of(action, decision) else { continue };
            // SAFETY: the node is of this graph, and the caller vouches for the launch.
            with_params(&launch, |params| unsafe {
                api.cuGraphExecKernelNodeSetParams_v2(self.executable, node, params)
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// The context is current, and the graph is not used again.
    pub unsafe fn destroy(&self, current: &Current<'_>) {
        let api = current.api;
        // SAFETY: by the caller's promise. Conditional bodies go with their graph.
        unsafe {
            if !self.executable.is_null() {
                let _ = api.cuGraphExecDestroy(self.executable);
            }
            let _ = api.cuGraphDestroy(self.graph);
            self.streams.iter().for_each(|&stream| lasting::give_up(current, stream));
        }
    }

    fn launch_of<'a>(&self, action: &'a Action, decision: Decision) -> Option<Cow<'a, OwnedLaunch>> {
        match *action {
            Action::Launch(ref launch) => Some(Cow::Borrowed(launch)),
            Action::Control { control, status, value } => {
                Some(Cow::Owned(decision.launch(self.decide, control, [status, value])))
            }
            Action::Capture | Action::Nothing => None,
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
    /// Adds the body behind `start`, and returns its nodes that no other comes after.
    unsafe fn add_body(
        &mut self,
        graph: CUgraph,
        body: Range<usize>,
        start: &[CUgraphNode],
    ) -> Result<Vec<CUgraphNode>> {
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
            let mut after = if before.is_empty() { start.to_vec() } else { Vec::new() };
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
                Action::Launch(_) => node = self.add_kernel(graph, position, Decision::default(), after)?,
                Action::Capture => node = self.add_captured(graph, position, after)?,
                Action::Nothing => {
                    self.api.cuGraphAddEmptyNode(&mut node, graph, list(after), after.len())?
                }
                Action::Control { control, .. } if control.cap.is_none() => {
                    return self.add_branch(graph, position, control, after);
                }
                Action::Control { control, .. } => node = self.add_loop(graph, position, control, after)?,
            }
        }
        Ok(vec![node])
    }

    unsafe fn add_kernel(
        &mut self,
        graph: CUgraph,
        position: usize,
        decision: Decision,
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        let launch = self.built.launch_of(&self.vertices[position].action, decision);
        let launch = launch.ok_or_else(|| Error::invalid("the node launches nothing"))?;
        let (api, mut node, geometry) = (self.api, null_mut(), launch.geometry);
        // In a graph, it is the edge that makes a launch dependent.
        let early = geometry.dependent
            && api.has_edge_data()
            && matches!(after, [only] if self.kernels.contains(only));
        let ordinary = if early { &[] } else { after };
        // SAFETY: as for this method. The driver copies the parameters and attributes.
        unsafe {
            with_params(&launch, |params| {
                api.cuGraphAddKernelNode_v2(&mut node, graph, list(ordinary), ordinary.len(), params)
            })?;
            for attribute in LaunchAttribute::of(&Geometry { dependent: false, ..geometry }) {
                api.cuGraphKernelNodeSetAttribute(node, attribute.id(), attribute.value())?;
            }
            if early {
                api.cuGraphAddDependencies_v2(graph, after.as_ptr(), &node, &DEPENDENT_EDGE, 1)
                    .transpose()?;
            }
        }
        self.kernels.extend(Some(node).filter(|_| !geometry.cooperative));
        self.built.parts[position].push((node, decision));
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
        let (api, own) = (self.api, lasting::take(self.current, lasting::CAPTURE_PRIORITY)?);
        let (stream, mut child, mut node): (_, CUgraph, _) = (own.0 as CUstream, null_mut(), null_mut());
        // SAFETY: as for this method. The capture is always ended, as the callback does not unwind.
        unsafe {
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
            let captured = begun.and_then(|()| (self.capture)(position, own, &mut finish));
            match lasting::is_kept(self.current.context, own) {
                true => self.built.streams.push(own),
                false => lasting::give_up(self.current, own),
            }
            captured.map(|()| node)
        }
    }

    /// The second body is a node of its own, with the opposite condition, which needs no driver 12.8.
    unsafe fn add_branch(
        &mut self,
        graph: CUgraph,
        position: usize,
        control: Control,
        after: &[CUgraphNode],
    ) -> Result<Vec<CUgraphNode>> {
        let (bodies, mut nodes) = (control.ranges(position), Vec::new());
        // SAFETY: as for this method.
        unsafe {
            let handle = self.add_handle(graph)?;
            let opposite = (!bodies[1].is_empty()).then(|| self.add_handle(graph)).transpose()?;
            let decided = self.add_kernel(
                graph,
                position,
                Decision { handle, opposite, ..Decision::default() },
                after,
            )?;
            for (body, handle) in bodies.into_iter().zip([handle].into_iter().chain(opposite)) {
                let (node, inner) = self.add_conditional(graph, handle, false, decided)?;
                if self.add_body(inner, body, &[])?.is_empty() {
                    self.api.cuGraphAddEmptyNode(&mut null_mut(), inner, ptr::null(), 0)?;
                }
                nodes.push(node);
            }
        }
        Ok(nodes)
    }

    /// An unrolled loop is followed by a plain one for the turns that are left, so any cap can be patched in.
    unsafe fn add_loop(
        &mut self,
        graph: CUgraph,
        position: usize,
        control: Control,
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        let [body, _] = control.ranges(position);
        let turns = unrolled_turns(control, &self.vertices[body.clone()]);
        // SAFETY: as for this method.
        let mut add = |ran, next, after: &[CUgraphNode]| unsafe {
            let decision = Decision { handle: self.add_handle(graph)?, opposite: None, ran, next };
            let decided = self.add_kernel(graph, position, decision, after)?;
            let (node, inner) = self.add_conditional(graph, decision.handle, true, decided)?;
            let last = (0..next).try_fold(Vec::new(), |last, _| self.add_body(inner, body.clone(), &last))?;
            self.add_kernel(inner, position, Decision { ran: Some(next), ..decision }, &last).map(|_| node)
        };
        let first = add(None, turns, after)?;
        if turns > 1 { add(Some(0), 1, &[first]) } else { Ok(first) }
    }

    unsafe fn add_handle(&self, graph: CUgraph) -> Result<u64> {
        let mut handle = 0;
        // SAFETY: as for this method.
        unsafe {
            self.api.cuGraphConditionalHandleCreate(&mut handle, graph, self.current.context.handle(), 0, 0)
        }
        .ok_or_else(no_conditionals)??;
        Ok(handle)
    }

    /// Returns the node and its body, which belongs to it.
    unsafe fn add_conditional(
        &self,
        graph: CUgraph,
        handle: u64,
        is_while: bool,
        after: CUgraphNode,
    ) -> Result<(CUgraphNode, CUgraph)> {
        let (mut node, mut params) =
            (null_mut(), ConditionalParams::new(handle, is_while, self.current.context.handle()));
        // SAFETY: as for this method. The body is there once the node has been added.
        unsafe {
            self.api
                .cuGraphAddNode_v2(&mut node, graph, &after, ptr::null(), 1, &mut params)
                .ok_or_else(no_conditionals)??;
            Ok((node, *params.bodies))
        }
    }
}

fn no_conditionals() -> Error {
    Error::new(ErrorKind::Unsupported, "the driver has no conditional graph nodes")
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
