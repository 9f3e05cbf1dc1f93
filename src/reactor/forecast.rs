//! Guessing how long a wait will take from the last ones like it.
//!
//! Waking a sleeping reactor and then a sleeping executor can take 100 µs. Programs repeat themselves,
//! so a waiter is woken just before its work is due, and the reactor sleeps longer until then.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

const SLOTS: usize = 64;
/// In microseconds. The waiter for anything shorter would have to be woken as it falls asleep.
const SHORTEST: u32 = 150;

/// The last three waits of each kind, in microseconds. Kinds that collide only spoil each other's guess.
pub(super) struct Forecast([[AtomicU32; 3]; SLOTS]);

/// A kind of wait, such as for the task from one call site.
#[derive(Clone, Copy)]
pub(super) struct Kind(usize);

impl Kind {
    pub fn of(key: usize) -> Self {
        Self(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2()))
    }
}

impl Forecast {
    pub fn new() -> Self {
        Self([const { [const { AtomicU32::new(0) }; 3] }; SLOTS])
    }

    pub fn learn(&self, kind: Kind, took: Duration) {
        let micros = u32::try_from(took.as_micros()).unwrap_or(u32::MAX);
        self.0[kind.0].iter().fold(micros, |newer, slot| slot.swap(newer, Ordering::Relaxed));
    }

    /// The shortest of the last three, if they agree.
    pub fn guess(&self, kind: Kind) -> Option<Duration> {
        let mut lengths = self.0[kind.0].each_ref().map(|micros| micros.load(Ordering::Relaxed));
        lengths.sort_unstable();
        let [shortest, _, longest] = lengths;
        let steady = shortest >= SHORTEST && longest - shortest <= shortest / 8 + 100;
        steady.then(|| Duration::from_micros(shortest.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waits_that_repeat_are_guessed() {
        let (forecast, kind) = (Forecast::new(), Kind::of(8));
        let guesses = [2100, 2000, 2050, 9000, 20, 20, 20].map(|micros| {
            forecast.learn(kind, Duration::from_micros(micros));
            forecast.guess(kind).map(|guess| guess.as_micros())
        });
        assert_eq!(guesses, [None, None, Some(2000), None, None, None, None]);
    }
}
