//! Solves a sparse linear system, with the whole iteration as a loop on the device.
//!
//! ```text
//! cargo run --release --example solve -- FILE.mtx
//! ```
//!
//! The use of cutask is in `krylov.rs`, `algebra.rs` and `kernels.rs`.

mod algebra;
mod chart;
mod kernels;
mod krylov;
mod market;
mod matrix;
mod options;
mod solver;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use cutask::Runtime;

use crate::krylov::Method;
use crate::matrix::Matrix;
use crate::options::{HELP, Options, USAGE};

type Result<T> = std::result::Result<T, cutask::BoxError>;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if arguments.iter().any(|argument| argument == "-h" || argument == "--help") {
        println!("{USAGE}\n\n{HELP}");
        return ExitCode::SUCCESS;
    }
    Options::parse(arguments).and_then(|options| run(&options)).unwrap_or_else(|why| {
        eprintln!("solve: {why}");
        ExitCode::from(2)
    })
}

fn load(options: &Options) -> Result<(Matrix, Vec<f64>)> {
    let a = match &options.matrix {
        Some(path) => market::read(path)?,
        None => {
            println!("No FILE was given, so this is Poisson's equation on a grid of 48 × 48.");
            Matrix::transport(48, 0.0)
        }
    };
    if a.rows != a.columns {
        return Err(format!("the matrix is {} × {}, but it has to be square", a.rows, a.columns).into());
    }
    let Some(path) = &options.rhs else {
        let b = a.times(&vec![1.0; a.rows]);
        return Ok((a, b));
    };
    let b = market::read(path)?;
    if (b.rows, b.columns) != (a.rows, 1) {
        let (name, rows, columns) = (path.display(), b.rows, b.columns);
        return Err(format!("{name} is {rows} × {columns}, but --rhs needs {} × 1", a.rows).into());
    }
    Ok((a, b.times(&[1.0])))
}

fn run(options: &Options) -> Result<ExitCode> {
    let (a, b) = load(options)?;
    let method = Method::choose(&a);
    println!("matrix: {} × {}, with {} nonzeros", a.rows, a.columns, a.entries().len());
    println!("method: {method}");
    if b.iter().all(|&b| b == 0.0) {
        println!("The right-hand side is zero, and so is the solution. --rhs gives another.");
    }
    let cap = options.cap.unwrap_or((10 * a.rows).clamp(1000, 100_000));

    let (solution, report) = tokio::runtime::Runtime::new()?.block_on(async {
        let runtime = Runtime::new().await?;
        let solution = solver::solve(&runtime.flow(), method, &a, &b, options.tolerance, cap).await?;
        Result::Ok((solution, runtime.shutdown().await?))
    })?;

    print!("{}", chart::draw(&solution.history));
    println!("iterations: {}", solution.iterations());
    println!("residual: {:.3e}", solution.residual);
    println!("{report}");
    if let Some(why) = solution.failure {
        eprintln!("solve: did not converge: {why}");
        return Ok(ExitCode::FAILURE);
    }
    if let Some(path) = &options.output {
        market::write_column(path, &solution.x)?;
    }
    Ok(ExitCode::SUCCESS)
}
