//! Peers that are programs of their own. `benches/peers/build` makes them.
//!
//! A peer reads a figure's name from a line of its input, runs one round, checks the result, and
//! answers with a line: the value, or else why it has none.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::figure::{Figure, Sample};

/// Each peer's program and arguments.
fn command(peer: &str) -> (&str, &'static [&'static str]) {
    match peer {
        "cudastf-8" => ("cudastf", &["--streams", "8"]),
        program => (program, &[]),
    }
}

#[derive(Default)]
pub struct Peers(HashMap<&'static str, Result<Process, String>>);

impl Peers {
    /// Adds a round of each of `peers` to the figure.
    pub fn join(&mut self, figure: &mut Figure, peers: &[&'static str]) {
        for peer in peers {
            let sample = self.ask(peer, figure.name());
            figure.peer(peer, sample);
        }
    }

    pub fn ask(&mut self, peer: &'static str, figure: &str) -> Sample {
        let process =
            self.0.entry(peer).or_insert_with(|| Process::start(peer)).as_mut().map_err(|why| why.clone())?;
        let answer = process.ask(figure).map_err(|error| format!("{peer} does not answer: {error}"))?;
        answer.parse().map_err(|_| if answer.is_empty() { format!("{peer} has ended") } else { answer })
    }
}

struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Process {
    fn start(peer: &str) -> Result<Self, String> {
        let folder =
            std::env::var_os("CUTASK_BENCH_PEERS").ok_or("CUTASK_BENCH_PEERS names no folder of peers")?;
        let (program, arguments) = command(peer);
        let mut command = Command::new(PathBuf::from(folder).join(program));
        let child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.map_err(|error| format!("{program} was not built, or cannot start: {error}"))?;
        Ok(Self { answers: BufReader::new(child.stdout.take().ok_or("it has no output")?), child })
    }

    fn ask(&mut self, figure: &str) -> std::io::Result<String> {
        if let Some(questions) = &mut self.child.stdin {
            writeln!(questions, "{figure}")?;
        }
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        Ok(answer.trim().into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        let _ = self.child.wait();
    }
}
