//! The limit on tasks held on the host.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use tokio::sync::{Mutex, Notify};

use crate::error::{Error, ErrorKind, Result};

/// The lanes for which tasks go uncounted.
const LANES: usize = 8;

pub(crate) struct Admission {
    limit: usize,
    /// Held tasks plus reserved room. A task that is issued at once only reads it.
    taken: CachePadded<AtomicUsize>,
    /// Serves reservations in turn, so that a large one is not starved by small ones.
    line: Mutex<()>,
    freed: Notify,
    /// The level of `taken` at or below which the reservation being served fits, plus one.
    wanted: AtomicUsize,
    /// How many tasks a lane would take without pacing.
    depth: usize,
    /// The tasks that only pacing holds, and how many of those that came were not behind another.
    paced: crate::threads::Mutex<(usize, usize)>,
}

impl Admission {
    pub fn new(limit: usize, depth: usize) -> Self {
        let (line, freed) = (Mutex::new(()), Notify::new());
        Self {
            limit,
            taken: CachePadded::default(),
            line,
            freed,
            wanted: AtomicUsize::new(0),
            depth,
            paced: Default::default(),
        }
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.taken.load(SeqCst) < self.limit { Ok(()) } else { self.overloaded() }
    }

    #[cold]
    fn overloaded(&self) -> Result<()> {
        Err(Error::new(
            ErrorKind::Overloaded,
            format!(
                "the runtime is overloaded: {} tasks are held or reserved; await `Flow::reserve` first, or \
                 raise `Builder::max_held`",
                self.limit
            ),
        ))
    }

    /// Lets a task go uncounted that would be on a lane without pacing: one that pacing `holds`, or one that waits for
    /// its turn while others are so held. Says whether it has.
    pub fn exempt(&self, holds: bool) -> bool {
        let (tasks, lanes) = &mut *self.paced.lock();
        *lanes = (*lanes + usize::from(holds)).min(LANES);
        let exempt = *tasks < *lanes * self.depth;
        *tasks += usize::from(exempt);
        exempt
    }

    /// The same for a task that has counted so far, and that pacing holds now.
    pub fn exempt_later(&self) -> bool {
        let first = self.paced.lock().1 == 0;
        self.exempt(first)
    }

    pub fn end_exemption(&self) {
        let (tasks, lanes) = &mut *self.paced.lock();
        *tasks -= 1;
        if *tasks == 0 {
            *lanes = 0;
        }
    }

    /// Takes room even if that passes the limit.
    pub fn take(&self, count: usize) {
        self.taken.fetch_add(count, SeqCst);
    }

    /// Waits in turn until the room is free, and takes it. `check` is called before each try, and can end the wait.
    pub async fn reserve(&self, count: usize, check: impl Fn() -> Result<()>) -> Result<()> {
        let Some(level) = self.limit.checked_sub(count) else {
            let limit = self.limit;
            return Err(Error::invalid(format!(
                "room for {count} tasks can never be reserved under a limit of {limit}; reserve less, or raise \
                 `Builder::max_held`"
            )));
        };
        let _turn = self.line.lock().await;
        self.wanted.store(level.saturating_add(1), SeqCst);
        check()?;
        while self
            .taken
            .fetch_update(SeqCst, SeqCst, |taken| (taken <= level).then(|| taken + count))
            .is_err()
        {
            self.freed.notified().await;
            check()?;
        }
        self.wanted.store(0, SeqCst);
        Ok(())
    }

    pub fn release(&self, count: usize) {
        if self.taken.fetch_sub(count, SeqCst) - count < self.wanted.load(SeqCst) {
            self.interrupt();
        }
    }

    /// Makes the reservation being served look again.
    pub fn interrupt(&self) {
        crate::threads::contain(|| self.freed.notify_one());
    }
}
