//! Recording, replaying, and control flow.

mod cached;
mod control;
mod dependent;
mod gpu_callers;
mod gpu_nodes;
mod host_tasks;
mod inputs;
mod kernels;
mod numerics;
mod refusals;
mod replays;
mod temporaries;
mod unrolled;

use cutask::{Data, Element, Flow, LoopStatus, Result, Runtime};

use crate::support::{device_loops, test_with};

/// Runs `body` with loops and branches on the device, and with them driven from the host.
fn both_drivers(body: impl AsyncFn(Runtime, Flow) -> Result<()>) {
    for on_device in [device_loops(), false] {
        println!("control flow on the device: {on_device}");
        test_with(Runtime::builder().device_control_flow(on_device), &body);
    }
}

/// One way to run a program.
struct Way {
    flow: Flow,
    recorded: bool,
}

impl Way {
    async fn run<R>(&self, program: impl FnOnce(&Flow) -> Result<R>) -> Result<R> {
        if !self.recorded {
            return program(&self.flow);
        }
        let mut returned = None;
        let graph = self.flow.record(|flow| program(flow).map(|value| returned = Some(value))).await?;
        self.flow.replay(&graph)?;
        Ok(returned.unwrap())
    }
}

/// Like [`both_drivers`], each eagerly and recorded.
fn every_way(body: impl AsyncFn(Way) -> Result<()>) {
    both_drivers(async |runtime, _| {
        for recorded in [false, true] {
            println!("recorded: {recorded}");
            body(Way { flow: runtime.flow(), recorded }).await?;
        }
        runtime.shutdown().await.map(drop)
    });
}

fn words<const N: usize>(values: [u32; N]) -> [Data<u32>; N] {
    values.map(|value| Data::from([value]))
}

async fn first<T: Element>(data: &Data<T>) -> Result<T> {
    Ok(data.read().await?[0])
}

async fn firsts<const N: usize>(data: [&Data<u32>; N]) -> Result<[u32; N]> {
    let mut values = [0; N];
    for (value, data) in values.iter_mut().zip(data) {
        *value = first(data).await?;
    }
    Ok(values)
}

/// A loop's turns, and whether its cap ended it.
async fn ending(status: &Data<LoopStatus>) -> Result<(u64, bool)> {
    first(status).await.map(|status| (status.iterations(), status.capped()))
}
