//! Recorded tasks, which name their data by number and know no backend.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use futures::future::BoxFuture;
use smallvec::SmallVec;

use super::{ArrayView, Explain, HostAccess, StreamBody, Target, Use, Uses, Words};
use crate::backend::graph::{Control, outermost};
use crate::code::scalar::Variable;
use crate::code::signature::Role;
use crate::code::{Grid, Kernel};
use crate::error::{Label, Result};
use crate::order::Mode;

pub(crate) type HostBody = Arc<dyn Fn(&Arc<HostAccess>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// The data that each number stands for.
pub(crate) type Views = Arc<[Arc<ArrayView>]>;

/// A control item's slots.
pub(crate) const STATUS: u32 = 0;
pub(crate) const VALUE: u32 = 1;

/// In order of submission. The bodies of a control item follow it directly.
#[derive(Clone, Default)]
pub(crate) struct Tape(pub Vec<Item>);

#[derive(Clone)]
pub(crate) struct Item {
    pub label: Label,
    /// Its uses have their sites already.
    pub target: Target,
    pub uses: SmallVec<[Use<u32>; 4]>,
    pub op: Op,
}

#[derive(Clone)]
pub(crate) enum Op {
    Kernel { kernel: Kernel, words: Words, grid: Grid, variables: Vec<Variable>, check: Option<Explain> },
    Stream(StreamBody),
    Host(HostBody),
    Nothing,
    Control(Control),
}

impl Item {
    /// How many of the following items are its bodies.
    pub fn inside(&self) -> usize {
        if let Op::Control(control) = &self.op { control.bodies.iter().sum() } else { 0 }
    }

    /// Whether it is plain work for a stream. A symbol's launches have to be ordered among all others.
    pub fn fits_a_capture(&self) -> bool {
        match &self.op {
            Op::Kernel { kernel, .. } => {
                !kernel.0.params.iter().any(|param| matches!(param.role, Role::Symbol(_)))
            }
            Op::Stream(_) | Op::Nothing => true,
            Op::Host(_) | Op::Control(_) => false,
        }
    }

    /// For a checked kernel, the number of the token whose address stands for its report's.
    pub fn check(&self) -> Option<(u32, Explain)> {
        let Op::Kernel { check, .. } = self.op else { return None };
        self.uses.iter().find(|used| used.slot == 0).map(|used| used.view).zip(check)
    }

    /// Whether the use is only that token.
    pub fn is_report(&self, used: &Use<u32>) -> bool {
        used.slot == 0 && matches!(self.op, Op::Kernel { check: Some(_), .. })
    }

    /// Whether an executable made for one can be updated to the other.
    pub fn has_structure_of(&self, other: &Self) -> bool {
        let alike = match (&self.op, &other.op) {
            (Op::Kernel { kernel: a, grid: ours, .. }, Op::Kernel { kernel: b, grid: theirs, .. }) => {
                a.0.id == b.0.id && ours.features() == theirs.features()
            }
            (Op::Control(a), Op::Control(b)) => a.bodies == b.bodies && a.cap.is_some() == b.cap.is_some(),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        alike && self.target == other.target && self.uses == other.uses
    }

    /// Whether two items of one structure do the same, given the same addresses.
    pub fn has_values_of(&self, other: &Self) -> bool {
        match (&self.op, &other.op) {
            (Op::Kernel { words: a, grid: ours, .. }, Op::Kernel { words: b, grid: theirs, .. }) => {
                a == b && ours == theirs
            }
            (Op::Control(a), Op::Control(b)) => a == b,
            (Op::Stream(a), Op::Stream(b)) => Arc::ptr_eq(a, b),
            _ => true,
        }
    }
}

/// Gives each use its data.
pub(crate) fn resolve(uses: &[Use<u32>], views: &[Arc<ArrayView>]) -> Uses {
    Uses(uses.iter().map(|used| used.of(Arc::clone(&views[used.view as usize]))).collect())
}

/// How some items, taken as one task, use each piece of data.
pub(crate) type Summary = BTreeMap<u32, Mode>;

impl Tape {
    pub fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        outermost(range, |at| self.0[at].inside())
    }

    /// The uses of `range` as one task, each with its data's number as its slot.
    pub fn uses(&self, range: Range<usize>) -> Vec<Use<u32>> {
        let all = || self.0[range.clone()].iter().flat_map(|item| &item.uses);
        let harmed: HashSet<_> =
            all().filter(|used| used.mode.writes() && !used.spares).map(|used| used.view).collect();
        let sites: HashMap<_, _> = all().filter_map(|used| Some((used.view, used.at?))).collect();
        let one = |(data, mode)| Use {
            spares: !harmed.contains(&data),
            at: sites.get(&data).copied(),
            ..Use::new(data, mode, data)
        };
        self.summary(range.clone()).into_iter().map(one).collect()
    }

    /// The data that items use at different sites. One graph has one address for each.
    pub fn roaming(&self) -> HashSet<u32> {
        let all = || self.0.iter().flat_map(|item| &item.uses);
        let sites: HashMap<_, _> = all().filter_map(|used| Some((used.view, used.at?))).collect();
        all()
            .filter(|used| !sites.is_empty() && sites.get(&used.view).copied() != used.at)
            .map(|used| used.view)
            .collect()
    }

    pub fn summary(&self, range: Range<usize>) -> Summary {
        let mut summary = Summary::new();
        for at in self.outermost(range) {
            let item = &self.0[at];
            for used in &item.uses {
                // What runs nothing leaves the contents, or their absence, alone.
                let idle = matches!(item.op, Op::Nothing) && used.mode.writes();
                then(&mut summary, used.view, if idle { Mode::Amend } else { used.mode });
            }
            if let Op::Control(control) = &item.op {
                let [first, mut second] = control.ranges(at).map(|body| self.summary(body));
                let certain = control.test.is_none() && control.cap != Some(0);
                let mut both: Vec<_> =
                    first.into_iter().map(|(data, mode)| (data, mode, second.remove(&data))).collect();
                both.extend(second.into_iter().map(|(data, mode)| (data, mode, None)));
                for (data, mode, other) in both {
                    then(&mut summary, data, if certain { mode } else { either(mode, other) });
                }
            }
        }
        summary
    }
}

/// The first use decides whether contents are needed, and any use whether they change.
fn then(summary: &mut Summary, data: u32, mode: Mode) {
    let first = summary.entry(data).or_insert(mode);
    *first = match (*first, mode) {
        (Mode::Locate, mode) | (mode, Mode::Locate) => mode,
        (Mode::Read | Mode::Accumulate, _) if *first != mode => Mode::Write,
        _ => *first,
    };
}

/// One of two uses happens, where `None` is no use.
fn either(one: Mode, other: Option<Mode>) -> Mode {
    match (one, other.unwrap_or(Mode::Locate)) {
        (one, other) if one == other => one,
        (Mode::Locate, Mode::Overwrite) | (Mode::Overwrite, Mode::Locate) => Mode::Amend,
        (Mode::Locate, mode) | (mode, Mode::Locate) => mode,
        (Mode::Overwrite | Mode::Amend, Mode::Overwrite | Mode::Amend) => Mode::Amend,
        _ => Mode::Write,
    }
}
