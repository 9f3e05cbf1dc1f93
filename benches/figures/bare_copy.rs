//! The baseline of the operations: a copy within the device's memory.

use std::sync::Arc;
use std::time::Instant;

use crate::Result;
use crate::bare::{Bare, Memory, Stream};
use crate::kernels::check;

/// The source and the target.
pub enum BareCopy {
    Gpu(Arc<Bare>, Stream, [Memory; 2]),
    Cpu([Vec<u32>; 2]),
}

impl BareCopy {
    pub fn new(bare: Option<Arc<Bare>>, words: &[u32]) -> Result<Self> {
        let zeros = vec![0; words.len()];
        let Some(bare) = bare else { return Ok(Self::Cpu([words.to_vec(), zeros])) };
        bare.bind()?;
        Ok(Self::Gpu(bare, Stream::new()?, [Memory::new(words)?, Memory::new(&zeros)?]))
    }

    /// Copies `count` times, and returns when it started.
    pub fn copy(&mut self, count: usize) -> Result<Instant> {
        let start = Instant::now();
        match self {
            Self::Gpu(bare, stream, [from, to]) => {
                bare.bind()?;
                (0..count).try_for_each(|_| stream.copy(to, from))?;
                stream.sync()?;
            }
            Self::Cpu([from, to]) => {
                (0..count).for_each(|_| std::hint::black_box(&mut *to).copy_from_slice(from))
            }
        }
        Ok(start)
    }

    pub fn check(self) -> Result {
        let [from, to] = match self {
            Self::Gpu(bare, stream, memory) => {
                bare.bind()?;
                let mut words = memory.each_ref().map(|memory| vec![0; memory.len]);
                words
                    .iter_mut()
                    .zip(&memory)
                    .try_for_each(|(words, memory)| stream.download(words, memory))?;
                stream.sync()?;
                words
            }
            Self::Cpu(words) => words,
        };
        check("the baseline", from == to)
    }
}
