//! Gathers the requests that arrived during one batch into the next, so that no request waits for a timer.

use tokio::sync::{mpsc, oneshot};

use super::{Engine, MAX_TEXTS, Tokens, Vector};

pub struct Job {
    pub texts: Vec<Tokens>,
    /// It closes when the client hangs up or the deadline passes.
    pub reply: oneshot::Sender<Result<Vec<Vector>, String>>,
}

/// Runs until every sender is gone and the queue is empty.
pub async fn run(mut engine: impl Engine, mut queue: mpsc::Receiver<Job>) {
    let mut left_over = None;
    loop {
        let mut next = left_over.take();
        if next.is_none() {
            next = queue.recv().await;
        }
        if next.is_none() {
            return;
        }

        let (mut texts, mut replies) = (Vec::new(), Vec::new());
        while let Some(job) = next.take().or_else(|| queue.try_recv().ok()) {
            if job.reply.is_closed() {
                continue;
            }
            if !texts.is_empty() && texts.len() + job.texts.len() > MAX_TEXTS {
                left_over = Some(job);
                break;
            }
            replies.push((job.reply, job.texts.len()));
            texts.extend(job.texts);
        }
        if replies.is_empty() {
            continue;
        }

        let mut vectors = engine.embed(texts).await.map(Vec::into_iter).map_err(|error| format!("{error:#}"));
        for (reply, count) in replies {
            let share = vectors.as_mut().map(|vectors| vectors.take(count).collect());
            let _ = reply.send(share.map_err(|error| error.clone()));
        }
    }
}
