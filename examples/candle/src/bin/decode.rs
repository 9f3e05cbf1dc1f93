//! Generates with a replayed step and a KV cache, and checks each token against eager candle.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use cutask::Runtime;
use cutask::candle::Runner;
use cutask_candle::decode::{Decoder, Transformer, generate_eagerly};

const USAGE: &str = "Usage: decode [LENGTH]";
const PROMPT: [u32; 4] = [3, 14, 159, 265];
const SEED: u64 = 1;

#[tokio::main]
async fn main() -> Result<()> {
    let len = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => 64,
        [help] if help == "--help" => {
            println!("{USAGE}");
            return Ok(());
        }
        [len] => len.parse().with_context(|| format!("`{len}` is not a length. {USAGE}"))?,
        _ => bail!(USAGE),
    };
    let runtime = Runtime::new().await?;

    let mut decoder = Decoder::new(&runtime, SEED).await?;
    let start = Instant::now();
    let replayed = decoder.generate(&PROMPT, len).await?;
    println!("{replayed:?}\n{len} tokens in {:.1?}", start.elapsed());

    let eager = Runner::new(&runtime).await?.run(move |device| {
        Transformer::random(SEED, device).map(|model| generate_eagerly(&model, device, &PROMPT, len))
    });
    let eager = eager.await??;
    ensure!(replayed == eager, "eager candle generates other tokens: {eager:?}");
    println!("Eager candle generates the same tokens.\n{}", runtime.shutdown().await?);
    Ok(())
}
