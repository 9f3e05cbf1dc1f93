use super::footprint::Summary;
use super::tape::{Item, Tape};
use super::{Footprint, Plan};
use crate::backend::graph::Control;
use crate::label::Label;
use crate::order::Mode::{self, Accumulate, Amend, Locate, Overwrite, Read, Write};
use crate::order::Region;
use crate::schedule::array::{ArrayView, Start, Use};
use crate::schedule::engine::Target;
use crate::schedule::work::Op;

fn item(op: Op, uses: &[(u32, Mode)]) -> Item {
    let uses = uses.iter().map(|&(number, mode)| Use::new(number, mode, Use::UNUSED)).collect();
    Item { label: Label::here("test"), target: Target::default(), uses, op }
}

fn task(number: u32, mode: Mode) -> Item {
    item(Op::Host(std::sync::Arc::new(|_| Box::pin(async { Ok(()) }))), &[(number, mode)])
}

fn summary(items: Vec<Item>) -> Vec<Mode> {
    let tape = Tape::unchecked(items);
    Summary::of(&tape, tape.all()).pieces(&tape).map(|(_, usage)| usage.mode).collect()
}

#[test]
fn the_first_use_says_whether_contents_are_needed() {
    let cases = [
        ([Read, Read], Read),
        ([Read, Overwrite], Write),
        ([Overwrite, Read], Overwrite),
        ([Overwrite, Write], Overwrite),
        ([Accumulate, Accumulate], Accumulate),
        ([Accumulate, Read], Write),
    ];
    for (modes, expected) in cases {
        assert_eq!(summary(modes.map(|mode| task(0, mode)).into()), [expected], "{modes:?}");
    }
}

#[test]
fn what_may_not_run_does_not_overwrite() {
    let repeat = |cap| item(Op::Control(Control { cap: Some(cap), test: None, bodies: [1, 0] }), &[]);
    assert_eq!(summary(vec![repeat(3), task(0, Overwrite)]), [Overwrite]);
    assert_eq!(summary(vec![repeat(0), task(0, Overwrite)]), [Amend]);
    assert_eq!(summary(vec![item(Op::Nothing, &[(0, Overwrite)])]), [Amend]);
}

#[test]
fn parts_that_overlap_are_used_as_pieces_that_lie_apart() {
    let whole = ArrayView::new(100, Start::Zeros, false);
    let views = [10..40, 30..60, 80..90].map(|bytes| whole.part(Region::flat(bytes)).unwrap());
    let tape = Tape::new(vec![task(0, Overwrite), task(1, Read), task(2, Write)], &views);
    let uses = Footprint::of(&tape, tape.all()).resolve(&views).unwrap().0;
    let mut found = Vec::from_iter(uses.iter().map(|used| (used.view.region.extent(), used.mode)));
    found.sort_by_key(|(bytes, mode)| (bytes.start, *mode == Locate));
    assert_eq!(
        found,
        [(10..40, Overwrite), (10..40, Locate), (30..60, Locate), (40..60, Read), (80..90, Write)]
    );
    let plan = Plan::of(&tape, tape.all());
    assert_eq!([0, 1, 2].map(|at| plan.after(at)), [vec![], vec![0], vec![]]);
}
