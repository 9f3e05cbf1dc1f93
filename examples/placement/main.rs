//! Scores candidate partitions of an array, and draws who owns what. It needs no GPU and no runtime.
//!
//! ```text
//! cargo run --example placement -- --shape 6000x4000 --grid 2x2
//! ```

mod options;
mod picture;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use crate::options::{HELP, Options, USAGE};

type Result<T> = std::result::Result<T, cutask::BoxError>;

fn main() -> ExitCode {
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let printed =
        run(arguments.collect(), colour).and_then(|text| match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        });
    printed.unwrap_or_else(|why| {
        eprintln!("placement: {why}");
        ExitCode::from(2)
    })
}

fn run(arguments: Vec<String>, colour: bool) -> Result<String> {
    if arguments.iter().any(|argument| argument == "-h" || argument == "--help") {
        return Ok(format!("{USAGE}\n\n{HELP}\n"));
    }
    let options = Options::parse(arguments)?;
    let Options { shape, grid, element_size, granularity, candidates } = &options;

    let width = candidates.iter().map(String::len).fold("partition".len(), usize::max);
    let row = |name: &str, [accuracy, runs, least, most]: [&str; 4]| {
        format!("{name:width$}  {accuracy:>8}  {runs:>8}  {least:>14}  {most:>14}\n")
    };
    let mut table = row("partition", ["accuracy", "runs", "least bytes", "most bytes"]);
    let mut pictures = String::new();
    for name in candidates {
        let partition = options.partition(name).map_err(|why| format!("{name}: {why}"))?;
        let placement = partition
            .evaluate(shape, grid, *element_size, *granularity)
            .map_err(|why| format!("{name}: {why}"))?;

        let about = if placement.is_estimate() { "~" } else { "" };
        let accuracy = format!("{about}{:.1}%", 100.0 * placement.accuracy());
        let bytes = placement.bytes_per_position().iter();
        let [least, most] = [bytes.clone().min(), bytes.max()].map(|bytes| bytes.unwrap_or(&0).to_string());
        table += &row(name, [&accuracy, &placement.run_count().to_string(), &least, &most]);
        pictures += &format!("{name}\n{}\n", picture::draw(&options, &partition, &placement, colour)?);
    }
    Ok(format!(
        "The shape {shape:?} of {element_size}-byte elements, on the grid {grid:?}.\n\n{pictures}{table}\n\
         Accuracy is the share of bytes that lie with their owner, and a run is one physical allocation.\n\
         The bytes are those of one position. A cell of a picture shows a random one of its elements.\n"
    ))
}
