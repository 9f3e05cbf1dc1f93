use cutask::{Batcher, Data, Result};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::support::kernels::increment;
use crate::support::{alone, until};

#[test]
fn counters_and_times_reach_the_recorder() {
    alone(async |runtime, flow| {
        let recorder = PrometheusBuilder::new().install_recorder().unwrap();
        let has = |line: &str| recorder.render().lines().any(|it| it == line);
        let (x, timed) = (Data::from([0; 64]), flow.timed());
        increment(&flow, &x).and(increment(&timed, &x)).and(increment(&timed.named("a \"b\"\n"), &x))?;
        timed.times().await?;
        assert!(has(r#"cutask_task_device_seconds_count{task="add"} 1"#));
        assert!(has(r#"cutask_task_held_seconds_count{task="a \"b\"\n"} 1"#));

        runtime.publish_metrics();
        assert!(has(r#"cutask_uploaded_bytes_total{runtime="0"} 256"#));
        assert!(has(r#"cutask_device_live_bytes{runtime="0",device="0"} 256"#));
        flow.host((), |()| async {})?.await?;
        until(|| has(r#"cutask_tasks_total{runtime="0",kind="host"} 1"#)).await;

        let batcher =
            Batcher::builder(2).start(&flow, |_, items: Vec<u8>| async { Result::<_>::Ok(items) })?;
        batcher.submit(1)?.await?;
        assert!(has("cutask_batch_items_sum 1") && has("cutask_batch_wait_seconds_count 1"));
        Ok(())
    });
}
