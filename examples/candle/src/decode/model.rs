//! A small decoder-only transformer with seeded random weights.

use candle_core::{D, Device, IndexOp, Module, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::{Embedding, Linear, RmsNorm};

pub const VOCABULARY: usize = 1024;
pub const CONTEXT: usize = 256;
pub const LAYERS: usize = 4;
pub const HEADS: usize = 4;
pub const HEAD_WIDTH: usize = 64;
const WIDTH: usize = HEADS * HEAD_WIDTH;

/// A clone shares the weights.
#[derive(Clone)]
pub struct Transformer {
    tokens: Embedding,
    positions: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
}

#[derive(Clone)]
struct Layer {
    projections: Linear,
    mix: Linear,
    expand: Linear,
    contract: Linear,
}

impl Transformer {
    pub fn random(seed: u64, device: &Device) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut matrix = |rows: usize, columns: usize, variance: f32| {
            let bound = (3.0 * variance).sqrt();
            let values = (0..rows * columns).map(|_| (random.f32() * 2.0 - 1.0) * bound).collect();
            Tensor::from_vec::<_, f32>(values, (rows, columns), device)
        };
        let tokens = Embedding::new(matrix(VOCABULARY, WIDTH, 1.0)?, WIDTH);
        let positions = Embedding::new(matrix(CONTEXT, WIDTH, 1.0)?, WIDTH);
        let mut linear =
            |from, to| matrix(to, from, 1.0 / from as f32).map(|weight| Linear::new(weight, None));
        let layer = |_| {
            Ok(Layer {
                projections: linear(WIDTH, 3 * WIDTH)?,
                mix: linear(WIDTH, WIDTH)?,
                expand: linear(WIDTH, 4 * WIDTH)?,
                contract: linear(4 * WIDTH, WIDTH)?,
            })
        };
        let layers = (0..LAYERS).map(layer).collect::<Result<_>>()?;
        let norm = RmsNorm::new(Tensor::full(1f32, WIDTH, device)?.contiguous()?, 1e-5);
        Ok(Self { tokens, positions, layers, norm, head: linear(WIDTH, VOCABULARY)? })
    }

    /// The likeliest token to follow `token`, which is at `position`.
    ///
    /// `remember` stores a layer's new key and value, and returns all its keys and values, as
    /// `(2, HEADS, _, HEAD_WIDTH)`. `mask` is added to the scores of those keys.
    pub fn step(
        &self,
        token: &Tensor,
        position: &Tensor,
        mask: Option<&Tensor>,
        mut remember: impl FnMut(usize, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut x = (self.tokens.forward(token)? + self.positions.forward(position)?)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let projected =
                x.apply(&self.norm)?.apply(&layer.projections)?.reshape((3, HEADS, 1, HEAD_WIDTH))?;
            let known = remember(index, &projected.narrow(0, 1, 2)?)?;
            // `get` would copy a cache that is only partly filled.
            let (keys, values) = (known.i(0)?, known.i(1)?);
            let mut scores = (projected.get(0)?.matmul(&keys.t()?)? / (HEAD_WIDTH as f64).sqrt())?;
            if let Some(mask) = mask {
                scores = scores.broadcast_add(mask)?;
            }
            let attended = softmax_last_dim(&scores)?.matmul(&values)?.reshape((1, WIDTH))?;
            x = (x + attended.apply(&layer.mix)?)?;
            x = (x.apply(&self.norm)?.apply(&layer.expand)?.gelu()?.apply(&layer.contract)? + x)?;
        }
        x.apply(&self.norm)?.apply(&self.head)?.argmax(D::Minus1)
    }
}
