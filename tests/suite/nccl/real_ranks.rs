//! Several ranks of NCCL itself, as processes that share one GPU.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use cutask::nccl::{Communicator, Id, Reduction};
use cutask::{Condition, Data, ErrorKind, Flow, Result, Runtime};

use super::{connect, every_operation};
use crate::support::kernels::increment;
use crate::support::{assert_fails, block_on, contents, is_pending, until};

const FOLDER: &str = "CUTASK_TEST_RANKS";
const WRAPPER: &str = include_str!("../../../examples/ranks/one-gpu");
const TIMEOUT: Duration = Duration::from_secs(12);

/// Runs `body` in a process for each rank, with the variables of torchrun.
fn as_ranks(size: usize, body: impl AsyncFnOnce(Runtime, Flow, Communicator) -> Result<()>) {
    if env::var_os(FOLDER).is_some() {
        return block_on(async {
            let runtime = Runtime::new().await?;
            let ranks = connect(&runtime, Communicator::from_env()?.timeout(TIMEOUT)).await?;
            body(runtime.clone(), runtime.flow(), ranks).await
        });
    }
    let name =
        std::any::type_name_of_val(&body).split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    let (folder, job) = (tempfile::tempdir().unwrap(), usize::from(fastrand::u16(..)));
    let start = |rank| {
        let numbers =
            [("RANK", rank), ("WORLD_SIZE", size), ("LOCAL_WORLD_SIZE", size), ("MASTER_PORT", job)];
        let mut command = Command::new("sh");
        command.args(["-c", WRAPPER, "sh"]).arg(env::current_exe().unwrap());
        command.args(["--exact", name, "--include-ignored", "--nocapture"]).env(FOLDER, folder.path());
        command
            .envs(numbers.map(|(name, value)| (name, value.to_string())))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let outputs = Vec::from_iter((0..size).map(start)).into_iter().map(|it| it.wait_with_output().unwrap());
    for (rank, output) in Vec::from_iter(outputs).iter().enumerate() {
        let text = String::from_utf8_lossy(&output.stdout);
        let has_ended = text.contains(" 1 passed") || folder.path().join(format!("{rank} has left")).exists();
        assert!(output.status.success() && has_ended, "rank {rank}: {}\n{text}", output.status);
    }
}

fn note(name: &str) -> PathBuf {
    PathBuf::from(env::var_os(FOLDER).unwrap()).join(name)
}

fn tell(name: &str, bytes: &[u8]) {
    eprintln!("rank {} tells: {name}", env::var("RANK").unwrap());
    fs::write(note(&format!("{name}~")), bytes).unwrap();
    fs::rename(note(&format!("{name}~")), note(name)).unwrap();
}

async fn hear(name: &str) -> Vec<u8> {
    until(|| note(name).exists()).await;
    fs::read(note(name)).unwrap()
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn gpu_every_operation_is_right_on_three_ranks() {
    as_ranks(3, async |_, flow, ranks| {
        for part in [1, 70_001] {
            every_operation::verify(&every_operation::submit(&ranks, &flow, part)?).await?;
        }
        let mean = Data::from([3.0 * ranks.rank() as f32]);
        ranks.all_reduce_in_place(&flow, &mean, Reduction::Mean)?;
        assert_eq!(contents(&mean).await?, [3.0]);
        ranks.close().await
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn gpu_ranks_replay_and_loop_over_their_operations() {
    as_ranks(2, async |runtime, flow, ranks| {
        let mut checks = Vec::new();
        let graph =
            flow.record(|flow| every_operation::submit(&ranks, flow, 9).map(|it| checks = it)).await?;
        flow.replay(&graph)?;
        flow.replay(&graph)?;
        every_operation::verify(&checks).await?;

        let x = Data::from([0u32]);
        let step = |flow: &Flow| {
            increment(flow, &x).and_then(|_| ranks.all_reduce_in_place(flow, &x, Reduction::Sum))
        };
        let stepping = flow.record(step).await?;
        flow.replay(&stepping)?;
        step(&flow)?;
        flow.replay(&stepping)?;
        assert_eq!(contents(&x).await?, [14]);
        let status = flow.repeat_while(Condition::below(&x, 200), 100, step)?;
        assert_eq!((status.read().await?[0].iterations(), contents(&x).await?), (4, vec![254]));
        // Both graphs are still there.
        ranks.close().await?;
        runtime.shutdown().await.map(drop)
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn gpu_nothing_waits_on_the_host_for_a_late_rank() {
    as_ranks(2, async |runtime, flow, ranks| {
        // Kernels that take turns with other processes seem long, and pacing would hold what follows. Small copies never do.
        let [x, y, copy] = [1u32; 3].map(|value| Data::from([value]));
        let graph = flow.record(|flow| flow.copy(&y, &copy)).await?;
        let submit = || {
            ranks.all_reduce_in_place(&flow, &x, Reduction::Sum)?;
            flow.copy(&x, &y)?;
            ranks.all_reduce_in_place(&flow, &y, Reduction::Sum)?;
            flow.replay(&graph)
        };
        submit()?.await?;
        if ranks.rank() == 1 {
            hear("queued").await;
        }
        let (before, mut last) = (runtime.report().gpu_tasks(), submit()?);
        if ranks.rank() == 0 {
            until(|| runtime.report().gpu_tasks() == before + 4).await;
            assert!(is_pending(&mut last).await && is_pending(copy.read()).await);
            tell("queued", &[]);
        }
        assert_eq!(contents(&copy).await?, [8]);
        ranks.close().await
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn gpu_a_lost_rank_fails_what_is_queued_and_the_others_reconnect() {
    as_ranks(3, async |runtime, flow, ranks| {
        let [x, y, z, last] = [1u32; 4].map(|value| Data::from([value]));
        let graph = flow.record(|flow| flow.copy(&z, &last)).await?;
        let behind = || [flow.copy(&x, &y), flow.copy(&y, &z), flow.replay(&graph)].map(Result::unwrap);
        futures::future::try_join_all(behind()).await?;
        ranks.all_reduce_in_place(&flow, &x, Reduction::Sum)?.await?;
        let rank = ranks.rank();
        if rank == 2 {
            tokio::join!(hear("0 has queued"), hear("1 has queued"));
            tell("2 has left", &[]);
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(0) };
        }
        let before = runtime.report().gpu_tasks();
        let (lost, queued) = (ranks.all_reduce_in_place(&flow, &x, Reduction::Sum)?, behind());
        until(|| runtime.report().gpu_tasks() == before + 4).await;
        tell(&format!("{rank} has queued"), &[]);
        for task in queued.into_iter().chain([lost]) {
            assert_fails(task.await, ErrorKind::Unavailable, &["`all_reduce_in_place`"]);
        }
        for data in [&x, &y, &z, &last] {
            assert_fails(data.read().await, ErrorKind::Unavailable, &["left unfinished"]);
        }
        assert_fails(ranks.close().await, ErrorKind::Unavailable, &[]);

        tell(&format!("{rank} has failed"), &[]);
        hear(&format!("{} has failed", 1 - rank)).await;
        if rank == 0 {
            tell("id", &Id::new(&runtime).await?.to_bytes());
        }
        let id = Id::from_bytes(hear("id").await.try_into().unwrap());
        let ranks = connect(&runtime, Communicator::builder(id, rank, 2).timeout(TIMEOUT)).await?;
        flow.fill(&x, 5)?;
        ranks.all_reduce_in_place(&flow, &x, Reduction::Sum)?;
        assert_eq!(contents(&x).await?, [10]);
        ranks.close().await
    });
}
