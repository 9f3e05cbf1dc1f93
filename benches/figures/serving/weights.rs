//! Loading a safetensors file from the page cache.

use std::time::Instant;

use cutask::{Weights, bytemuck};
use safetensors::tensor::{Dtype, TensorView};

use crate::Result;
use crate::bare::{Memory, Pinned, Stream};
use crate::bench::Bench;
use crate::copies::fill;
use crate::figure::{Figure, ROUNDS, gigabytes_per_second};
use crate::kernels::check;

/// Each layer has a matrix of 32 MiB, and a vector.
const LAYERS: usize = 64;
const MATRIX: usize = 8 << 20;
const VECTOR: usize = 4096;

pub async fn run(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("serve.load_weights") else { return Ok(()) };
    bare.bind()?;
    let mut pinned = Pinned::new(MATRIX + LAYERS)?;
    let words = pinned.words();
    fill(words);
    let (memory, stream, file) =
        (Memory::new(&words[..MATRIX])?, Stream::new()?, tempfile::NamedTempFile::new()?);
    let tensors = Vec::from_iter((0..LAYERS).flat_map(|layer| {
        [("matrix", MATRIX), ("vector", VECTOR)]
            .map(|(kind, len)| (format!("{layer}.{kind}"), &words[layer..][..len]))
    }));
    let view = |words| TensorView::new(Dtype::U32, vec![<[u32]>::len(words)], bytemuck::cast_slice(words));
    let views = tensors.iter().map(|(name, words)| Ok((name, view(words)?))).collect::<Result<Vec<_>>>()?;
    safetensors::serialize_to_file(views, None, file.path())?;

    let mut figure = Figure::new("serve.load_weights", "GB/s");
    for round in 0..ROUNDS {
        bare.bind()?;
        let start = Instant::now();
        (0..LAYERS)
            .try_for_each(|_| stream.upload(&memory, &words[..MATRIX]))
            .and_then(|()| stream.sync())?;
        figure.baseline(gigabytes_per_second(start, 4 * LAYERS * MATRIX));

        let start = Instant::now();
        let weights = Weights::load(&bench.runtime.flow(), file.path(), |_, _| ()).await?;
        figure.ours(gigabytes_per_second(start, 4 * LAYERS * (MATRIX + VECTOR)));
        // Over all rounds, each tensor is checked once.
        for (name, words) in tensors.iter().skip(round).step_by(ROUNDS) {
            check(name, *weights.get::<u32>(name)?.read().await? == **words)?;
        }
    }
    bench.record(figure);
    Ok(())
}
