//! Finds a tone in noise, with NVIDIA's libraries inside stream tasks: cuRAND makes the noise, cuFFT the spectrum, and CUB
//! sorts it for its median. Without a GPU each task does the same in plain Rust.

mod nvidia;

use std::f64::consts::TAU;
use std::slice::from_raw_parts_mut;

use cutask::{Backend, BoxError, Complex, Data, Runtime};

use self::nvidia::Libraries;

const SAMPLES: usize = 1024;
const BINS: usize = SAMPLES / 2 + 1;
const TONE: usize = 137;

cutask::map! {
    // SAFETY: the expression is plain arithmetic.
    unsafe fn add_tone(#[index] at: usize, step: f32, noise: [f32]) -> f32;
    cuda = "noise - 0.5f + 0.25f * sinf(step * at)";
    host = |at, step, noise| noise - 0.5 + 0.25 * (step * at as f32).sin();
}

cutask::map! {
    // SAFETY: the expression is plain arithmetic.
    unsafe fn power(z: [Complex<f32>]) -> f32;
    cuda = "z.re * z.re + z.im * z.im";
    host = |z| z.norm_sqr();
}

/// One bin of the Fourier transform, by its definition.
fn bin(signal: &[f32], k: usize) -> Complex<f32> {
    let term =
        |(at, &x): (usize, &f32)| Complex::from_polar(x.into(), -TAU * (k * at) as f64 / SAMPLES as f64);
    let sum: Complex<f64> = signal.iter().enumerate().map(term).sum();
    Complex::new(sum.re as f32, sum.im as f32)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let runtime = Runtime::new().await?;
    let gpu = match runtime.backend() {
        Backend::Cuda => Some(tokio::task::spawn_blocking(Libraries::load).await??),
        _ => None,
    };
    let (flow, signal, spectrum) = (runtime.flow(), Data::<f32>::unwritten(SAMPLES)?, Data::unwritten(BINS)?);
    let (powers, sorted, peak) =
        (Data::unwritten(BINS)?, Data::<f32>::unwritten(BINS)?, Data::<usize>::unwritten(1)?);

    // SAFETY: each arm stays within its spans, writes only what is declared, and uses only the task's stream.
    let samples = unsafe {
        flow.stream_task(signal.overwrite(), move |context, out| {
            if let Some((gpu, stream)) = gpu.zip(context.cu_stream()) {
                return gpu.uniform(context, stream, out);
            }
            let mut random = fastrand::Rng::with_seed(0);
            from_raw_parts_mut(out.as_mut_ptr(), SAMPLES).fill_with(|| random.f32());
            Ok(())
        })?;
        flow.map(add_tone((TAU * TONE as f64 / SAMPLES as f64) as f32, &signal), &signal)?;
        let samples = flow.host_blocking(signal.read(), |signal| signal.to_vec())?;
        flow.stream_task((signal.write(), spectrum.overwrite()), move |context, (x, out)| {
            if let Some((gpu, stream)) = gpu.zip(context.cu_stream()) {
                return gpu.transform(context, stream, x, out);
            }
            (0..BINS).for_each(|k| {
                out.as_mut_ptr().add(k).write(bin(from_raw_parts_mut(x.as_mut_ptr(), SAMPLES), k))
            });
            Ok(())
        })?;
        flow.map(power(&spectrum), &powers)?;
        flow.stream_task((powers.read(), sorted.overwrite()), move |context, (x, out)| {
            if let Some((gpu, stream)) = gpu.zip(context.cu_stream()) {
                return gpu.sort(context, stream, x, out);
            }
            out.as_mut_ptr().copy_from(x.as_ptr(), BINS);
            from_raw_parts_mut(out.as_mut_ptr(), BINS).sort_by(f32::total_cmp);
            Ok(())
        })?;
        samples
    };
    flow.argmax(&powers, 0, &peak)?;

    let (samples, sorted, peak) = (samples.await?, sorted.take_vec().await?, peak.read().await?[0]);
    println!(
        "The tone is in bin {peak}, at {:.0} times the median power.",
        sorted[BINS - 1] / sorted[BINS / 2]
    );
    // By Parseval's theorem the spectrum has the signal's energy. Its first and last bins have no mirror image.
    let (energy, ends) =
        (samples.iter().map(|x| x * x).sum::<f32>(), [0, BINS - 1].map(|k| bin(&samples, k).norm_sqr()));
    let found = (2.0 * sorted.iter().sum::<f32>() - ends[0] - ends[1]) / SAMPLES as f32;
    // Uniform noise has a variance of 1/12, and the tone 1/32.
    let is_noisy = (energy / SAMPLES as f32 - 1.0 / 12.0 - 1.0 / 32.0).abs() < 0.02;
    if peak != TONE || !sorted.is_sorted() || (found / energy - 1.0).abs() > 1e-4 || !is_noisy {
        return Err(format!(
            "the result is wrong: the signal has the energy {energy}, and its spectrum {found}"
        )
        .into());
    }
    println!("{}", runtime.shutdown().await?);
    Ok(())
}
