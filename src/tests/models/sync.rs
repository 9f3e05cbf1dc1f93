//! `crate::sync` over loom, with a clock that stands still.

use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub use loom::thread::{JoinHandle, Thread, park, yield_now};

pub const LINGER: Duration = Duration::ZERO;

pub fn now() -> Instant {
    static NOW: LazyLock<Instant> = LazyLock::new(Instant::now);
    *NOW
}

pub fn park_timeout(_: Duration) {
    yield_now();
}

pub fn spawn(_: String, body: impl FnOnce() + Send + 'static) -> crate::Result<JoinHandle<()>> {
    Ok(loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap())
}

#[derive(Default)]
pub struct Mutex<T, const RANK: u8 = 0>(loom::sync::Mutex<T>);

pub type MutexGuard<'a, T, const RANK: u8> = loom::sync::MutexGuard<'a, T>;

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T, RANK> {
        self.0.lock().unwrap()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T, RANK>> {
        self.0.try_lock().ok()
    }

    pub fn is_locked(&self) -> bool {
        self.try_lock().is_none()
    }
}

/// loom takes sequentially consistent accesses for weaker ones, and models only such fences.
fn fence(order: Ordering) {
    if order == Ordering::SeqCst {
        loom::sync::atomic::fence(order);
    }
}

macro_rules! atomics {
    ($($name:ident($value:ty): $($change:ident)*;)*) => {$(
        #[derive(Default)]
        pub struct $name(loom::sync::atomic::$name);

        impl $name {
            pub fn new(value: $value) -> Self {
                Self(value.into())
            }

            pub fn load(&self, order: Ordering) -> $value {
                self.0.load(order)
            }

            pub fn store(&self, value: $value, order: Ordering) {
                self.0.store(value, order);
                fence(order);
            }

            $(pub fn $change(&self, value: $value, order: Ordering) -> $value {
                let old = self.0.$change(value, order);
                fence(order);
                old
            })*
        }
    )*};
}

atomics! {
    AtomicBool(bool): swap;
    AtomicU64(u64): fetch_max fetch_min;
    AtomicUsize(usize): fetch_add fetch_sub;
}
