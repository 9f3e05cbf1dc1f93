//! Names and call sites that are made at run time.

use cutask::dynamic::{self, DType, Data, SourceLine};
use cutask::{Condition, Error, ErrorKind, Flow, Result};

use super::{array, assert_refused, bump};
use crate::support::*;

fn refusal(flow: &Flow) -> Error {
    assert_refused(dynamic::fill(flow, &array(&[0u8]), &[]), &[])
}

#[test]
fn refusals_and_failures_name_a_foreign_site() {
    test(async |_, flow| {
        let (site, step) =
            (SourceLine::new(&String::from("model.py"), 12), flow.named(dynamic::intern_name("step")?));
        assert_eq!((site, site.to_string()), (SourceLine::new("model.py", 12), "model.py:12".into()));
        assert!(site != SourceLine::new("model.py", 13) && site != SourceLine::new("other.py", 12));

        let (nothing, x) = (Data::unwritten(DType::U32, 1)?, array(&[0u32]));
        let error = assert_fails(
            site.enter(|| nothing.prefetch(&step)),
            ErrorKind::NoContents,
            &["`step` at model.py:12"],
        );
        assert_eq!((error.task(), error.call_site()), (Some("step"), None));
        assert_eq!(error.file_and_line(), Some(("model.py", 12)));

        // The site is that of the submission, also if the task runs later and elsewhere.
        let (release, _) = stall(&flow, x.write())?;
        let task = site.enter(|| step.try_host_blocking(x.write(), |_| Err::<(), _>("oops")))?;
        let behind = SourceLine::new("train.c", 7).enter(|| bump(&flow, &x))?;
        drop(release);
        assert_eq!(task.await.unwrap_err().file_and_line(), Some(("model.py", 12)));
        assert_fails(behind.await, ErrorKind::Task, &["train.c:7", "model.py:12", "oops"]);
        assert_fails(
            site.enter(|| nothing.read().into_future()).await,
            ErrorKind::NoContents,
            &["model.py:12"],
        );
        Ok(())
    });
}

#[test]
fn a_graph_names_the_sites_of_its_tasks() {
    test(async |_, flow| {
        let (x, y) = (array(&[0u32]), cutask::Data::from([1u32]));
        let program = |flow: &Flow| {
            let both = Condition::nonzero(&y) & Condition::below(&y, 5);
            let body = |flow: &Flow| SourceLine::new("body.py", 2).enter(|| bump(flow, &x));
            SourceLine::new("head.py", 1).enter(|| flow.when(both, body))
        };
        let dot = flow.record(program).await?.to_dot();
        assert!(dot.contains("head.py:1") && dot.contains("body.py:2") && !dot.contains(".rs"), "{dot}");
        Ok(())
    });
}

#[test]
fn a_site_lasts_for_its_call_on_its_thread() {
    test(async |_, flow| {
        let file = || refusal(&flow).file_and_line().unwrap().0;
        SourceLine::new("outer.py", 1).enter(|| {
            assert_eq!(SourceLine::new("inner.py", 2).enter(file), "inner.py");
            assert!(
                std::panic::catch_unwind(|| SourceLine::new("inner.py", 2).enter(|| panic!("oops"))).is_err()
            );
            assert_eq!(file(), "outer.py");
            assert_eq!(std::thread::scope(|scope| scope.spawn(file).join().unwrap()), file!());
        });
        let error = refusal(&flow);
        assert_eq!(error.file_and_line(), error.call_site().map(|it| (file!(), it.line())));
        assert_eq!(Error::other("no task").file_and_line(), None);
        Ok(())
    });
}

#[test]
fn names_are_kept_once_and_are_limited() {
    with_env(&[], || {
        let first = dynamic::intern_name(&String::from("0")).unwrap();
        assert_refused(dynamic::intern_name(&"x".repeat(1025)), &["1025 bytes"]);
        assert_eq!(dynamic::intern_name(&"x".repeat(1024)).unwrap().len(), 1024);
        (1..65_535).for_each(|number| assert!(dynamic::intern_name(&number.to_string()).is_ok()));
        assert_refused(dynamic::intern_name("one more"), &["65536"]);
        assert!(std::ptr::eq(dynamic::intern_name("0").unwrap(), first));
    });
}

#[test]
fn a_task_fails_with_the_kind_that_its_closure_chooses() {
    test(async |_, flow| {
        let (x, fail) =
            (array(&[0u32]), || -> Result<()> { Err(Error::of_kind(ErrorKind::Timeout, std::fmt::Error)) });
        let on_host = flow.try_host_blocking((), move |()| fail())?;
        // SAFETY: it issues nothing.
        let on_stream = unsafe { flow.stream_task(x.write(), move |_, _| Ok(fail()?)) }?;
        for outcome in [on_host.await, on_stream.await, x.read().await.map(drop)] {
            let error = assert_fails(outcome, ErrorKind::Timeout, &[&std::fmt::Error.to_string()]);
            assert!(error.downcast_ref::<std::fmt::Error>().is_some());
        }
        Ok(())
    });
}
