//! Get and set in graphs and loop bodies.

use cutask::{Data, ErrorKind, Flow, GraphCache, Result, Runtime};

use crate::support::{assert_fails, contents, device_loops, test, test_with};

/// Runs `body` with loops on the device, and with loops driven from the host.
fn both_drivers(body: impl AsyncFn(Runtime, Flow) -> Result<()>) {
    for on_device in [device_loops(), false] {
        println!("control flow on the device: {on_device}");
        test_with(Runtime::builder().device_control_flow(on_device), &body);
    }
}

#[test]
fn a_replay_reads_its_lists_anew() {
    test(async |_, flow| {
        let (x, list) = (Data::from_iter(0..40_u32), Data::<i32>::from([1, 0]));
        let (out, backwards) = (Data::unwritten(4)?, Vec::from_iter((0..40).rev()));
        let graph = flow
            .record(|flow| {
                let reversed = flow.get(&x, &backwards)?;
                flow.fill(&out, 99)?;
                flow.set(&out, [3, 0], &flow.get(&reversed, &list)?)?;
                flow.set_all(&out, 1, 50).map(drop)
            })
            .await?;
        flow.replay(&graph)?;
        assert_eq!(contents(&out).await?, [39, 50, 99, 38]);

        list.write().await?.copy_from_slice(&[39, 9]);
        flow.replay(&graph)?;
        assert_eq!(contents(&out).await?, [30, 50, 99, 0]);

        graph.bind(&(&x, &list), &(&Data::from_iter(100..140), &Data::from([2, 3])))?;
        flow.replay(&graph)?;
        assert_eq!(contents(&out).await?, [136, 50, 99, 137]);
        Ok(())
    });
}

#[test]
fn a_loop_follows_a_chain_of_indices() {
    both_drivers(async |_, flow| {
        let (next, at) = (Data::<u32>::from([3, 0, 4, 2, 1, 5]), Data::<u32>::from([0]));
        let visited = Data::<u8>::zeros(6)?;
        let step = |flow: &Flow| {
            flow.set_all(&visited, &at, 1)?;
            flow.copy(&flow.get(&next, &at)?, &at).map(drop)
        };
        flow.repeat(3, step)?;
        assert_eq!((contents(&at).await?, contents(&visited).await?), (vec![4], vec![1, 0, 1, 1, 0, 0]));

        let graph = flow.record(|flow| flow.repeat(2, step)).await?;
        flow.replay(&graph)?;
        assert_eq!((contents(&at).await?, contents(&visited).await?), (vec![0], vec![1, 1, 1, 1, 1, 0]));
        Ok(())
    });
}

#[test]
fn a_cached_scope_takes_new_selections() {
    test(async |_, flow| {
        let (x, cache) = (Data::from_iter(0..100_usize), GraphCache::new(1));
        for round in 1..6 {
            let list = Data::from_iter(0..round);
            let got = flow.cached(&cache, |flow| flow.get(&flow.get(&x, round * 10..)?, &list))?;
            assert_eq!(contents(&got).await?, Vec::from_iter(round * 10..round * 11));
        }
        assert_eq!(cache.misses(), 1);
        Ok(())
    });
}

#[test]
fn a_bad_index_fails_its_replay_and_leaves_the_destinations_alone() {
    test(async |_, flow| {
        let (list, values) = (Data::<i64>::from([2, -5]), Data::from([8, 9]));
        let (x, y, got) = (Data::from([1, 2, 3]), Data::from([1, 2, 3]), Data::from([4, 5]));
        let source = Data::from([10, 20, 30]);
        let graph = flow
            .record(|flow| {
                flow.set(&x, &list, &values)?;
                flow.set_all(&y, &list, 0)?;
                flow.get_into(&source, &list, &got).map(drop)
            })
            .await?;
        let state = async || {
            Ok::<_, cutask::Error>([contents(&x).await?, contents(&y).await?, contents(&got).await?])
        };

        assert_fails(
            flow.replay(&graph)?.await,
            ErrorKind::InvalidInput,
            &["index -5 at position 1", file!()],
        );
        assert_eq!(state().await?, [vec![1, 2, 3], vec![1, 2, 3], vec![4, 5]]);

        list.write().await?[1] = 0;
        flow.replay(&graph)?.await?;
        assert_eq!(state().await?, [vec![9, 2, 8], vec![0, 2, 0], vec![30, 10]]);

        list.write().await?.copy_from_slice(&[1, 3]);
        assert_fails(flow.replay(&graph)?.await, ErrorKind::InvalidInput, &["index 3 at position 1"]);
        assert_eq!(state().await?, [vec![9, 2, 8], vec![0, 2, 0], vec![30, 10]]);
        Ok(())
    });
}

#[test]
fn a_loop_reports_the_bad_index_of_its_earliest_turn() {
    both_drivers(async |_, flow| {
        let (queue, x) = (Data::<u32>::from([0, 7, 8, 1]), Data::from([1, 2]));
        let turn = |flow: &Flow| {
            flow.set_all(&x, &flow.get(&queue, ..1)?, 0)?;
            flow.copy(&flow.get(&queue, [1, 2, 3, 0])?, &queue).map(drop)
        };
        let graph = flow.record(|flow| flow.repeat(4, turn)).await?;
        assert_fails(flow.replay(&graph)?.await, ErrorKind::InvalidInput, &["index 7 at position 0"]);
        assert_eq!(contents(&x).await?[0], 0);
        Ok(())
    });
}
