//! Finds the edges in a folder of photographs, with reading, computing and writing overlapped.
//!
//! ```text
//! cargo run --release --example pipeline -- IN_DIR OUT_DIR
//! ```
//!
//! The use of cutask is in `batch.rs` and `kernels.rs`.

mod batch;
mod budget;
mod codec;
mod kernels;
mod output;
mod plan;
mod samples;
#[cfg(test)]
mod tests;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cutask::Runtime;

use crate::batch::Batch;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "Usage: pipeline [IN_DIR OUT_DIR]";
const HELP: &str = "\
Finds the edges in each PNG and JPEG file in IN_DIR, apart from hidden files and subfolders, and
writes them to OUT_DIR/NAME.png, upright and as 8-bit grey. With no arguments it draws samples in
edges/samples and writes their edges to edges.

Results of earlier runs are replaced; inputs never are. Where a.png and a.jpg share a name, the
second is written as a.jpg.png. Files over 1 GiB and images over 268 megapixels are skipped.

It runs on a GPU if there is one, and else on the CPU. CUTASK_BACKEND=cuda or host forces one.

Exit status: 0 if every image was written, 1 if some were skipped, 2 if it could not run.";

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    if arguments.iter().any(|argument| matches!(argument.to_str(), Some("-h" | "--help"))) {
        println!("{USAGE}\n\n{HELP}");
        return ExitCode::SUCCESS;
    }
    run(&arguments).unwrap_or_else(|why| {
        eprintln!("pipeline: {why}");
        ExitCode::from(2)
    })
}

fn run(arguments: &[PathBuf]) -> Result<ExitCode> {
    if let Some(option) = arguments.iter().find(|path| path.as_os_str().as_encoded_bytes().starts_with(b"-"))
    {
        return Err(format!("unknown option {}\n{USAGE}", option.display()).into());
    }
    match arguments {
        [] => {
            let samples = Path::new("edges/samples");
            samples::draw(samples).map_err(|why| format!("cannot draw in {}: {why}", samples.display()))?;
            println!("Using the samples in {}.", samples.display());
            process(samples, Path::new("edges"))
        }
        [in_dir, out_dir] => process(in_dir, out_dir),
        _ => Err(format!("expected two folders or none, but got {}\n{USAGE}", arguments.len()).into()),
    }
}

fn process(in_dir: &Path, out_dir: &Path) -> Result<ExitCode> {
    let batch = Batch::open(in_dir, out_dir)?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let runtime = Runtime::new().await?;
        kernels::prepare(&runtime).await?;
        let summary = batch.run(&runtime).await?;
        println!("{}: {summary}.", out_dir.display());
        println!("{}", runtime.shutdown().await?);
        Ok(if summary.skipped == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}
