//! The downloads that are under way. To the core they are guards, for which a shutdown does not wait.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use cutask::dynamic::Access;
use cutask::{ErrorKind, Report, Result, Runtime};
use parking_lot::Mutex;
use tokio::sync::watch;

/// Nothing is sent: the channel closes at the download's end.
static UNDER_WAY: Mutex<BTreeMap<u64, (Access, watch::Sender<()>)>> = Mutex::new(BTreeMap::new());

pub struct Download(u64);

impl Download {
    pub fn begin(access: &Access) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        UNDER_WAY.lock().insert(number, (access.clone(), watch::Sender::new(())));
        Self(number)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let entry = UNDER_WAY.lock().remove(&self.0);
        drop(entry);
    }
}

/// Passes on how a shutdown has ended, after the runtime's downloads unless its time has run out.
pub async fn after(runtime: &Runtime, shutdown: Result<Report>) -> Result<()> {
    if !shutdown.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout && error.task().is_none()) {
        let own =
            |(access, end): &(Access, watch::Sender<()>)| access.belongs_to(runtime).then(|| end.subscribe());
        let ends = Vec::from_iter(UNDER_WAY.lock().values().filter_map(own));
        for mut end in ends {
            let _ = end.changed().await;
        }
    }
    shutdown.map(drop)
}
