//! What a flow's handle promises of its tasks, and the deadlines among those.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::meter::Timing;
use crate::error::{Error, ErrorKind};
use crate::schedule::wait::{ReadyList, Waiter};
use crate::threads::Mutex;

#[derive(Default)]
pub(crate) struct Terms {
    pub deadline: Option<Instant>,
    pub timing: Option<Box<Timing>>,
    /// A held task gets those of the tasks that wait for it too.
    demands: AtomicU8,
}

impl Terms {
    /// The task is past cancelling and deadlines.
    pub const KEPT: u8 = 1;
    /// It is not paced.
    pub const URGENT: u8 = 2;

    pub fn none() -> &'static Self {
        static NONE: Terms = Terms { deadline: None, timing: None, demands: AtomicU8::new(0) };
        &NONE
    }

    /// Those of the parts of a replay, which are only timed as it is.
    pub fn for_parts(&self) -> Self {
        Self { timing: self.clone().timing, ..Self::default() }
    }

    #[inline(always)]
    pub fn demands(&self) -> u8 {
        self.demands.load(SeqCst)
    }

    /// Says whether any of them is new.
    pub fn demand(&self, demands: u8) -> bool {
        self.demands.fetch_or(demands, SeqCst) & demands != demands
    }

    pub fn is_kept(&self) -> bool {
        self.demands() & Self::KEPT != 0
    }

    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        self.demands() & Self::URGENT != 0
    }

    #[inline(always)]
    pub fn is_past(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Whether a task that has been accepted, and has not begun, is not to run.
    pub fn has_expired(&self) -> bool {
        self.is_past() && !self.is_kept()
    }

    #[cold]
    pub fn expiry() -> Error {
        Error::new(ErrorKind::Timeout, "its deadline has passed; allow more time, or shed load earlier")
    }
}

impl Clone for Terms {
    fn clone(&self) -> Self {
        let timing = self.timing.as_ref().map(|timing| Timing::new(Arc::clone(&timing.meters)));
        Self { deadline: self.deadline, timing, demands: self.demands().into() }
    }
}

/// The held tasks that have a deadline, by that and their address.
#[derive(Default)]
pub(crate) struct Deadlines(Mutex<BTreeMap<(Instant, usize), Weak<dyn Waiter>>>);

impl Deadlines {
    /// Says whether it is the next to pass.
    pub(super) fn add(&self, deadline: Instant, task: Weak<dyn Waiter>) -> bool {
        let (key, mut all) = ((deadline, task.as_ptr().addr()), self.0.lock());
        all.insert(key, task);
        all.first_key_value().is_some_and(|(first, _)| *first == key)
    }

    pub fn remove(&self, deadline: Instant, task: usize) {
        self.0.lock().remove(&(deadline, task));
    }

    /// Ends the tasks whose time is over. Returns how long it is until the next one's is.
    pub(super) fn expire(&self) -> Option<Duration> {
        let (now, mut ready) = (Instant::now(), ReadyList::default());
        let over = Vec::from_iter(self.0.lock().extract_if(..=(now, usize::MAX), |_, _| true));
        over.into_iter().filter_map(|(_, task)| task.upgrade()).for_each(|task| task.abandon(&mut ready));
        ready.dispatch();
        self.0.lock().first_key_value().map(|(&(next, _), _)| next.saturating_duration_since(Instant::now()))
    }
}
