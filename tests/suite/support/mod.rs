//! What the suite shares with the tests inside the crate.

pub mod gate;
pub mod kernels;
pub mod log;

use std::process::Command;
use std::time::Duration;

use cutask::{Access, Backend, Builder, Data, Element, Error, ErrorKind, Flow, Result, Runtime, Task};
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Only a test that hangs takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Names the one test that a child process is to run.
const CHILD: &str = "CUTASK_TEST_CHILD";

/// Runs `body` on a multi-thread executor, and fails if it hangs.
pub fn block_on<T>(body: impl Future<Output = Result<T>>) -> T {
    let executor =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let patience = if std::env::var_os("CUTASK_TEST_SANITIZED").is_some() { 5 * PATIENCE } else { PATIENCE };
    let outcome = executor.block_on(async { timeout(patience, body).await });
    executor.shutdown_background();
    outcome.expect("the test hangs").unwrap()
}

/// Runs `body` with a new runtime and one of its flows.
pub fn test(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    test_with(Runtime::builder(), body);
}

pub fn test_with(builder: Builder, body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    block_on(async {
        let runtime = builder.build().await?;
        let flow = runtime.flow();
        body(runtime, flow).await
    });
}

/// Like [`test`], in a process of its own.
///
/// Runtimes share a GPU's context. A fault would fail the other tests, and their module loads would
/// wait for a kernel at a [`gate::Gate`].
pub fn alone(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    in_child(std::any::type_name_of_val(&body), &[], || test(body));
}

/// Runs `body` in a process of its own, with these environment variables.
pub fn with_env(variables: &[(&str, &str)], body: impl FnOnce()) {
    in_child(std::any::type_name_of_val(&body), variables, body);
}

/// `closure` is the type name of a closure in the calling test, which holds the test's path.
pub fn in_child(closure: &str, variables: &[(&str, &str)], body: impl FnOnce()) {
    output_of_child(closure, variables, body);
}

/// The same. In the parent it returns what the child has printed.
pub fn output_of_child(closure: &str, variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    let name = closure.split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    if std::env::var(CHILD).is_ok_and(|wanted| wanted == name) {
        body();
        return None;
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", name, "--include-ignored", "--nocapture"])
        .envs(variables.iter().copied())
        .env(CHILD, name)
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    // A child's figures reach whoever asked to see the output.
    out.lines().filter(|line| line.contains("soak:")).for_each(|line| println!("{line}"));
    assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{out}{err}", output.status);
    Some(out.into_owned())
}

/// Two devices of the backend under test. On the CPU, `seed` reorders whatever is not ordered.
pub fn two_devices(seed: u64) -> Builder {
    let forced = std::env::var("CUTASK_BACKEND").unwrap_or_default();
    if forced == "cuda" || (forced != "host" && cutask::device_count() > 0) {
        Runtime::builder().gpus([0, 0])
    } else {
        Runtime::builder().backend(Backend::Host).host_devices(2).shuffle(seed)
    }
}

/// Whether loops may run on the device, which they cannot under compute-sanitizer.
pub fn device_loops() -> bool {
    std::env::var_os("CUTASK_DEVICE_CONTROL_FLOW").is_none_or(|value| value != "0")
}

pub async fn contents<T: Element>(data: &Data<T>) -> Result<Vec<T>> {
    Ok(data.read().await?.to_vec())
}

/// A host task that keeps its access until the sender is dropped.
pub fn stall<A: Access>(flow: &Flow, access: A) -> Result<(oneshot::Sender<()>, Task<()>)> {
    let (release, released) = oneshot::channel();
    let task = flow.host(access, |guards| async move {
        let _ = released.await;
        drop(guards);
    })?;
    Ok((release, task))
}

/// Whether `future` is still pending after it has had some time to end.
pub async fn is_pending(future: impl IntoFuture) -> bool {
    timeout(Duration::from_millis(20), future).await.is_err()
}

/// Waits for `condition`. The test's own time limit ends the wait.
pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Asserts an error of `kind` whose message has all of `parts`, and returns it.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) -> Error {
    let Err(error) = result else { panic!("it should fail with {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
    error
}
