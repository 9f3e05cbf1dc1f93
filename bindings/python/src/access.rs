//! Declarations of use, which are also guards, and tokens.

use std::sync::Arc;

use cutask::dynamic::{self, Guard};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::submitting;
use crate::convert::wrong;
use crate::error::{Result, invalid, raised};
use crate::holders::{self, Held};
use crate::memory::Elements;
use crate::process::Handle;
use crate::waitable::{Output, Waitable, nothing, patiently};

struct Inner {
    access: dynamic::Access,
    /// Several threads and coroutines can be inside one declaration.
    guards: Mutex<Vec<(Guard, Arc<Held>)>>,
}

/// One use of some data. Give it to a task, or enter it with `with` or `async with` for a NumPy view on the host.
#[pyclass(frozen, module = "cutask")]
pub struct Access(Handle<Inner>);

impl Access {
    pub fn new(access: impl Into<dynamic::Access>) -> Self {
        Self(Handle::new(Inner { access: access.into(), guards: Mutex::default() }))
    }

    pub fn list(declarations: &Bound<'_, PyTuple>) -> Result<Vec<dynamic::Access>> {
        let one = |it: Bound<'_, PyAny>| match it.cast::<Self>() {
            Ok(access) => Ok(access.get().0.get()?.access.clone()),
            Err(_) => Err(wrong(&it, "a declaration of use, such as `x.read()` or `x.write()`")),
        };
        declarations.iter().map(one).collect()
    }
}

#[pymethods]
impl Access {
    fn __aenter__(this: Py<Self>, py: Python<'_>) -> Result<Waitable> {
        let acquire = submitting(py, || Ok(this.get().0.get()?.access.clone().into_future()))?;
        Ok(Waitable::entry(async move {
            let guard = patiently(acquire).await?;
            Ok::<Output, _>(Box::new(move |py| {
                let array = guard.span().map(|span| Elements::from(span).array(py)).transpose()?;
                let held = holders::register(py, guard.holder())?;
                this.get().0.get()?.guards.lock().push((guard, held));
                Ok(array.map_or_else(|| py.None(), Bound::unbind))
            }))
        }))
    }

    fn __enter__(this: Py<Self>, py: Python<'_>) -> Result<Py<PyAny>> {
        Self::__aenter__(this, py)?.block(py, None)
    }

    #[pyo3(signature = (class, exception, _traceback, /))]
    fn __exit__(
        &self,
        class: &Bound<'_, PyAny>,
        exception: Option<&Bound<'_, PyAny>>,
        _traceback: &Bound<'_, PyAny>,
    ) -> Result<()> {
        let callers = holders::stalled(class.py())?;
        let mut guards = self.0.get()?.guards.lock();
        let own = guards.iter().rposition(|(_, held)| callers.iter().any(|it| Arc::ptr_eq(it, held)));
        let own = own.or(guards.len().checked_sub(1));
        let (guard, _held) = guards.remove(own.ok_or_else(|| invalid("the guard is not held"))?);
        drop(guards);
        if let Some(exception) = exception {
            guard.fail(raised(exception));
        }
        Ok(())
    }

    #[pyo3(signature = (class, exception, traceback, /))]
    fn __aexit__(
        &self,
        class: &Bound<'_, PyAny>,
        exception: Option<&Bound<'_, PyAny>>,
        traceback: &Bound<'_, PyAny>,
    ) -> Result<Waitable> {
        self.__exit__(class, exception, traceback).map(nothing).map(Waitable::ready)
    }

    fn __repr__(&self) -> Result<String> {
        Ok(format!("<{:?}>", self.0.get()?.access))
    }
}

/// Orders tasks as data does, but has no contents.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Token(Handle<cutask::Token>);

#[pymethods]
impl Token {
    #[new]
    fn new() -> Result<Self> {
        crate::process::check().map(|()| Self(Handle::new(cutask::Token::new())))
    }

    /// Gives it a name, which errors use, and returns it.
    fn named(this: Py<Self>, name: String) -> Result<Py<Self>> {
        drop(this.get().0.get()?.clone().named(name));
        Ok(this)
    }

    /// After earlier writers, and beside other readers.
    fn read(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.read()))
    }

    /// After all earlier users, and before all later ones.
    fn write(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.write()))
    }

    /// Like `write`, but it runs also if an earlier writer has failed.
    fn overwrite(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.overwrite()))
    }
}
