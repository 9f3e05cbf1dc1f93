//! Process exit and `fork`: the two ways in which the driver vanishes under running code.
//!
//! The driver and NVRTC tear themselves down in exit handlers while other threads still run, and a
//! thread that is inside them then can crash the process. Background threads therefore hold a
//! [`Guard`] around such work, and a handler of ours, which runs first, waits for the guards.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// How long exit waits. A guarded call can be stuck behind a kernel that never ends.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same while there are `SLOW_CALLS`.
const LONG_PATIENCE: Duration = Duration::from_secs(10);

static SLOW_CALLS: AtomicUsize = AtomicUsize::new(0);

// `guard` writes the first and reads the second, and `on_exit` does the reverse. With `SeqCst` at
// least one of them sees the other.
static GUARDED_THREADS: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

static FORKED: AtomicBool = AtomicBool::new(false);

// Neither has a destructor, so both can still be used in exit handlers.
thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static RUNS_EXIT: Cell<bool> = const { Cell::new(false) };
}

/// Holds back the process's exit. It stays on the thread that made it.
#[derive(Debug)]
#[must_use]
pub(crate) struct Guard(PhantomData<*const ()>);

/// Keeps the driver and NVRTC alive until the guard drops. Guards nest.
///
/// Once the process is exiting, asking for an outermost guard parks the thread for ever, so ask
/// before taking any lock.
pub(crate) fn guard() -> Guard {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        GUARDED_THREADS.fetch_add(1, Ordering::SeqCst);
        // Parking the thread that runs the exit handlers would hang the process.
        if EXITING.load(Ordering::SeqCst) && !RUNS_EXIT.get() && !forked() {
            GUARDED_THREADS.fetch_sub(1, Ordering::SeqCst);
            loop {
                thread::park();
            }
        }
    }
    Guard(PhantomData)
}

impl Drop for Guard {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            GUARDED_THREADS.fetch_sub(1, Ordering::SeqCst);
        }
    }
}

/// Runs `wait`, which blocks outside the driver, without holding back the process's exit.
pub(crate) fn unguarded<T>(wait: impl FnOnce() -> T) -> T {
    struct Resume(usize);
    impl Drop for Resume {
        fn drop(&mut self) {
            std::mem::forget(guard());
            DEPTH.set(self.0);
        }
    }
    let _resume = Some(DEPTH.replace(0)).filter(|&depth| depth > 0).map(|depth| {
        GUARDED_THREADS.fetch_sub(1, Ordering::SeqCst);
        Resume(depth)
    });
    wait()
}

/// Whether the process has begun to exit. The runtimes' threads have then stopped, so a wait would never end.
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Parks a guarded thread if the process is exiting. Long series of calls ask between them, as exit waits only so long.
pub(crate) fn stop_if_exiting() {
    if EXITING.load(Ordering::Relaxed) {
        unguarded(|| ());
    }
}

/// Runs a guarded call that takes seconds on a busy device. If the process exits meanwhile, the thread is parked afterwards, as
/// its end would run the libraries' destructors beside theirs.
#[cfg(any(test, feature = "nccl"))]
pub(crate) fn slow_call(call: impl FnOnce()) {
    let _alive = guard();
    SLOW_CALLS.fetch_add(1, Ordering::SeqCst);
    call();
    SLOW_CALLS.fetch_sub(1, Ordering::SeqCst);
    stop_if_exiting();
}

/// Makes exit wait for guards before it runs any handler that is registered so far.
///
/// Handlers run last in, first out, so call this after a library has added its own.
pub(crate) fn arm() {
    watch_forks();
    // SAFETY: the handler does not unwind. Registering fails only without memory, and exit then
    // merely does not wait.
    unsafe { libc::atexit(on_exit) };
}

/// Whether this process was forked from one that had a runtime or used CUDA.
#[inline]
pub(crate) fn forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Makes [`forked`] tell the truth from now on.
pub(crate) fn watch_forks() {
    static WATCHING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }

    if !WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

extern "C" fn on_exit() {
    // A forked child inherits the count of guards, but not the threads that would end them.
    if forked() || EXITING.swap(true, Ordering::SeqCst) {
        return;
    }
    RUNS_EXIT.set(true);
    let own = usize::from(DEPTH.get() > 0);
    let start = Instant::now();
    let patience = || if SLOW_CALLS.load(Ordering::SeqCst) > 0 { LONG_PATIENCE } else { PATIENCE };
    while GUARDED_THREADS.load(Ordering::SeqCst) > own && start.elapsed() < patience() {
        thread::sleep(Duration::from_micros(200));
    }
}

#[cfg(test)]
mod tests {
    use std::process::{self, Command};
    use std::sync::mpsc;

    use super::*;

    /// Runs `scene` and exits, in a child process that runs only this test. Returns its stderr.
    fn exit_after(scene: fn()) -> String {
        if std::env::var_os("CUTASK_TEST_CHILD").is_some() {
            scene();
            process::exit(0);
        }
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env("CUTASK_TEST_CHILD", "1")
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Returns once another thread holds a guard, which it hands to `work`.
    fn with_guard_elsewhere(work: fn(Guard)) {
        let (held, is_held) = mpsc::channel();
        thread::spawn(move || {
            let guard = guard();
            held.send(()).unwrap();
            work(guard);
        });
        is_held.recv().unwrap();
    }

    #[test]
    fn exit_waits_for_a_guard_and_grants_no_new_one() {
        extern "C" fn tear_down_library() {
            let _guard = guard();
            thread::sleep(Duration::from_millis(50));
            eprintln!("torn down");
        }

        let log = exit_after(|| {
            // SAFETY: the handler does not unwind.
            unsafe { libc::atexit(tear_down_library) };
            arm();
            with_guard_elsewhere(|outer| {
                while !EXITING.load(Ordering::SeqCst) {
                    thread::yield_now();
                }
                drop(guard());
                thread::sleep(Duration::from_millis(200));
                eprintln!("left");
                drop(outer);
                let _late = guard();
                eprintln!("entered again");
            });
        });
        assert_eq!(log, "left\ntorn down\n");
    }

    #[test]
    fn a_long_series_of_calls_stops_for_exit() {
        extern "C" fn tear_down_library() {
            eprintln!("{} inside", GUARDED_THREADS.load(Ordering::SeqCst));
        }

        let log = exit_after(|| {
            // SAFETY: the handler does not unwind.
            unsafe { libc::atexit(tear_down_library) };
            arm();
            with_guard_elsewhere(|_guard| {
                loop {
                    stop_if_exiting();
                    thread::yield_now();
                }
            });
        });
        assert_eq!(log, "0 inside\n");
    }

    #[test]
    fn exit_waits_longer_for_a_slow_call_whose_thread_then_stops() {
        let log = exit_after(|| {
            arm();
            thread::spawn(|| {
                slow_call(|| {
                    thread::sleep(PATIENCE + Duration::from_millis(500));
                    eprintln!("returned");
                });
                eprintln!("went on");
            });
            while SLOW_CALLS.load(Ordering::SeqCst) == 0 {
                thread::yield_now();
            }
        });
        assert_eq!(log, "returned\n");
    }

    #[test]
    fn exit_gives_up_on_a_guard_that_never_ends() {
        let log = exit_after(|| {
            arm();
            with_guard_elsewhere(std::mem::forget);
            eprintln!("exiting");
        });
        assert_eq!(log, "exiting\n");
    }
}
