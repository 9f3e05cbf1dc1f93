//! Keeping a kernel running until the test lets it go.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cutask::{Data, Flow, Grid, Result, Runtime, Task, WriteGuard};

use super::kernels::{MODULE, add, fill, sum};

/// Words that both the host and kernels can reach, and whose uses the scheduler does not see.
pub struct Untracked {
    first: usize,
    guard: WriteGuard<u32>,
}

impl Untracked {
    pub async fn new(runtime: &Runtime, len: usize) -> Result<Self> {
        let mut guard = runtime.pinned::<u32>(len)?.write().await?;
        Ok(Self { first: guard.as_mut_ptr() as usize, guard })
    }

    pub fn word(&self, index: usize) -> &AtomicU32 {
        assert!(index < self.guard.shape()[0]);
        // SAFETY: the guard keeps the memory in place, and the host reaches it only through here.
        unsafe { AtomicU32::from_ptr((self.first as *mut u32).add(index)) }
    }
}

const OPEN: usize = 0;
const REACHED: usize = 1;
const LEFT: usize = 2;

/// A kernel gives up after this many seconds.
const LIMIT: u32 = 15;

cutask::kernel! {
    /// Waits for the gate to open, and then adds one to `x[0]`.
    // SAFETY: only `Gate::hold` launches it, with words that stay until the kernel has left them.
    unsafe fn wait_at(gate: usize, seconds: u32, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |gate, seconds, x| {
        // SAFETY: a gate has three words, which everybody uses atomically.
        let gate = unsafe { &*(gate as *const [AtomicU32; 3]) };
        gate[REACHED].store(1, SeqCst);
        let start = Instant::now();
        while gate[OPEN].load(SeqCst) == 0 && start.elapsed().as_secs() < seconds.into() {
            std::thread::sleep(Duration::from_micros(200));
        }
        x[0] += gate[OPEN].load(SeqCst);
        gate[LEFT].store(1, SeqCst);
    };
}

/// Holds one kernel. Dropping the gate opens it.
pub struct Gate(Option<Untracked>);

impl Gate {
    /// Also loads the shared kernels, as a load would wait for the kernel at the gate.
    pub async fn new(runtime: &Runtime) -> Result<Self> {
        for kernel in [wait_at::kernel(), add::kernel(), fill::kernel(), sum::kernel()] {
            runtime.prepare(kernel).await?;
        }
        Ok(Self(Some(Untracked::new(runtime, 3).await?)))
    }

    fn word(&self, index: usize) -> &AtomicU32 {
        self.0.as_ref().unwrap().word(index)
    }

    /// Launches a kernel that adds one to `x[0]` when the gate opens, and returns once it runs.
    pub async fn hold(&self, flow: &Flow, x: &Data<u32>) -> Result<Task> {
        let task = flow.launch(wait_at(self.word(OPEN).as_ptr() as usize, LIMIT, x), Grid::over(1))?;
        super::until(|| self.word(REACHED).load(SeqCst) == 1).await;
        Ok(task)
    }

    #[track_caller]
    pub fn open(&self) {
        assert_eq!(self.word(LEFT).load(SeqCst), 0, "the kernel gave up: something waited for it");
        self.word(OPEN).store(1, SeqCst);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.word(OPEN).store(1, SeqCst);
        if self.word(LEFT).load(SeqCst) == 0 {
            std::mem::forget(self.0.take());
        }
    }
}
