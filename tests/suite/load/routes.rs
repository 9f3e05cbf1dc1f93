//! One table of bad submissions, which every route refuses alike and with nothing changed.

use cutask::{Builder, Call, Data, ErrorKind, Flow, Grid, Place, PlaceGrid, Result, Runtime, Task};

use crate::support::kernels::{add, increment, sum};
use crate::support::{assert_fails, contents, stall, test_with, two_devices};

cutask::kernel! {
    // SAFETY: it has no code.
    unsafe fn no_code(from: &[u32], to: &out [u32]);
}

struct Operands {
    /// Every submission uses it, so whatever holds it up is in their way.
    x: Data<u32>,
    frozen: Data<u32>,
    blank: Data<u32>,
    foreign: Data<u32>,
    /// Neither has a runtime, and the output has no contents. A refusal must leave them so.
    input: Data<u32>,
    output: Data<u32>,
}

struct Bad {
    call: fn(&Operands) -> Call<'_>,
    threads: usize,
    kind: ErrorKind,
    /// A part of the message, which tells the refusals of one kind apart.
    reason: &'static str,
}

impl Bad {
    fn new(kind: ErrorKind, reason: &'static str, call: fn(&Operands) -> Call<'_>) -> Self {
        Self { call, threads: 1, kind, reason }
    }
}

fn table() -> [Bad; 6] {
    use ErrorKind::{InvalidInput, NoContents, Unsupported};
    [
        Bad::new(InvalidInput, "`x`", |it| sum(&it.x, &it.input, &it.x)),
        Bad::new(InvalidInput, "is frozen", |it| sum(&it.x, &it.input, &it.frozen)),
        Bad::new(NoContents, "`blank`", |it| sum(&it.x, &it.blank, &it.output)),
        Bad::new(InvalidInput, "another runtime", |it| sum(&it.x, &it.foreign, &it.output)),
        Bad { threads: 1025, ..Bad::new(InvalidInput, "threads", |it| sum(&it.x, &it.input, &it.output)) },
        Bad::new(Unsupported, "no_code", |it| no_code(&it.x, &it.output)),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Launch,
    BehindAStalledTask,
    AfterAFinishedWait,
    AfterAPendingWait,
    AnyDevice,
    Host,
    GridOfPlaces,
    Recording,
    Loop,
}

impl Route {
    /// Where the route takes several tasks as one, a good one goes first, and must not run alone.
    async fn submit(self, flow: &Flow, call: Call<'_>, grid: Grid, operands: &Operands) -> Result<Task> {
        let good =
            |flow: &Flow| flow.launch(sum(&operands.input, &operands.input, &operands.output), Grid::over(1));
        match self {
            Self::GridOfPlaces => {
                let mut call = Some(call);
                flow.across(&PlaceGrid::line([0, 1].map(Place::device))?, |flow, at| match at.index() {
                    0 => good(flow),
                    _ => flow.launch(call.take().unwrap(), grid),
                })
            }
            // Contents are checked only by the replay, as data can get them until then.
            Self::Recording => {
                flow.replay(&flow.record(|flow| good(flow).and(flow.launch(call, grid))).await?)
            }
            Self::Loop => flow.repeat(1, |flow| good(flow).and(flow.launch(call, grid))),
            Self::AnyDevice => flow.on(Place::any()).launch(call, grid),
            Self::Host => flow.on(Place::host()).launch(call, grid),
            _ => flow.launch(call, grid),
        }
    }
}

fn refuses_the_table(builder: Builder, route: Route) {
    test_with(builder, async |runtime, flow| {
        let (x, blank) = (&Data::from([0]).named("x"), &Data::unwritten(1)?.named("blank"));
        let (frozen, foreign, rival) = (&Data::from([5]), &Data::from([0]), Runtime::new().await?.flow());
        let operands = || -> Result<_> {
            let [x, frozen, blank, foreign] = [x, frozen, blank, foreign].map(Data::clone);
            Ok(Operands { x, frozen, blank, foreign, input: Data::from([7]), output: Data::unwritten(1)? })
        };
        frozen.freeze();
        increment(&rival, foreign)?;
        runtime.prepare(sum::kernel()).await?;
        increment(&flow, x)?.await?;

        let earlier = runtime.flow();
        let stalled = match route {
            Route::BehindAStalledTask => Some(stall(&earlier, x.write())?),
            Route::AfterAPendingWait => Some(stall(&earlier, ())?),
            _ => None,
        };
        if matches!(route, Route::AfterAFinishedWait | Route::AfterAPendingWait) {
            flow.wait_for(&earlier.fence())?;
        }
        if stalled.is_none() {
            flow.fence().await?;
        }

        for Bad { call, threads, kind, reason } in table() {
            let (operands, task_graph) = (operands()?, runtime.task_graph().ok());
            let refused = route.submit(&flow, call(&operands), Grid::new(1, threads), &operands).await;
            assert_fails(refused, kind, &["was refused", reason, file!()]);
            assert_eq!(runtime.task_graph().ok(), task_graph, "{reason}");

            // If only the replay was refused, the recording has given the data to this runtime.
            let recorded = route == Route::Recording && kind == ErrorKind::NoContents;
            let (next, Operands { input, output, .. }) = (if recorded { &flow } else { &rival }, operands);
            assert_fails(increment(next, &output), ErrorKind::NoContents, &[]);
            next.launch(sum(&input, &input, &output), Grid::over(1))?;
            assert_eq!(contents(&output).await?, [14]);
        }

        route.submit(&flow, add(10, x), Grid::over(1), &operands()?).await?;
        drop(stalled);
        flow.fence().await?;
        assert_eq!([contents(x).await?, contents(frozen).await?, contents(foreign).await?], [[11], [5], [1]]);
        assert_fails(blank.read().await, ErrorKind::NoContents, &[]);
        rival.fence().await?;
        assert_eq!((runtime.shutdown().await?.failed_tasks(), runtime.counters().held()), (0, 0));
        Ok(())
    });
}

macro_rules! routes {
    ($($name:ident: $route:ident,)*) => {$(
        #[test]
        fn $name() {
            refuses_the_table(two_devices(1), Route::$route);
        }
    )*};
}

routes! {
    a_plain_launch: Launch,
    behind_a_stalled_task: BehindAStalledTask,
    after_a_finished_wait: AfterAFinishedWait,
    after_a_pending_wait: AfterAPendingWait,
    on_any_device: AnyDevice,
    on_the_host: Host,
    across_a_grid_of_places: GridOfPlaces,
    in_a_recording: Recording,
    in_a_loop: Loop,
}

#[test]
fn with_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    refuses_the_table(two_devices(1).trace(Some(folder.path().join("trace.json"))), Route::Launch);
}

#[test]
fn with_a_task_graph() {
    refuses_the_table(two_devices(1).task_graph(true), Route::Launch);
}
