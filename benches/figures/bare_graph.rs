//! A graph of tasks built with driver calls, as a baseline.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys;

use crate::Result;
use crate::bare::{Bare, Function, Memory, Stream, parameters};
use crate::pattern::Step;
use crate::tasks::{arguments, dependencies};

pub struct BareGraph(usize);

impl BareGraph {
    /// The caller keeps `memory` until the last launch has ended.
    pub fn new(bare: &Bare, tasks: &[Step], memory: &[Memory]) -> Result<Self> {
        Self::build(|graph| add_nodes(graph, bare, tasks, memory))
    }

    /// The graph that `fill` adds its nodes to.
    pub fn build(fill: impl FnOnce(sys::CUgraph) -> Result) -> Result<Self> {
        let mut graph = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuGraphCreate(&raw mut graph, 0) }.result()?;
        let filled = fill(graph);
        // SAFETY: the graph is live, and is not used again.
        filled.and(unsafe { Self::of(graph) })
    }

    /// # Safety
    /// The graph is live, and is not used again.
    pub unsafe fn of(graph: sys::CUgraph) -> Result<Self> {
        let mut executable = null_mut();
        // SAFETY: by the caller's promise.
        let built = unsafe { sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0) }.result();
        // SAFETY: this is its last use, and an executable does not need its graph.
        unsafe { sys::cuGraphDestroy(graph) };
        Ok(built.map(|()| Self(executable as usize))?)
    }

    pub fn launch(&self, stream: &Stream) -> Result {
        // SAFETY: both handles are live.
        Ok(unsafe { sys::cuGraphLaunch(self.0 as sys::CUgraphExec, stream.raw()) }.result()?)
    }
}

impl Drop for BareGraph {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::cuGraphExecDestroy(self.0 as sys::CUgraphExec) };
    }
}

fn add_nodes(graph: sys::CUgraph, bare: &Bare, tasks: &[Step], memory: &[Memory]) -> Result {
    let (mut nodes, nanos) = (Vec::new(), 0);
    for (task, edges) in tasks.iter().zip(without_redundant(dependencies(tasks))) {
        let before: Vec<sys::CUgraphNode> = edges.iter().map(|&earlier| nodes[earlier]).collect();
        let mut parameters = parameters(&nanos, arguments(task, memory));
        nodes.push(add_kernel(graph, &before, bare.mixers[task.inputs.len()], [1, 1], &mut parameters)?);
    }
    Ok(())
}

pub fn add_kernel(
    graph: sys::CUgraph,
    before: &[sys::CUgraphNode],
    function: Function,
    [blocks, threads]: [u32; 2],
    parameters: &mut [*mut c_void],
) -> Result<sys::CUgraphNode> {
    let kernel = sys::CUDA_KERNEL_NODE_PARAMS {
        func: function.0 as sys::CUfunction,
        gridDimX: blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: parameters.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    };
    let (mut node, first) = (null_mut(), before.first().map_or(std::ptr::null(), |_| before.as_ptr()));
    // SAFETY: the nodes are this graph's, and the parameters, which the call copies, are the kernel's.
    unsafe { sys::cuGraphAddKernelNode_v2(&raw mut node, graph, first, before.len(), &raw const kernel) }
        .result()?;
    Ok(node)
}

/// Drops each edge that a longer path implies.
fn without_redundant(mut edges: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    for (task, edges) in edges.iter_mut().enumerate() {
        let mut reached = vec![false; task];
        for &earlier in &*edges {
            reached.iter_mut().zip(&ancestors[earlier]).for_each(|(reached, through)| *reached |= through);
        }
        edges.retain(|&earlier| !std::mem::replace(&mut reached[earlier], true));
        ancestors.push(reached);
    }
    edges
}
