//! Ranks that meet by a launcher's variables, against the fake library.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use cutask::nccl::{Builder, Communicator, Reduction};
use cutask::{Data, ErrorKind, Place, Result};
use futures::future::{join, try_join_all};

use super::fake::faked;
use super::{SHORT, connect};
use crate::support::{assert_fails, contents, until};

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn launched(point: &str, rank: usize, size: usize) -> Result<Builder> {
    let numbers = [("RANK", rank), ("WORLD_SIZE", size), ("LOCAL_RANK", rank % 2)];
    // SAFETY: the test has its process to itself, and the fakes read no variables.
    unsafe {
        numbers.iter().for_each(|(name, value)| std::env::set_var(name, value.to_string()));
        std::env::set_var("CUTASK_RENDEZVOUS", point);
    }
    Communicator::from_env()
}

#[test]
fn ranks_meet_past_strangers_and_can_meet_again() {
    faked(async |runtime, flow| {
        let point = listener().1;
        for _ in 0..2 {
            let first = tokio::spawn({
                let (runtime, builder) = (runtime.clone(), launched(&point, 0, 3)?);
                async move { connect(&runtime, builder).await }
            });
            until(|| TcpStream::connect(&point).is_ok()).await;
            let [_silent, mut rude] = [0; 2].map(|_| TcpStream::connect(&point).unwrap());
            rude.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();

            let builders = [launched(&point, 1, 3)?, launched(&point, 2, 3)?];
            let mut ranks = try_join_all(builders.map(|builder| connect(&runtime, builder))).await?;
            ranks.insert(0, first.await.unwrap()?);
            assert!(ranks.iter().map(Communicator::place).eq(&[0, 1, 0].map(Place::device)));
            let values = [1, 2, 4].map(|value| Data::from([value]));
            for (rank, x) in ranks.iter().zip(&values) {
                rank.all_reduce_in_place(&flow, x, Reduction::Sum)?;
            }
            assert_eq!(contents(&values[1]).await?, [7]);
        }
        Ok(())
    });
}

#[test]
fn what_keeps_ranks_apart_is_named() {
    faked(async |runtime, _| {
        let (taken, point) = listener();
        let alone = async |rank| connect(&runtime, launched(&point, rank, 3)?.timeout(SHORT)).await;
        assert_fails(alone(0).await, ErrorKind::Unavailable, &[&point, "in use", "CUTASK_RENDEZVOUS"]);
        assert_fails(alone(1).await, ErrorKind::Unavailable, &["rank 0 does not answer", &point]);
        drop(taken);
        assert_fails(alone(0).await, ErrorKind::Unavailable, &["2 never came", "[1, 2]", "timeout of 200ms"]);
        assert_fails(alone(2).await, ErrorKind::Unavailable, &["rank 0 does not answer"]);

        let both =
            join(connect(&runtime, launched(&point, 0, 2)?), connect(&runtime, launched(&point, 1, 3)?))
                .await;
        for outcome in <[_; 2]>::from(both) {
            assert_fails(outcome, ErrorKind::InvalidInput, &["rank 1 has the size 3, and rank 0 has 2"]);
        }
        let twins = try_join_all([0, 1, 1].map(|rank| connect(&runtime, launched(&point, rank, 3).unwrap())));
        assert_fails(twins.await, ErrorKind::InvalidInput, &["two processes have the rank 1"]);
        Ok(())
    });
}
