//! Twins that accumulate into the same memory run in any order, but one at a time, as each gets a `&mut`.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};

use crate::code::Kernel;
use crate::code::signature::{Param, Role};
use crate::data::Layout;
use crate::order::{Mode, meet};

static TAKEN: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());
static FREED: Condvar = Condvar::new();

/// The memory that a running twin accumulates into.
#[derive(Debug)]
pub struct Exclusion(Vec<Range<usize>>);

impl Exclusion {
    /// Blocks until no other twin accumulates into the memory that `words` name.
    pub fn enter(kernel: Kernel, words: &[u64]) -> Self {
        Self::of(&kernel.0.params, words)
    }

    pub(crate) fn of(params: &[Param], words: &[u64]) -> Self {
        let mut next = 0;
        let ranges = params.iter().filter_map(|param| {
            let start = next;
            next += param.words();
            let word = |at: usize| words[start + at] as usize;
            let len = match param.role {
                Role::Slice(Mode::Accumulate) => word(1),
                Role::Tile(Mode::Accumulate) => {
                    Layout { rows: word(1), columns: word(2), leading: word(3) }.span()
                }
                _ => return None,
            };
            Some(word(0)..word(0) + len * param.element.size)
        });
        let ranges: Vec<_> = ranges.collect();
        if !ranges.is_empty() {
            let mut taken = TAKEN.lock();
            FREED.wait_while(&mut taken, |taken| {
                taken.iter().any(|theirs| ranges.iter().any(|ours| meet(ours, theirs)))
            });
            taken.extend_from_slice(&ranges);
        }
        Self(ranges)
    }
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            TAKEN.lock().retain(|range| !self.0.contains(range));
            FREED.notify_all();
        }
    }
}
