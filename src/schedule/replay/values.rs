//! The scalars that have been set since a tape was recorded.

use std::fmt::Display;
use std::sync::Arc;

use super::tape::Tape;
use crate::code::scalar::Variable;
use crate::error::Result;
use crate::schedule::work::{KernelOp, Op, Words};

/// Setting a scalar copies this many pointers, and one for each such number of scalars.
const CHUNK: usize = 32;

type Chunk = Arc<Vec<Option<Arc<[u8]>>>>;

/// By the scalar's number in the tape. A clone shares all that is not set later, so a queued replay keeps its own
/// values in a few bytes.
#[derive(Clone, Default)]
pub(crate) struct Values(Option<Arc<Vec<Chunk>>>);

impl Values {
    /// Returns false if the tape has no such scalar. An error changes nothing.
    pub fn set(&mut self, tape: &Tape, id: u64, name: &dyn Display, value: &[u8]) -> Result<bool> {
        let Some((number, places)) = tape.scalars.get(&id) else { return Ok(false) };
        for (at, variable) in places {
            variable.check(value).map_err(|error| {
                error.context(format!("cannot set {name} for task {}", tape.items[*at].label))
            })?;
        }
        let chunks = Arc::make_mut(self.0.get_or_insert_default());
        chunks.resize_with(chunks.len().max(number / CHUNK + 1), Chunk::default);
        let chunk = Arc::make_mut(&mut chunks[number / CHUNK]);
        chunk.resize(chunk.len().max(number % CHUNK + 1), None);
        chunk[number % CHUNK] = Some(value.into());
        Ok(true)
    }

    fn get(&self, tape: &Tape, variable: &Variable) -> Option<&[u8]> {
        let (chunks, (number, _)) = (self.0.as_ref()?, tape.scalars.get(&variable.id)?);
        chunks.get(number / CHUNK)?.get(number % CHUNK)?.as_deref()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Whether an item of the tape is passed other values here than there.
    pub(super) fn differ(&self, other: &Self, tape: &Tape, op: &KernelOp) -> bool {
        op.variables.iter().any(|variable| self.get(tape, variable) != other.get(tape, variable))
    }

    pub(super) fn words(&self, tape: &Tape, op: &KernelOp) -> Words {
        let mut words = op.words.clone();
        for variable in &op.variables {
            self.get(tape, variable).into_iter().for_each(|value| variable.write(value, &mut words));
        }
        words
    }

    /// What the item at a position does now.
    pub fn op(&self, tape: &Tape, at: usize) -> Op {
        match &tape.items[at].op {
            Op::Kernel(op) => Op::Kernel(KernelOp { words: self.words(tape, op), ..op.clone() }),
            other => other.clone(),
        }
    }
}
