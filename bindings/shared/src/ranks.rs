//! A communicator that can be shared and closed, on data whose type is known only at run time.

use cutask::dynamic::Data;
use cutask::nccl::{Communicator, Reducible, Reduction};
use cutask::{Complex, Element, Error, ErrorKind, Flow, Place, Result, Task, bf16, f16};
use parking_lot::RwLock;

use crate::invalid;

/// Each is the method of its name. Ranks are in the order of that method's.
#[derive(Clone, Copy)]
pub enum Operation {
    AllReduce(Reduction),
    AllReduceInPlace(Reduction),
    Reduce(Reduction, usize),
    ReduceScatter(Reduction),
    Broadcast(usize),
    AllGather,
    AllToAll,
    Send(usize),
    Receive(usize),
    Exchange(usize, usize),
}

pub struct Ranks {
    open: RwLock<Option<Communicator>>,
    pub rank: usize,
    pub size: usize,
    pub place: Place,
}

type Submit = fn(&Communicator, &Flow, Operation, [&Data; 2]) -> Option<Result<Task>>;

const TYPES: [Submit; 14] = [
    reducing::<f32>,
    reducing::<f16>,
    reducing::<bf16>,
    reducing::<f64>,
    reducing::<i8>,
    reducing::<u8>,
    reducing::<i32>,
    reducing::<u32>,
    reducing::<i64>,
    reducing::<u64>,
    moving::<i16>,
    moving::<u16>,
    moving::<Complex<f32>>,
    moving::<Complex<f64>>,
];

impl From<Communicator> for Ranks {
    fn from(ranks: Communicator) -> Self {
        let (rank, size, place) = (ranks.rank(), ranks.size(), ranks.place().clone());
        Self { open: RwLock::new(Some(ranks)), rank, size, place }
    }
}

impl Ranks {
    /// An operation on one array is given that twice.
    pub fn submit(&self, flow: &Flow, operation: Operation, data @ [x, out]: [&Data; 2]) -> Result<Task> {
        let (from, to) = (x.dtype(), out.dtype());
        if from != to {
            return Err(invalid(format!("`x` is of {from}, but `out` of {to}; give both one type")));
        }
        let unfit = || {
            invalid(format!("NCCL cannot do that with {from}; use floats, or integers of 8, 32 or 64 bits"))
        };
        self.with(|ranks| TYPES.iter().find_map(|it| it(ranks, flow, operation, data)).ok_or_else(unfit)?)
    }

    pub fn with<T>(&self, work: impl FnOnce(&Communicator) -> Result<T>) -> Result<T> {
        work(self.open.read().as_ref().ok_or_else(closed)?)
    }

    pub fn abort(&self) {
        self.open.read().iter().for_each(Communicator::abort);
    }

    pub fn close(&self) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        self.open.write().take().map(Communicator::close).ok_or_else(closed)
    }
}

fn closed() -> Error {
    Error::of_kind(ErrorKind::Shutdown, "the communicator has been closed; connect a new one")
}

/// `None` if the data has another type.
fn reducing<T: Reducible>(
    ranks: &Communicator,
    flow: &Flow,
    operation: Operation,
    data: [&Data; 2],
) -> Option<Result<Task>> {
    let (x, out) = (&data[0].typed::<T>()?, &data[1].typed()?);
    Some(match operation {
        Operation::AllReduce(reduction) => ranks.all_reduce(flow, x, out, reduction),
        Operation::AllReduceInPlace(reduction) => ranks.all_reduce_in_place(flow, x, reduction),
        Operation::Reduce(reduction, root) => ranks.reduce(flow, x, out, reduction, root),
        Operation::ReduceScatter(reduction) => ranks.reduce_scatter(flow, x, out, reduction),
        _ => moving::<T>(ranks, flow, operation, data)?,
    })
}

/// The same, or if the operation computes.
fn moving<T: Element>(
    ranks: &Communicator,
    flow: &Flow,
    operation: Operation,
    data: [&Data; 2],
) -> Option<Result<Task>> {
    let (x, out) = (&data[0].typed::<T>()?, &data[1].typed()?);
    Some(match operation {
        Operation::Broadcast(root) => ranks.broadcast(flow, x, root),
        Operation::AllGather => ranks.all_gather(flow, x, out),
        Operation::AllToAll => ranks.all_to_all(flow, x, out),
        Operation::Send(to) => ranks.send(flow, x, to),
        Operation::Receive(from) => ranks.receive(flow, out, from),
        Operation::Exchange(to, from) => ranks.exchange(flow, x, to, out, from),
        _ => return None,
    })
}
