//! The mark that a cancelled writer leaves at its position in the order.

use cutask::{Data, ErrorKind, Flow, Grid, Result, Runtime, Task};

use crate::support::kernels::{fill, increment};
use crate::support::{assert_fails, contents, is_pending, stall, test};

/// Submits a writer of `x`, which something has to hold up, and cancels it.
async fn mark(runtime: &Runtime, x: &Data<u32>) -> Result<()> {
    let flow = runtime.flow();
    let writer = increment(&flow.named("given up"), x)?;
    flow.cancel();
    assert_fails(writer.await, ErrorKind::Cancelled, &[]);
    Ok(())
}

fn read(flow: &Flow, x: &Data<u32>) -> Result<Task<Vec<u32>>> {
    flow.host(x.read(), |x| async move { x.to_vec() })
}

fn overwrite(flow: &Flow, value: u32, x: &Data<u32>) -> Result<Task> {
    flow.launch(fill(value, x), Grid::over(x.len()))
}

#[track_caller]
fn assert_marked<T>(result: Result<T>) {
    assert_fails(result, ErrorKind::Cancelled, &["`given up`"]);
}

/// Runs `body` on four ones, with the part that it is to mark: first all of them, then the two in the middle.
fn on_the_whole_and_on_rows(body: impl AsyncFn(&Runtime, &Flow, &Data<u32>, &Data<u32>) -> Result<()>) {
    test(async |runtime, flow| {
        for rows in [0..4, 1..3] {
            let x = Data::from([1; 4]);
            body(&runtime, &flow, &x, &x.rows(rows)?).await?;
        }
        Ok(())
    });
}

#[test]
fn earlier_tasks_do_not_see_it() {
    on_the_whole_and_on_rows(async |runtime, flow, x, part| {
        let (release, _) = stall(flow, x.write())?;
        let (writer, reader) = (increment(flow, x)?, read(flow, x)?);
        mark(runtime, part).await?;
        drop(release);
        writer.await?;
        assert_eq!(reader.await?, [2; 4]);
        assert_marked(part.read().await);
        Ok(())
    });
}

#[test]
fn an_earlier_overwriter_does_not_clear_it() {
    on_the_whole_and_on_rows(async |runtime, flow, x, part| {
        let (release, _) = stall(flow, x.write())?;
        let (overwriter, reader) = (overwrite(flow, 7, x)?, read(flow, x)?);
        mark(runtime, part).await?;
        drop(release);
        overwriter.await?;
        assert_eq!(reader.await?, [7; 4]);
        assert_marked(part.read().await);
        assert_marked(increment(flow, part)?.await);
        Ok(())
    });
}

#[test]
fn later_readers_fail() {
    on_the_whole_and_on_rows(async |runtime, flow, x, part| {
        let ((release, stalled), request) = (stall(flow, x.write())?, runtime.flow());
        increment(&request.named("given up"), part)?;
        let before_the_cancel = read(flow, part)?;
        request.cancel();
        let after_the_cancel = [read(flow, part)?, read(flow, x)?];
        drop(release);
        stalled.await?;
        for reader in after_the_cancel.into_iter().chain([before_the_cancel, read(flow, part)?]) {
            assert_marked(reader.await);
        }
        Ok(())
    });
}

#[test]
fn a_later_overwriter_waits_for_all_before_it_and_then_clears_it() {
    on_the_whole_and_on_rows(async |runtime, flow, x, part| {
        let (release_writer, _) = stall(flow, x.write())?;
        let (release_reader, _) = stall(flow, x.read())?;
        let earlier = read(flow, x)?;
        // Marks that are neighbours merge, which must not lose the order.
        for _ in 0..3 {
            mark(runtime, part).await?;
        }
        let (between, mut overwriter, later) = (read(flow, part)?, overwrite(flow, 9, part)?, read(flow, x)?);
        for release in [release_writer, release_reader] {
            assert!(is_pending(&mut overwriter).await);
            drop(release);
        }
        overwriter.await?;
        assert_eq!(earlier.await?, [1; 4]);
        assert_marked(between.await);
        let expected = if part.len() == 4 { [9; 4] } else { [1, 9, 9, 1] };
        assert_eq!([later.await?, contents(x).await?], [expected; 2]);
        Ok(())
    });
}

#[test]
fn other_rows_neither_wait_nor_fail() {
    test(async |runtime, flow| {
        let x = Data::from([1; 4]);
        let (first, middle, last) = (x.rows(..1)?, x.rows(1..3)?, x.rows(3..)?);
        let (release, stalled) = stall(&flow, middle.write())?;
        mark(&runtime, &middle).await?;
        increment(&flow, &first)?;
        assert_eq!([contents(&first).await?, contents(&last).await?], [[2], [1]]);
        drop(release);
        stalled.await?;
        increment(&flow, &last)?;
        assert_eq!([contents(&first).await?, contents(&last).await?], [[2], [2]]);
        assert_marked(x.rows(..2)?.read().await);
        Ok(())
    });
}

#[test]
fn overwriting_some_rows_clears_it_only_there() {
    test(async |runtime, flow| {
        let x = Data::from([1; 4]);
        let (top, bottom, guard) = (x.rows(..2)?, x.rows(2..)?, x.read().await?);
        mark(&runtime, &x).await?;
        let mut overwriter = overwrite(&flow, 5, &top)?;
        assert!(is_pending(&mut overwriter).await);
        drop(guard);
        assert_eq!(contents(&top).await?, [5; 2]);
        assert_marked(bottom.read().await);
        assert_marked(x.read().await);
        overwrite(&flow, 6, &bottom)?;
        assert_eq!(contents(&x).await?, [5, 5, 6, 6]);
        Ok(())
    });
}
