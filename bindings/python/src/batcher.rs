//! The batcher, whose items and results are Python's objects.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::call::submitting;
use crate::convert::{Count, Seconds, count, wrong};
use crate::error::Result;
use crate::flow::Flow;
use crate::functions::{Caller, callback, check_callable};
use crate::process::{self, Handle, Owned};
use crate::waitable::{Output, Waitable, nothing};

/// A key is compared without the GIL, so it is copied.
#[derive(Clone, PartialEq, Eq, Hash, FromPyObject)]
enum Part {
    Number(i128),
    Text(String),
}

struct Item {
    value: Owned,
    key: Vec<Part>,
    size: usize,
}

/// Many callers each await their own result, and `function(flow, items)` runs their items in batches. It returns a result
/// for each item, in order. Like a host task, it can be a function or a coroutine.
///
/// A batch has at most `max_batch` items, and starts as soon as fewer than `max_in_flight` run, unless it may wait `max_wait`
/// seconds for company. `bucket_by(item)` gives an int, a str or a tuple of those, and only equal ones share a batch. With
/// `size_by`, an item counts as `size_by(item)` items.
#[pyclass(frozen, module = "cutask")]
pub struct Batcher {
    batcher: Handle<cutask::Batcher<Item, Owned>>,
    bucket_by: Option<Arc<Owned>>,
    size_by: Option<Arc<Owned>>,
}

#[pymethods]
impl Batcher {
    #[new]
    #[pyo3(signature = (flow, function, max_batch, *, max_wait=None, max_queue=None, max_in_flight=None, bucket_by=None, size_by=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        flow: &Flow,
        function: &Bound<'_, PyAny>,
        max_batch: Count,
        max_wait: Option<Seconds>,
        max_queue: Option<Count>,
        max_in_flight: Option<Count>,
        bucket_by: Option<Bound<'_, PyAny>>,
        size_by: Option<Bound<'_, PyAny>>,
    ) -> Result<Self> {
        [&bucket_by, &size_by].into_iter().flatten().try_for_each(check_callable)?;
        let builder =
            cutask::Batcher::builder(max_batch.0).max_wait(max_wait.map_or(Duration::ZERO, |it| it.0));
        let builder = builder.bucket_by(|item: &Item| item.key.clone()).size_by(|item| item.size);
        let builder = max_queue.into_iter().fold(builder, |builder, it| builder.max_queue(it.0));
        let builder = max_in_flight.into_iter().fold(builder, |builder, it| builder.max_in_flight(it.0));
        let (caller, runtime, executor) =
            (Caller::new(function)?, Arc::clone(flow.runtime.get()?), process::executor()?);
        let run = move |flow, items: Vec<Item>| {
            let flow = Flow::new(flow, &runtime);
            let called = caller.call(Vec::new(), move |py| {
                let items = Vec::from_iter(items.iter().map(|item| item.value.clone_ref(py)));
                Ok(vec![flow.into_bound_py_any(py)?, items.into_bound_py_any(py)?])
            });
            async move {
                let results = called.await?;
                executor
                    .spawn_blocking(move || callback(|py| split(results.bind(py))))
                    .await
                    .map_err(cutask::Error::other)?
            }
        };
        let batcher = submitting(function.py(), || Ok(builder.start(flow.core()?, run)?))?;
        let [bucket_by, size_by] = [bucket_by, size_by].map(|it| it.map(|it| Arc::new(it.into())));
        Ok(Self { batcher: Handle::new(batcher), bucket_by, size_by })
    }

    /// Puts an item in the queue, or raises `OverloadedError`. The waitable yields its result. If that is dropped, or an
    /// `await` of it is cancelled, the item is left out unless its batch has begun.
    fn submit(&self, item: Bound<'_, PyAny>) -> Result<Waitable> {
        submitting(item.py(), || {
            let slot = self.batcher.get()?.try_reserve()?;
            let reply = slot.submit(self.item(item)?)?;
            Ok(Waitable::entry(async { reply.await.map(value) }))
        })
    }

    /// Like `submit`, but it waits for room in the queue, from when it is first waited for.
    fn call(&self, item: Bound<'_, PyAny>) -> Result<Waitable> {
        let (room, item) = (self.batcher.get()?.reserve(), self.item(item)?);
        Ok(Waitable::entry(async { room.await?.submit(item)?.await.map(value) }))
    }

    /// How many items wait for their batch to begin.
    #[getter]
    fn waiting(&self) -> Result<usize> {
        Ok(self.batcher.get()?.waiting())
    }

    /// Refuses new items from now on. The waitable completes when all others have their results.
    fn close(&self) -> Result<Waitable> {
        let closed = self.batcher.get()?.close();
        Ok(Waitable::new(async {
            closed.await;
            Ok(nothing(()))
        }))
    }
}

impl Batcher {
    fn item(&self, value: Bound<'_, PyAny>) -> Result<Item> {
        let ask = |function: &Option<Arc<Owned>>| {
            function.as_ref().map(|it| it.bind(value.py()).call1((&value,))).transpose()
        };
        let parts = |key: Bound<'_, PyAny>| {
            let parts = key.extract().map(|part| vec![part]).or_else(|_| key.extract());
            parts.map_err(|_| wrong(&key, "an int, a str or a tuple of those, as a key"))
        };
        let key = ask(&self.bucket_by)?.map_or(Ok(Vec::new()), parts)?;
        let size = ask(&self.size_by)?.map_or(Ok(1), |size| count(&size))?;
        Ok(Item { value: value.into(), key, size })
    }
}

fn split(results: &Bound<'_, PyAny>) -> Result<Vec<Owned>> {
    let len = results.len().map_err(|_| wrong(results, "a list with a result for each item"))?;
    results.try_iter()?.take(len).map(|result| Ok(result?.into())).collect()
}

fn value(result: Owned) -> Output {
    Box::new(move |py| Ok(result.clone_ref(py)))
}
