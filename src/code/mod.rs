//! What the scheduler knows of a kernel: its declaration, its code and the shape of a launch.

pub(crate) mod compile;
pub(crate) mod element;
pub(crate) mod fields;
mod grid;
pub(crate) mod module;
pub(crate) mod scalar;
pub(crate) mod signature;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use grid::{Extent, Grid};

use self::module::{Module, Source};
use self::signature::{Param, Role};
use crate::backend::{HostCode, Twin};
use crate::device::{Backend, Device};
use crate::error::{Error, ErrorKind, Result};

/// The most threads in a block, on every GPU.
pub(crate) const MAX_THREADS: u32 = 1024;

/// The driver's limit on a kernel's arguments is just under this many words.
const MAX_WORDS: usize = 4096;

/// A kernel declared with [`kernel!`](crate::kernel), as `name::kernel()` returns it.
#[derive(Clone, Copy)]
pub struct Kernel(pub(crate) &'static Declaration);

/// What `kernel!` knows about a kernel.
#[derive(Debug)]
pub struct Declaration {
    pub(crate) name: &'static str,
    /// Counted from zero among the static declarations of the process.
    pub(crate) id: usize,
    pub(crate) params: Vec<Param>,
    pub(crate) module: Option<Module>,
    /// A `CUfunction` that somebody else has loaded, in place of a module.
    pub(crate) function: Option<usize>,
    pub(crate) entry: String,
    pub(crate) twin: Option<Arc<dyn HostCode>>,
    /// For each CUDA parameter, the argument word at which it starts.
    pub(crate) offsets: Arc<[u16]>,
    /// The same for each declared parameter.
    pub(crate) starts: Vec<usize>,
    pub(crate) words: usize,
    /// Its code waits for the kernel ahead of it, on GPUs that have dependent launches.
    pub(crate) dependent: bool,
}

impl Declaration {
    /// # Safety
    /// `twin` reads exactly `params` from its words. The code keeps the promise of `kernel!`.
    pub unsafe fn new(
        name: &'static str,
        params: &[Param],
        module: Option<Module>,
        entry: Option<String>,
        twin: Option<Twin>,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { Self::with_context(name, params, module, entry, twin.map(|twin| Arc::new(twin) as _)) }
            .numbered()
    }

    /// Gives it the id that a static declaration needs.
    pub(crate) fn numbered(self) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), ..self }
    }

    /// Like [`new`](Self::new), for a twin that owns state. It is for a [`KernelRef::Owned`], and has no id.
    ///
    /// # Safety
    /// As for `new`.
    pub(crate) unsafe fn with_context(
        name: &'static str,
        params: &[Param],
        module: Option<Module>,
        entry: Option<String>,
        twin: Option<Arc<dyn HostCode>>,
    ) -> Self {
        let (mut offsets, mut starts, mut words) = (Vec::new(), Vec::new(), 0);
        for param in params {
            starts.push(words);
            offsets.extend((words..).zip(param.cuda_sizes()).map(|(word, _)| word as u16));
            words += param.words();
        }
        let name = name.trim_start_matches("r#");
        let entry = entry.unwrap_or_else(|| name.into());
        Self {
            name,
            id: 0,
            params: params.to_vec(),
            dependent: module.as_ref().is_some_and(|it| matches!(it.source(), Source::BuiltIn(_))),
            module,
            function: None,
            entry,
            twin,
            offsets: offsets.into(),
            starts,
            words,
        }
    }

    /// # Safety
    /// If `dependent`, the code keeps the promise that `kernel!` asks for then.
    #[must_use]
    pub unsafe fn dependent(self, dependent: bool) -> Self {
        Self { dependent: self.dependent || dependent, ..self }
    }

    /// Fails if the kernel can never run on `device`.
    #[inline(always)]
    pub(crate) fn check_code(&self, device: &Device) -> Result<()> {
        let present = match device.backend {
            Backend::Cuda => self.module.is_some() || self.function.is_some(),
            Backend::Host => self.twin.is_some(),
        };
        if present && self.words < MAX_WORDS { Ok(()) } else { Err(self.no_code(device)) }
    }

    #[cold]
    pub(crate) fn no_code(&self, device: &Device) -> Error {
        let (name, backend, bytes) = (self.name, device.backend, self.words * 8);
        if self.words >= MAX_WORDS {
            return Error::invalid(format!("its arguments take {bytes} bytes; pass large ones as `Data`"));
        }
        let message =
            format!("kernel `{name}` has no code for {device}; add `{backend} = …` to its declaration");
        Error::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn has_symbols(&self) -> bool {
        self.params.iter().any(|param| matches!(param.role, Role::Symbol(_)))
    }

    /// The handle that users see.
    pub fn kernel(&'static self) -> Kernel {
        Kernel(self)
    }
}

impl Kernel {
    /// The name that it was declared with.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.0.name
    }
}

/// How a task refers to its kernel.
#[derive(Clone)]
pub(crate) enum KernelRef {
    Static(&'static Declaration),
    /// A declaration made at run time. Its code is unloaded some time after the last reference has gone.
    Owned(Arc<Declaration>),
}

impl KernelRef {
    /// The same for all references to one declaration, for as long as there are any.
    #[inline]
    pub fn address(&self) -> usize {
        std::ptr::from_ref::<Declaration>(self).addr()
    }
}

impl From<Kernel> for KernelRef {
    #[inline]
    fn from(kernel: Kernel) -> Self {
        Self::Static(kernel.0)
    }
}

impl Deref for KernelRef {
    type Target = Declaration;

    #[inline(always)]
    fn deref(&self) -> &Declaration {
        match self {
            Self::Static(declaration) => declaration,
            Self::Owned(declaration) => declaration,
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.0.name).finish()
    }
}

/// The argument words that a value of this size takes.
pub(crate) const fn words_of(bytes: usize) -> usize {
    if bytes == 0 { 1 } else { bytes.div_ceil(8) }
}
