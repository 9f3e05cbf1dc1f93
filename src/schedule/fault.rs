//! What follows the failure of a device.
//!
//! Its tickets never complete, so memory that waits for them goes into quarantine. Once its streams are known to
//! be *quiet*, that memory is freed, and the host may write what they were using.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::array::Piece;
use super::issue::Obstacle;
use super::wave::ReadyList;
use super::{HeldTask, Scheduler};
use crate::error::Error;
use crate::order::{Mode, Site, Tickets};
use crate::threads;

#[derive(Default)]
pub(crate) struct Faults {
    /// Some engine has failed.
    any: AtomicBool,
    /// Absent while no worker is emptying it.
    quarantine: Mutex<Option<Vec<Box<dyn Send>>>>,
    /// Held by whoever has taken some of it out to drop.
    emptying: Mutex<()>,
    pub(super) scheduler: OnceLock<Weak<Scheduler>>,
}

/// One engine's share.
pub(crate) struct Aftermath {
    /// The tasks that wait until it is quiet. Absent once it is.
    waiting: Mutex<Option<Vec<Arc<HeldTask>>>>,
    pub failure: watch::Sender<Option<Error>>,
}

impl Default for Aftermath {
    fn default() -> Self {
        Self { waiting: Mutex::new(Some(Vec::new())), failure: watch::Sender::new(None) }
    }
}

impl Aftermath {
    pub(super) fn hold(&self, node: Arc<HeldTask>, turn: &mut ReadyList) {
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.push(node),
            None => turn.push(node),
        }
    }
}

impl Faults {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    fn on_worker(&self, work: impl FnOnce(&Scheduler) + Send + 'static) {
        if let Some(scheduler) =
            self.scheduler.get().and_then(Weak::upgrade).filter(|_| !crate::exit::forked())
        {
            Arc::clone(&scheduler).workers.run(move || work(&scheduler));
        }
    }

    /// An engine is failing. Any thread may call this.
    pub(super) fn raise(&self, engine: usize, fault: Error) {
        self.any.store(true, Ordering::Release);
        self.on_worker(move |scheduler| scheduler.mourn(engine, &fault));
    }

    /// Keeps what work on a failed device may still be using.
    pub(super) fn confine(&self, payload: Box<dyn Send>) {
        let mut quarantine = self.quarantine.lock();
        let served = quarantine.is_some();
        quarantine.get_or_insert_default().push(payload);
        drop(quarantine);
        if !served {
            self.on_worker(Scheduler::empty_quarantine);
        }
    }

    /// No stream runs anything.
    pub(super) fn release(&self) {
        let confined = self.quarantine.lock().take();
        threads::contain(|| drop(confined));
    }
}

impl Scheduler {
    /// Blocks until all that has been confined so far is dropped.
    pub(super) fn empty_quarantine(&self) {
        let _emptying = crate::exit::unguarded(|| self.faults.emptying.lock());
        let next = || {
            let mut quarantine = self.faults.quarantine.lock();
            quarantine.take().filter(|all| !all.is_empty()).inspect(|_| *quarantine = Some(Vec::new()))
        };
        while let Some(confined) = next() {
            // It may be waiting for healthy devices too.
            self.timelines.drain();
            let failed = self.all_engines().filter(|engine| engine.timeline.health().is_err());
            failed.for_each(|engine| engine.timeline.quiesce());
            threads::contain(|| drop(confined));
        }
    }

    /// Blocks.
    fn mourn(&self, index: usize, fault: &Error) {
        let engine = &self.engines[index];
        engine.timeline.fail_family(fault);
        // Another thread may have been first.
        let fault = &engine.timeline.health().err().unwrap_or_else(|| fault.clone());
        threads::contain(|| drop(engine.aftermath.failure.send_replace(Some(fault.clone()))));
        // Last first, so that stopping one does not let the next one start.
        for node in engine.scopes.iter().flat_map(|scope| scope.nodes().into_iter().rev()) {
            node.lose_device(self, fault);
        }
        engine.timeline.quiesce();
        let mut turn = ReadyList::default();
        turn.ready.extend(engine.aftermath.waiting.lock().take().into_iter().flatten());
        turn.finish();
    }

    /// Drops the copies of a piece that are on failed devices, if it has another.
    #[cold]
    pub(super) fn shun_failed(&self, piece: &mut Piece) {
        for device in
            (0..self.devices.len()).filter(|&device| self.engines[device].timeline.health().is_err())
        {
            if !piece.copies.only_at(Site::Device(device)) && !piece.filling {
                piece.copies.forget(Site::Device(device));
            }
        }
    }

    /// Leaves the piece only copies that can be read, or marks it if a failed device never made its contents.
    #[cold]
    pub(super) fn salvage(&self, piece: &mut Piece) {
        let mut makers = Tickets::default();
        piece.history.hazards(Mode::Read, &mut makers);
        match makers.iter().find_map(|ticket| self.timelines.known(ticket).err()) {
            Some(fault) => {
                piece.mark.get_or_insert(fault);
                piece.soft = false;
            }
            None => self.shun_failed(piece),
        }
    }

    /// What a use of the piece comes after, when some device has failed: all that makes the contents which it
    /// reads, and apart from that only what can still run.
    #[cold]
    pub(super) fn follow_failed(
        &self,
        piece: &Piece,
        mode: Mode,
        waits: &mut Tickets,
    ) -> Result<(), Obstacle> {
        let mut hazards = Tickets::default();
        piece.history.hazards(mode, &mut hazards);
        for ticket in hazards.iter() {
            let engine = &self.engines[ticket.lane() / crate::reactor::LANES];
            if engine.timeline.health().is_ok() {
                waits.insert(ticket);
            } else if mode.writes() && engine.aftermath.waiting.lock().is_some() {
                return Err(Obstacle::Quiet(Arc::clone(engine)));
            }
        }
        if mode.reads() {
            piece.history.hazards(Mode::Read, waits);
        }
        Ok(())
    }
}
