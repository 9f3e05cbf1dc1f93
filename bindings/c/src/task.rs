//! The three ways to wait.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use cutask::{Error, ErrorKind, Fence, Result, Task, dynamic};
use cutask_bindings::holders::on_this_thread;
use cutask_bindings::process::executor;
use cutask_bindings::waiting::{Shared, patiently, unparker};
use parking_lot::Mutex;

use crate::arguments::{Name, Out};
use crate::callback::{User, required};
use crate::handle;
use crate::status::{CUTASK_OK, CUTASK_PENDING, call, cutask_status};

/// How often a wait looks whether the process is exiting.
const EXIT: Duration = Duration::from_secs(1);

/// The end of some work. Any number of threads can wait for it, again and again. Releasing it stops nothing.
pub struct cutask_task {
    shared: Arc<Shared<()>>,
    fence: Option<Fence>,
    descriptor: Mutex<Option<Arc<OwnedFd>>>,
}

/// Is told how a task has ended. If it has failed, `cutask_last_error` has the text.
pub type cutask_done_fn = Option<unsafe extern "C" fn(user: *mut c_void, status: cutask_status)>;

impl cutask_task {
    fn with(shared: Arc<Shared<()>>) -> Self {
        Self { shared, fence: None, descriptor: Mutex::default() }
    }

    /// For a future whose work goes on whether or not it is polled.
    pub fn new(future: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self::with(Shared::new(future))
    }

    pub fn fence(&self, name: Name) -> Result<&Fence> {
        self.fence.as_ref().ok_or_else(|| name.refuse("is no fence; pass one from `cutask_flow_fence`"))
    }
}

impl Out<*mut cutask_task> {
    /// A whole call that submits a task.
    #[inline]
    pub fn submit(&self, work: impl FnOnce() -> Result<Task>) -> cutask_status {
        call(|| work().map(|task| self.put_task(task)))
    }

    #[inline]
    pub fn put_task(&self, task: Task) {
        self.put(|| handle::new(cutask_task::new(patiently(task))));
    }

    pub fn fence(&self, work: impl FnOnce() -> Result<Fence>) -> cutask_status {
        let task =
            |fence: Fence| cutask_task { fence: Some(fence.clone()), ..cutask_task::new(patiently(fence)) };
        call(|| work().map(|fence| self.put(|| handle::new(task(fence)))))
    }

    /// The same for a future that has to be polled to get on.
    pub fn drive<F>(&self, work: impl FnOnce() -> Result<F>) -> cutask_status
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        call(|| {
            let shared = Shared::new(work()?);
            shared.drive(&on_this_thread())?;
            self.put(|| handle::new(cutask_task::with(shared)));
            Ok(())
        })
    }
}

/// Whether it has ended in time.
fn wait<T: Send + 'static>(shared: &Shared<T>, deadline: Option<Instant>) -> Result<bool> {
    let (waker, held) = (unparker(), on_this_thread());
    let mut polled = shared.poll(&waker, &held);
    while polled.is_pending() {
        if dynamic::is_exiting() {
            return Err(Error::of_kind(
                ErrorKind::Shutdown,
                "the process is exiting; wait before `main` returns",
            ));
        }
        let look = Instant::now() + EXIT;
        polled = shared.park(&waker, &held, deadline.map_or(look, |it| it.min(look)));
        if deadline.is_some_and(|it| Instant::now() >= it) {
            break;
        }
    }
    Ok(polled?.is_ready())
}

pub fn block_on<T: Send + 'static>(future: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let shared = Shared::new(future);
    wait(&shared, None).and_then(|_| shared.take())
}

/// Blocks for at most `milliseconds`, or for ever with -1. It gives the task's status, or `CUTASK_PENDING`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_task_wait(task: *const cutask_task, milliseconds: c_int) -> cutask_status {
    let mut ended = false;
    let status = call(|| {
        let deadline = match u64::try_from(milliseconds) {
            Ok(time) => Some(Instant::now() + Duration::from_millis(time)),
            Err(_) if milliseconds == -1 => None,
            Err(_) => return Err(name!(milliseconds).refuse("is negative; pass -1 to wait for ever")),
        };
        let shared = &handle!(task).shared;
        ended = wait(shared, deadline)?;
        if ended { shared.check() } else { Ok(()) }
    });
    if status == CUTASK_OK && !ended { CUTASK_PENDING } else { status }
}

/// Lends a descriptor that is readable from the task's end on, for `poll` or an event loop. `cutask_task_wait` then gives
/// the status at once. Do not close it: it lasts as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_task_fd(task: *const cutask_task, fd: *mut c_int) -> cutask_status {
    let fd = out!(fd);
    fd.put(|| -1);
    fd.answer(|| {
        let cutask_task { shared, descriptor, .. } = handle!(task);
        let mut descriptor = descriptor.lock();
        if let Some(known) = &*descriptor {
            return Ok(known.as_raw_fd());
        }
        let (executor, made) = (executor()?, descriptor.insert(Arc::new(new_descriptor()?)));
        // The handle alone keeps it open, so that tasks which have been given up use no descriptors.
        let weak = Arc::downgrade(made);
        // SAFETY: the descriptor is open. Each read takes only 1 from a semaphore, so it stays readable.
        let ring = move || weak.upgrade().map(|it| unsafe { libc::eventfd_write(it.as_raw_fd(), 1 << 62) });
        if let Poll::Ready(Ok(())) = shared.poll(Waker::noop(), &[]) {
            ring();
        } else {
            let ended = Arc::clone(shared).ended();
            executor.spawn(async move {
                ended.await;
                ring();
            });
        }
        Ok(made.as_raw_fd())
    })
}

fn new_descriptor() -> Result<OwnedFd> {
    // SAFETY: it takes no pointer.
    match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK | libc::EFD_SEMAPHORE) } {
        -1 => {
            let why =
                format!("cannot make a descriptor: {}; release some tasks", std::io::Error::last_os_error());
            Err(Error::of_kind(ErrorKind::Unavailable, why))
        }
        // SAFETY: it is new.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
}

/// Has `done` called once when the task has ended, on another thread, where it may block. That happens also if the handle
/// is released first, and not if this call fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_task_then(
    task: *const cutask_task,
    done: cutask_done_fn,
    user: *mut c_void,
) -> cutask_status {
    call(|| {
        let (shared, done) = (Arc::clone(&handle!(task).shared), required(done, name!(done))?);
        let (user, executor) = (User::new(user, None), executor()?);
        executor.spawn(async move {
            Arc::clone(&shared).ended().await;
            // SAFETY: it came with this pointer, to be called once on any thread.
            executor.spawn_blocking(move || unsafe { done(user.pointer(), call(|| shared.check())) });
        });
        Ok(())
    })
}
