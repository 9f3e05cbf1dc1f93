//! The example `serve`, over HTTP on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use cutask::Runtime;
use cutask_candle::serve::{
    Client, Engine, Files, Limits, MATCH, Replayed, Reply, Server, Tokens, Vector, cosine, reference,
};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{assert_says, test, tiny};

const JSON: &str = "application/json";

/// The size of a batch, and what lets it run. Dropping that fails the batch.
type Turn = (usize, oneshot::Sender<()>);

/// Holds each batch until the test lets it run.
struct Gated(Replayed, mpsc::UnboundedSender<Turn>);

impl Engine for Gated {
    async fn embed(&mut self, texts: Vec<Tokens>) -> Result<Vec<Vector>> {
        let (open, gate) = oneshot::channel();
        if self.1.send((texts.len(), open)).is_ok() {
            ensure!(gate.await.is_ok(), "the engine broke");
        }
        self.0.embed(texts).await
    }
}

struct Fixture {
    server: Server,
    files: Files,
    /// Once it is closed, no batch is held.
    turns: mpsc::UnboundedReceiver<Turn>,
    _folder: TempDir,
}

impl Fixture {
    async fn start(runtime: &Runtime, queue: usize) -> Result<Self> {
        let (folder, (gate, turns)) = (tiny::model()?, mpsc::unbounded_channel());
        let files = Files::find(Some(folder.path().into()))?;
        let engine = Gated(Replayed::load(runtime, &files).await?, gate);
        let server = Server::start(runtime, engine, &files, 0, Limits { queue, ..Limits::default() }).await?;
        Ok(Self { server, files, turns, _folder: folder })
    }

    fn post(&self, content_type: &'static str, body: impl ToString) -> JoinHandle<Reply> {
        let (client, body) = (Client::new(self.server.address), body.to_string());
        spawn_blocking(move || client.post(content_type, &body).unwrap())
    }

    fn ask(&self, text: &str) -> JoinHandle<Reply> {
        self.post(JSON, json!({ "texts": [text] }))
    }

    async fn turn(&mut self) -> Turn {
        self.turns.recv().await.unwrap()
    }

    async fn until_waiting(&self, count: usize) -> Result<()> {
        loop {
            let client = Client::new(self.server.address);
            let health = spawn_blocking(move || client.get("/health")).await??;
            if serde_json::from_str::<Value>(&health.body)?["waiting"] == count {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

#[track_caller]
fn assert_refused(reply: Reply, status: u16, words: &str) {
    assert_eq!(reply.status, status, "{}", reply.body);
    assert_says(serde_json::from_str::<Value>(&reply.body).unwrap()["error"].as_str().unwrap(), words);
}

/// Sends a request for one text, without its last `withheld` bytes.
async fn send_raw(address: SocketAddr, withheld: usize) -> Result<TcpStream> {
    let body = r#"{"texts":["a"]}"#;
    let head = format!(
        "POST /embed HTTP/1.1\r\nhost: test\r\ncontent-type: {JSON}\r\ncontent-length: {}",
        body.len()
    );
    let (request, mut connection) = (format!("{head}\r\n\r\n{body}"), TcpStream::connect(address).await?);
    connection.write_all(&request.as_bytes()[..request.len() - withheld]).await?;
    Ok(connection)
}

#[test]
fn waiting_requests_share_batches_and_each_gets_its_own_vectors() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 64).await?;
        let first = fixture.ask("a");
        let (_, open) = fixture.turn().await;

        // Twelve requests of three texts, of lengths in every bucket up to the limit.
        let text = |n: usize| {
            (0..n + 5).map(|i| format!("{} ", (b'a' + (n + i * (n % 3)) as u8 % 26) as char)).collect()
        };
        let texts: Vec<String> = (0..36).map(text).collect();
        let replies: Vec<_> =
            texts.chunks(3).map(|texts| fixture.post(JSON, json!({ "texts": texts }))).collect();
        fixture.until_waiting(12).await?;
        open.send(()).unwrap();
        for expected in [30, 6] {
            let (size, open) = fixture.turn().await;
            assert_eq!(size, expected);
            open.send(()).unwrap();
        }

        assert_eq!(first.await?.status, 200);
        let mut served: Vec<Vector> = Vec::new();
        for reply in try_join_all(replies).await? {
            let mut answer: Value = serde_json::from_str(&reply.body)?;
            served.extend(serde_json::from_value::<Vec<Vector>>(answer["embeddings"].take())?);
        }
        let eager = reference(&fixture.files, &texts.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        assert_eq!(served.len(), 36);
        for (index, vector) in served.iter().enumerate() {
            let matching: Vec<_> = (0..36).filter(|&other| cosine(vector, &eager[other]) >= MATCH).collect();
            assert_eq!(matching, [index]);
        }
        fixture.server.drain().await
    });
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 4).await?;
        fixture.turns.close();
        for (body, status, words) in [
            (json!({}), 422, "missing field `texts`"),
            (json!({ "texts": "a" }), 422, "expected a sequence"),
            (json!({ "texts": ["a"], "timeout": 1 }), 422, "unknown field `timeout`"),
            (json!({ "texts": [] }), 400, "`texts` is empty"),
            (json!({ "texts": ["a", " "] }), 400, "text 1 is blank"),
            (json!({ "texts": vec!["a"; 33] }), 413, "33 texts, and the limit is 32"),
            (json!({ "texts": ["a ".repeat(41)] }), 413, "text 0 has 41 tokens, and the limit is 40"),
            (json!({ "texts": ["a ".repeat(1000)] }), 413, "1000 tokens"),
            (json!({ "texts": ["a".repeat(256 << 10)] }), 413, "limit of 262144 bytes"),
        ] {
            assert_refused(fixture.post(JSON, body).await?, status, words);
        }
        assert_refused(fixture.post(JSON, "{").await?, 400, "JSON");
        assert_refused(fixture.post("text/plain", "a").await?, 415, JSON);
        let client = Client::new(fixture.server.address);
        assert_refused(client.get("/embed")?, 405, "takes POST");
        assert_refused(client.get("/")?, 404, "/embed");
        assert_eq!(client.embed(&["a b", "ü"])?[1].len(), 32);
        fixture.until_waiting(0).await
    });
}

#[test]
fn prometheus_gets_the_counters_and_the_times() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 4).await?;
        fixture.turns.close();
        assert_eq!(fixture.ask("a").await?.status, 200);
        let names = [
            "cutask_tasks_total{",
            "cutask_batch_items_count",
            "cutask_batch_wait_seconds_count",
            "cutask_task_held_seconds_count{task=\"candle\"}",
            "cutask_task_device_seconds_count{task=\"candle\"}",
        ];
        // Times are counted a moment after their tasks.
        loop {
            let client = Client::new(fixture.server.address);
            let page = spawn_blocking(move || client.get("/metrics")).await??.body;
            let is_counted = |name| page.lines().any(|line| line.starts_with(name) && !line.ends_with(" 0"));
            if names.into_iter().all(is_counted) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    });
}

#[test]
fn a_full_queue_answers_503_and_a_failed_batch_500() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 1).await?;
        let running = fixture.ask("a");
        let (_, open) = fixture.turn().await;
        let waiting = fixture.ask("b");
        fixture.until_waiting(1).await?;
        assert_refused(fixture.ask("c").await?, 503, "too many requests");

        fixture.turns.close();
        drop(open);
        assert_refused(running.await?, 500, "the engine broke");
        assert_eq!([waiting.await?.status, fixture.ask("c").await?.status], [200; 2]);
        Ok(())
    });
}

#[test]
fn a_late_request_answers_504_and_is_not_run() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 4).await?;
        let running = fixture.ask("a");
        let (_, open) = fixture.turn().await;
        let late = fixture.post(JSON, json!({ "texts": ["a", "b"], "timeout_ms": 20 }));
        assert_refused(late.await?, 504, "deadline of 20ms");

        fixture.until_waiting(0).await?;
        let patient = fixture.ask("c");
        fixture.until_waiting(1).await?;
        open.send(()).unwrap();
        let (size, open) = fixture.turn().await;
        assert_eq!(size, 1);
        open.send(()).unwrap();
        assert_eq!([running.await?.status, patient.await?.status], [200; 2]);
        Ok(())
    });
}

#[test]
fn clients_may_hang_up_at_any_point() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 4).await?;
        let address = fixture.server.address;
        let running = send_raw(address, 0).await?;
        let (_, open) = fixture.turn().await;
        let waiting = send_raw(address, 0).await?;
        fixture.until_waiting(1).await?;
        drop((running, waiting, send_raw(address, 5).await?, send_raw(address, 40).await?));

        fixture.turns.close();
        open.send(()).unwrap();
        assert_eq!(fixture.ask("a").await?.status, 200);
        fixture.server.drain().await
    });
}

#[test]
fn draining_answers_what_is_under_way() {
    test(async |runtime, _| {
        let mut fixture = Fixture::start(&runtime, 4).await?;
        let running = fixture.ask("a");
        let (_, open) = fixture.turn().await;
        let waiting = fixture.ask("b");
        fixture.until_waiting(1).await?;

        let address = fixture.server.address;
        let draining = tokio::spawn(fixture.server.drain());
        while TcpStream::connect(address).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        assert!(!draining.is_finished());
        fixture.turns.close();
        open.send(()).unwrap();
        assert_eq!([running.await?.status, waiting.await?.status], [200; 2]);
        draining.await?
    });
}
