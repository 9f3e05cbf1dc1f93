//! The name and call site of a task.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;

use parking_lot::Mutex;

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
        Self { name, site: CallSite::Rust(site) }
    }

    /// A label from text that is known only at run time. Each distinct one is kept for good, as a program has
    /// only so many.
    #[cfg_attr(not(test), expect(dead_code, reason = "for bindings to other languages"))]
    pub fn foreign(name: &str, file: &str, line: u32) -> Self {
        static SITES: Mutex<BTreeSet<&(&str, u32)>> = Mutex::new(BTreeSet::new());
        let (site, mut sites) = ((intern(file), line), SITES.lock());
        let site = sites.get(&site).copied().unwrap_or_else(|| Box::leak(Box::new(site)));
        sites.insert(site);
        Self { name: intern(name), site: CallSite::Foreign(site) }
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
            Self::Foreign((file, line)) => write!(f, "{file}:{line}"),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {}", self.name, self.site)
    }
}
