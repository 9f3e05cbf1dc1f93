//! Turns a [`Module`] into an image that the driver can load.
//!
//! Everything here can block, and nothing needs a GPU or its driver.

mod ahead;
mod assertion;
mod binary;
mod cache;
mod explain;
mod in_process;
mod includes;
mod locate;
mod nvcc;
mod nvrtc;
mod options;
mod ptx;
mod scratch;
mod shims;
mod source;
#[cfg(test)]
mod tests;
mod unit;
mod variables;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub(crate) use ahead::Precompiled;
pub use ahead::precompile;
pub(crate) use cache::default_cache;
pub(crate) use variables::{Variables, shared};

use super::module::{Module, Source};
use super::signature::{Param, Role};
use crate::error::{Error, ErrorKind, Result};

/// One kernel of a module, for one kind of device.
pub(crate) struct Request<'a> {
    pub module: &'a Module,
    pub entry: &'a str,
    pub params: &'a [Param],
    pub capability: (u32, u32),
    pub driver_major: Option<u32>,
    /// The folder of the disk cache, if one is wanted.
    pub cache: Option<&'a Path>,
}

/// Loadable code, and the names to look up in it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Image {
    /// A whole cubin or fatbin, or PTX that ends in a NUL.
    pub bytes: Vec<u8>,
    /// The kernel's linker name.
    pub entry: String,
    /// The linker name of each [`Role::Symbol`] parameter, in order.
    pub symbols: Vec<String>,
    /// Whether the parameters have been verified. If not, [`check_sizes`] is left to do.
    pub checked: bool,
    /// Those that the kernel uses, if it was compiled from CUDA C++.
    pub variables: Variables,
    /// What it was made from.
    pub files: Vec<PathBuf>,
}

/// What is stored of an image beside its bytes.
type ImageFacts = (String, Vec<String>, bool, Variables);

impl Image {
    fn facts(&self) -> ImageFacts {
        (self.entry.clone(), self.symbols.clone(), self.checked, self.variables.clone())
    }

    fn from_parts((entry, symbols, checked, variables): ImageFacts, bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec(), entry, symbols, checked, variables, files: Vec::new() }
    }
}

/// Compiles the module, or checks one that is already compiled.
pub(crate) fn build(request: &Request) -> Result<Image> {
    check_name(request.entry)?;
    request.module.settings().instances.iter().try_for_each(|name| check_name(name))?;
    match request.module.source() {
        Source::Cuda(text) => source::compile(request, text, None),
        Source::Ptx(text) => from_ptx(request, text),
        Source::BuiltIn(text) if request.capability >= (9, 0) => from_ptx(request, &ptx::with_waits(text)),
        Source::BuiltIn(text) => from_ptx(request, text),
        Source::Binary(bytes) => from_binary(request, bytes.to_vec()),
        Source::File(path) => from_file(request, path),
    }
}

/// Compares a declaration with the size in bytes of each of the kernel's CUDA parameters.
pub(crate) fn check_sizes(entry: &str, params: &[Param], sizes: &[usize]) -> Result<()> {
    let declared: Vec<_> =
        params.iter().flat_map(|param| param.cuda_sizes().map(move |size| (param, size))).collect();
    let mut problems = Vec::new();
    if declared.len() != sizes.len() {
        problems.push(format!(
            "the declaration makes {} CUDA parameter(s), but the kernel takes {}",
            declared.len(),
            sizes.len()
        ));
    }
    // Only the first difference is told: the rest may just be shifted by it.
    let first = declared.iter().enumerate().find(|(i, (_, size))| sizes.get(*i) != Some(size));
    if let Some((index, (param, size))) = first {
        let found = sizes.get(index).map_or("is missing".to_owned(), |size| format!("has {size}"));
        let hint = match param.role {
            Role::Slice(_) => " (a slice is passed as a pointer and then a 64-bit count)",
            _ => "",
        };
        problems.push(format!(
            "{} needs {size} bytes in CUDA parameter {}, which {found}{hint}; \
             change the declaration to match",
            param,
            index + 1
        ));
    }
    if problems.is_empty() { Ok(()) } else { Err(mismatch(entry, &problems)) }
}

fn from_file(request: &Request, path: &Path) -> Result<Image> {
    let read = || {
        std::fs::read(path).map_err(|error| compile_error(format!("cannot read {}: {error}", path.display())))
    };
    // Old sources often have comments in some other encoding.
    let text = || read().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let in_file = |error: Error| error.context(format!("in {}", path.display()));
    let extension = path.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase);
    let mut image = match extension.as_deref() {
        Some("cu" | "cuh" | "h" | "hpp") => source::compile(request, &text()?, Some(path)),
        Some("ptx") => from_ptx(request, &text()?).map_err(in_file),
        Some("cubin" | "fatbin") => from_binary(request, read()?).map_err(in_file),
        _ if path.as_os_str().as_encoded_bytes().contains(&b'{') => {
            Err(Error::invalid("`Module::file` was given source code, and not a path; use `Module::cuda`"))
        }
        _ => Err(Error::invalid(format!(
            "{} is not a .cu, .cuh, .h, .hpp, .ptx, .cubin or .fatbin file",
            path.display()
        ))),
    }?;
    image.files.push(path.to_owned());
    Ok(image)
}

fn from_ptx(request: &Request, text: &str) -> Result<Image> {
    let text = unit::without_bom(text).trim_end_matches('\0');
    explain::check_text(text)?;
    check_sizes(request.entry, request.params, &ptx::parameter_sizes(text, request.entry)?)?;
    Ok(precompiled(request, [text.as_bytes(), b"\0"].concat(), true))
}

fn from_binary(request: &Request, bytes: Vec<u8>) -> Result<Image> {
    binary::check(&bytes)?;
    Ok(precompiled(request, bytes, false))
}

fn precompiled(request: &Request, bytes: Vec<u8>, checked: bool) -> Image {
    let symbols = symbols(request.params).map(str::to_owned).collect();
    Image {
        bytes,
        entry: request.entry.to_owned(),
        symbols,
        checked,
        variables: Variables::new(),
        files: Vec::new(),
    }
}

/// The name is pasted into generated code, so it has to stay one expression on one line.
fn check_name(entry: &str) -> Result<()> {
    let allowed = |c: char| c.is_alphanumeric() || "_$:<>,()[]*&+-.' ".contains(c);
    if entry.contains("<<<") {
        return Err(Error::invalid(format!(
            "{entry:?} has a launch in it; name only the kernel, and give `Flow::launch` a `Grid`"
        )));
    }
    if entry.trim().is_empty() || !entry.chars().all(allowed) {
        return Err(Error::invalid(format!(
            "{entry:?} is not the name of a kernel, such as `scale` or `ns::scale<float, 4>`"
        )));
    }
    Ok(())
}

/// The names of the variables that the declaration uses.
fn symbols(params: &[Param]) -> impl Iterator<Item = &'static str> {
    params.iter().filter(|param| matches!(param.role, Role::Symbol(_))).map(cuda_name)
}

fn cuda_name(param: &Param) -> &'static str {
    param.name.trim_start_matches("r#")
}

/// A parameter as its declaration has it.
fn mismatch(entry: &str, problems: &[String]) -> Error {
    let separator = if problems.len() == 1 { " " } else { "\n  - " };
    let problems = problems.join(separator);
    Error::new(
        ErrorKind::Signature,
        format!("kernel `{entry}` disagrees with its declaration:{separator}{problems}"),
    )
}

fn compile_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Compile, message)
}
