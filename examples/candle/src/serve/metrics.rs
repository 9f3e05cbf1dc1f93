//! What `GET /metrics` answers, in Prometheus's text format.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

const UPKEEP: Duration = Duration::from_secs(5);

/// The process has one recorder, which the first call installs.
pub fn recorder() -> Result<PrometheusHandle> {
    static INSTALLED: LazyLock<Result<PrometheusHandle>> = LazyLock::new(|| {
        let doublings = |first: f64, count| Vec::from_iter((0..count).map(|at| first * 2f64.powi(at)));
        let handle = PrometheusBuilder::new()
            .set_buckets(&doublings(1.0, 6))?
            .set_buckets_for_metric(Matcher::Suffix("seconds".into()), &doublings(1e-5, 20))?
            .install_recorder()?;
        // Samples pile up until they are sorted into their buckets.
        let kept = handle.clone();
        std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(UPKEEP);
                kept.run_upkeep();
            }
        })?;
        Ok(handle)
    });
    INSTALLED.as_ref().cloned().map_err(|error| anyhow!("cannot record metrics: {error}"))
}
