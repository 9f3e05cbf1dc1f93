//! A BERT with random weights, whose words are the letters.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;
use candle_core::{DType, Device, Tensor, safetensors};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::bert::BertModel;
use serde_json::json;
use tempfile::TempDir;

/// It takes 40 tokens at most.
pub fn model() -> Result<TempDir> {
    let folder = TempDir::new()?;
    let config = json!({
        "vocab_size": 27, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
        "intermediate_size": 64, "hidden_act": "gelu", "hidden_dropout_prob": 0.0, "max_position_embeddings": 40,
        "type_vocab_size": 2, "initializer_range": 0.02, "layer_norm_eps": 1e-12, "pad_token_id": 0,
    });
    fs::write(folder.path().join("config.json"), config.to_string())?;

    let vocabulary: HashMap<_, _> = std::iter::once('?').chain('a'..='z').zip(0..).collect();
    let tokenizer = json!({
        "version": "1.0",
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "?" },
    });
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;

    // Loading from an empty map lists the names and shapes.
    let wanted = VarMap::new();
    BertModel::load(
        VarBuilder::from_varmap(&wanted, DType::F32, &Device::Cpu),
        &serde_json::from_value(config)?,
    )?;
    let mut weights = HashMap::new();
    for (name, weight) in wanted.data().lock().unwrap().iter() {
        let mut random = fastrand::Rng::with_seed(
            name.bytes().fold(0, |seed: u64, it| seed.rotate_left(5) ^ u64::from(it)),
        );
        let mean = if name.ends_with("LayerNorm.weight") { 1.0 } else { 0.0 };
        let values = (0..weight.elem_count()).map(|_| mean + (random.f32() - 0.5) * 0.4).collect();
        weights.insert(name.clone(), Tensor::from_vec::<_, f32>(values, weight.shape(), &Device::Cpu)?);
    }
    safetensors::save(&weights, folder.path().join("model.safetensors"))?;
    Ok(folder)
}
