//! Kernels that the tests of graphs share.

use std::sync::LazyLock;
use std::time::Duration;

use cutask::{Data, Flow, Grid, Module, Result};

use crate::support::kernels::{SOURCE, add, copy_on};

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::cuda([SOURCE, include_str!("kernels.cu")].concat()));

cutask::kernel! {
    /// Appends a decimal digit, so that the result spells the order of the launches.
    // SAFETY: every index is checked against its length.
    pub unsafe fn digit(value: u32, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |value, x| x.iter_mut().for_each(|x| *x = x.wrapping_mul(10).wrapping_add(value));
}

cutask::kernel! {
    /// x += a
    // SAFETY: every index is checked against its length.
    pub unsafe fn accumulate(a: &[u32], x: &mut [u32]);
    cuda = MODULE.clone();
    host = |a, x| x.iter_mut().zip(a).for_each(|(x, a)| *x = x.wrapping_add(*a));
}

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    pub unsafe fn slow_increment(micros: u32, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |micros, x| {
        std::thread::sleep(Duration::from_micros(micros.into()));
        x.iter_mut().for_each(|x| *x += 1);
    };
}

cutask::kernel! {
    /// x = √x − 1, which soon is NaN.
    // SAFETY: every index is checked against its length.
    pub unsafe fn sink(x: &mut [f32]);
    cuda = MODULE.clone();
    host = |x| x.iter_mut().for_each(|x| *x = x.sqrt() - 1.0);
}

pub fn append(flow: &Flow, value: u32, x: &Data<u32>) -> Result<()> {
    flow.launch(digit(value, x), Grid::over(x.len())).map(drop)
}

pub fn add_to(flow: &Flow, a: &Data<u32>, x: &Data<u32>) -> Result<()> {
    flow.launch(accumulate(a, x), Grid::over(x.len())).map(drop)
}

pub fn up(flow: &Flow, x: &Data<u32>) -> Result<()> {
    flow.launch(add(1, x), Grid::over(x.len())).map(drop)
}

pub fn down(flow: &Flow, x: &Data<u32>) -> Result<()> {
    flow.launch(add(u32::MAX, x), Grid::over(x.len())).map(drop)
}

/// A stream task sets `to[0]` to `from[index]`, by way of scratch memory.
pub fn pick(flow: &Flow, from: &Data<u32>, index: usize, to: &Data<u32>) -> Result<()> {
    assert!(index < from.len() && !to.is_empty());
    // SAFETY: both elements exist, and binding keeps shapes.
    let task = unsafe {
        flow.stream_task((from.read(), to.write()), move |stream, (from, to)| {
            let scratch = stream.scratch::<u32>(1)?.address();
            copy_on(stream, scratch, from.address() + 4 * index as u64, 4)?;
            copy_on(stream, to.address(), scratch, 4)
        })
    };
    task.map(drop)
}
