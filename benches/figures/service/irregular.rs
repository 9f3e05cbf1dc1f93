//! Awaiting kernels whose lengths nothing foretells.

use std::time::{Duration, Instant};

use crate::Result;
use crate::bare::{Memory, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros, micros_each};
use crate::kernels::{bumped, check};
use crate::waiting::{Client, cpu_time};

pub async fn run(bench: &mut Bench) -> Result {
    for (kind, shortest, count) in [("short", 30, 300), ("long", 300, 50)] {
        let name = format!("service.irregular_{kind}");
        let Some(bare) = bench.on_gpu(&name) else { continue };
        let (mut late, mut cpu) = (Figure::new(&name, "us"), Figure::new(&format!("{name}_cpu"), "us"));
        let mut client = Client::new(&bench.runtime).await?;
        for _ in 0..ROUNDS {
            let lengths = Vec::from_iter(
                (0..count).map(|_| Duration::from_micros(fastrand::u64(shortest..=10 * shortest))),
            );
            bare.bind()?;
            let (memory, stream, start) = (Memory::new(&[0])?, Stream::new()?, Instant::now());
            for length in &lengths {
                stream.launch(bare.mixers[0], [1, 1], length.as_nanos() as u64, [&memory])?;
                stream.sync()?;
            }
            late.baseline(micros_each(start, count));
            check("the baseline", stream.first(&memory)? == bumped(count))?;

            let (used, start) = (cpu_time(), Instant::now());
            for &length in &lengths {
                client.launch(length)?.await?;
            }
            let time = micros_each(start, count);
            late.ours(time);
            cpu.ours(micros(cpu_time() - used) / count as f64);
            cpu.baseline(time);
        }
        client.check().await?;
        [late, cpu].into_iter().for_each(|figure| bench.record(figure));
    }
    Ok(())
}
