//! Runs the service of `service.rs`, or checks it.

mod check;
mod service;

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use cutask::{BoxError, Runtime};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::service::Service;

const USAGE: &str = "\
Usage: service [--check]         drive the service over loopback, and check it
       service --sample FILE     write sample weights to a new file
       service FILE [PORT]       serve the weights of a safetensors file on 127.0.0.1 [8080]";

async fn serve(file: &str, port: &str) -> Result<(), BoxError> {
    let port: u16 = port.parse().map_err(|_| format!("`{port}` is no port; use a number below 65536"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.map_err(|error| format!("cannot listen on port {port} ({error}); name another"))?;
    let service = Service::start(Runtime::new().await?, file.into(), Duration::from_secs(2)).await?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    println!("Listening on http://{}, with {}", listener.local_addr()?, service.runtime.devices()[0]);
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    println!("{}", service.serve(listener, stop).await?);
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] | ["--check"] => check::run().await,
        ["--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["--sample", file] if Path::new(file).exists() => {
            Err(format!("{file} exists; name a new file").into())
        }
        ["--sample", file] => check::write_weights(file.as_ref(), 1),
        [file] if !file.starts_with('-') => serve(file, "8080").await,
        [file, port] if !file.starts_with('-') => serve(file, port).await,
        _ => Err(USAGE.into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
