//! Errors as exceptions, and exceptions as errors.

use std::fmt;
use std::sync::{Arc, Weak};

use cutask::ErrorKind;
use parking_lot::Mutex;
use pyo3::CastError;
use pyo3::prelude::*;

use crate::helper;
use crate::process::Owned;

pub type Result<T> = std::result::Result<T, Failure>;

/// So many of the exceptions that the core holds keep their tracebacks. A traceback's frames can own the data that is
/// marked with it, and the garbage collector cannot see that cycle.
const TRACEBACKS: usize = 32;

const KINDS: [ErrorKind; 16] = {
    use ErrorKind::*;
    [
        InvalidInput,
        NoContents,
        Unavailable,
        Unsupported,
        Compile,
        Signature,
        OutOfMemory,
        Overloaded,
        Driver,
        DeviceFault,
        Task,
        Cancelled,
        Deadlock,
        NotReady,
        Shutdown,
        Timeout,
    ]
};

pub enum Failure {
    Core(cutask::Error),
    Python(PyErr),
}

/// A user's exception, as the cause of an error.
struct Raised {
    text: String,
    exception: Arc<Owned>,
}

pub fn invalid(message: impl Into<String>) -> Failure {
    cutask::Error::of_kind(ErrorKind::InvalidInput, message.into()).into()
}

/// An exception of cutask's own keeps its kind, as an error does in Rust.
pub fn raised(exception: &Bound<'_, PyAny>) -> cutask::Error {
    static HELD: Mutex<Vec<Weak<Owned>>> = Mutex::new(Vec::new());
    let py = exception.py();
    let described =
        helper!(py, "cutask._errors", "describe").and_then(|it| it.call1((exception,))?.extract());
    let (kind, text): (String, String) = described.unwrap_or_else(|_| (String::new(), "an exception".into()));
    let kind = KINDS.into_iter().find(|it| format!("{it:?}") == kind).unwrap_or(ErrorKind::Task);

    let (exception, mut held) = (Arc::new(Owned::from(exception.clone())), HELD.lock());
    held.retain(|it| it.strong_count() > 0);
    held.push(Arc::downgrade(&exception));
    let oldest = (held.len() > TRACEBACKS).then(|| held.remove(0).upgrade()).flatten();
    drop(held);
    if let Some(oldest) = oldest {
        drop(helper!(py, "cutask._errors", "drop_tracebacks").and_then(|it| it.call1((&**oldest,))));
    }
    cutask::Error::of_kind(kind, Raised { text, exception })
}

impl Failure {
    /// What a closure of the core returns for it.
    pub fn into_core(self, py: Python<'_>) -> cutask::Error {
        match self {
            Self::Core(error) => error,
            Self::Python(error) => raised(error.into_value(py).bind(py)),
        }
    }
}

pub fn exception<'py>(py: Python<'py>, error: &cutask::Error) -> PyResult<Bound<'py, PyAny>> {
    let (kind, site) =
        (format!("{:?}", error.kind()), error.file_and_line().map(|(file, line)| format!("{file}:{line}")));
    let cause = error.downcast_ref::<Raised>().map(|it| it.exception.clone_ref(py));
    let parts = (kind, error.to_string(), error.task(), site, error.driver_code(), cause);
    helper!(py, "cutask._errors", "from_core")?.call1(parts)
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Core(error) => {
                Python::attach(|py| exception(py, &error).map_or_else(|it| it, Self::from_value))
            }
        }
    }
}

impl From<cutask::Error> for Failure {
    fn from(error: cutask::Error) -> Self {
        Self::Core(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<CastError<'_, '_>> for Failure {
    fn from(error: CastError<'_, '_>) -> Self {
        Self::Python(error.into())
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}
