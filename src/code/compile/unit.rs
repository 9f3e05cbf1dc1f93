//! What either compiler is given, and what it gives back.

use std::path::{Path, PathBuf};

use super::assertion::Assertion;
use super::includes::folder_of;
use super::options::{self, INCLUDE_DIR};
use super::{Request, symbols};
use crate::code::module::Settings;

/// What comes first under both compilers.
pub(super) const PREAMBLE: &str = include_str!("preamble.h");

/// One kernel's CUDA C++.
pub(super) struct Unit<'a> {
    pub request: &'a Request<'a>,
    pub settings: &'a Settings,
    text: &'a str,
    /// What messages call it.
    pub path: &'a Path,
    pub is_file: bool,
    /// The file's folder, and those that the module and its options add.
    pub user_dirs: Vec<PathBuf>,
    pub headers: Vec<(&'a str, &'a str)>,
    pub assertion: Assertion<'a>,
}

/// Whether a compilation checks the declaration. One that does not gives a log of the source's own errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checks {
    All,
    None,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Output {
    /// A cubin, or for a virtual architecture PTX that ends in a NUL.
    pub image: Vec<u8>,
    pub ptx: String,
    /// The linker name of each of [`Unit::names`].
    pub names: Vec<String>,
    /// The files that nvcc has read.
    pub files: Vec<PathBuf>,
}

pub(super) enum Outcome {
    Built(Output),
    Rejected { log: String },
}

impl<'a> Unit<'a> {
    /// `path` is the file that `text` came from, if any.
    pub fn new(request: &'a Request<'a>, text: &'a str, path: Option<&'a Path>) -> Self {
        let settings = request.module.settings();
        let mut user_dirs = Vec::from_iter(path.map(|path| folder_of(path).to_owned()));
        user_dirs.extend_from_slice(&settings.include_dirs);
        user_dirs.extend(options::values(&settings.options, INCLUDE_DIR).into_iter().map(PathBuf::from));
        Self {
            request,
            settings,
            text: without_bom(text),
            is_file: path.is_some(),
            path: path.unwrap_or(Path::new("kernel.cu")),
            user_dirs,
            headers: settings.headers.iter().map(|(name, text)| (&**name, without_bom(text))).collect(),
            assertion: Assertion::new(request.entry, request.params, &settings.structs),
        }
    }

    pub fn source(&self, checks: Checks) -> String {
        // The empty line ends a trailing backslash.
        let assertion =
            if checks == Checks::All { format!("\n\n{}", self.assertion.code()) } else { String::new() };
        format!("{}{}{assertion}", line(&self.path.to_string_lossy()), self.text)
    }

    /// C++ expressions for the kernel, the variables of its symbols, and the module's listed instances.
    pub fn names(&self, checks: Checks) -> Vec<String> {
        let Request { entry, params, .. } = *self.request;
        let variables = symbols(params).filter(|_| checks == Checks::All).map(|name| format!("&{name}"));
        let instances = self.settings.instances.iter().map(|name| kernel(name));
        [kernel(entry)].into_iter().chain(variables).chain(instances).collect()
    }

    /// With `-D` they would also apply to the headers that the compiler includes unasked, which a name as common as
    /// `T` breaks.
    pub fn defines(&self) -> String {
        self.settings.defines.iter().map(|(name, value)| define(name, value)).collect()
    }
}

/// An expression for the address of the kernel with this name.
pub(super) fn kernel(name: &str) -> String {
    let name = name.trim();
    let is_plain = name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !name.contains('(');
    let name = format!("{}{name}", if is_plain { "__CUTASK_GLOBAL " } else { "" });
    format!("static_cast<decltype(__cutask::__pick({name}))>({name})")
}

pub(super) fn define(name: &str, value: &str) -> String {
    format!("#define {name} {value}").replace(['\r', '\n'], " ") + "\n\n"
}

/// Has the compiler blame what follows on the file with this name.
pub(super) fn line(name: &str) -> String {
    format!("#line 1 \"{}\"\n", name.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "?"))
}

pub(super) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
