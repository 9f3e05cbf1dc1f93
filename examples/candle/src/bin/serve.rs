//! Serves sentence embeddings over HTTP.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cutask::Runtime;
use cutask_candle::serve::{
    Client, Files, Limits, MATCH, Replayed, Server, cosine, reference, use_tensor_cores,
};
use futures::future::try_join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

const USAGE: &str = "\
Usage: serve [OPTIONS]

  --model FOLDER    a BERT model's config.json, tokenizer.json and model.safetensors
                    [$CUTASK_MODEL, or else all-MiniLM-L6-v2 from the Hugging Face hub]
  --port PORT       on 127.0.0.1; 0 takes any [8080]
  --queue COUNT     how many requests may wait before the answer is 503 [256]
  --deadline MS     how long a request may take before the answer is 504 [30000]
  --check           query the server, compare with an eager run, and exit
  --export FOLDER   write the model to a new folder, in f16, and exit";

const SAMPLES: [&str; 5] = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on the couch.",
    "Interest rates rose again in March.",
    "Hello",
    "Tasks behave as if they ran one after another, in the order of their submission, while whatever does not \
     conflict runs at the same time and the copies between the host and the device are made as needed.",
];

#[derive(Default)]
struct Options {
    model: Option<PathBuf>,
    port: Option<u16>,
    limits: Limits,
    check: bool,
    export: Option<PathBuf>,
}

/// `None` asks for help.
fn options() -> Result<Option<Options>> {
    let (mut options, mut arguments) = (Options::default(), std::env::args().skip(1));
    while let Some(name) = arguments.next() {
        let mut value = || arguments.next().with_context(|| format!("{name} needs a value"));
        let bad = || format!("{name} has a bad value");
        match name.as_str() {
            "--model" => options.model = Some(value()?.into()),
            "--port" => options.port = Some(value()?.parse().with_context(bad)?),
            "--queue" => {
                options.limits.queue = value()?.parse::<NonZeroU16>().with_context(bad)?.get().into()
            }
            "--deadline" => {
                let millis = value()?.parse::<NonZeroU32>().with_context(bad)?;
                options.limits.deadline = Duration::from_millis(millis.get().into());
            }
            "--check" => options.check = true,
            "--export" => options.export = Some(value()?.into()),
            "--help" | "-h" => return Ok(None),
            _ => bail!("there is no option `{name}`\n\n{USAGE}"),
        }
    }
    Ok(Some(options))
}

/// Sends each sample alone and all together, all at once.
async fn check(address: SocketAddr, files: &Files) -> Result<()> {
    let requests = SAMPLES.chunks(1).chain([&SAMPLES[..]]).map(<[_]>::to_vec);
    let served =
        try_join_all(requests.map(|texts| spawn_blocking(move || Client::new(address).embed(&texts))));
    let served = served.await?.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let mut least = 1f32;
    for (index, (served, eager)) in
        served.iter().zip(reference(files, &SAMPLES).await?.iter().cycle()).enumerate()
    {
        let cosine = cosine(served, eager);
        ensure!(
            cosine >= MATCH,
            "the cosine with an eager run is {cosine} for {:?}",
            SAMPLES[index % SAMPLES.len()]
        );
        least = least.min(cosine);
    }
    for other in 1..3 {
        println!("{:.3}  {:?} and {:?}", cosine(&served[0], &served[other]), SAMPLES[0], SAMPLES[other]);
    }
    println!("{} vectors match an eager run on the CPU. The least cosine is {least:.6}.", served.len());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Some(options) = options()? else {
        println!("{USAGE}");
        return Ok(());
    };
    let files = spawn_blocking(|| Files::find(options.model)).await??;
    if let Some(folder) = options.export {
        return spawn_blocking(move || files.export(&folder)).await?;
    }

    use_tensor_cores();
    let runtime = Runtime::new().await?;
    let engine = Replayed::load(&runtime, &files).await?;
    let port = options.port.unwrap_or(if options.check { 0 } else { 8080 });
    let server = Server::start(&runtime, engine, &files, port, options.limits).await?;
    if options.check {
        check(server.address, &files).await?;
        server.drain().await?;
    } else {
        let mut interrupts = signal(SignalKind::interrupt())?;
        println!("Listening on http://{}", server.address);
        interrupts.recv().await;
        println!("Draining. Press Ctrl-C again to stop at once.");
        tokio::select! {
            drained = server.drain() => drained?,
            _ = interrupts.recv() => bail!("stopped with requests under way"),
        }
    }
    println!("{}", runtime.shutdown().await?);
    Ok(())
}
