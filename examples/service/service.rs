//! A whole inference service. `POST /score` takes 256 little-endian `f32`, and answers with 16. `POST /reload` swaps in
//! the weights that the file has now, and `GET /health` says whether the device works.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use cutask::{Batcher, BoxError, Data, Error, ErrorKind, Flow, Grid, Report, Runtime, Weights, bytemuck};
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, RwLock};
use tokio::time::timeout;

pub const FEATURES: usize = 256;
pub const CLASSES: usize = 16;
pub const QUEUE: usize = 128;

cutask::kernel! {
    // SAFETY: it checks each range against its slice.
    unsafe fn score(rows: &[f32], weights: &[f32], scores: &out [f32]);
    cuda = r#"
        __global__ void score(const float* rows, size_t nr, const float* weights, size_t nw, float* scores, size_t n) {
            size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x, row = i / 16 * 256, weight = i % 16 * 256;
            if (i >= n || row + 256 > nr || weight + 256 > nw) return;
            float sum = 0;
            for (int k = 0; k < 256; k++) sum += rows[row + k] * weights[weight + k];
            scores[i] = sum;
        }"#;
    host = |rows, weights, scores| {
        let pairs = rows.chunks(FEATURES).flat_map(|row| weights.chunks(FEATURES).map(|weights| row.iter().zip(weights)));
        scores.iter_mut().zip(pairs).for_each(|(score, pairs)| *score = pairs.map(|(x, w)| x * w).sum());
    };
}

pub struct Service {
    pub runtime: Runtime,
    pub batcher: Batcher<Bytes, Bytes>,
    pub model: Arc<RwLock<Data<f32>>>,
    /// Its lock lets one load run at a time.
    file: Mutex<PathBuf>,
    deadline: Duration,
}

type Answer = Result<Bytes, (StatusCode, String)>;

impl Service {
    pub async fn start(runtime: Runtime, file: PathBuf, deadline: Duration) -> cutask::Result<Arc<Self>> {
        runtime.prepare(score::kernel()).await?;
        let model = Arc::new(RwLock::new(load(&runtime, &file).await?));
        let current = Arc::clone(&model);
        let run = move |flow, rows| run_batch(flow, rows, Arc::clone(&current));
        let batcher = Batcher::builder(64).max_queue(QUEUE).start(&runtime.flow(), run)?;
        Ok(Arc::new(Self { runtime, batcher, model, file: Mutex::new(file), deadline }))
    }

    /// From `stop` on it takes no new connections, and answers the requests that are under way.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Report, BoxError> {
        let routes = axum::Router::new()
            .route("/score", post(answer))
            .route("/reload", post(reload))
            .route("/health", get(health));
        let (stop, routes) = (stop.shared(), routes.with_state(Arc::clone(&self)));
        tokio::select! {
            served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone()) => served?,
            // Past every deadline, what is left is a client that neither sends nor reads.
            () = stop.then(|()| tokio::time::sleep(2 * self.deadline)) => {}
        }
        self.batcher.close().await;
        Ok(self.runtime.shutdown_within(self.deadline).await?)
    }
}

async fn load(runtime: &Runtime, file: &Path) -> cutask::Result<Data<f32>> {
    let weights = Weights::load(&runtime.flow(), file, |_, _| ()).await?.get("weight")?;
    let misfit = format!("`weight` has the shape {:?}; give it [{CLASSES}, {FEATURES}]", weights.shape());
    if weights.shape() == [CLASSES, FEATURES] { Ok(weights) } else { Err(Error::other(misfit)) }
}

async fn run_batch(
    flow: Flow,
    rows: Vec<Bytes>,
    model: Arc<RwLock<Data<f32>>>,
) -> cutask::Result<Vec<Bytes>> {
    // A batch keeps to one model, whose memory is freed after the last batch that has it.
    let weights = model.read().await.clone();
    let mut x = vec![0.0; rows.len() * FEATURES];
    x.chunks_mut(FEATURES).zip(&rows).for_each(|(x, row)| bytemuck::cast_slice_mut(x).copy_from_slice(row));
    let scores = Data::unwritten([rows.len(), CLASSES])?;
    flow.launch(score(&Data::from(x), &weights, &scores), Grid::over(scores.len()))?;
    let mut scores = scores.take_bytes().await?;
    Ok(rows.iter().map(|_| scores.split_to(4 * CLASSES)).collect())
}

/// At the deadline, or when the client leaves, the reply is dropped. That takes the row out of the queue.
async fn answer(State(service): State<Arc<Service>>, body: Body) -> Answer {
    let scored = timeout(service.deadline, async {
        let wrong = |status| (status, format!("send {FEATURES} `f32`, which are {} bytes", 4 * FEATURES));
        let row = to_bytes(body, 4 * FEATURES).await.map_err(|_| wrong(StatusCode::PAYLOAD_TOO_LARGE))?;
        let row = Some(row)
            .filter(|row| row.len() == 4 * FEATURES)
            .ok_or_else(|| wrong(StatusCode::BAD_REQUEST))?;
        service.batcher.submit(row).map_err(refusal)?.await.map_err(refusal)
    });
    scored.await.map_err(|_| {
        (StatusCode::GATEWAY_TIMEOUT, format!("the deadline of {:?} passed", service.deadline))
    })?
}

/// The old weights serve until the new ones have arrived whole, and go on serving if those are bad.
async fn reload(State(service): State<Arc<Service>>) -> Answer {
    let file = service.file.lock().await;
    let weights = load(&service.runtime, &file).await.map_err(refusal)?;
    *service.model.write().await = weights;
    Ok("reloaded".into())
}

async fn health(State(service): State<Arc<Service>>) -> Answer {
    service.runtime.device_failure(0).now_or_never().map_or(Ok("ok".into()), |fault| Err(refusal(fault)))
}

fn refusal(error: Error) -> (StatusCode, String) {
    let is_passing =
        matches!(error.kind(), ErrorKind::Overloaded | ErrorKind::Shutdown | ErrorKind::DeviceFault);
    (
        if is_passing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR },
        error.to_string(),
    )
}
