//! The kernels that one device has loaded.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::wave::ReadyList;
use super::{HeldTask, Scheduler, Settings};
use crate::backend::{self, Address, Code, Driver, Function};
use crate::code::compile::{self, Image};
use crate::code::signature::Role;
use crate::code::{Kernel, MAX_THREADS};
use crate::error::{Error, ErrorKind, Result};
use crate::order::{Mode, Ticket};

/// A kernel that is ready to launch.
pub(crate) struct Loaded {
    pub code: Code,
    pub max_threads: u32,
    pub max_shared_memory: u32,
    pub symbols: Vec<Symbol>,
    /// Shared by the kernels of one loaded module.
    pub last_symbol_user: Arc<Mutex<Option<Ticket>>>,
}

/// A `__constant__` or `__device__` variable that stands for a parameter.
pub(crate) struct Symbol {
    pub name: &'static str,
    pub mode: Mode,
    /// The argument word that holds the data's address. The next one holds its length.
    pub word: usize,
    pub element: usize,
    pub address: Address,
    pub bytes: usize,
}

struct Resident {
    /// The id of the `Module` that it was made from.
    source: u64,
    library: backend::Library,
    last_symbol_user: Arc<Mutex<Option<Ticket>>>,
}

type Slot = OnceLock<Result<Loaded>>;

pub(crate) struct Library {
    /// By kernel id, in buckets that double in size, so that a launch finds its code with no lock.
    slots: [OnceLock<Box<[Slot]>>; usize::BITS as usize],
    /// The tasks that wait for each kernel being loaded.
    loading: Mutex<HashMap<usize, Vec<Arc<HeldTask>>>>,
    residents: Mutex<Vec<Resident>>,
    driver: Arc<dyn Driver>,
}

/// Loads the kernel on the node's device, on a worker thread, and then runs the node again.
pub(super) fn load(kernel: Kernel, node: Arc<HeldTask>, turn: &mut ReadyList) {
    let origin = node.origin();
    let (Some(scheduler), index) = (origin.scheduler().cloned(), origin.target.engine) else { return };
    let library = &scheduler.engines[index].library;
    let mut loading = library.loading.lock();
    if library.get(kernel).is_some() {
        return turn.push(node);
    }
    let waiting = loading.entry(kernel.0.id).or_default();
    waiting.push(node);
    if waiting.len() > 1 {
        return;
    }
    drop(loading);

    let owner = Arc::clone(&scheduler);
    scheduler.workers.run(move || {
        let failure = load_now(&owner, index, kernel).err();
        let waiting = owner.engines[index].library.loading.lock().remove(&kernel.0.id);
        let mut turn = ReadyList::default();
        for node in waiting.into_iter().flatten() {
            node.resume(failure.clone(), &mut turn);
        }
        turn.finish();
    });
}

/// Loads the kernel on an engine, unless that has been tried for good. Blocks.
pub(super) fn load_now(scheduler: &Scheduler, index: usize, kernel: Kernel) -> Result<()> {
    let (engine, library) = (&scheduler.engines[index], &scheduler.engines[index].library);
    if library.get(kernel).is_none() {
        match library.build(kernel, &scheduler.settings).map_err(|error| engine.timeline.escalate(error)) {
            // Anything else, such as a lack of memory, may be gone by the next launch.
            Err(error) if !matches!(error.kind(), ErrorKind::Compile | ErrorKind::Signature) => {
                return Err(error);
            }
            lasting => drop(library.slot(kernel).set(lasting)),
        }
    }
    library.get(kernel).map_or(Ok(()), |loaded| loaded.as_ref().map(drop).map_err(Error::clone))
}

impl Library {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        let slots = [const { OnceLock::new() }; usize::BITS as usize];
        Self { slots, loading: Mutex::default(), residents: Mutex::default(), driver }
    }

    #[inline]
    fn slot(&self, kernel: Kernel) -> &Slot {
        let position = kernel.0.id + 1;
        let size = 1 << position.ilog2();
        &self.slots[position.ilog2() as usize].get_or_init(|| (0..size).map(|_| Slot::new()).collect())
            [position - size]
    }

    #[inline]
    pub fn get(&self, kernel: Kernel) -> Option<&Result<Loaded>> {
        self.slot(kernel).get()
    }

    /// Blocks.
    fn build(&self, kernel: Kernel, settings: &Settings) -> Result<Loaded> {
        let device = self.driver.device();
        kernel.check_code(device)?;
        let declaration = kernel.0;
        let compile = |module, capability| {
            compile::build(&compile::Request {
                module,
                entry: &declaration.entry,
                params: &declaration.params,
                capability,
                driver_major: settings.driver_major,
                cache: settings.kernel_cache.as_deref(),
            })
        };
        match (device.compute_capability, &declaration.module, declaration.twin) {
            (Some(capability), Some(module), _) => {
                self.link(kernel, module.id(), &compile(module, capability)?)
            }
            (_, module, twin) => {
                if let (Some(module), Some(capability)) = (module, settings.check_cuda) {
                    compile(module, capability)?;
                }
                Ok(Loaded {
                    code: Code::Twin(twin.ok_or_else(|| kernel.no_code(device))?),
                    max_threads: MAX_THREADS,
                    max_shared_memory: device.shared_memory,
                    symbols: Vec::new(),
                    last_symbol_user: Arc::default(),
                })
            }
        }
    }

    /// Finds the kernel in a loaded copy of its module, or else loads `image`.
    fn link(&self, kernel: Kernel, source: u64, image: &Image) -> Result<Loaded> {
        let mut residents = self.residents.lock();
        for resident in residents.iter().filter(|resident| resident.source == source) {
            if let Ok(loaded) = self.bind(kernel, resident, image) {
                return Ok(loaded);
            }
        }
        // SAFETY: `compile::build` checked that the image is whole.
        let library = unsafe { self.driver.load(&image.bytes) }?;
        let resident = Resident { source, library, last_symbol_user: Arc::default() };
        let loaded = self.bind(kernel, &resident, image);
        residents.push(resident);
        loaded
    }

    fn bind(&self, kernel: Kernel, resident: &Resident, image: &Image) -> Result<Loaded> {
        let declaration = kernel.0;
        let missing = |what: &str, name: &str| {
            let message = format!(
                "the module has no {what} `{name}`; declare it `extern \"C\"`, or give its mangled name"
            );
            Error::new(ErrorKind::Signature, message)
        };
        // SAFETY: a resident library stays loaded until `self` is dropped.
        let function = unsafe { self.driver.function(resident.library, &image.entry) }?;
        let Function { handle, max_threads, max_shared_memory, parameter_sizes } =
            function.ok_or_else(|| missing("kernel", &image.entry))?;
        if let Some(sizes) = parameter_sizes.filter(|_| !image.checked) {
            compile::check_sizes(&declaration.entry, &declaration.params, &sizes)?;
        }

        let declared = declaration.params.iter().zip(&declaration.starts).filter_map(|(param, &word)| {
            match param.role {
                Role::Symbol(mode) => Some((param, mode, word)),
                _ => None,
            }
        });
        let mut symbols = Vec::new();
        for ((param, mode, word), name) in declared.zip(&image.symbols) {
            // SAFETY: as above.
            let found = unsafe { self.driver.symbol(resident.library, name) }?;
            let (address, bytes) = found.ok_or_else(|| missing("variable", name))?;
            symbols.push(Symbol { name: param.name, mode, word, element: param.size, address, bytes });
        }
        let last_symbol_user = Arc::clone(&resident.last_symbol_user);
        Ok(Loaded { code: Code::Device(handle), max_threads, max_shared_memory, symbols, last_symbol_user })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        for resident in self.residents.get_mut().drain(..) {
            // SAFETY: an engine is dropped only after its streams have run dry.
            unsafe { self.driver.unload(resident.library) };
        }
    }
}
