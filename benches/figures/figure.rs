//! The samples of one figure, and the lines that they become.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

/// A warm-up, which is thrown away, and the rounds whose median counts.
pub const ROUNDS: usize = 1 + 7;

/// A round's value, or why a peer has none.
pub type Sample = Result<f64, String>;

#[derive(Clone)]
pub struct Figure {
    name: String,
    unit: &'static str,
    ours: Vec<f64>,
    baseline: Vec<f64>,
    peers: BTreeMap<String, Vec<Sample>>,
}

impl Figure {
    pub fn new(name: &str, unit: &'static str) -> Self {
        Self { name: name.into(), unit, ours: Vec::new(), baseline: Vec::new(), peers: BTreeMap::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[allow(dead_code, reason = "only `--features linalg` uses it")]
    pub fn renamed(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    #[allow(dead_code, reason = "only `--features linalg` uses it")]
    pub fn ratio(&self) -> f64 {
        median(&self.ours) / median(&self.baseline)
    }

    pub fn ours(&mut self, value: f64) {
        self.ours.push(value);
    }

    pub fn baseline(&mut self, value: f64) {
        self.baseline.push(value);
    }

    /// A round of a baseline that is a peer. Returns why it has none.
    pub fn peer_as_baseline(&mut self, sample: Sample) -> Option<String> {
        sample.map(|value| self.baseline(value)).err()
    }

    pub fn peer(&mut self, peer: &str, sample: Sample) {
        self.peers.entry(peer.into()).or_default().push(sample);
    }

    pub fn lines(self) -> Vec<Line> {
        let baseline = median(&self.baseline);
        let line = |name, values: &[f64]| Line { name, value: Ok((median(values), baseline, self.unit)) };
        let mut lines = vec![line(self.name.clone(), &self.ours)];
        for (peer, samples) in &self.peers {
            let name = format!("{}@{peer}", self.name);
            lines.push(match samples.iter().cloned().collect::<Result<Vec<_>, _>>() {
                Ok(values) => line(name, &values),
                Err(why) => Line::skipped(name, &why),
            });
        }
        lines
    }
}

fn median(samples: &[f64]) -> f64 {
    quantile(samples[1..].to_vec(), 0.5)
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}

pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Microseconds for each of `count` things done since `start`.
pub fn micros_each(start: Instant, count: usize) -> f64 {
    micros(start.elapsed()) / count as f64
}

pub fn gigabytes_per_second(start: Instant, bytes: usize) -> f64 {
    bytes as f64 / start.elapsed().as_secs_f64() / 1e9
}

pub struct Line {
    name: String,
    /// Ours, the baseline and their unit, or why there are none.
    value: Result<(f64, f64, &'static str), String>,
}

impl Line {
    pub fn skipped(name: String, why: &str) -> Self {
        Self { name, value: Err(why.into()) }
    }

    pub fn json(&self) -> String {
        let name = serde_json::json!(self.name);
        match &self.value {
            Ok((ours, baseline, unit)) => {
                let [ratio, ours, baseline] = [ours / baseline, *ours, *baseline].map(rounded);
                format!(
                    r#"{{"name":{name},"ratio":{ratio},"ours":{ours},"baseline":{baseline},"unit":"{unit}"}}"#
                )
            }
            Err(why) => format!(r#"{{"name":{name},"skipped":{}}}"#, serde_json::json!(why)),
        }
    }

    pub fn header() -> String {
        format!("{:<32}{:>10}{:>11}{:>11}", "figure", "ratio", "ours", "baseline")
    }
}

/// To five significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Ok((ours, baseline, unit)) => {
                let (ratio, ours, baseline) = (ours / baseline, rounded(*ours), rounded(*baseline));
                write!(f, "{:<32}{ratio:>10.4}{ours:>11}{baseline:>11} {unit}", self.name)
            }
            Err(why) => write!(f, "{:<32}skipped: {why}", self.name),
        }
    }
}
