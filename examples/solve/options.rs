//! The command line.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::str::FromStr;

use crate::Result;

pub const USAGE: &str =
    "Usage: solve [FILE] [--rhs FILE] [--output FILE] [--tolerance T] [--max-iterations N]";
pub const HELP: &str = "\
Solves A·x = b for the real Matrix Market matrix in FILE, or else for a sample. It uses conjugate
gradients if the matrix is symmetric and BiCGSTAB if not, from x = 0 and with no preconditioner.

  --rhs FILE          b, as a Matrix Market column (default: A·1)
  --output FILE       where to write x, if it converged
  --tolerance T       the relative residual to reach (default: 1e-8)
  --max-iterations N  (default: ten for each row, from 1000 to 100000)

It runs on a GPU if there is one, and else on the CPU. CUTASK_BACKEND=cuda or host forces one.

Exit status: 0 if it converged, 1 if it did not, 2 if it could not run.";

pub struct Options {
    pub matrix: Option<PathBuf>,
    pub rhs: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub tolerance: f64,
    pub cap: Option<usize>,
}

impl Options {
    pub fn parse(arguments: Vec<OsString>) -> Result<Self> {
        let mut options = Self { matrix: None, rhs: None, output: None, tolerance: 1e-8, cap: None };
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            let name = argument.to_string_lossy();
            let mut value = || arguments.next().ok_or_else(|| format!("{name} needs a value\n{USAGE}"));
            match &*name {
                "--rhs" => options.rhs = Some(value()?.into()),
                "--output" => options.output = Some(value()?.into()),
                "--tolerance" => {
                    options.tolerance = number(&value()?)
                        .filter(|tolerance| 0.0 < *tolerance && *tolerance < 1.0)
                        .ok_or("--tolerance needs a number between 0 and 1, such as 1e-8")?;
                }
                "--max-iterations" => {
                    let cap = number(&value()?).filter(|cap| (1..=10_000_000).contains(cap));
                    options.cap = Some(cap.ok_or("--max-iterations needs a number from 1 to 10000000")?);
                }
                _ if name.starts_with('-') => return Err(format!("unknown option {name}\n{USAGE}").into()),
                _ if options.matrix.is_some() => return Err(format!("expected one FILE\n{USAGE}").into()),
                _ => options.matrix = Some(argument.into()),
            }
        }
        Ok(options)
    }
}

fn number<T: FromStr>(text: &OsStr) -> Option<T> {
    text.to_str()?.parse().ok()
}
