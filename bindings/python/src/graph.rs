//! Recordings, their scalars and their conditions.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::sync::Arc;

use cutask::dynamic;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::convert::{Count, Type, public_type, value};
use crate::data::Data;
use crate::error::{Failure, Result};
use crate::flow::Flow;
use crate::functions::{call_plain, check_callable};
use crate::helper;
use crate::operands::Inputs;
use crate::place::Position;
use crate::process::Handle;

/// Calls the bodies of one recording, and lets their exception pass through the core unchanged.
pub struct Bodies {
    runtime: Arc<cutask::Runtime>,
    failure: RefCell<Option<Failure>>,
}

impl Bodies {
    pub fn new(flow: &Flow) -> Result<Self> {
        Ok(Self { runtime: Arc::clone(flow.runtime.get()?), failure: RefCell::default() })
    }

    pub fn finish<T>(&self, recorded: cutask::Result<T>) -> Result<T> {
        self.failure.take().map_or_else(|| Ok(recorded?), Err)
    }

    pub fn call<'py>(
        &self,
        body: &Bound<'py, PyAny>,
        flow: &cutask::Flow,
        at: Option<Position>,
    ) -> cutask::Result<Bound<'py, PyAny>> {
        let flow = Flow::new(flow.clone(), &self.runtime);
        let called = check_callable(body).and_then(|()| match at {
            Some(at) => call_plain(body, (flow, at)),
            None => call_plain(body, (flow,)),
        });
        called.map_err(|failure| {
            self.failure.replace(Some(failure));
            cutask::Error::other("its body raised an exception")
        })
    }
}

/// Recorded tasks, from `Flow.record`. `Flow.replay` runs them all as one task.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Graph(pub Handle<cutask::Graph>);

#[pymethods]
impl Graph {
    /// Makes later replays use `new` in place of the data that was recorded as `old`. Nothing is copied.
    fn bind(&self, old: Inputs, new: Inputs) -> Result<()> {
        Ok(self.0.get()?.bind(&old.0, &new.0)?)
    }

    /// The data that replays now use in place of `recorded`.
    fn bound(&self, recorded: &Data) -> Result<Data> {
        Ok(recorded.core()?.bound_in(self.0.get()?)?.into())
    }

    /// Makes later replays pass `value` wherever `scalar` was passed.
    fn set(&self, scalar: &Scalar, value: &Bound<'_, PyAny>) -> Result<()> {
        Ok(scalar.0.set_in(self.0.get()?, &self::value(value, scalar.0.dtype())?)?)
    }

    /// Another graph of the same tasks, with temporaries of its own, which can run beside this one.
    fn instance(&self) -> Result<Self> {
        Ok(Self(Handle::new(self.0.get()?.instance())))
    }

    /// Its tasks and their dependencies, in Graphviz's DOT language.
    fn to_dot(&self) -> Result<String> {
        Ok(self.0.get()?.to_dot())
    }
}

/// The graphs of `Flow.cached`. When it is full, the least recently used one goes.
#[pyclass(frozen, module = "cutask")]
pub struct GraphCache(pub Handle<cutask::GraphCache>);

#[pymethods]
impl GraphCache {
    #[new]
    fn new(capacity: Count) -> Self {
        Self(Handle::new(cutask::GraphCache::new(capacity.0)))
    }

    #[getter]
    fn hits(&self) -> Result<u64> {
        Ok(self.0.get()?.hits())
    }

    #[getter]
    fn misses(&self) -> Result<u64> {
        Ok(self.0.get()?.misses())
    }

    fn __len__(&self) -> Result<usize> {
        Ok(self.0.get()?.len())
    }
}

/// An argument that `Graph.set` can change in a graph that recorded it. Everywhere else it is its value.
#[pyclass(frozen, module = "cutask")]
pub struct Scalar(pub dynamic::Scalar);

#[pymethods]
impl Scalar {
    #[new]
    fn new(value: &Bound<'_, PyAny>, dtype: Type) -> Result<Self> {
        Ok(Self(dynamic::Scalar::new(dtype.0, &self::value(value, dtype.0)?)?))
    }

    /// The same scalar with a name, which errors use.
    fn named(&self, name: &str) -> Result<Self> {
        Ok(Self(self.0.named(dynamic::intern_name(name)?)))
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        public_type(py, self.0.dtype())
    }

    /// The value that it was made with.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        helper!(py, "cutask._arrays", "number")?
            .call1((PyBytes::new(py, self.0.get()), self.0.dtype().to_string()))
    }
}

/// A test of one-element data, made where that lies. Combine them with `&`, `|` and `~`.
///
/// Neither a comparison with NaN nor its negation holds.
#[pyclass(frozen, module = "cutask")]
pub struct Condition(Handle<cutask::Condition>);

impl Condition {
    fn new(condition: cutask::Condition) -> Self {
        Self(Handle::new(condition))
    }

    fn ordered(data: &Data, order: Ordering, bound: &Bound<'_, PyAny>) -> Result<Self> {
        let data = data.core()?;
        Ok(Self::new(dynamic::condition(data, order, &value(bound, data.dtype())?)?))
    }

    pub fn core(&self) -> Result<cutask::Condition> {
        self.0.get().cloned()
    }
}

#[pymethods]
impl Condition {
    #[staticmethod]
    fn above(value: &Data, bound: &Bound<'_, PyAny>) -> Result<Self> {
        Self::ordered(value, Ordering::Greater, bound)
    }

    #[staticmethod]
    fn below(value: &Data, bound: &Bound<'_, PyAny>) -> Result<Self> {
        Self::ordered(value, Ordering::Less, bound)
    }

    #[staticmethod]
    fn at_least(value: &Data, bound: &Bound<'_, PyAny>) -> Result<Self> {
        Self::below(value, bound)?.__invert__()
    }

    #[staticmethod]
    fn at_most(value: &Data, bound: &Bound<'_, PyAny>) -> Result<Self> {
        Self::above(value, bound)?.__invert__()
    }

    #[staticmethod]
    fn nonzero(value: &Data) -> Result<Self> {
        let data = value.core()?;
        Ok(Self::new(!dynamic::condition(data, Ordering::Equal, &vec![0; data.dtype().size()])?))
    }

    /// A loop tests it only before every so many turns, which makes turns cheaper.
    fn every(&self, turns: Count) -> Result<Self> {
        Ok(Self::new(self.core()?.every(turns.0.try_into().unwrap_or(u32::MAX))))
    }

    fn __and__(&self, other: &Self) -> Result<Self> {
        Ok(Self::new(self.core()? & other.core()?))
    }

    fn __or__(&self, other: &Self) -> Result<Self> {
        Ok(Self::new(self.core()? | other.core()?))
    }

    fn __invert__(&self) -> Result<Self> {
        Ok(Self::new(!self.core()?))
    }

    fn __bool__(&self) -> Result<bool> {
        Err(crate::error::invalid(
            "only a device can test a condition; use `&`, `|` and `~`, and `flow.when` for `if`",
        ))
    }
}
