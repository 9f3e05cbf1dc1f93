//! The kernels of `gradients.cu` in a while node that is built with driver calls, as a baseline.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::driver::sys;

use crate::Result;
use crate::bare::{Bare, Function, Memory, Stream};
use crate::bare_graph::{BareGraph, add_kernel};
use crate::gradients::{SOURCE, THREADS, is_after};

const DECIDE: &str = r#"
    extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

    extern "C" __global__ void decide(unsigned long long handle, const double* square, double goal, unsigned* left) {
        cudaGraphSetConditional(handle, --*left > 0 && *square > goal);
    }"#;

/// The positions of the arrays.
const X: usize = 0;
const R: usize = 1;
const P: usize = 2;
const OLD_P: usize = 3;
const SQUARES: usize = 4;
const PIVOTS: usize = 5;
const SQUARE: usize = 6;
const OLD_SQUARE: usize = 7;

pub struct BareLoop {
    graph: BareGraph,
    aim: Function,
    arrays: Vec<Memory>,
    left: Memory,
    stream: Stream,
}

impl BareLoop {
    /// It iterates while the square of the residual is above `goal`.
    pub fn new(bare: &Bare, unknowns: usize, goal: f64) -> Result<Self> {
        let functions = bare.load(&[SOURCE, DECIDE].concat(), ["advance", "aim", "decide"])?;
        let blocks = unknowns.div_ceil(THREADS);
        let lens = [unknowns, unknowns, unknowns, unknowns, blocks, blocks, 1, 1];
        let arrays = Result::<Vec<_>>::from_iter(lens.map(|len| Memory::new(&vec![0; 2 * len])))?;
        let (left, context) = (Memory::new(&[0])?, bare.context.cu_ctx());
        let graph = BareGraph::build(|graph| {
            let (handle, body) = add_while(graph, context)?;
            let advance = words(&arrays, [PIVOTS, SQUARE, P, X, R, OLD_P, OLD_SQUARE, SQUARES]);
            let decide = vec![handle, arrays[SQUARE].address, goal.to_bits(), left.address];
            let grids = [[blocks as u32, THREADS as u32], [blocks as u32, THREADS as u32], [1, 1]];
            let mut before = Vec::new();
            for ((&function, grid), words) in
                functions.iter().zip(grids).zip([advance, aim_words(&arrays), decide])
            {
                before = vec![add_kernel(body, &before, function, grid, &mut pointers(&words))?];
            }
            Ok(())
        })?;
        Ok(Self { graph, aim: functions[1], arrays, left, stream: Stream::new()? })
    }

    /// As `System::restart`, for at most so many iterations.
    pub fn restart(&self, iterations: usize) -> Result {
        for (at, array) in self.arrays.iter().enumerate() {
            let mut values = vec![0f64; array.len / 2];
            match (at, &mut values[..]) {
                (R, [first, .., last]) => (*first, *last) = (1.0, 1.0),
                (SQUARES, [first, ..]) => *first = 2.0,
                (OLD_SQUARE, [first, ..]) => *first = 1.0,
                _ => {}
            }
            self.stream.upload(array, bytemuck::cast_slice(&values)).and(self.stream.sync())?;
        }
        self.stream.upload(&self.left, &[iterations as u32]).and(self.stream.sync())?;
        let grid = [(self.arrays[PIVOTS].len / 2) as u32, THREADS as u32];
        self.stream
            .launch_with(self.aim, grid, &mut pointers(&aim_words(&self.arrays)))
            .and(self.stream.sync())
    }

    pub fn run(&self) -> Result {
        self.graph.launch(&self.stream).and(self.stream.sync())
    }

    pub fn is_after(&self, iterations: usize) -> Result<bool> {
        let mut x = vec![0f64; self.arrays[X].len / 2];
        self.stream.download(bytemuck::cast_slice_mut(&mut x), &self.arrays[X]).and(self.stream.sync())?;
        Ok(is_after(&x, iterations))
    }
}

/// The address and the length of each of these arrays.
fn words<const N: usize>(arrays: &[Memory], which: [usize; N]) -> Vec<u64> {
    which.into_iter().flat_map(|at| [arrays[at].address, arrays[at].len as u64 / 2]).collect()
}

fn aim_words(arrays: &[Memory]) -> Vec<u64> {
    words(arrays, [SQUARES, OLD_SQUARE, R, OLD_P, P, SQUARE, PIVOTS])
}

fn pointers(words: &[u64]) -> Vec<*mut c_void> {
    words.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect()
}

/// A while node whose first turn always runs. Returns its handle and its body.
fn add_while(graph: sys::CUgraph, ctx: sys::CUcontext) -> Result<(u64, sys::CUgraph)> {
    let mut handle = 0;
    // SAFETY: the graph is live, and all zeros are valid parameters. The driver sets the list of bodies.
    unsafe {
        sys::cuGraphConditionalHandleCreate(
            &raw mut handle,
            graph,
            ctx,
            1,
            sys::CU_GRAPH_COND_ASSIGN_DEFAULT,
        )
        .result()?;
        let mut params: sys::CUgraphNodeParams = std::mem::zeroed();
        params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
        let type_ = sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
        params.__bindgen_anon_1.conditional =
            sys::CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size: 1, phGraph_out: null_mut(), ctx };
        sys::cuGraphAddNode_v2(&mut null_mut(), graph, null(), null(), 0, &raw mut params).result()?;
        Ok((handle, *params.__bindgen_anon_1.conditional.phGraph_out))
    }
}
