//! The user's line, which tasks and errors name.

use std::collections::BTreeMap;

use cutask::dynamic::SourceLine;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

use crate::error::Result;
use crate::{helper, process};

/// Code that is made at run time would else stay alive for good.
const MAX_KNOWN: usize = 1 << 12;

/// By code object and line. The object is kept so that its address is not reused, and the package's own has no site.
type Known = BTreeMap<(usize, i32), (Option<SourceLine>, Py<PyAny>)>;

static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());

/// Runs `work` with the user's line as the call site of all that it submits.
#[inline]
pub fn submitting<T>(py: Python<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    process::check()?;
    match site(py)? {
        Some(site) => site.enter(work),
        None => SourceLine::new("<no Python frame>", 0).enter(work),
    }
}

/// The innermost frame that is not the package's own.
pub fn site(py: Python<'_>) -> PyResult<Option<SourceLine>> {
    // SAFETY: this thread has the GIL, and the frame is a borrowed reference or null.
    let mut frame = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) };
    while let Some(current) = frame {
        // SAFETY: it is a frame, and its code comes as a new reference.
        let (code, line) = unsafe {
            let frame = current.as_ptr().cast();
            (Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame).cast()), ffi::PyFrame_GetLineNumber(frame))
        };
        let known = KNOWN.lock().get(&(code.as_ptr().addr(), line)).map(|&(site, _)| site);
        if let Some(site) = known.map_or_else(|| learn(code, line), Ok)? {
            return Ok(Some(site));
        }
        frame = Some(current.getattr(intern!(py, "f_back"))?).filter(|it| !it.is_none());
    }
    Ok(None)
}

#[cold]
fn learn(code: Bound<'_, PyAny>, line: i32) -> PyResult<Option<SourceLine>> {
    let file: Option<String> =
        helper!(code.py(), "cutask._errors", "users_file")?.call1((&code,))?.extract()?;
    let site = file.map(|file| SourceLine::new(&file, line.try_into().unwrap_or(0)));
    let mut known = KNOWN.lock();
    let forgotten = (known.len() == MAX_KNOWN).then(|| std::mem::take(&mut *known));
    let replaced = known.insert((code.as_ptr().addr(), line), (site, code.unbind()));
    // Dropping code can run Python, which may come here again.
    drop((known, forgotten, replaced));
    Ok(site)
}
