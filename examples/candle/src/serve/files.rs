//! A model's files, in a folder or on the Hugging Face hub.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device, safetensors};
use candle_transformers::models::bert::Config;
use tokenizers::Tokenizer;
use ureq::tls::{RootCerts, TlsConfig};

/// The model that is served unless a folder is given.
pub const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// MiniLM was made for texts no longer than this.
const MAX_TOKENS: usize = 256;

/// A BERT model on disk. All that reads it blocks.
#[derive(Clone)]
pub struct Files {
    folder: PathBuf,
    pub config: Config,
}

impl Files {
    /// The model in `folder`, or else in `$CUTASK_MODEL`, or else [`MODEL`], which is downloaded once.
    pub fn find(folder: Option<PathBuf>) -> Result<Self> {
        let folder =
            folder.or_else(|| env::var_os("CUTASK_MODEL").map(PathBuf::from)).map_or_else(download, Ok)?;
        for name in [CONFIG, TOKENIZER, WEIGHTS] {
            ensure!(folder.join(name).is_file(), "the model's folder {} has no {name}", folder.display());
        }
        let config = serde_json::from_slice(&fs::read(folder.join(CONFIG))?)
            .with_context(|| format!("{} does not describe a BERT model", folder.join(CONFIG).display()))?;
        Ok(Self { folder, config })
    }

    /// The longest text, with its special tokens.
    pub fn max_tokens(&self) -> usize {
        self.config.max_position_embeddings.min(MAX_TOKENS)
    }

    pub fn weights(&self) -> PathBuf {
        self.folder.join(WEIGHTS)
    }

    /// The tokenizer, set neither to pad nor to truncate.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let failed = |error| anyhow!("cannot load {}: {error}", self.folder.join(TOKENIZER).display());
        let mut tokenizer = Tokenizer::from_file(self.folder.join(TOKENIZER)).map_err(failed)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
        // On a GPU, an index outside the embedding table would fail the device.
        let known = self.config.vocab_size;
        let fits = tokenizer.get_vocab(true).into_values().all(|id| (id as usize) < known);
        ensure!(fits, "the tokenizer has tokens beyond the model's {known}");
        Ok(tokenizer)
    }

    /// Copies the model to a new folder, with its weights in f16.
    pub fn export(&self, folder: &Path) -> Result<()> {
        fs::create_dir(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        let mut weights = safetensors::load(self.weights(), &Device::Cpu)?;
        for weight in weights.values_mut().filter(|weight| weight.dtype().is_float()) {
            *weight = weight.to_dtype(DType::F16)?;
        }
        safetensors::save(&weights, folder.join(WEIGHTS))?;
        for name in [CONFIG, TOKENIZER] {
            fs::copy(self.folder.join(name), folder.join(name))?;
        }
        Ok(())
    }
}

fn download() -> Result<PathBuf> {
    let cache =
        dirs::cache_dir().context("there is no cache folder to download the model to; pass --model")?;
    let folder = cache.join("cutask-models").join(MODEL);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;

    #[allow(deprecated, reason = "the other provider takes minutes to build, and the files are public")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .build()
        .new_agent();
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    for name in [CONFIG, TOKENIZER, WEIGHTS].into_iter().filter(|name| !folder.join(name).exists()) {
        let url = format!("{hub}/{MODEL}/resolve/main/{name}");
        eprintln!("Downloading {url}");
        let fetch = || -> Result<()> {
            // A download that breaks off leaves no file.
            let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
            io::copy(&mut agent.get(&url).call()?.into_body().into_reader(), &mut partial)?;
            partial.persist(folder.join(name))?;
            Ok(())
        };
        fetch().with_context(|| format!("cannot download {url}; pass a folder with --model"))?;
    }
    Ok(folder)
}
