//! A blocking client, for the self-check, the tests and the figure.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use ureq::Agent;

use super::Vector;

/// It keeps its connection open between requests.
pub struct Client {
    agent: Agent,
    address: SocketAddr,
}

pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            agent: Agent::config_builder().http_status_as_error(false).proxy(None).build().into(),
            address,
        }
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        Reply::read(self.agent.get(format!("http://{}{path}", self.address)).call()?)
    }

    /// Posts any body to `/embed`.
    pub fn post(&self, content_type: &str, body: &str) -> Result<Reply> {
        let request = self.agent.post(format!("http://{}/embed", self.address));
        Reply::read(request.content_type(content_type).send(body)?)
    }

    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vector>> {
        #[derive(Deserialize)]
        struct Answer {
            embeddings: Vec<Vector>,
        }
        let Reply { status, body } = self.post("application/json", &json!({ "texts": texts }).to_string())?;
        ensure!(status == 200, "the server answered {status}: {body}");
        let Answer { embeddings } = serde_json::from_str(&body)?;
        ensure!(
            embeddings.len() == texts.len(),
            "{} vectors came for {} texts",
            embeddings.len(),
            texts.len()
        );
        Ok(embeddings)
    }
}

impl Reply {
    fn read(response: ureq::http::Response<ureq::Body>) -> Result<Self> {
        Ok(Self { status: response.status().as_u16(), body: response.into_body().read_to_string()? })
    }
}
