//! `POST /embed` takes `{"texts": [...], "timeout_ms": 100}`, and `GET /health` says how many requests wait.
//! Every refusal is `{"error": "why"}`.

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
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout, timeout_at};

use super::batcher::{self, Job};
use super::{Engine, Files, MAX_TEXTS, Tokens, Vector};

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
    batching: JoinHandle<()>,
}

struct Service {
    tokenizer: Tokenizer,
    max_tokens: usize,
    deadline: Duration,
    queue: mpsc::Sender<Job>,
}

impl Server {
    /// Port 0 takes any that is free.
    pub async fn start(engine: impl Engine, files: &Files, port: u16, limits: Limits) -> Result<Self> {
        let (max_tokens, files) = (files.max_tokens(), files.clone());
        let tokenizer = spawn_blocking(move || files.tokenizer()).await??;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("cannot listen on port {port}; pass another with --port"))?;
        let address = listener.local_addr()?;

        let (queue, jobs) = mpsc::channel(limits.queue);
        let routes = Router::new()
            .route("/embed", post(embed))
            .route("/health", get(health))
            .fallback(async || Refusal(StatusCode::NOT_FOUND, "there are only /embed and /health".into()))
            .method_not_allowed_fallback(async || {
                Refusal(StatusCode::METHOD_NOT_ALLOWED, "/embed takes POST, and /health takes GET".into())
            })
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(Arc::new(Service { tokenizer, max_tokens, deadline: limits.deadline, queue }));

        let (stop, stopped) = oneshot::channel();
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let serving = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
        let (serving, batching) =
            (tokio::spawn(serving.into_future()), tokio::spawn(batcher::run(engine, jobs)));
        Ok(Self { address, limits, stop, serving, batching })
    }

    /// Stops listening, and answers the requests that are under way.
    pub async fn drain(self) -> Result<()> {
        drop(self.stop);
        // Past every deadline, what is left is a client that neither sends nor reads.
        let patience = self.limits.deadline.saturating_add(Duration::from_secs(1));
        match timeout(patience, self.serving).await {
            Ok(served) => served??,
            Err(_) => self.batching.abort(),
        }
        self.batching.await.or_else(|error| if error.is_cancelled() { Ok(()) } else { Err(error.into()) })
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

async fn health(State(service): State<Arc<Service>>) -> Json<Value> {
    Json(json!({ "waiting": service.queue.max_capacity() - service.queue.capacity() }))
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
        let place = self.queue.clone().try_reserve_owned().map_err(|_| {
            Refusal(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting; try again later".into())
        })?;
        let (reply, answer) = oneshot::channel();
        let is_short = texts.iter().map(String::len).sum::<usize>() <= INLINE_BYTES;
        let enqueue = move || self.tokenize(&texts).map(|texts| drop(place.send(Job { texts, reply })));
        if is_short { enqueue() } else { spawn_blocking(enqueue).await.map_err(internal)? }?;
        answer.await.map_err(internal)?.map_err(internal)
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
