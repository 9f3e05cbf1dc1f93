//! One in-order stream of the CPU backend.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::backend::{Address, HostCode, Rows};
use crate::error::{Error, ErrorKind, Result};
use crate::threads;

/// A twin's panic fails its device, as a trap fails a GPU: later work is already queued behind it.
pub(super) type Fault = Arc<OnceLock<Error>>;

/// Memory named here is valid and unshared while the operation runs, by the seam's contract.
pub(super) enum Op {
    Wait(Point),
    Stamp(Arc<OnceLock<Instant>>),
    Copy { to: Address, from: Address, rows: Rows },
    Zero { address: Address, rows: Rows },
    Run(Arc<dyn HostCode>, Box<[u64]>),
    Graph(super::HostGraph),
}

pub(super) struct Worker {
    fault: Fault,
    seed: Option<u64>,
    state: Mutex<State>,
    done: AtomicU64,
    pushed: Condvar,
    advanced: Condvar,
}

#[derive(Default)]
struct State {
    ops: VecDeque<Op>,
    count: u64,
    started: bool,
    closed: bool,
}

/// The moment at which a stream has run `count` operations.
#[derive(Clone)]
pub(super) struct Point {
    worker: Arc<Worker>,
    count: u64,
}

impl Point {
    pub fn reached(&self) -> Result<bool> {
        // Read first: a fault is set before the count passes the operation that caused it.
        let reached = self.worker.done.load(Ordering::Acquire) >= self.count;
        self.worker.fault.get().map_or(Ok(reached), |fault| Err(fault.clone()))
    }

    pub fn block(&self) -> Result<()> {
        let worker = &self.worker;
        worker
            .advanced
            .wait_while(&mut worker.state.lock(), |_| worker.done.load(Ordering::Acquire) < self.count);
        self.reached().map(drop)
    }
}

impl Worker {
    pub fn new(fault: Fault, seed: Option<u64>) -> Arc<Self> {
        let (pushed, advanced) = (Condvar::new(), Condvar::new());
        Arc::new(Self { fault, seed, state: Mutex::default(), done: AtomicU64::new(0), pushed, advanced })
    }

    /// The thread starts with the first operation, because most streams of a pool never get one.
    pub fn push(self: &Arc<Self>, op: Op) -> Result<()> {
        let mut state = self.state.lock();
        if !state.started {
            let worker = Arc::clone(self);
            threads::spawn("cutask-stream".into(), move || worker.serve())?;
            state.started = true;
        }
        state.ops.push_back(op);
        state.count += 1;
        drop(state);
        self.pushed.notify_one();
        Ok(())
    }

    pub fn end(self: &Arc<Self>) -> Point {
        Point { worker: Arc::clone(self), count: self.state.lock().count }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.pushed.notify_one();
    }

    fn serve(&self) {
        let mut random = self.seed.map(fastrand::Rng::with_seed);
        let mut state = self.state.lock();
        loop {
            self.pushed.wait_while(&mut state, |state| state.ops.is_empty() && !state.closed);
            let Some(op) = state.ops.pop_front() else { return };
            MutexGuard::unlocked(&mut state, || {
                if let Some(random) = &mut random {
                    dawdle(random);
                }
                if self.fault.get().is_none()
                    && let Err(error) = run(op, &mut random)
                {
                    let _ = self.fault.set(error);
                }
            });
            self.done.fetch_add(1, Ordering::Release);
            self.advanced.notify_all();
        }
    }
}

/// Lets other streams overtake this one.
fn dawdle(random: &mut fastrand::Rng) {
    match random.u8(..8) {
        0 => std::thread::sleep(Duration::from_micros(random.u64(..1500))),
        1..4 => std::thread::yield_now(),
        _ => {}
    }
}

fn run(op: Op, random: &mut Option<fastrand::Rng>) -> Result<()> {
    match op {
        Op::Wait(point) => return point.block(),
        // SAFETY: see `Op`.
        Op::Copy { to, from, rows } => unsafe { rows.copy(to, from) },
        Op::Zero { address, rows } => {
            // SAFETY: see `Op`.
            rows.starts(address, 0)
                .for_each(|(row, _)| unsafe { (row as *mut u8).write_bytes(0, rows.width) })
        }
        Op::Stamp(time) => _ = time.set(Instant::now()),
        Op::Run(twin, words) => launch_twin(&*twin, &words)?,
        Op::Graph(graph) => super::graph::run(&graph, 0..graph.len(), random)?,
    }
    Ok(())
}

/// Runs a twin on a stream, where a panic fails the device.
pub(super) fn launch_twin(twin: &dyn HostCode, words: &[u64]) -> Result<()> {
    // SAFETY: the launch promised that the words match the twin.
    unsafe { run_twin(twin, words) }
        .map_err(|panic| panic.reclassify(ErrorKind::DeviceFault, "a kernel's twin failed"))
}

/// # Safety
/// The words match the twin, and nothing else uses their memory in conflict.
pub(crate) unsafe fn run_twin(twin: &dyn HostCode, words: &[u64]) -> Result<()> {
    // SAFETY: by the caller's promise.
    catch_unwind(AssertUnwindSafe(|| unsafe { twin.run(words) })).map_err(Error::from_panic)?
}
