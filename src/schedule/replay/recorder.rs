//! Collecting tasks on a tape.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::tape::{Item, Tape, Views};
use crate::error::{Error, Result};
use crate::order::{Region, Site};
use crate::schedule::array::{ArrayView, Use};
use crate::schedule::engine::{Origin, Target};
use crate::schedule::work::Op;
use crate::threads::{Mutex, rank};

/// A grid task records this much data without growing its tables.
const FEW: usize = 14;

/// `None` once the recording has ended.
pub(crate) struct Recorder(Mutex<Option<Draft>, { rank::GRAPH }>);

#[derive(Default)]
pub(crate) struct Draft {
    pub views: Vec<Arc<ArrayView>>,
    /// By array and region.
    numbers: HashMap<(usize, Region), u32>,
    /// The arrays of which it has parts.
    cut: HashSet<usize>,
    /// Those of the innermost open body.
    pub items: Vec<Item>,
    pub temporaries: Vec<u32>,
}

pub(crate) struct Recording {
    pub tape: Arc<Tape>,
    pub views: Views,
    pub temporaries: Vec<u32>,
}

impl Recorder {
    pub fn new() -> Arc<Self> {
        let draft = Draft {
            views: Vec::with_capacity(FEW),
            numbers: HashMap::with_capacity(FEW),
            ..Draft::default()
        };
        Arc::new(Self(Mutex::new(Some(draft))))
    }

    /// `change` drops no item, as that can own a user's closure.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Draft) -> T) -> Result<T> {
        let mut draft = self.0.lock();
        let Some(draft) = &mut *draft else { return Err(ended()) };
        Ok(change(draft))
    }

    /// Ends the recording, unless that has been done.
    pub fn end(&self) -> Option<Draft> {
        self.0.lock().take()
    }

    /// Ends the recording.
    pub fn take(&self) -> Result<Draft> {
        self.end().ok_or_else(ended)
    }
}

impl Draft {
    /// Adds a task that has been checked.
    pub fn push(&mut self, origin: &Origin<'_>, uses: &[Use<&Arc<ArrayView>>], op: Op) {
        let (&Origin { label, target, .. }, site) = (origin, origin.target.site());
        let numbered = |used: &Use<&Arc<ArrayView>>| Use {
            at: target.wanted(used.view).filter(|&at| Site::from(at) != site),
            ..used.of(self.number(used.view))
        };
        let uses = uses.iter().map(numbered).collect();
        self.items.push(Item { label, target: Target { data: None, ..target }, uses, op });
    }

    pub fn number(&mut self, view: &Arc<ArrayView>) -> u32 {
        *self.numbers.entry((view.array_id(), view.region)).or_insert_with(|| {
            self.cut.extend((view.bytes < view.size).then(|| view.array_id()));
            self.views.push(view.used_at(None));
            self.views.len() as u32 - 1
        })
    }

    pub fn has_parts_of(&self, array: &ArrayView) -> bool {
        self.cut.contains(&array.array_id())
    }

    pub fn finish(self) -> Recording {
        let Self { views, items, temporaries, .. } = self;
        Recording { tape: Arc::new(Tape::new(items, &views)), views: Arc::new(views), temporaries }
    }
}

fn ended() -> Error {
    Error::invalid("its flow was for a recording that has ended; use the flow that recorded")
}
