//! A graph's picture.

use std::ops::Range;

use super::Graph;
use super::program::Snapshot;
use crate::schedule::edges;
use crate::schedule::tape::Op;
use crate::trace::dot::Dot;

impl Graph {
    /// Its tasks and their dependencies, in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let (snapshot, mut dot) = (self.0.current.lock().clone(), Dot::default());
        let whole = 0..snapshot.tape.0.len();
        draw(&snapshot, &edges(&snapshot.tape, whole.clone()), whole, &mut dot);
        dot.finish("recording")
    }
}

fn draw(snapshot: &Snapshot, edges: &[Vec<usize>], range: Range<usize>, dot: &mut Dot) {
    let Snapshot { tape, views, program } = snapshot;
    let uses = |at: usize| tape.summary(at..at + 1 + tape.0[at].inside());
    for at in tape.outermost(range) {
        let (item, ours) = (&tape.0[at], uses(at));
        let place = item.target.title(&program.scheduler).filter(|_| !matches!(item.op, Op::Host(_)));
        dot.task(at, item.label, place.as_deref(), None);
        for &earlier in &edges[at] {
            let shared = uses(earlier)
                .into_iter()
                .filter(|(data, mode)| ours.get(data).is_some_and(|ours| ours.writes() || mode.writes()));
            let mut names: Vec<_> = shared.filter_map(|(data, _)| views[data as usize].name()).collect();
            names.dedup();
            dot.edge(earlier, at, Some(&names.join(", ")));
        }
        let Op::Control(control) = &item.op else { continue };
        let titles = if control.cap.is_some() { ["each turn", ""] } else { ["then", "otherwise"] };
        for (body, title) in control.ranges(at).into_iter().zip(titles).filter(|(body, _)| !body.is_empty()) {
            dot.open(body.start, title);
            draw(snapshot, edges, body.clone(), dot);
            dot.close();
            tape.outermost(body)
                .filter(|&first| edges[first].is_empty())
                .for_each(|first| dot.edge(at, first, None));
        }
    }
}
