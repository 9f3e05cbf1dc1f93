//! Random programs, and what they compute when their steps run one after another.

use fastrand::Rng;

use crate::Priority;

/// Two devices, two slices of the first, one that uses the memory of the other, the host, and any device.
pub const PLACES: usize = 7;
pub const FLOWS: usize = 4;
pub const TOKENS: usize = 2;
pub const ARRAYS: usize = 7;
const STEPS: usize = 80;

#[derive(Debug)]
pub struct Program {
    pub arrays: Vec<Vec<u32>>,
    /// How many words lie outside any `Data`. Token `i` guards word `i`, and each relay has its own.
    pub words: usize,
    pub threads: usize,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub op: Op,
    pub thread: usize,
    pub flow: usize,
    pub place: usize,
    pub priority: Priority,
    pub salt: u32,
    /// How long it lingers before it touches anything.
    pub micros: u32,
}

/// Who carries an operation out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Kernel,
    AsyncTask,
    BlockingTask,
    /// Only recordings have these.
    RepeatableTask,
    Guard,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// Mixes two arrays into a third, whose old contents count if it `keeps` them.
    Blend {
        by: By,
        from: [usize; 2],
        to: usize,
        keeps: bool,
    },
    /// A stream task copies as much as fits.
    Copy {
        from: usize,
        to: usize,
    },
    Prefetch {
        array: usize,
    },
    /// Notes an array's digest.
    Observe {
        by: By,
        array: usize,
    },
    /// Changes a token's word.
    Tick {
        by: By,
        token: usize,
    },
    /// A kernel mixes a token's word into an array.
    Peek {
        token: usize,
        to: usize,
    },
    /// Two flows change a word, with nothing but a fence between them.
    Relay {
        word: usize,
        follower: usize,
    },
}

/// All that a run leaves behind, with arrays as digests.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub arrays: Vec<u32>,
    pub words: Vec<u32>,
    pub observed: Vec<u32>,
}

/// Neither commutative nor associative, so that any change of order shows.
pub fn mix(a: u32, b: u32) -> u32 {
    (a.rotate_left(5) ^ b).wrapping_mul(0x9e37_79b1).wrapping_add(1)
}

pub fn digest(values: &[u32]) -> u32 {
    values.iter().fold(0, |digest, &value| mix(digest, value))
}

pub fn blend(salt: u32, a: &[u32], b: &[u32], to: &mut [u32], keeps: bool) {
    for (i, to) in to.iter_mut().enumerate() {
        *to = mix(mix(if keeps { *to ^ salt } else { salt }, a[i % a.len()]), b[i % b.len()]);
    }
}

impl Op {
    /// What it uses, and whether it writes that. Tokens are numbered after the arrays.
    fn uses(self) -> Vec<(usize, bool)> {
        match self {
            Self::Blend { from: [a, b], to, .. } => vec![(a, false), (b, false), (to, true)],
            Self::Copy { from, to } => vec![(from, false), (to, true)],
            Self::Prefetch { array } | Self::Observe { array, .. } => vec![(array, false)],
            Self::Tick { token, .. } => vec![(ARRAYS + token, true)],
            Self::Peek { token, to } => vec![(ARRAYS + token, false), (to, true)],
            Self::Relay { .. } => Vec::new(),
        }
    }

    pub fn conflicts(self, other: Self) -> bool {
        let theirs = other.uses();
        self.uses().iter().any(|ours| theirs.iter().any(|theirs| ours.0 == theirs.0 && (ours.1 || theirs.1)))
    }

    pub fn random(rng: &mut Rng, words: &mut usize) -> Self {
        let to = rng.usize(..ARRAYS);
        let from = [(); 2].map(|()| (to + rng.usize(1..ARRAYS)) % ARRAYS);
        let token = rng.usize(..TOKENS);
        let on_host = [By::AsyncTask, By::BlockingTask, By::Guard][rng.usize(..3)];
        let by = if rng.u8(..4) == 0 { on_host } else { By::Kernel };
        match rng.u8(..20) {
            0..10 => Self::Blend { by, from, to, keeps: rng.u8(..4) > 0 },
            10 => Self::Copy { from: from[0], to },
            11 => Self::Prefetch { array: to },
            12..14 => Self::Observe { by: on_host, array: to },
            14..17 => Self::Tick { by: if by == By::Guard { By::AsyncTask } else { by }, token },
            17..19 => Self::Peek { token, to },
            _ => {
                *words += 1;
                Self::Relay { word: *words - 1, follower: rng.usize(..FLOWS) }
            }
        }
    }
}

impl Program {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut array = || {
            // Above 256 KiB, copies are staged and take streams of their own.
            let len = if rng.u8(..7) == 0 { rng.usize(65_537..80_000) } else { rng.usize(1..600) };
            let scale = if rng.u8(..4) == 0 { 0 } else { rng.u32(..) };
            (1..=len as u32).map(|i| i.wrapping_mul(scale)).collect()
        };
        let arrays = (0..ARRAYS).map(|_| array()).collect();
        let (threads, places, mut words) = (rng.usize(1..=3), rng.usize(1..=PLACES), TOKENS);
        let steps = (0..STEPS).map(|_| Step {
            op: Op::random(rng, &mut words),
            thread: rng.usize(..threads),
            flow: rng.usize(..FLOWS),
            place: rng.usize(..places),
            priority: [Priority::Low, Priority::Normal, Priority::Normal, Priority::High][rng.usize(..4)],
            salt: rng.u32(..),
            micros: if rng.u8(..3) == 0 { rng.u32(..1000) } else { 0 },
        });
        let steps = steps.collect();
        Self { arrays, words, threads, steps }
    }

    pub fn in_order(&self) -> Outcome {
        let mut model = Model::new(self);
        self.steps.iter().for_each(|step| model.apply(step));
        model.outcome()
    }
}

/// Runs steps one after another, on plain vectors.
pub struct Model {
    pub arrays: Vec<Vec<u32>>,
    words: Vec<u32>,
    observed: Vec<u32>,
}

impl Model {
    pub fn new(program: &Program) -> Self {
        Self { arrays: program.arrays.clone(), words: vec![0; program.words], observed: Vec::new() }
    }

    pub fn apply(&mut self, &Step { op, salt, .. }: &Step) {
        let Self { arrays, words, observed } = self;
        match op {
            Op::Blend { from: [a, b], to, keeps, .. } => {
                let mut target = std::mem::take(&mut arrays[to]);
                blend(salt, &arrays[a], &arrays[b], &mut target, keeps);
                arrays[to] = target;
            }
            Op::Copy { from, to } => {
                let [from, to] = arrays.get_disjoint_mut([from, to]).unwrap();
                to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
            }
            Op::Prefetch { .. } => {}
            Op::Observe { array, .. } => observed.push(digest(&arrays[array])),
            Op::Tick { token, .. } => words[token] = mix(words[token], salt),
            Op::Peek { token, to } => arrays[to].iter_mut().for_each(|x| *x = mix(*x, words[token])),
            Op::Relay { word, .. } => words[word] = mix(mix(0, salt), !salt),
        }
    }

    pub fn outcome(self) -> Outcome {
        let Self { arrays, words, observed } = self;
        Outcome { arrays: arrays.iter().map(|array| digest(array)).collect(), words, observed }
    }
}
