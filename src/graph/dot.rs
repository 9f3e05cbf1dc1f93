//! A graph's picture.

use std::ops::Range;

use super::Graph;
use super::program::Snapshot;
use crate::schedule::{Op, Plan};
use crate::trace::dot::Dot;

impl Graph {
    /// Its tasks and their dependencies, in Graphviz's DOT language. Where many tasks follow many, a point stands
    /// between them.
    pub fn to_dot(&self) -> String {
        let (snapshot, mut dot) = (self.snapshot(), Dot::default());
        let plan = Plan::of(&snapshot.tape, snapshot.tape.all());
        draw(&snapshot, &plan, 0..plan.0.len(), &mut dot);
        dot.finish("recording")
    }
}

fn draw(snapshot: &Snapshot, plan: &Plan, range: Range<usize>, dot: &mut Dot) {
    for at in plan.outermost(range) {
        let item = plan.0[at].item.map(|position| &snapshot.tape.items[position]);
        match item {
            Some(item) => dot.task(
                at,
                item.label,
                item.target.title().filter(|_| !matches!(item.op, Op::Host(_))).as_deref(),
                None,
            ),
            None => dot.join(at),
        }
        for edges in Vec::from_iter(plan.edges(at)).chunk_by(|a, b| a.0 == b.0) {
            let mut names: Vec<_> =
                edges.iter().filter_map(|&(_, data)| snapshot.views[data as usize].name()).collect();
            names.dedup();
            dot.edge(edges[0].0, at, Some(&names.join(", ")));
        }
        let Some(&Op::Control(mut control)) = item.map(|item| &item.op) else { continue };
        let titles = if control.cap.is_some() { ["each turn", ""] } else { ["then", "otherwise"] };
        control.bodies = plan.0[at].bodies;
        for (body, title) in control.ranges(at).into_iter().zip(titles).filter(|(body, _)| !body.is_empty()) {
            dot.open(body.start, title);
            draw(snapshot, plan, body.clone(), dot);
            dot.close();
            plan.outermost(body)
                .filter(|&first| plan.edges(first).next().is_none())
                .for_each(|first| dot.edge(at, first, None));
        }
    }
}
