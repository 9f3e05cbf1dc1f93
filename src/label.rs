//! The name and call site of a task.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;

use parking_lot::Mutex;

thread_local! {
    /// The call site that stands in for Rust's own.
    static FOREIGN: Cell<Option<&'static (&'static str, u32)>> = const { Cell::new(None) };
}

/// A line of a program in another language, for errors and traces to name in place of the Rust caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLine(&'static (&'static str, u32));

impl SourceLine {
    /// Each distinct one is kept for good, as a program has only so many. Line 0 is not shown.
    pub fn new(file: &str, line: u32) -> Self {
        static SITES: Mutex<BTreeSet<&(&str, u32)>> = Mutex::new(BTreeSet::new());
        let (site, mut sites) = ((intern(file), line), SITES.lock());
        let site = sites.get(&site).copied().unwrap_or_else(|| Box::leak(Box::new(site)));
        sites.insert(site);
        Self(site)
    }

    /// Makes it the call site of all that `work` submits on this thread.
    #[inline]
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<&'static (&'static str, u32)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                FOREIGN.set(self.0);
            }
        }
        let _restore = Restore(FOREIGN.replace(Some(self.0)));
        work()
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        CallSite::Foreign(self.0).fmt(f)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub name: &'static str,
    pub site: CallSite,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum CallSite {
    Rust(&'static Location<'static>),
    /// A file and line of a program in another language.
    Foreign(&'static (&'static str, u32)),
}

impl Label {
    #[inline]
    #[track_caller]
    pub fn here(name: &'static str) -> Self {
        Self::at(name, Location::caller())
    }

    #[inline]
    pub fn at(name: &'static str, site: &'static Location<'static>) -> Self {
        Self { name, site: FOREIGN.get().map_or(CallSite::Rust(site), CallSite::Foreign) }
    }
}

/// The one lasting copy of a name.
pub(crate) fn intern(text: &str) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut texts = TEXTS.lock();
    let text = texts.get(text).copied().unwrap_or_else(|| text.to_owned().leak());
    texts.insert(text);
    text
}

impl CallSite {
    pub fn location(self) -> Option<&'static Location<'static>> {
        if let Self::Rust(location) = self { Some(location) } else { None }
    }

    pub fn file_and_line(self) -> (&'static str, u32) {
        match self {
            Self::Rust(location) => (location.file(), location.line()),
            Self::Foreign(&site) => site,
        }
    }

    /// The same for all tasks from one place in a program, and seldom for others. Inlining can give one place several
    /// addresses.
    #[inline]
    pub fn id(self) -> usize {
        match self {
            Self::Rust(it) => (it.line() as usize) << 32 | (it.column() as usize) << 16 | it.file().len(),
            Self::Foreign(site) => std::ptr::from_ref(site).addr(),
        }
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rust(location) => location.fmt(f),
            Self::Foreign((file, 0)) => f.write_str(file),
            Self::Foreign((file, line)) => write!(f, "{file}:{line}"),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {}", self.name, self.site)
    }
}
