//! loom as the scheduler of the crate's own code.
//!
//! Its threads take turns on one real thread. They can switch before each lock of a task, an array or a scope, and
//! at each [`step`]. So a race is tried in every order of those points, though not under weak memory.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::lock_api::RawMutex;

use crate::threads::rank;

struct Race {
    /// Each point changes it, so loom takes all points to depend on each other.
    point: Rc<loom::sync::atomic::AtomicUsize>,
    /// The locks that racing threads hold. Waiting for one would block its holder too.
    held: HashSet<usize>,
}

thread_local! {
    static RACE: RefCell<Option<Race>> = const { RefCell::new(None) };
}

fn with_race<T>(work: impl FnOnce(&mut Race) -> T) -> Option<T> {
    RACE.try_with(|race| race.borrow_mut().as_mut().map(work)).ok().flatten()
}

pub fn step() {
    if let Some(point) = with_race(|race| Rc::clone(&race.point)).filter(|_| !std::thread::panicking()) {
        point.fetch_add(1, SeqCst);
    }
}

/// Takes the lock if this thread is racing, and says so.
pub fn lock(raw: &impl RawMutex, rank: u8) -> bool {
    if matches!(rank, rank::TASK | rank::ARRAY | rank::SCOPE) {
        super::growth::count_step();
        step();
    }
    if with_race(|_| ()).is_none() {
        return false;
    }
    while with_race(|race| race.held.contains(&std::ptr::from_ref(raw).addr())) == Some(true) {
        loom::thread::yield_now();
    }
    raw.lock();
    note(raw, true);
    true
}

pub fn note(raw: &impl RawMutex, held: bool) {
    let address = std::ptr::from_ref(raw).addr();
    with_race(|race| if held { race.held.insert(address) } else { race.held.remove(&address) });
}

/// For each order: makes a scene, runs `threads` on it, and checks it. Which points a thread passes must not depend
/// on the runtime's own threads.
pub fn race<S: Send + Sync + 'static>(
    scene: impl Fn() -> S + Send + Sync + 'static,
    threads: &'static [fn(&S)],
    check: impl Fn(&S) + Send + Sync + 'static,
) {
    fn spawn(body: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
        loom::thread::Builder::new().stack_size(1 << 17).spawn(body).unwrap()
    }
    let once = Arc::new(move || {
        let scene = Arc::new(scene());
        RACE.set(Some(Race { point: Rc::default(), held: HashSet::new() }));
        let start = |&thread: &fn(&S)| {
            let scene = Arc::clone(&scene);
            spawn(move || thread(&scene))
        };
        Vec::from_iter(threads.iter().map(start)).into_iter().for_each(|thread| thread.join().unwrap());
        RACE.set(None);
        check(&scene);
    });
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(2));
    builder.check(move || {
        // loom's first thread has a small stack.
        let once = Arc::clone(&once);
        spawn(move || once()).join().unwrap();
    });
}
