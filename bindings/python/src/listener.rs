//! Waking an event loop through a descriptor, so that no reactor needs the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::task::{Poll, Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::Result;
use crate::holders;
use crate::process::Handle;
use crate::waitable::Waitable;

/// What a listener is doing. One that is woken while it polls needs no system call.
const ASLEEP: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// Both ends live as long as any waker, so no write finds the other closed.
struct Queue {
    woken: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

/// One event loop's descriptor, which is readable when some of its listeners have been woken.
#[pyclass(frozen, module = "cutask._cutask")]
pub struct Bell(Handle<Arc<Queue>>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Handle::new(Arc::new(Queue { woken: Mutex::default(), reader, writer }))))
    }

    fn fileno(&self) -> Result<RawFd> {
        Ok(self.0.get()?.reader.as_raw_fd())
    }

    /// The keys of the listeners that have been woken.
    fn take(&self) -> Result<Vec<u64>> {
        let queue = self.0.get()?;
        // Before the keys, so that a byte for a later one is not lost. There may be none.
        drop((&queue.reader).read(&mut [0; 16]));
        Ok(std::mem::take(&mut *queue.woken.lock()))
    }
}

struct Ring {
    queue: Arc<Queue>,
    key: u64,
    state: AtomicU8,
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == ASLEEP {
            let mut woken = self.queue.woken.lock();
            woken.push(self.key);
            let is_first = woken.len() == 1;
            drop(woken);
            // A socket that is full is readable already.
            drop(is_first.then(|| (&self.queue.writer).write(&[0])));
        }
    }
}

/// One `await` of a waitable.
#[pyclass(frozen, module = "cutask._cutask")]
pub struct Listener {
    waitable: Py<Waitable>,
    ring: Arc<Ring>,
    waker: Waker,
}

impl Listener {
    pub fn new(waitable: Py<Waitable>, bell: &Bell) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (queue, key) = (Arc::clone(bell.0.get()?), NEXT.fetch_add(1, SeqCst));
        let ring = Arc::new(Ring { queue, key, state: AtomicU8::new(WOKEN) });
        Ok(Self { waitable, waker: Arc::clone(&ring).into(), ring })
    }
}

#[pymethods]
impl Listener {
    #[getter]
    fn key(&self) -> u64 {
        self.ring.key
    }

    /// True when it has ended, False if the bell will ring, and None if it wants to be polled again soon.
    fn poll(&self, py: Python<'_>) -> Result<Option<bool>> {
        let (shared, holders) = (self.waitable.get().shared.get()?, holders::stalled(py)?);
        self.ring.state.store(POLLING, SeqCst);
        Ok(match shared.poll(&self.waker, &holders)? {
            Poll::Ready(()) => Some(true),
            Poll::Pending => {
                self.ring.state.compare_exchange(POLLING, ASLEEP, SeqCst, SeqCst).ok().map(|_| false)
            }
        })
    }

    fn result(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.waitable.get().result(py)
    }

    /// The `await` is over without a result.
    fn leave(&self) {
        let waitable = self.waitable.get();
        if let Ok(shared) = waitable.shared.get() {
            shared.forget(&self.waker);
            waitable.is_entry.then(|| shared.withdraw());
        }
    }
}
