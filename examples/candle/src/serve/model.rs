//! candle's BERT, with mean pooling.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;

use super::{Files, Tokens};

pub struct Model(BertModel);

impl Model {
    /// It computes in f32, whatever the weights are stored as: in f16, candle's attention mask becomes NaN.
    pub fn load(files: &Files, device: &Device) -> Result<Self> {
        let weights =
            VarBuilder::from_buffered_safetensors(std::fs::read(files.weights())?, DType::F32, device)?;
        BertModel::load(weights, &files.config).map(Self)
    }

    /// A unit vector for each row.
    pub fn forward(&self, (ids, mask): (Tensor, Tensor)) -> Result<Tensor> {
        let hidden = self.0.forward(&ids, &ids.zeros_like()?, Some(&mask))?;
        // The sum has the direction of the mean.
        let sums = mask.unsqueeze(1)?.matmul(&hidden)?.squeeze(1)?;
        sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)
    }
}

/// The ids and the mask of `texts`, padded to `rows` of `len` tokens.
pub fn padded(texts: &[Tokens], (rows, len): (usize, usize), device: &Device) -> Result<(Tensor, Tensor)> {
    let (mut ids, mut mask) = (vec![0; rows * len], vec![0f32; rows * len]);
    for (row, text) in texts.iter().enumerate() {
        ids[row * len..][..text.len()].copy_from_slice(text);
        mask[row * len..][..text.len()].fill(1.0);
    }
    Ok((Tensor::from_vec(ids, (rows, len), device)?, Tensor::from_vec(mask, (rows, len), device)?))
}
