//! Combined, negated and inclusive conditions.

use std::cmp::Ordering;

use bytemuck::bytes_of;
use cutask::dynamic::{self, DType, Data};
use cutask::{Condition, Flow, Number, Place, Result, Runtime};
use fastrand::Rng;

use super::{array, assert_refused, bump, values};
use crate::support::*;

/// Runs `body` with loops and branches on the device, and with them driven from the host.
fn both_drivers(body: impl AsyncFn(Runtime, Flow) -> Result<()>) {
    for on_device in [device_loops(), false] {
        println!("control flow on the device: {on_device}");
        test_with(Runtime::builder().device_control_flow(on_device), &body);
    }
}

/// One number that conditions test. Its values and bounds are chosen from a list, by their positions.
trait Variable {
    fn set(&self, flow: &Flow, value: usize) -> Result<()>;
    fn condition(&self, comparison: usize, bound: usize) -> Condition;
    /// As Rust compares them. With NaN that is unknown.
    fn reference(&self, value: usize, comparison: usize, bound: usize) -> Option<bool>;
}

const CHOICES: usize = 5;
const COMPARISONS: usize = 8;

impl<T: Number + PartialOrd> Variable for (cutask::Data<T>, [T; CHOICES]) {
    fn set(&self, flow: &Flow, value: usize) -> Result<()> {
        flow.fill(&self.0, self.1[value]).map(drop)
    }

    fn condition(&self, comparison: usize, bound: usize) -> Condition {
        let (data, bound) = (&self.0, self.1[bound]);
        let untyped = |order| dynamic::condition(&Data::of(data).unwrap(), order, bytes_of(&bound)).unwrap();
        match comparison {
            0 => Condition::nonzero(data),
            1 => Condition::below(data, bound),
            2 => Condition::above(data, bound),
            3 => Condition::at_least(data, bound),
            4 => Condition::at_most(data, bound),
            5 => untyped(Ordering::Less),
            6 => untyped(Ordering::Equal),
            _ => untyped(Ordering::Greater),
        }
    }

    fn reference(&self, value: usize, comparison: usize, bound: usize) -> Option<bool> {
        use Ordering as O;
        let tests: [_; COMPARISONS] =
            [O::is_ne, O::is_lt, O::is_gt, O::is_ge, O::is_le, O::is_lt, O::is_eq, O::is_gt];
        let bound = if comparison == 0 { T::zeroed() } else { self.1[bound] };
        self.1[value].partial_cmp(&bound).map(tests[comparison])
    }
}

fn variables() -> Vec<Box<dyn Variable>> {
    fn of<T: Number + PartialOrd>(choices: [T; CHOICES]) -> Box<dyn Variable> {
        Box::new((cutask::Data::from([choices[0]]), choices))
    }
    macro_rules! integers {
        ($($type:ty)*) => { vec![$(of([0, 1, !0, <$type>::MAX / 2 + 1, <$type>::MIN + 2])),*] };
    }
    let mut all = integers!(u8 u16 u32 u64 i8 i16 i32 i64);
    for _ in 0..2 {
        all.push(of([f32::NAN, -0.0, 0.1, -2.5, f32::INFINITY]));
        all.push(of([f64::NAN, 0.0, 1e-300, -2.5, f64::NEG_INFINITY]));
    }
    all
}

#[derive(Debug)]
enum Formula {
    Test { variable: usize, comparison: usize, bound: usize },
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
}

impl Formula {
    fn random(rng: &mut Rng, tests: usize, variables: usize) -> Self {
        let plain = if tests == 1 {
            Self::Test {
                variable: rng.usize(..variables),
                comparison: rng.usize(..COMPARISONS),
                bound: rng.usize(..CHOICES),
            }
        } else {
            let left = rng.usize(1..tests);
            let parts = Box::new([left, tests - left].map(|tests| Self::random(rng, tests, variables)));
            if rng.bool() { Self::And(parts) } else { Self::Or(parts) }
        };
        if rng.u8(..3) == 0 { Self::Not(Box::new(plain)) } else { plain }
    }

    fn condition(&self, variables: &[Box<dyn Variable>]) -> Condition {
        match self {
            &Self::Test { variable, comparison, bound } => variables[variable].condition(comparison, bound),
            Self::Not(part) => !part.condition(variables),
            Self::And(parts) => parts[0].condition(variables) & parts[1].condition(variables),
            Self::Or(parts) => parts[0].condition(variables) | parts[1].condition(variables),
        }
    }

    /// Kleene's logic: 1 is true, -1 false and 0 unknown.
    fn reference(&self, variables: &[Box<dyn Variable>], state: &[usize]) -> i8 {
        let of = |part: &Self| part.reference(variables, state);
        match self {
            &Self::Test { variable, comparison, bound } => {
                let holds = variables[variable].reference(state[variable], comparison, bound);
                holds.map_or(0, |holds| if holds { 1 } else { -1 })
            }
            Self::Not(part) => -of(part),
            Self::And(parts) => of(&parts[0]).min(of(&parts[1])),
            Self::Or(parts) => of(&parts[0]).max(of(&parts[1])),
        }
    }
}

#[test]
fn random_formulas_agree_with_three_valued_logic_eagerly_and_recorded() {
    both_drivers(async |_, flow| {
        let (rng, variables, mut outcomes) = (&mut Rng::with_seed(1), variables(), [0; 3]);
        let sizes = [1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 8, 13, 31, 32];
        let formulas = sizes.map(|tests| Formula::random(rng, tests, variables.len()));
        let (answers, arms) = (Data::zeros(DType::I8, sizes.len())?, [array(&[1i8]), array(&[-1i8])]);
        // An answer is 1 if the formula holds, -1 if its negation does, and else stays 0.
        let program = |flow: &Flow| {
            dynamic::fill(flow, &answers, &[0])?;
            formulas.iter().enumerate().try_for_each(|(index, formula)| {
                let (condition, note) = (formula.condition(&variables), |flow: &Flow, arm| {
                    flow.copy(arm, &answers.rows(index..=index)?)
                });
                let otherwise = |flow: &Flow| flow.when(!condition.clone(), |flow| note(flow, &arms[1]));
                flow.branch(condition.clone(), |flow| note(flow, &arms[0]), otherwise).map(drop)
            })
        };
        let graph = flow.record(program).await?;
        for round in 0..40 {
            let state = Vec::from_iter(variables.iter().map(|_| rng.usize(..CHOICES)));
            variables.iter().zip(&state).try_for_each(|(variable, &value)| variable.set(&flow, value))?;
            if round % 16 == 0 { program(&flow) } else { flow.replay(&graph).map(drop) }?;
            for (formula, answer) in formulas.iter().zip(values::<i8>(&answers).await?) {
                assert_eq!(
                    answer,
                    formula.reference(&variables, &state),
                    "round {round}, {state:?}: {formula:?}"
                );
                outcomes[(answer + 1) as usize] += 1;
            }
        }
        assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
        Ok(())
    });
}

#[test]
fn each_comparison_is_right_in_each_type_as_a_part_of_a_combination() {
    test(async |_, flow| {
        let (always, one) = (cutask::Data::from([1u8]), array(&[1u8]));
        for variable in &variables()[..10] {
            let cases = Vec::from_iter((0..COMPARISONS).map(|comparison| (comparison, 1 + comparison % 4)));
            let answers = Data::zeros(DType::U8, cases.len())?;
            let program = |flow: &Flow| {
                dynamic::fill(flow, &answers, &[0])?;
                cases.iter().enumerate().try_for_each(|(index, &(comparison, bound))| {
                    let both = Condition::nonzero(&always) & variable.condition(comparison, bound);
                    flow.when(both, |flow| flow.copy(&one, &answers.rows(index..=index)?)).map(drop)
                })
            };
            let graph = flow.record(program).await?;
            for value in 0..CHOICES {
                variable.set(&flow, value)?;
                flow.replay(&graph)?;
                let holds = |&(comparison, bound)| {
                    u8::from(variable.reference(value, comparison, bound) == Some(true))
                };
                assert_eq!(
                    values::<u8>(&answers).await?,
                    Vec::from_iter(cases.iter().map(holds)),
                    "value {value}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_loop_tests_its_whole_combination_before_each_turn() {
    both_drivers(async |_, flow| {
        type Make = fn(&cutask::Data<u32>, &cutask::Data<f32>) -> Condition;
        // The second number is NaN.
        let cases: [(Make, _, _); _] = [
            (|x, _| Condition::at_most(x, 5) & Condition::below(x, 3), 3, false),
            (|x, _| Condition::below(x, 2) | Condition::at_most(x, 4), 5, false),
            (|x, _| Condition::above(x, 0) & Condition::below(x, 9), 0, false),
            (|x, _| Condition::at_least(x, 0) | Condition::below(x, 1), 10, true),
            (|x, nan| Condition::below(x, 4) | Condition::at_least(nan, 0.0), 4, false),
            (|x, nan| !(Condition::above(x, 4) | Condition::above(nan, 0.0)), 0, false),
            (|x, _| Condition::below(x, 5).every(4) & Condition::below(x, 9), 5, false),
        ];
        for (flow, recorded) in [(flow.clone(), false), (flow.clone(), true), (flow.on(Place::host()), false)]
        {
            for (index, (make, turns, capped)) in cases.into_iter().enumerate() {
                let (x, mut status) = (array(&[0u32]), None);
                let condition = make(&x.typed().unwrap(), &cutask::Data::from([f32::NAN]));
                let program = |flow: &Flow| {
                    flow.repeat_while(condition, 10, |flow| bump(flow, &x)).map(|it| status = Some(it))
                };
                match recorded {
                    true => drop(flow.replay(&flow.record(program).await?)?),
                    false => program(&flow)?,
                }
                let status = contents(&status.unwrap()).await?[0];
                let found = (status.iterations(), status.capped(), values::<u32>(&x).await?[0]);
                assert_eq!(found, (turns, capped, turns as u32), "case {index}, recorded: {recorded}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_combination_follows_binding_instances_and_frozen_data() {
    both_drivers(async |_, flow| {
        let [x, on, off] = [0u32, 1, 0].map(|value| cutask::Data::from([value]));
        on.freeze();
        let condition = Condition::nonzero(&on) & Condition::below(&x, 3);
        let graph =
            flow.record(|flow| flow.repeat_while(condition, 10, |flow| kernels::increment(flow, &x))).await?;
        let (instance, [y, z]) = (graph.instance(), [1u32, 1].map(|value| cutask::Data::from([value])));
        instance.bind(&x, &y)?;
        flow.replay(&graph)?;
        flow.replay(&instance)?;
        graph.bind(&(&x, &on), &(&z, &off))?;
        flow.replay(&graph)?;
        assert_eq!([contents(&x).await?, contents(&y).await?, contents(&z).await?], [[3], [3], [1]]);
        Ok(())
    });
}

#[test]
fn bad_conditions_are_refused() {
    test(async |_, flow| {
        let (one, two) = (cutask::Data::from([1u8]), cutask::Data::from([1u8; 2]).named("pair"));
        let (test, when) = (|| Condition::nonzero(&one), |condition| flow.when(condition, |_| Ok(())));
        let chain = |tests| (1..tests).fold(test(), |all, _| all & test());
        when(chain(32))?.await?;
        // Doubling would soon take all memory if a condition grew past the limit.
        let huge = (0..100).fold(test(), |all, _| !(all.clone() | all));
        for long in [chain(33), !chain(16) | chain(17), huge] {
            assert_refused(when(long), &["more than 32 tests"]);
        }
        assert_refused(when(test() | Condition::nonzero(&two)), &["`pair`", "2 elements"]);
        assert_refused(when(test() & test().every(0)), &["every 0 turns"]);
        let unwritten = cutask::Data::<u8>::unwritten(1)?.named("blank");
        let outcome = async { when(test() | Condition::nonzero(&unwritten))?.await };
        assert_fails(outcome.await, cutask::ErrorKind::NoContents, &["`blank`"]);

        assert_refused(dynamic::condition(&array(&[1u16]), Ordering::Less, &[0]), &["2 of one `u16`"]);
        for dtype in [DType::Bool, DType::F16, DType::Bf16, DType::ComplexF32, DType::LoopStatus] {
            let refused = dynamic::condition(&Data::zeros(dtype, 1)?, Ordering::Less, &vec![0; dtype.size()]);
            assert_refused(refused, &["cannot test", &dtype.to_string()]);
        }
        Ok(())
    });
}
