//! What the scheduler knows of a kernel: its declaration, its code and the shape of a launch.

pub(crate) mod compile;
mod grid;
pub(crate) mod module;
pub(crate) mod scalar;
pub(crate) mod signature;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use grid::{Extent, Grid};

use self::module::Module;
use self::signature::{Param, Role};
use crate::backend::Twin;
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
    /// Counted from zero within the process.
    pub(crate) id: usize,
    pub(crate) params: Vec<Param>,
    pub(crate) module: Option<Module>,
    pub(crate) entry: String,
    pub(crate) twin: Option<Twin>,
    /// For each CUDA parameter, the argument word at which it starts.
    pub(crate) offsets: Vec<u16>,
    /// The same for each declared parameter.
    pub(crate) starts: Vec<usize>,
    pub(crate) words: usize,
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
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (mut offsets, mut starts, mut words) = (Vec::new(), Vec::new(), 0);
        for param in params {
            starts.push(words);
            offsets.extend((words..).zip(param.cuda_sizes()).map(|(word, _)| word as u16));
            words += match param.role {
                Role::Scalar => words_of(param.size),
                Role::Tile(_) => 4,
                _ => 2,
            };
        }
        let name = name.trim_start_matches("r#");
        let (id, entry) = (NEXT.fetch_add(1, Ordering::Relaxed), entry.unwrap_or_else(|| name.into()));
        Self { name, id, params: params.to_vec(), module, entry, twin, offsets, starts, words }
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

    /// Fails if the kernel can never run on `device`.
    #[inline]
    pub(crate) fn check_code(self, device: &Device) -> Result<()> {
        if self.0.words >= MAX_WORDS {
            let bytes = self.0.words * 8;
            return Err(Error::invalid(format!(
                "its arguments take {bytes} bytes; pass large ones as `Data`"
            )));
        }
        let present = match device.backend {
            Backend::Cuda => self.0.module.is_some(),
            Backend::Host => self.0.twin.is_some(),
        };
        if present { Ok(()) } else { Err(self.no_code(device)) }
    }

    #[cold]
    pub(crate) fn no_code(self, device: &Device) -> Error {
        let (name, backend) = (self.0.name, device.backend);
        let message =
            format!("kernel `{name}` has no code for {device}; add `{backend} = …` to its declaration");
        Error::new(ErrorKind::Unsupported, message)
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
