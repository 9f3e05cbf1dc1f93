use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures::executor::block_on;

use super::{Evictor, Lack, prepare, prepare_if_ready};
use crate::order::{Mode, Needs, Site};
use crate::schedule::array::Use;
use crate::schedule::engine::Worth;
use crate::tests::interleave::race;
use crate::tests::support::kernels::increment;
use crate::tests::support::{contents, test};
use crate::{Backend, Data, Grid, Runtime};

/// What a use on the first device lacks. Both ways of asking have to agree.
fn lack(runtime: &Runtime, data: &Data<u32>, mode: Mode) -> &'static str {
    let ([mut quick, mut general], [mut first, mut second]) =
        ([Use::new(data.view(), mode, 0); 2], <[Needs; 2]>::default());
    let mut state = data.view().state.lock();
    let address = prepare_if_ready(&mut quick, &mut state, (runtime.scheduler(), 0), &mut first);
    let prepared = prepare(&mut general, &mut state, Some(Site::Device(0)), &mut second);
    drop(state);
    assert!(
        address.as_ref() == prepared.as_ref().ok()
            && quick.hold == general.hold
            && first.waits == second.waits
    );
    [quick, general].iter_mut().for_each(Use::loosen);
    match prepared {
        Ok(_) => "nothing",
        Err(Lack::Success(_)) => "success",
        Err(Lack::Confirmation(_)) => "confirmation",
        Err(Lack::Contents) => "contents",
        Err(Lack::Memory(_)) => "memory",
        Err(Lack::Copy(..)) => "a copy",
        Err(_) => "something else",
    }
}

#[test]
fn a_use_is_ready_or_says_what_it_lacks() {
    test(async |runtime, flow| {
        let lacks = |data: &Data<u32>| [Mode::Read, Mode::Overwrite].map(|mode| lack(&runtime, data, mode));
        let (x, blank) = (Data::from([1; 8]), Data::unwritten(8)?);
        assert_eq!([lacks(&x), lacks(&blank)], [["memory", "memory"], ["contents", "memory"]]);
        flow.prefetch(&x)?.await?;
        assert_eq!(lacks(&x), ["nothing", "nothing"]);
        x.rows(2..4)?.write().await?[0] = 2;
        assert_eq!([lacks(&x), lacks(&x.rows(4..)?)], [["a copy", "nothing"], ["nothing", "nothing"]]);
        flow.host_blocking(x.rows(6..)?.write(), |_| panic!("on purpose"))?.await.unwrap_err();
        assert_eq!([lacks(&x), lacks(&x.rows(..2)?)], [["success", "nothing"], ["nothing", "nothing"]]);
        Ok(())
    });
}

#[test]
fn eviction_takes_first_what_costs_least_to_lose() {
    test(async |runtime, flow| {
        let evictor = Evictor::hasty(runtime.scheduler(), 0);
        let rank = |data: &Data<u32>| evictor.rank(data.view(), &mut data.view().state.lock(), 0);
        let all @ [frozen, only, spare, later, stale, kept] = &[(); 6].map(|()| Data::from([1; 8]));
        for data in all {
            flow.prefetch(data)?.await?;
        }
        frozen.freeze();
        increment(&flow, only)?.await?;
        stale.write().await?[0] = 2;
        let _resident = flow.keep_resident(kept).await?;

        let ranks = [stale, spare, later, only, frozen].map(|data| rank(data).unwrap());
        assert_eq!(
            ranks.map(|it| it.0),
            [Worth::Stale, Worth::Spare, Worth::Spare, Worth::Only, Worth::Frozen]
        );
        assert!(ranks.is_sorted_by(|a, b| a < b) && rank(kept).is_none());

        let mut used = Use::new(spare.view(), Mode::Read, 0);
        prepare_if_ready(
            &mut used,
            &mut spare.view().state.lock(),
            (runtime.scheduler(), 0),
            &mut Needs::default(),
        );
        assert_eq!(rank(spare), None);
        used.loosen();
        assert!(rank(spare) > rank(later));
        Ok(())
    });
}

/// While it is set, `look` does not end.
static HOLD: AtomicBool = AtomicBool::new(false);

crate::kernel! {
    // SAFETY: it has only a twin, which is safe code.
    unsafe fn look(x: &[u32]);
    host = |_x| {
        while HOLD.load(SeqCst) {
            std::thread::yield_now();
        }
    };
}

#[test]
fn races_of_a_frozen_read_with_eviction_leave_the_reader_its_memory() {
    let runtime =
        Arc::new(block_on(Runtime::builder().backend(Backend::Host).slow_task(None).build()).unwrap());
    let scene = move || {
        let (flow, x) = (runtime.flow(), Data::from([7; 8]));
        // The pool has a spare block, so the reader never stands in line for one.
        let spare = Data::from([0; 8]);
        for data in [&spare, &x, &x] {
            data.freeze();
            block_on(flow.launch(look(data), Grid::over(1)).unwrap()).unwrap();
        }
        Evictor::hasty(runtime.scheduler(), 0).clear_away(spare.view(), 0).unwrap();
        while runtime.scheduler().engines[0].memory.leaving() > 0 {
            std::thread::yield_now();
        }
        assert!(x.view().published(0).is_some());
        HOLD.store(true, SeqCst);
        (flow, x)
    };
    race(
        scene,
        &[
            |(flow, x)| drop(flow.launch(look(x), Grid::over(1)).unwrap()),
            |(flow, x)| Evictor::hasty(flow.scheduler(), 0).clear_away(x.view(), 0).unwrap(),
        ],
        |(flow, x)| {
            let kept =
                x.view().has_memory(Site::Device(0)) || flow.scheduler().engines[0].memory.leaving() > 0;
            HOLD.store(false, SeqCst);
            assert!(kept, "the memory was freed under its reader");
            block_on(flow.fence().into_future()).unwrap();
            assert_eq!(block_on(contents(x)).unwrap(), [7; 8]);
        },
    );
}
