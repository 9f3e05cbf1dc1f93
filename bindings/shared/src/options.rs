//! A runtime's options by name.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use cutask::{Backend, Builder, Result, Runtime, Waiting};
use parking_lot::Mutex;

use crate::invalid;
use crate::process::executor;

const NAMES: &str = "backend, gpus, host_devices, shuffle, check_cuda, device_control_flow, fallback, zero_memory, batching, \
    slow_task, waiting, max_held, memory_budget, pinned_limit, kernel_cache, precompiled, trace, task_graph";

/// An option's value in a binding's own form. Each method fails if it is of another kind.
pub trait Value {
    /// It turns off what can be off, and leaves other options as they are.
    fn is_none(&self) -> bool;
    fn flag(&self) -> Result<bool>;
    fn count(&self) -> Result<usize>;
    fn counts(&self) -> Result<Vec<usize>>;
    fn seconds(&self) -> Result<Duration>;
    fn text(&self) -> Result<String>;
    fn path(&self) -> Result<PathBuf>;
    fn file(&self) -> Result<Vec<u8>>;
}

/// A builder on the process's executor.
pub fn builder() -> Result<Builder> {
    Ok(Runtime::builder().executor(executor()?.handle().clone()))
}

pub fn set(builder: Builder, name: &str, value: &impl Value) -> Result<Builder> {
    apply(builder, name, value).map_err(|error| invalid(format!("the option `{name}` is bad: {error}")))
}

/// What `name` stands for.
pub fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|(known, _)| format!("{known:?}")));
        invalid(format!("there is no {name:?}; use one of {}", names.join(", ")))
    })
}

fn apply(builder: Builder, name: &str, value: &impl Value) -> Result<Builder> {
    let waitings = [
        ("balanced", Waiting::Balanced),
        ("lowest_latency", Waiting::LowestLatency),
        ("lowest_cpu", Waiting::LowestCpu),
    ];
    let given = (!value.is_none()).then_some(value);
    Ok(match name {
        "slow_task" => builder.slow_task(given.map(Value::seconds).transpose()?),
        "kernel_cache" => builder.kernel_cache(given.map(Value::path).transpose()?),
        "trace" => builder.trace(given.map(Value::path).transpose()?),
        _ if !NAMES.split(", ").any(|known| known == name) => {
            return Err(invalid(format!("use one of {NAMES}")));
        }
        _ if given.is_none() => builder,
        "backend" => {
            builder.backend(choice(&value.text()?, &[("cuda", Backend::Cuda), ("host", Backend::Host)])?)
        }
        "gpus" => builder.gpus(value.counts()?),
        "host_devices" => builder.host_devices(value.count()?),
        "shuffle" => builder.shuffle(value.count()? as u64),
        "check_cuda" => builder.check_cuda(value.flag()?),
        "device_control_flow" => builder.device_control_flow(value.flag()?),
        "fallback" => builder.fallback(value.flag()?),
        "zero_memory" => builder.zero_memory(value.flag()?),
        "batching" => builder.batching(value.flag()?),
        "waiting" => builder.waiting(choice(&value.text()?, &waitings)?),
        "max_held" => builder.max_held(value.count()?),
        "memory_budget" => builder.memory_budget(value.count()?),
        "pinned_limit" => builder.pinned_limit(value.count()?),
        "precompiled" => builder.precompiled(lasting(value.file()?)),
        _ => builder.task_graph(value.flag()?),
    })
}

/// The one lasting copy of a file.
fn lasting(file: Vec<u8>) -> &'static [u8] {
    static FILES: Mutex<BTreeSet<&[u8]>> = Mutex::new(BTreeSet::new());
    let mut files = FILES.lock();
    let file = files.get(&file[..]).copied().unwrap_or_else(|| file.leak());
    files.insert(file);
    file
}
