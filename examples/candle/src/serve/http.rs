//! `POST /embed` takes `{"texts": [...], "timeout_ms": 100}`, `GET /health` says how many requests wait, and
//! `GET /metrics` is for Prometheus. Every refusal is `{"error": "why"}`.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use cutask::{Batcher, Error, ErrorKind, Runtime};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Engine, Files, MAX_TEXTS, Tokens, Vector, metrics};

const MAX_BODY_BYTES: usize = 256 << 10;

/// More text than this is tokenised off the executor.
const INLINE_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many requests may wait for a batch. It is at least 1.
    pub queue: usize,
    /// How long a request may take. It can ask for less.
    pub deadline: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { queue: 256, deadline: Duration::from_secs(30) }
    }
}

/// A server on loopback.
pub struct Server {
    pub address: SocketAddr,
    limits: Limits,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<std::io::Result<()>>,
    batcher: Batcher<Vec<Tokens>, Vec<Vector>>,
}

struct Service {
    tokenizer: Tokenizer,
    max_tokens: usize,
    deadline: Duration,
    batcher: Batcher<Vec<Tokens>, Vec<Vector>>,
    runtime: Runtime,
    metrics: PrometheusHandle,
}

async fn run_batch(engine: Arc<Mutex<impl Engine>>, requests: Vec<Vec<Tokens>>) -> Result<Vec<Vec<Vector>>> {
    let counts = Vec::from_iter(requests.iter().map(Vec::len));
    let mut vectors = engine.lock().await.embed(requests.into_iter().flatten().collect()).await?.into_iter();
    Ok(counts.into_iter().map(|count| vectors.by_ref().take(count).collect()).collect())
}

impl Server {
    /// Port 0 takes any that is free.
    pub async fn start(
        runtime: &Runtime,
        engine: impl Engine,
        files: &Files,
        port: u16,
        limits: Limits,
    ) -> Result<Self> {
        let (max_tokens, files) = (files.max_tokens(), files.clone());
        let tokenizer = spawn_blocking(move || files.tokenizer()).await??;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("cannot listen on port {port}; pass another with --port"))?;
        let address = listener.local_addr()?;

        let engine = Arc::new(Mutex::new(engine));
        let batcher = Batcher::builder(MAX_TEXTS)
            .size_by(Vec::len)
            .max_queue(limits.queue)
            .max_in_flight(1)
            .start(&runtime.flow(), move |_, requests| run_batch(Arc::clone(&engine), requests))?;
        let service = Service {
            tokenizer,
            max_tokens,
            deadline: limits.deadline,
            batcher: batcher.clone(),
            runtime: runtime.clone(),
            metrics: metrics::recorder()?,
        };
        let routes = Router::new()
            .route("/embed", post(embed))
            .route("/health", get(health))
            .route("/metrics", get(scrape))
            .fallback(async || {
                Refusal(StatusCode::NOT_FOUND, "there are only /embed, /health and /metrics".into())
            })
            .method_not_allowed_fallback(async || {
                Refusal(StatusCode::METHOD_NOT_ALLOWED, "/embed takes POST, and the others take GET".into())
            })
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(Arc::new(service));

        let (stop, stopped) = oneshot::channel();
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let serving = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
        Ok(Self { address, limits, stop, serving: tokio::spawn(serving.into_future()), batcher })
    }

    /// Stops listening, and answers the requests that are under way.
    pub async fn drain(self) -> Result<()> {
        drop(self.stop);
        // Past every deadline, what is left is a client that neither sends nor reads.
        let patience = self.limits.deadline.saturating_add(Duration::from_secs(1));
        if let Ok(served) = timeout(patience, self.serving).await {
            served??;
            self.batcher.close().await;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    texts: Vec<String>,
    timeout_ms: Option<u64>,
}

#[derive(Serialize)]
struct Answer {
    embeddings: Vec<Vector>,
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry = (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        (self.0, retry, Json(json!({ "error": self.1 }))).into_response()
    }
}

fn internal(error: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

fn refused(error: Error) -> Refusal {
    match error.kind() {
        ErrorKind::Overloaded | ErrorKind::Shutdown => {
            Refusal(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
        }
        _ => internal(error),
    }
}

async fn health(State(service): State<Arc<Service>>) -> Json<Value> {
    Json(json!({ "waiting": service.batcher.waiting() }))
}

async fn scrape(State(service): State<Arc<Service>>) -> String {
    service.runtime.publish_metrics();
    service.metrics.render()
}

async fn embed(State(service): State<Arc<Service>>, request: Request) -> Result<Json<Answer>, Refusal> {
    let start = Instant::now();
    let Json(query) = timeout(service.deadline, Json::<Query>::from_request(request, &()))
        .await
        .map_err(|_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body did not arrive by the deadline".into()))?
        .map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Refusal(status, format!("the body is over the limit of {MAX_BODY_BYTES} bytes"))
            }
            status => Refusal(status, rejection.body_text()),
        })?;
    let allowed = query.timeout_ms.map_or(Duration::MAX, Duration::from_millis).min(service.deadline);
    let late = |_| Refusal(StatusCode::GATEWAY_TIMEOUT, format!("the deadline of {allowed:?} passed"));
    let embeddings = timeout_at(start + allowed, service.embed(query.texts)).await.map_err(late)??;
    Ok(Json(Answer { embeddings }))
}

impl Service {
    async fn embed(self: Arc<Self>, texts: Vec<String>) -> Result<Vec<Vector>, Refusal> {
        match texts.len() {
            0 => return Err(Refusal(StatusCode::BAD_REQUEST, "`texts` is empty".into())),
            1..=MAX_TEXTS => {}
            count => {
                let why = format!("there are {count} texts, and the limit is {MAX_TEXTS}");
                return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
        }
        // The place is taken first, so that a refusal costs no tokenising.
        let place = self.batcher.try_reserve().map_err(refused)?;
        let is_short = texts.iter().map(String::len).sum::<usize>() <= INLINE_BYTES;
        let enqueue = move || place.submit(self.tokenize(&texts)?).map_err(refused);
        let reply = if is_short { enqueue() } else { spawn_blocking(enqueue).await.map_err(internal)? }?;
        reply.await.map_err(refused)
    }

    fn tokenize(&self, texts: &[String]) -> Result<Vec<Tokens>, Refusal> {
        let tokenize = |(index, text): (usize, &String)| {
            let bad = |why: String| Refusal(StatusCode::BAD_REQUEST, format!("text {index} {why}"));
            let encoding = self.tokenizer.encode_fast(text.as_str(), true);
            let tokens =
                encoding.map_err(|error| bad(format!("cannot be tokenised: {error}")))?.get_ids().to_vec();
            if text.trim().is_empty() || tokens.is_empty() {
                return Err(bad("is blank".into()));
            }
            if tokens.len() > self.max_tokens {
                let why =
                    format!("text {index} has {} tokens, and the limit is {}", tokens.len(), self.max_tokens);
                return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            Ok(tokens)
        };
        texts.iter().enumerate().map(tokenize).collect()
    }
}
