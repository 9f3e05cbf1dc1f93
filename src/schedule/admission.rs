//! The limit on tasks held on the host, and room reserved under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use tokio::sync::{Mutex, Notify};

use super::Scheduler;
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Admission {
    limit: usize,
    /// Held tasks plus reserved room. A task that is issued at once only reads it.
    taken: CachePadded<AtomicUsize>,
    /// Serves reservations in turn, so that a large one is not starved by small ones.
    line: Mutex<()>,
    freed: Notify,
    /// The level of `taken` at or below which the reservation being served fits, plus one.
    wanted: AtomicUsize,
}

impl Admission {
    pub fn new(limit: usize) -> Self {
        let (line, freed) = (Mutex::new(()), Notify::new());
        Self { limit, taken: CachePadded::default(), line, freed, wanted: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.taken.load(SeqCst) < self.limit
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.has_room() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Overloaded,
            format!(
                "the runtime is overloaded: {} tasks are held or reserved; await `Flow::reserve` first, or \
                 raise `Builder::max_held`",
                self.limit
            ),
        ))
    }

    pub fn hold(&self) {
        self.taken.fetch_add(1, SeqCst);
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

/// Room for a number of submissions, which are not refused as overloaded.
pub(crate) struct Credit {
    scheduler: Arc<Scheduler>,
    left: AtomicUsize,
}

impl Credit {
    pub async fn reserve(scheduler: Arc<Scheduler>, count: usize) -> Result<Self> {
        let admission = &scheduler.admission;
        let Some(level) = admission.limit.checked_sub(count) else {
            let limit = admission.limit;
            return Err(Error::invalid(format!(
                "room for {count} tasks can never be reserved under a limit of {limit}; reserve less, or raise \
                 `Builder::max_held`"
            )));
        };
        let turn = admission.line.lock().await;
        admission.wanted.store(level.saturating_add(1), SeqCst);
        loop {
            scheduler.check_open()?;
            if admission
                .taken
                .fetch_update(SeqCst, SeqCst, |taken| (taken <= level).then(|| taken + count))
                .is_ok()
            {
                break;
            }
            admission.freed.notified().await;
        }
        admission.wanted.store(0, SeqCst);
        drop(turn);
        Ok(Self { scheduler, left: AtomicUsize::new(count) })
    }

    /// Takes the room even if that passes the limit.
    pub fn take(scheduler: Arc<Scheduler>, count: usize) -> Self {
        scheduler.admission.taken.fetch_add(count, SeqCst);
        Self { scheduler, left: AtomicUsize::new(count) }
    }

    pub fn left(&self) -> usize {
        self.left.load(SeqCst)
    }

    /// Uses up the room of one accepted task, which now counts by itself if it is held.
    pub fn spend(&self) {
        if self.left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            self.scheduler.admission.release(1);
        }
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.scheduler.admission.release(*self.left.get_mut());
    }
}
