//! A hedged request: two flows race each other and a timeout, and the loser is cancelled.

use std::time::Duration;

use cutask::{Data, Error, ErrorKind, Flow, Grid, Runtime};
use tokio::time::sleep;

const INPUT: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const TIMEOUT: Duration = Duration::from_secs(10);

cutask::kernel! {
    /// x *= x
    // SAFETY: for any grid the source stays inside the slice.
    unsafe fn square(x: &mut [f32]);
    cuda = r"
        __global__ void square(float* x, size_t len) {
            size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
            if (i < len) x[i] *= x[i];
        }";
    host = |x| x.iter_mut().for_each(|x| *x *= *x);
}

/// One way to get the answer: fetch the input from a mirror, then run a kernel on it.
struct Attempt {
    mirror: &'static str,
    flow: Flow,
    answer: Data<f32>,
}

impl Attempt {
    fn start(runtime: &Runtime, mirror: &'static str, latency: Duration) -> Result<Self, Error> {
        let flow = runtime.flow().named(mirror);
        let answer = Data::unwritten(INPUT.len())?;
        flow.host(answer.overwrite(), move |mut values| async move {
            sleep(latency).await;
            values.copy_from_slice(&INPUT);
        })?;
        flow.launch(square(&answer), Grid::over(answer.len()))?;
        Ok(Self { mirror, flow, answer })
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::new().await?;
    // Otherwise the race would include compiling.
    runtime.prepare(square::kernel()).await?;

    let near = Attempt::start(&runtime, "near", Duration::from_millis(10))?;
    let far = Attempt::start(&runtime, "far", Duration::from_secs(2))?;

    // Dropping a fence stops no work, so whatever loses is cancelled explicitly.
    let (winner, loser) = tokio::select! {
        done = near.flow.fence() => done.map(|()| (&near, &far))?,
        done = far.flow.fence() => done.map(|()| (&far, &near))?,
        () = sleep(TIMEOUT) => {
            near.flow.cancel();
            far.flow.cancel();
            return Err("neither mirror answered in time".into());
        }
    };
    loser.flow.cancel();

    let answer = winner.answer.read().await?.to_vec();
    println!("The {} mirror won: {answer:?}", winner.mirror);
    assert_eq!(answer, [1.0, 4.0, 9.0, 16.0]);

    match loser.flow.fence().await {
        Ok(()) => println!("The {} mirror finished before it could be cancelled.", loser.mirror),
        Err(error) if error.kind() == ErrorKind::Cancelled => {
            println!("The {} mirror lost: {error}", loser.mirror);
        }
        Err(error) => return Err(error.into()),
    }

    println!("{}", runtime.shutdown().await?);
    Ok(())
}
