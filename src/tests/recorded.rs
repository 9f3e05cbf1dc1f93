//! Random programs that run a recording several times, between eager steps.

use std::sync::Arc;

use fastrand::Rng;

use super::program::{ARRAYS, By, FLOWS, Model, Op, Outcome, PLACES, Program, Step, blend};
use super::runner::{World, replace};
use crate::{Condition, Data, Flow, GraphCache, Grid, Priority, Result, Runtime};

const ROUNDS: usize = 6;
const EAGER_STEPS: usize = 4;

pub struct Scenario {
    /// The arrays, and the eager steps that come before each round.
    eager: Program,
    pub body: Vec<Piece>,
    /// How each round runs the body, and in which flow.
    pub rounds: [(Way, usize); ROUNDS],
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Replay,
    Instance,
    /// Inside another graph.
    Nested,
    /// With other salts each time, so that a hit has to be patched.
    Cached,
}

#[derive(Debug)]
pub enum Piece {
    Step(Step),
    Repeat(u64, Vec<Piece>),
    While(Coin, u64, Vec<Piece>),
    Branch(Coin, Vec<Piece>, Vec<Piece>),
}

/// A condition that depends on an array, and holds half of the time.
#[derive(Clone, Copy, Debug)]
pub struct Coin {
    array: usize,
    salt: u32,
}

impl Coin {
    const HALF: u32 = 1 << 31;

    fn holds(self, model: &Model) -> bool {
        let (array, mut face) = (&model.arrays[self.array], [0]);
        blend(self.salt, array, array, &mut face, false);
        face[0] > Self::HALF
    }

    fn toss(self, world: &World, flow: &Flow, face: &Data<u32>) -> Result<()> {
        let array = &world.arrays[self.array];
        flow.launch(replace(0, self.salt, array, array, face), Grid::over(1)).map(drop)
    }
}

/// Makes the body. A `pure` one has only kernels on one device, and so becomes one native graph.
struct Generator {
    rng: Rng,
    pure: bool,
}

impl Generator {
    fn op(&mut self) -> Op {
        loop {
            let mut op = Op::random(&mut self.rng, &mut 0);
            match &mut op {
                Op::Blend { by, .. } | Op::Tick { by, .. } if *by != By::Kernel && !self.pure => {
                    *by = By::RepeatableTask;
                }
                Op::Blend { by: By::Kernel, .. } | Op::Tick { by: By::Kernel, .. } | Op::Peek { .. } => {}
                Op::Copy { .. } | Op::Prefetch { .. } if !self.pure => {}
                _ => continue,
            }
            return op;
        }
    }

    fn step(&mut self) -> Step {
        let (op, rng) = (self.op(), &mut self.rng);
        let place = if self.pure { 0 } else { rng.usize(..PLACES) };
        let micros = if rng.u8(..4) == 0 { rng.u32(..200) } else { 0 };
        Step { op, thread: 0, flow: 0, place, priority: Priority::Normal, salt: rng.u32(..), micros }
    }

    fn pieces(&mut self, len: usize, depth: u32) -> Vec<Piece> {
        (0..len).map(|_| self.piece(depth)).collect()
    }

    fn piece(&mut self, depth: u32) -> Piece {
        if depth == 0 || self.rng.u8(..5) > 0 {
            return Piece::Step(self.step());
        }
        let coin = Coin { array: self.rng.usize(..ARRAYS), salt: self.rng.u32(..) };
        let (turns, [first, second]) = (self.rng.u64(..4), [(); 2].map(|()| self.rng.usize(..4)));
        let body = self.pieces(first, depth - 1);
        match self.rng.u8(..3) {
            0 => Piece::Repeat(turns, body),
            1 => Piece::While(coin, turns + 1, body),
            _ => Piece::Branch(coin, body, self.pieces(second, depth - 1)),
        }
    }
}

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let mut eager = Program::random(seed);
        eager.steps.truncate(ROUNDS * EAGER_STEPS);
        let mut generator = Generator { rng: Rng::with_seed(!seed), pure: seed.is_multiple_of(2) };
        let body = generator.pieces(14, if seed % 4 < 2 { 0 } else { 3 });
        let ways = [Way::Replay, Way::Replay, Way::Instance, Way::Nested, Way::Cached, Way::Cached];
        let rng = &mut generator.rng;
        Self {
            eager,
            body,
            rounds: [(); ROUNDS].map(|()| (ways[rng.usize(..ways.len())], rng.usize(..FLOWS))),
        }
    }

    pub fn in_order(&self) -> Outcome {
        let mut model = Model::new(&self.eager);
        for (round, steps) in self.eager.steps.chunks(EAGER_STEPS).enumerate() {
            steps.iter().for_each(|step| model.apply(step));
            let twist = if matches!(self.rounds[round].0, Way::Cached) { round as u32 } else { 0 };
            apply(&mut model, &self.body, twist);
        }
        model.outcome()
    }

    pub async fn run(&self, runtime: &Runtime) -> Result<Outcome> {
        let world = World::new(runtime, &self.eager).await?;
        let graph = world.flows[0].record(|flow| submit(&world, flow, &self.body, 0)).await?;
        let outer = world.flows[1].record(|flow| flow.replay(&graph).map(drop)).await?;
        let (instance, cache) = (graph.instance(), GraphCache::new(2));

        let submitted = self.rounds.iter().enumerate().try_for_each(|(round, &(way, flow))| {
            for (index, step) in
                self.eager.steps.iter().enumerate().skip(round * EAGER_STEPS).take(EAGER_STEPS)
            {
                world.submit(&world.flows[step.flow], index, step)?;
            }
            let flow = &world.flows[flow];
            match way {
                Way::Replay => flow.replay(&graph).map(drop),
                Way::Instance => flow.replay(&instance).map(drop),
                Way::Nested => flow.replay(&outer).map(drop),
                Way::Cached => flow.cached(&cache, |flow| submit(&world, flow, &self.body, round as u32)),
            }
        });
        let outcome = world.outcome(&self.eager).await;
        submitted.and(outcome)
    }
}

fn apply(model: &mut Model, pieces: &[Piece], twist: u32) {
    for piece in pieces {
        match piece {
            Piece::Step(step) => model.apply(&Step { salt: step.salt ^ twist, ..*step }),
            Piece::Repeat(turns, body) => (0..*turns).for_each(|_| apply(model, body, twist)),
            Piece::While(coin, cap, body) => {
                for _ in 0..*cap {
                    if !coin.holds(model) {
                        break;
                    }
                    apply(model, body, twist);
                }
            }
            Piece::Branch(coin, then, otherwise) => {
                apply(model, if coin.holds(model) { then } else { otherwise }, twist);
            }
        }
    }
}

fn submit(world: &Arc<World>, flow: &Flow, pieces: &[Piece], twist: u32) -> Result<()> {
    let toss = |coin: &Coin| {
        let face = Data::unwritten(1)?;
        coin.toss(world, flow, &face).map(|()| face)
    };
    pieces.iter().try_for_each(|piece| match piece {
        Piece::Step(step) => world.submit(flow, 0, &Step { salt: step.salt ^ twist, ..*step }),
        Piece::Repeat(turns, body) => flow.repeat(*turns, |flow| submit(world, flow, body, twist)).map(drop),
        Piece::While(coin, cap, body) => {
            let face = toss(coin)?;
            let turn =
                |flow: &Flow| submit(world, flow, body, twist).and_then(|()| coin.toss(world, flow, &face));
            flow.repeat_while(Condition::above(&face, Coin::HALF), *cap, turn).map(drop)
        }
        Piece::Branch(coin, then, otherwise) => flow
            .branch(
                Condition::above(&toss(coin)?, Coin::HALF),
                |flow| submit(world, flow, then, twist),
                |flow| submit(world, flow, otherwise, twist),
            )
            .map(drop),
    })
}
