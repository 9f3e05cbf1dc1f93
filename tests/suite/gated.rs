//! What happens while a kernel is running. These tests need kernels to run at the same time.

use cutask::{Data, Grid, Place, Priority};

use crate::support::gate::Gate;
use crate::support::kernels::{fill, increment, sum};
use crate::support::*;

#[test]
fn independent_kernels_of_one_flow_overlap() {
    alone(async |runtime, flow| {
        let mut held = Vec::new();
        for _ in 0..3 {
            held.push((Gate::new(&runtime).await?, Data::from([0u32])));
        }
        for (gate, x) in &held {
            gate.hold(&flow, x).await?;
        }
        for (gate, x) in held.iter().rev() {
            gate.open();
            assert_eq!(contents(x).await?, [1]);
        }
        Ok(())
    });
}

#[test]
fn a_long_kernel_stalls_only_its_dependents() {
    alone(async |runtime, flow| {
        let (gate, x) = (Gate::new(&runtime).await?, Data::from([0u32]));
        let mut long = gate.hold(&flow, &x).await?;
        let mut reader = flow.host_blocking(x.read(), |x| x[0])?;
        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            for len in [10, 100_000].repeat(6) {
                let y = Data::from(vec![1u32; len]);
                increment(&flow.priority(priority), &y)?;
                assert!(y.read().await?.iter().all(|&y| y == 2));
            }
        }
        assert!(is_pending(&mut long).await && is_pending(&mut reader).await);
        assert!(is_pending(flow.fence()).await && is_pending(runtime.fence()).await);
        gate.open();
        assert_eq!(reader.await?, 1);
        Ok(())
    });
}

#[test]
fn small_moves_and_their_memory_do_not_queue_behind_one_that_waits() {
    alone(async |runtime, flow| {
        let (gate, x, y) = (Gate::new(&runtime).await?, Data::from([0u32]), Data::from([7u32, 8]));
        let live = || runtime.usage(&Place::default()).unwrap().live();
        flow.get(&y, [1])?.read().await?;
        gate.hold(&flow, &x).await?;
        let waiting = flow.get(&x, [0])?;
        drop(flow.get(&x, [0])?);
        let before = live();
        for _ in 0..20 {
            (0..20).try_for_each(|_| flow.get(&y, [0]).map(drop))?;
            assert_eq!(contents(&flow.get(&y, [1])?).await?, [8]);
        }
        until(|| live() <= before).await;
        gate.open();
        assert_eq!(contents(&waiting).await?, [1]);
        Ok(())
    });
}

#[test]
fn thousands_of_tasks_queue_behind_a_kernel_without_blocking() {
    alone(async |runtime, flow| {
        let (gate, x, y) = (Gate::new(&runtime).await?, Data::from([0u32]), Data::from([0u32]));
        gate.hold(&flow, &x).await?;
        for _ in 0..5000 {
            increment(&flow, &x)?;
        }
        increment(&flow, &y)?;
        assert_eq!(contents(&y).await?, [1]);
        gate.open();
        assert_eq!(contents(&x).await?, [5001]);
        Ok(())
    });
}

#[test]
fn thousands_of_readers_queue_behind_a_kernel_without_blocking() {
    alone(async |runtime, flow| {
        let (gate, x) = (Gate::new(&runtime).await?, Data::from([20u32]));
        gate.hold(&flow, &x).await?;
        let outputs: Vec<_> = (0..3000).map(|_| Data::<u32>::unwritten(1)).collect::<Result<_, _>>()?;
        for y in &outputs {
            flow.launch(sum(&x, &x, y), Grid::over(1))?;
        }
        flow.launch(fill(0, &x), Grid::over(1))?;
        gate.open();
        for y in &outputs {
            assert_eq!(contents(y).await?, [42]);
        }
        Ok(())
    });
}

#[test]
fn a_flow_waits_on_the_device_for_a_running_kernel() {
    alone(async |runtime, flow| {
        let (gate, follower, y) = (Gate::new(&runtime).await?, runtime.flow(), Data::from([0u32]));
        gate.hold(&flow, &Data::from([0])).await?;
        follower.wait_for(&flow.fence())?;
        let mut task = increment(&follower, &y)?;
        assert!(is_pending(&mut task).await);
        gate.open();
        assert_eq!(contents(&y).await?, [1]);
        Ok(())
    });
}

#[test]
fn cancelling_and_shutdown_let_a_running_kernel_finish() {
    alone(async |runtime, flow| {
        let (gate, x) = (Gate::new(&runtime).await?, Data::from([0u32]));
        let task = gate.hold(&flow, &x).await?;
        flow.cancel();
        let mut shutdown = Box::pin(runtime.shutdown());
        assert!(is_pending(&mut shutdown).await);
        gate.open();
        shutdown.await?;
        task.await?;
        assert_eq!(contents(&x).await?, [1]);
        Ok(())
    });
}

#[test]
fn the_memory_of_dropped_data_is_not_reused_under_a_kernel() {
    alone(async |runtime, flow| {
        let gate = Gate::new(&runtime).await?;
        drop(gate.hold(&flow, &Data::from([0])).await?);
        let others: Vec<_> = (0..20).map(|_| Data::from([7u32])).collect();
        for other in &others {
            increment(&flow, other)?.await?;
        }
        gate.open();
        flow.fence().await?;
        for other in &others {
            assert_eq!(contents(other).await?, [8]);
        }
        Ok(())
    });
}

#[test]
fn short_tasks_pass_long_ones_while_a_stream_is_idle() {
    alone(async |runtime, flow| {
        let mut gates = Vec::new();
        for _ in 0..6 {
            gates.push(Gate::new(&runtime).await?);
        }
        for gate in &gates {
            gate.hold(&flow, &Data::from([0])).await?;
        }
        for _ in 0..50 {
            increment(&flow, &Data::from([0]))?.await?;
        }
        gates.iter().for_each(Gate::open);
        flow.fence().await
    });
}
