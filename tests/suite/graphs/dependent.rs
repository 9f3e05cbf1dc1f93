//! Kernels that can begin before the one ahead of them has ended.

use cutask::{Data, Flow, Grid, Module, Result};

use super::{both_drivers, first};
use crate::support::kernels::SOURCE;
use crate::support::*;

const LEN: usize = 5000;

/// `relay` lets its successor begin at once and then lingers, so one that did not wait would read too early.
/// `stamp` counts the launches that began before the one ahead of them had ended.
const KERNELS: &str = r#"
    void wait_for_earlier() {
    #if __CUDA_ARCH__ >= 900
        asm volatile("griddepcontrol.launch_dependents;");
        asm volatile("griddepcontrol.wait;" ::: "memory");
    #endif
    }

    __global__ void relay(uint32_t micros, const uint32_t* from, size_t m, uint32_t* to, size_t n) {
        wait_for_earlier();
        linger(micros);
        if (position() < n && position() < m) to[position()] = 3 * from[m - 1 - position()] + 1;
    }

    __global__ void stamp(uint32_t micros, uint64_t* times, size_t n) {
        uint64_t begun = nanoseconds();
        wait_for_earlier();
        linger(micros);
        if (n > 1) times[1] += begun < times[0], times[0] = nanoseconds();
    }"#;

cutask::kernel! {
    // SAFETY: every block waits first, and every index is checked against its length.
    unsafe fn relay(micros: u32, from: &[u32], to: &out [u32]);
    cuda = Module::cuda([SOURCE, KERNELS].concat());
    dependent = true;
    host = |_, from, to| to.iter_mut().zip(from.iter().rev()).for_each(|(to, x)| *to = x.wrapping_mul(3).wrapping_add(1));
}

cutask::kernel! {
    // SAFETY: as for `relay`.
    unsafe fn stamp(micros: u32, times: &mut [u64]);
    cuda = Module::cuda([SOURCE, KERNELS].concat());
    dependent = true;
}

cutask::map! {
    // SAFETY: the expression is plain arithmetic.
    unsafe fn plus(x: [u32], y: [u32]) -> u32;
    cuda = "x + y";
    host = |x, y| x.wrapping_add(y);
}

/// A map, a copy and a sum each follow a kernel that lets them begin early.
fn step(flow: &Flow, [x, y, total]: &[Data<u32>; 3]) -> Result<()> {
    let (grid, z) = (Grid::over(LEN), Data::unwritten(LEN)?);
    flow.launch(relay(5, x, y), grid)?;
    flow.map(plus(x, y), x)?;
    flow.launch(relay(5, x, &z), grid)?;
    flow.copy(&z, y)?;
    flow.launch(relay(5, y, &z), grid)?;
    flow.launch(relay(5, &z, x), grid)?;
    flow.sum(x, total).map(drop)
}

fn after(steps: usize) -> Vec<u32> {
    let relayed = |x: &[u32]| Vec::from_iter(x.iter().rev().map(|x| x.wrapping_mul(3).wrapping_add(1)));
    (0..steps).fold(Vec::from_iter(0..LEN as u32), |x, _| {
        let x = Vec::from_iter(x.iter().zip(relayed(&x)).map(|(x, y)| x.wrapping_add(y)));
        relayed(&relayed(&relayed(&x)))
    })
}

#[test]
fn dependent_kernels_see_what_came_before() {
    both_drivers(async |_, flow| {
        let data = [Data::from(after(0)), Data::zeros(LEN)?, Data::zeros(1)?];
        (0..100).try_for_each(|_| step(&flow, &data))?;
        flow.replay(&flow.record(|flow| step(flow, &data)).await?)?;
        flow.repeat(33, |flow| step(flow, &data))?;
        let wanted = after(134);
        assert_eq!(first(&data[2]).await?, wanted.iter().fold(0u32, |sum, x| sum.wrapping_add(*x)));
        assert!(contents(&data[0]).await? == wanted);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gated_dependent_kernels_begin_early_on_streams_and_in_graphs() {
    alone(async |runtime, flow| {
        let has_them = runtime.devices()[0].compute_capability() >= Some((9, 0));
        let times = Data::from([0, 0]);
        let chain =
            |flow: &Flow| (0..20).try_for_each(|_| flow.launch(stamp(100, &times), Grid::over(1)).map(drop));
        let graph = flow.record(chain).await?;
        for recorded in [false, true] {
            times.write().await?[1] = 0;
            if recorded { flow.replay(&graph).map(drop) } else { chain(&flow) }?;
            assert_eq!(times.read().await?[1] > 0, has_them, "recorded: {recorded}");
        }
        Ok(())
    });
}
