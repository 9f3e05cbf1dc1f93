//! Random programs on parts of arrays, some of whose tasks are cancelled while they wait.

use std::ops::Range;

use fastrand::Rng;
use futures::FutureExt;

use super::program::blend;
use super::property::seeds;
use super::runner::{replace, update};
use super::support::{block_on, contents, stall, two_devices};
use crate::{Data, ErrorKind, Grid, Place, Result, Runtime};

const ARRAYS: usize = 3;
const LEN: usize = 8;

/// Mixes rows of one array into rows of another.
#[derive(Debug)]
struct Step {
    from: (usize, Range<usize>),
    to: (usize, Range<usize>),
    keeps: bool,
    on_host: bool,
    /// The earlier step whose flow is cancelled once this one has been submitted.
    cancels: Option<usize>,
}

fn program(seed: u64) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed);
    let step = |index| {
        let first = rng.usize(..ARRAYS);
        let [from, to] = [first, (first + rng.usize(1..ARRAYS)) % ARRAYS].map(|array| {
            let (start, len) = if rng.u8(..8) == 0 { (0, LEN) } else { (rng.usize(..LEN), rng.usize(1..4)) };
            (array, start..LEN.min(start + len))
        });
        let cancels = (rng.u64(..24) <= seed % 8).then(|| rng.usize(..=index));
        Step { from, to, keeps: rng.u8(..3) == 0, on_host: rng.u8(..5) == 0, cancels }
    };
    (0..40).map(step).collect()
}

/// How each step ends, and each element. The first `stalled` arrays are busy until all steps have been submitted.
async fn run(runtime: &Runtime, steps: &[Step], stalled: usize) -> Result<[Vec<Result<u32>>; 2]> {
    let arrays = [1, 2, 3].map(|first| Data::from_iter((first..).step_by(ARRAYS).take(LEN)));
    let stalls =
        Result::<Vec<_>>::from_iter(arrays[..stalled].iter().map(|x| stall(&runtime.flow(), x.write())))?;
    let (mut flows, mut tasks) = (Vec::new(), Vec::new());
    for (salt, step) in (0u32..).zip(steps) {
        let flow = runtime.flow().on(Place::device(salt as usize % 2));
        let (from, to) =
            (arrays[step.from.0].rows(step.from.1.clone())?, arrays[step.to.0].rows(step.to.1.clone())?);
        let (keeps, grid) = (step.keeps, Grid::over(to.len()));
        tasks.push(match (step.on_host, keeps) {
            (true, _) => {
                let access = (from.read(), if keeps { to.write() } else { to.overwrite() });
                flow.host_blocking(access, move |(from, mut to)| blend(salt, &from, &from, &mut to, keeps))
            }
            (false, true) => flow.launch(update(0, salt, &from, &from, &to), grid),
            (false, false) => flow.launch(replace(0, salt, &from, &from, &to), grid),
        }?);
        // A request that is given up changes nothing.
        drop(from.write().into_future().now_or_never());
        flows.push(flow);
        step.cancels.into_iter().for_each(|earlier| flows[earlier].cancel());
    }
    let stalls = Vec::from_iter(stalls.into_iter().map(|(_released, task)| task));
    futures::future::try_join_all(stalls).await?;
    let (ended, mut elements) = (futures::future::join_all(tasks).await, Vec::new());
    for (array, at) in arrays.iter().flat_map(|array| (0..LEN).map(move |at| (array, at))) {
        elements.push(contents(&array.rows(at..=at)?).await.map(|values| values[0]));
    }
    assert_eq!(runtime.counters().held(), 0);
    Ok([ended.into_iter().map(|ended| ended.map(|()| 0)).collect(), elements])
}

/// Checks a run against the steps in order. A step whose flow was cancelled may have run already, unless it waited
/// for a stalled array.
fn check(steps: &[Step], stalled: usize, [ended, elements]: &[Vec<Result<u32>>; 2]) {
    let mut model = [1, 2, 3].map(|first| Vec::from_iter((first..).step_by(ARRAYS).take(LEN).map(Some)));
    for (index, Step { from, to, keeps, .. }) in steps.iter().enumerate() {
        let cancelled = steps.iter().any(|step| step.cancels == Some(index));
        let stopped = cancelled && (from.0.min(to.0) < stalled || ended[index].is_err());
        let input = Option::<Vec<_>>::from_iter(model[from.0][from.1.clone()].iter().copied());
        let target = &mut model[to.0][to.1.clone()];
        let old = Option::<Vec<_>>::from_iter(target.iter().map(|&old| if *keeps { old } else { Some(0) }));
        let new = input.zip(old).filter(|_| !stopped).map(|(input, mut values)| {
            blend(index as u32, &input, &input, &mut values, *keeps);
            values
        });
        let expected = if new.is_some() { None } else { Some(ErrorKind::Cancelled) };
        assert_eq!(
            ended[index].as_ref().err().map(|error| error.kind()),
            expected,
            "step {index} of {steps:?}"
        );
        (0..).zip(target).for_each(|(at, element)| *element = new.as_ref().map(|new| new[at]));
    }
    assert_eq!(
        Vec::from_iter(elements.iter().map(|it| it.as_ref().ok().copied())),
        model.concat(),
        "{steps:?}"
    );
}

#[test]
fn random_programs_with_cancelling_equal_running_in_order() {
    for (seed, hold_all) in seeds().flat_map(|seed| [(seed, false), (seed, true)]) {
        println!("seed {seed}");
        block_on(async {
            let (runtime, steps) =
                (two_devices(seed).tweak(|it| it.hold_all = hold_all).build().await?, program(seed));
            for stalled in 0..=ARRAYS {
                check(&steps, stalled, &run(&runtime, &steps, stalled).await?);
            }
            Ok(())
        });
    }
}
