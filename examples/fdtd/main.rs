//! Follows an electromagnetic pulse through a metal box by finite differences (Yee's scheme), as one
//! graph, and checks the field against the closed-form solution.
//!
//! ```text
//! cargo run --release --example fdtd -- [OUT_DIR]
//! ```

mod exact;
mod kernels;
mod mesh;
mod picture;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cutask::{Data, Flow, Runtime, Task};

use crate::mesh::Mesh;

type Result<T> = std::result::Result<T, cutask::BoxError>;

const HELP: &str = "\
Usage: fdtd [OUT_DIR]

Simulates a pulse in a metal box, and writes pictures of the electric field's strength in a slice
through it to OUT_DIR/slice-N.png. OUT_DIR is `fields` by default.";

const MESH: Mesh = Mesh { size: [48, 28, 14], spacing: [1.0, 1.25, 1.6] };
const PICTURES: u64 = 4;
const STEPS_PER_PICTURE: u64 = 16;
/// Single precision drifts by about a tenth of this.
const TOLERANCE: f32 = 1e-5;

/// Submits the whole simulation. The graph is split around the host task, which runs on tokio.
fn simulate(flow: &Flow, electric: &Data<f32>, folder: &Path) -> cutask::Result<Task> {
    let magnetic = Data::zeros(MESH.shape())?.named("magnetic");
    let taken = Data::from([0u32]);
    let folder = folder.to_owned();

    flow.repeat(PICTURES, |flow| {
        flow.repeat(STEPS_PER_PICTURE, |flow| kernels::step(flow, &MESH, electric, &magnetic))?;
        flow.host_repeatable((electric.read(), taken.write()), move |(electric, mut taken)| {
            taken[0] += 1;
            let path = folder.join(format!("slice-{}.png", taken[0]));
            async move { tokio::task::spawn_blocking(move || picture::save(&MESH, &electric, &path)).await? }
        })
    })
}

#[tokio::main]
async fn run(folder: &Path) -> Result<()> {
    tokio::fs::create_dir_all(folder)
        .await
        .map_err(|why| format!("cannot make {}: {why}", folder.display()))?;
    let runtime = Runtime::new().await?;
    let flow = runtime.flow();
    let electric = Data::from(exact::field(&MESH, 0)).reshape(MESH.shape())?.named("electric");
    simulate(&flow, &electric, folder)?;
    flow.fence().await?;

    let steps = PICTURES * STEPS_PER_PICTURE;
    let error = relative_error(&electric.read().await?, &exact::field(&MESH, steps));
    println!("{steps} steps on {:?} cells of {:?}", MESH.size, MESH.spacing);
    println!("pictures: {}", folder.join(format!("slice-{{1..{PICTURES}}}.png")).display());
    println!("error against the exact field: {error:.1e}");
    println!("{}", runtime.shutdown().await?);
    if error <= TOLERANCE { Ok(()) } else { Err(format!("the error is over {TOLERANCE:e}").into()) }
}

fn relative_error(field: &[f32], exact: &[f32]) -> f32 {
    let error: f32 = field.iter().zip(exact).map(|(field, exact)| (field - exact).powi(2)).sum();
    (error / exact.iter().map(|exact| exact * exact).sum::<f32>()).sqrt()
}

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let outcome = match &arguments[..] {
        [] => run(Path::new("fields")),
        [only] if matches!(only.to_str(), Some("-h" | "--help")) => {
            println!("{HELP}");
            Ok(())
        }
        [folder] if !folder.to_string_lossy().starts_with('-') => run(folder),
        _ => Err(format!("expected one folder or none\n{HELP}").into()),
    };
    if let Err(why) = outcome {
        eprintln!("fdtd: {why}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
