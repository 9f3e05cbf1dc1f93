//! Graphs of tasks in Graphviz's language.

use std::fmt::Write;

use crate::label::Label;

#[derive(Clone, Default)]
pub(crate) struct Dot(String);

impl Dot {
    /// A task at `place`, or on the host if there is none.
    pub fn task(&mut self, id: usize, label: Label, place: Option<&str>, span: Option<&str>) {
        let (file, line) = label.site.file_and_line();
        let site = format!("{}:{line}", file.rsplit('/').next().unwrap_or_default());
        let lines = [Some(label.name), Some(&site), place, span].into_iter().flatten();
        let colour = if place.is_some() { "#d5e8f6" } else { "#fbe9c6" };
        let _ = writeln!(self.0, "  t{id} [label={} fillcolor=\"{colour}\"];", quote(lines));
    }

    /// An empty node between two groups of tasks.
    pub fn join(&mut self, id: usize) {
        let _ = writeln!(self.0, "  t{id} [shape=point];");
    }

    pub fn edge(&mut self, from: usize, to: usize, data: Option<&str>) {
        let _ = writeln!(self.0, "  t{from} -> t{to} [label={}];", quote(data));
    }

    /// Draws a frame around what follows, up to [`close`](Self::close).
    pub fn open(&mut self, id: usize, title: &str) {
        let _ = writeln!(self.0, "  subgraph cluster_{id} {{ label={};", quote([title]));
    }

    pub fn close(&mut self) {
        self.0.push_str("  }\n");
    }

    pub fn note(&mut self, text: &str) {
        let _ = writeln!(self.0, "  label={};", quote([text]));
    }

    pub fn finish(self, name: &str) -> String {
        let font = "fontname=\"sans-serif\" fontsize=10";
        format!(
            "digraph {name} {{\n  graph [{font}];\n  node [shape=box style=\"rounded,filled\" {font}];\n  edge [{font}];\n{}}}\n",
            self.0
        )
    }
}

/// A label that shows exactly these lines. Graphviz gives backslashes and entities a meaning there.
fn quote<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let escape = |line: &str| {
        let plain = line.replace(char::is_control, " ");
        plain.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.into_iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
