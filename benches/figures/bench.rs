//! What all workloads share: the runtime, the driver, the peers and the results.

use std::sync::Arc;

use cutask::{Backend, Runtime};

use crate::Result;
use crate::bare::Bare;
use crate::figure::{Figure, Line};
use crate::kernels;
use crate::peers::Peers;

pub struct Bench {
    pub runtime: Runtime,
    pub peers: Peers,
    bare: Option<Arc<Bare>>,
    names: Vec<String>,
    lines: Vec<Line>,
}

impl Bench {
    pub async fn start(names: Vec<String>) -> Result<Self> {
        let runtime = Runtime::new().await?;
        kernels::prepare(&runtime).await?;
        let bare = (runtime.backend() == Backend::Cuda).then(Bare::open).transpose()?.map(Arc::new);
        Ok(Self { runtime, peers: Peers::default(), bare, names, lines: Vec::new() })
    }

    pub fn wants(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The driver, if there is a GPU.
    pub fn bare(&self) -> Option<Arc<Bare>> {
        self.bare.clone()
    }

    /// The driver, if the figure is wanted and there is a GPU. Without one it is listed as skipped.
    pub fn on_gpu(&mut self, name: &str) -> Option<Arc<Bare>> {
        if self.wants(name) && self.bare.is_none() {
            self.skip(name, "it needs a GPU");
        }
        self.bare.clone().filter(|_| self.wants(name))
    }

    pub fn skip(&mut self, name: &str, why: &str) {
        self.print(Line::skipped(name.into(), why));
    }

    pub fn record(&mut self, figure: Figure) {
        figure.lines().into_iter().for_each(|line| self.print(line));
    }

    fn print(&mut self, line: Line) {
        println!("{}", line.json());
        self.lines.push(line);
    }

    pub async fn finish(self) -> Result {
        if self.lines.is_empty() {
            return Err(format!("no figure begins with any of {:?}", self.names).into());
        }
        println!("\n{}", Line::header());
        self.lines.iter().for_each(|line| println!("{line}"));
        println!("\n{}", self.runtime.shutdown().await?);
        Ok(())
    }
}
