//! Device code, and the settings that it is compiled with.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::fields::Describe;

/// The device code of one or more kernels: CUDA C++, PTX, a cubin or a fatbin.
///
/// A module is a description, and is cheap to clone. Making one reads nothing and cannot fail:
/// errors appear when one of its kernels is first prepared or launched.
///
/// ```
/// use cutask::Module;
///
/// let module = Module::cuda(
///     r#"
///     #include "gain.h"
///     __global__ void amplify(float* x, size_t n) {
///         size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
///         if (i < n) x[i] = GAIN * x[i] + BIAS;
///     }
///     "#,
/// )
/// .header("gain.h", "#define GAIN 2.0f")
/// .define("BIAS", 1)
/// .option("--use_fast_math");
///
/// let existing = Module::file("kernels/blur.cu").include_dir("third_party/include");
/// ```
///
/// # CUDA C++
/// The source is compiled as C++17, by NVRTC or else by nvcc. Under NVRTC a function with no execution space counts as
/// `__device__`, and the standard headers that device code uses are there. CUDA's own, such as `<cuda_fp16.h>` and CUB,
/// are found if they are installed beside NVRTC. A file with host code needs nvcc, and that code is never run: a
/// `__constant__` that `main` would fill stays zero.
///
/// A kernel is named as in C++, such as `ns::scale<float, 4>`, and the types of its parameters are
/// checked against its Rust declaration.
///
/// # PTX, cubins and fatbins
/// A kernel is named as the linker names it, and only the sizes of its parameters are checked.
/// Include paths, defines, headers and options have no effect.
#[derive(Clone)]
pub struct Module {
    id: u64,
    source: Arc<Source>,
    settings: Arc<Settings>,
}

pub(crate) enum Source {
    Cuda(Cow<'static, str>),
    Ptx(Cow<'static, str>),
    /// PTX from `.ci/ptx`, whose kernels are launched as dependent ones where that is possible.
    BuiltIn(&'static str),
    Binary(Cow<'static, [u8]>),
    File(PathBuf),
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub include_dirs: Vec<PathBuf>,
    pub defines: Vec<(String, String)>,
    pub headers: Vec<(String, Cow<'static, str>)>,
    pub options: Vec<String>,
    pub instances: Vec<String>,
    pub compiler: Option<Compiler>,
    /// Types that are checked by their fields, though no kernel has them as parameters.
    pub structs: Vec<(String, Describe)>,
}

/// A compiler of CUDA C++, for [`Module::compiler`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compiler {
    /// The library, which is quick, and takes only device code.
    Nvrtc,
    /// The program, which needs a host compiler.
    Nvcc,
}

impl Module {
    /// CUDA C++ source.
    pub fn cuda(source: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Source::Cuda(source.into()))
    }

    /// PTX, which the driver compiles. A driver refuses PTX from a toolkit newer than itself.
    pub fn ptx(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Source::Ptx(text.into()))
    }

    /// A cubin or a fatbin, as from `nvcc -cubin` or `nvcc -fatbin`.
    pub fn binary(bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        Self::new(Source::Binary(bytes.into()))
    }

    /// A `.cu`, `.cuh`, `.h`, `.hpp`, `.ptx`, `.cubin` or `.fatbin` file, told apart by its extension.
    ///
    /// The file is read when a kernel is compiled. Its folder is searched for headers first.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Source::File(path.into()))
    }

    /// Adds a folder to search for headers, after those added before and ahead of CUDA's own.
    #[must_use]
    pub fn include_dir(self, path: impl Into<PathBuf>) -> Self {
        self.edit(|settings| settings.include_dirs.push(path.into()))
    }

    /// Defines a macro, replacing an earlier definition of that name.
    #[must_use]
    pub fn define(self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.edit(|settings| set(&mut settings.defines, name.into(), value.to_string()))
    }

    /// Supplies the text of `#include "name"`. It hides any file or earlier header of that name.
    #[must_use]
    pub fn header(self, name: impl Into<String>, text: impl Into<Cow<'static, str>>) -> Self {
        self.edit(|settings| set(&mut settings.headers, name.into(), text.into()))
    }

    /// Passes one option to the compiler, such as `--use_fast_math`.
    ///
    /// `-arch=…` replaces the device's architecture, and `-std=…` (C++11 or later) replaces C++17.
    #[must_use]
    pub fn option(self, flag: impl Into<String>) -> Self {
        self.edit(|settings| settings.options.push(flag.into()))
    }

    /// Uses only this compiler. By default nvcc is tried if NVRTC is missing, or refuses the source.
    #[must_use]
    pub fn compiler(self, compiler: Compiler) -> Self {
        self.edit(|settings| settings.compiler = Some(compiler))
    }

    /// Lists an instance of a kernel template, such as `put<int>`, so that it shares the module's variables.
    ///
    /// An instance that is not listed can need a copy of the module. It is refused if it would then miss what another
    /// kernel writes to a variable, or the reverse.
    #[must_use]
    pub fn instance(self, name: impl Into<String>) -> Self {
        self.edit(|settings| settings.instances.push(name.into()))
    }

    pub(crate) fn checking(self, type_name: String, layout: Describe) -> Self {
        self.edit(|settings| set(&mut settings.structs, type_name, layout))
    }

    pub(crate) fn built_in(ptx: &'static str) -> Self {
        Self::new(Source::BuiltIn(ptx))
    }

    /// Shared by this module's clones, and by no other module.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    fn new(source: Source) -> Self {
        Self { id: next_id(), source: Arc::new(source), settings: Arc::default() }
    }

    fn edit(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self.id = next_id();
        self
    }
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn set<T>(entries: &mut Vec<(String, T)>, name: String, value: T) {
    entries.retain(|(other, _)| *other != name);
    entries.push((name, value));
}

impl From<&'static str> for Module {
    /// CUDA C++ source.
    fn from(source: &'static str) -> Self {
        Self::cuda(source)
    }
}

impl From<String> for Module {
    /// CUDA C++ source.
    fn from(source: String) -> Self {
        Self::cuda(source)
    }
}

// Sources and headers can run to megabytes, so they are summarised.
impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Module");
        match self.source() {
            Source::Cuda(text) => out.field("cuda", &format_args!("{} bytes", text.len())),
            Source::Ptx(text) => out.field("ptx", &format_args!("{} bytes", text.len())),
            Source::BuiltIn(text) => out.field("ptx", &format_args!("{} bytes", text.len())),
            Source::Binary(bytes) => out.field("binary", &format_args!("{} bytes", bytes.len())),
            Source::File(path) => out.field("file", path),
        };
        let Settings { include_dirs, defines, headers, options, instances, compiler, structs: _ } =
            self.settings();
        out.field("include_dirs", include_dirs)
            .field("defines", defines)
            .field("headers", &headers.iter().map(|(name, _)| name).collect::<Vec<_>>())
            .field("options", options)
            .field("instances", instances)
            .field("compiler", compiler)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_share_an_id_until_one_changes() {
        fn shareable<T: Send + Sync>(value: T) -> T {
            value
        }
        let module = shareable(Module::from(""));
        assert_eq!(module.id(), module.clone().id());
        let ids = std::collections::HashSet::from([
            module.id(),
            module.clone().include_dir("a").id(),
            module.clone().define("A", 1).id(),
            module.clone().header("a.h", "").id(),
            module.clone().option("-G").id(),
        ]);
        assert_eq!(ids.len(), 5);
        assert!(module.settings().options.is_empty());
    }

    #[test]
    fn the_last_definition_wins() {
        let module = Module::cuda("").define("A", 1).define("A", "two");
        assert_eq!(module.settings().defines, [("A".to_owned(), "two".to_owned())]);
    }
}
