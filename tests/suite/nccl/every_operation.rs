//! What each of several ranks does to try every operation, with the fake library and the real one.

use cutask::nccl::{Communicator, Reduction};
use cutask::{Data, Flow, Result};

/// Each result, with what it has to hold.
pub type Checks = Vec<(Data<i32>, Vec<i32>)>;

fn value(rank: usize, at: usize) -> i32 {
    ((rank * 7 + at * at) % 11) as i32 - 4
}

/// Submits them on arrays with a part of `part` elements for each rank.
pub fn submit(ranks: &Communicator, flow: &Flow, part: usize) -> Result<Checks> {
    let (rank, size) = (ranks.rank(), ranks.size());
    let (len, own, root) = (part * size, rank * part..(rank + 1) * part, size - 1);
    let of = |rank| Vec::from_iter((0..len).map(|at| value(rank, at)));
    let combined = |how: fn(i32, i32) -> i32| {
        Vec::from_iter((0..len).filter_map(|at| (0..size).map(|rank| value(rank, at)).reduce(how)))
    };
    let (x, sums, mut checks) = (Data::from(of(rank)), combined(|a, b| a + b), Checks::new());
    let mut expect = |values: Vec<i32>| -> Result<Data<i32>> {
        Ok(checks.push_mut((Data::zeros(values.len())?, values)).0.clone())
    };
    ranks.all_reduce(flow, &x, &expect(sums.clone())?, Reduction::Sum)?;
    ranks.all_reduce(flow, &x, &expect(combined(|a, b| a * b))?, Reduction::Product)?;
    ranks.reduce_scatter(flow, &x, &expect(combined(i32::min)[own.clone()].to_vec())?, Reduction::Min)?;
    let greatest = if rank == root { combined(i32::max) } else { vec![0; 1] };
    ranks.reduce(flow, &x, &expect(greatest)?, Reduction::Max, root)?;
    ranks.barrier(flow)?;
    ranks.all_gather(flow, &x, &expect((0..size).flat_map(of).collect())?)?;
    ranks.all_to_all(
        flow,
        &x,
        &expect((0..size).flat_map(|from| of(from)[own.clone()].to_vec()).collect())?,
    )?;
    let before = (rank + root) % size;
    let passed = expect(of(before))?;
    ranks.exchange(flow, &x, (rank + 1) % size, &passed, before)?;
    ranks.broadcast(flow, &if rank == root { x.clone() } else { expect(of(root))? }, root)?;
    if rank == 0 && size > 1 {
        ranks.send(flow, &x, root)?;
    } else if rank == root && size > 1 {
        ranks.receive(flow, &expect(of(0))?, 0)?;
    }
    let total = expect(sums.iter().map(|sum| sum * size as i32).collect())?;
    ranks.all_reduce(flow, &x, &total, Reduction::Sum)?;
    ranks.all_reduce_in_place(flow, &total, Reduction::Sum)?;
    Ok(checks)
}

pub async fn verify(checks: &Checks) -> Result<()> {
    for (at, (data, expected)) in checks.iter().enumerate() {
        assert!(*data.read().await? == expected[..], "result {at} of {} elements", expected.len());
    }
    Ok(())
}
