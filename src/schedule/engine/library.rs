//! The kernels that one device has loaded.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use super::settings::Settings;
use crate::backend::{self, Address, Code, Driver, Function, Geometry, Occupancy};
use crate::code::compile::{self, Image, Variables};
use crate::code::signature::Role;
use crate::code::{Declaration, Grid, KernelRef, MAX_THREADS};
use crate::error::{Error, ErrorKind, Result};
use crate::order::{Mode, Ticket};
use crate::reactor::{Family, Need};
use crate::schedule::wait::WaitList;
use crate::threads::{Mutex, rank};

/// A kernel that is ready to launch.
pub(crate) struct Loaded {
    pub code: Code,
    max_threads: u32,
    max_shared_memory: u32,
    dependent: bool,
    cluster: Option<[u32; 3]>,
    occupancy: Occupancy,
    pub symbols: Vec<Symbol>,
    /// A twin has none, and nor has a function that somebody else has loaded.
    pub module: Option<Arc<Module>>,
}

impl Loaded {
    /// Unless the compiler has `checked` the parameters, this checks their sizes.
    fn of(declaration: &Declaration, function: Function, checked: bool) -> Result<Self> {
        let Function {
            handle,
            max_threads,
            max_shared_memory,
            can_wait,
            parameter_sizes,
            cluster,
            occupancy,
        } = function;
        if let Some(sizes) = parameter_sizes.filter(|_| !checked) {
            compile::check_sizes(&declaration.entry, &declaration.params, &sizes)?;
        }
        let (code, dependent) = (Code::Device(handle), declaration.dependent && can_wait);
        Ok(Self {
            code,
            max_threads,
            max_shared_memory,
            dependent,
            cluster,
            occupancy,
            symbols: Vec::new(),
            module: None,
        })
    }

    #[inline(always)]
    pub fn geometry(&self, grid: &Grid, driver: &dyn Driver) -> Result<Geometry> {
        let fitted;
        let grid = if self.cluster.is_some() || grid.fills() {
            fitted =
                grid.fitted(self.max_threads, self.cluster, (&self.occupancy, driver.device().processors))?;
            &fitted
        } else {
            grid
        };
        let geometry = grid.geometry(self.max_threads, self.max_shared_memory)?;
        Ok(Geometry { dependent: self.dependent && !geometry.cooperative, ..geometry })
    }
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

/// A loaded copy of a module, which its kernels share.
pub(crate) struct Module {
    /// The id of the user's module that it was made from.
    source: u64,
    library: backend::Library,
    /// The entry of each kernel that has been found in it, with the variables that it uses.
    users: Mutex<Vec<(String, Variables)>>,
    pub last_symbol_user: Mutex<Option<Ticket>, { rank::EXECUTABLE }>,
    driver: Arc<dyn Driver>,
}

impl Module {
    /// Fails if a kernel of another copy would pass values to one of this copy's through a variable.
    fn check_apart(&self, entry: &str, variables: &Variables) -> Result<()> {
        let users = self.users.lock();
        let shared =
            users.iter().find_map(|(other, theirs)| Some((other, compile::shared(variables, theirs)?)));
        let Some((other, variable)) = shared else { return Ok(()) };
        let message = format!(
            "`{entry}` cannot share the variable `{variable}` with `{other}`, as the module was loaded before both \
             were known; list each instance of a template beforehand, with `Module::instance`"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the library lets go of a kernel only behind all work, or after its streams have run dry.
        unsafe { self.driver.unload(self.library) };
    }
}

/// The code, or why there will never be any.
type Entry = Result<Arc<Loaded>>;

pub(crate) struct Library {
    /// For static declarations, by id. The buckets double in size, so that a launch finds its code with no lock.
    slots: [OnceLock<Box<[OnceLock<Entry>]>>; usize::BITS as usize],
    /// For the others, by address.
    owned: Mutex<HashMap<usize, (Weak<Declaration>, Entry)>>,
    /// The tasks that wait for each kernel being loaded, by the address of its declaration.
    pub loading: Mutex<HashMap<usize, WaitList>>,
    modules: Mutex<Vec<Weak<Module>>, { rank::SETUP }>,
    driver: Arc<dyn Driver>,
}

impl Library {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        let (slots, (owned, loading, modules)) = ([const { OnceLock::new() }; _], Default::default());
        Self { slots, owned, loading, modules, driver }
    }

    #[inline(always)]
    fn slot(&self, declaration: &Declaration) -> &OnceLock<Entry> {
        let position = declaration.id + 1;
        let size = 1 << position.ilog2();
        &self.slots[position.ilog2() as usize].get_or_init(|| (0..size).map(|_| OnceLock::new()).collect())
            [position - size]
    }

    #[inline(always)]
    pub fn get(&self, kernel: &KernelRef) -> Option<Result<Cow<'_, Arc<Loaded>>>> {
        match kernel {
            KernelRef::Static(it) => {
                Some(self.slot(it).get()?.as_ref().map(Cow::Borrowed).map_err(Error::clone))
            }
            KernelRef::Owned(_) => Some(self.get_owned(kernel)?.map(Cow::Owned)),
        }
    }

    #[inline(never)]
    fn get_owned(&self, kernel: &KernelRef) -> Option<Entry> {
        self.owned.lock().get(&kernel.address()).map(|(_, entry)| entry.clone())
    }

    /// Takes out the code of the declarations that have been dropped.
    pub(super) fn take_unused(&self) -> Vec<Entry> {
        self.owned
            .lock()
            .extract_if(|_, (it, _)| it.strong_count() == 0)
            .map(|(_, (_, entry))| entry)
            .collect()
    }

    /// Blocks.
    pub(super) fn load(&self, kernel: &KernelRef, settings: &Settings, family: &Family) -> Result<()> {
        if self.get(kernel).is_none() {
            let entry = match self.build(kernel, settings, family) {
                // Anything else, such as a lack of memory, may be gone by the next launch.
                Err(error)
                    if !matches!(
                        error.kind(),
                        ErrorKind::Compile | ErrorKind::Signature | ErrorKind::Unsupported
                    ) =>
                {
                    return Err(error);
                }
                lasting => lasting.map(Arc::new),
            };
            match kernel {
                KernelRef::Static(it) => drop(self.slot(it).set(entry)),
                KernelRef::Owned(it) => {
                    self.owned.lock().entry(kernel.address()).or_insert((Arc::downgrade(it), entry.clone()));
                }
            }
        }
        self.get(kernel).map_or(Ok(()), |loaded| loaded.map(drop))
    }

    /// Blocks.
    fn build(&self, declaration: &Declaration, settings: &Settings, family: &Family) -> Result<Loaded> {
        let device = self.driver.device();
        let compile = |module, capability| {
            let (entry, params, cache) =
                (&declaration.entry, &declaration.params, settings.kernel_cache.as_deref());
            let request = compile::Request {
                module,
                entry,
                params,
                capability,
                driver_major: settings.driver_major,
                cache,
            };
            settings.precompiled.get_or((declaration, module), capability, || compile::build(&request))
        };
        if let Some(handle) = declaration.function.filter(|_| device.compute_capability.is_some()) {
            // SAFETY: the declaration's author vouches for the function.
            let function = family.quietly(Need::Soon, || unsafe { self.driver.foreign_function(handle) })?;
            return Loaded::of(declaration, function, false);
        }
        match (device.compute_capability, &declaration.module, &declaration.twin) {
            (Some(capability), Some(module), _) => {
                self.link(declaration, module.id(), &compile(module, capability)?, family)
            }
            (_, module, twin) => {
                if let (Some(module), Some(capability)) = (module, settings.check_cuda) {
                    compile(module, capability)?;
                }
                declaration.check_code(device)?;
                // A twin is loaded by the same rules, though on the CPU every moment is quiet.
                family.quietly(Need::Soon, || ());
                Ok(Loaded {
                    code: Code::Twin(twin.clone().ok_or_else(|| declaration.no_code(device))?),
                    max_threads: MAX_THREADS,
                    max_shared_memory: device.shared_memory,
                    dependent: false,
                    cluster: None,
                    occupancy: Occupancy::ONE,
                    symbols: Vec::new(),
                    module: None,
                })
            }
        }
    }

    /// Finds the kernel in a loaded copy of its module, or else loads `image`.
    fn link(&self, declaration: &Declaration, source: u64, image: &Image, family: &Family) -> Result<Loaded> {
        let mut modules = self.modules.lock();
        modules.retain(|module| module.strong_count() > 0);
        let copies =
            Vec::from_iter(modules.iter().filter_map(Weak::upgrade).filter(|module| module.source == source));
        let bind =
            |module| family.quietly(Need::Soon, || self.bind(declaration, Arc::clone(module), image).ok());
        let found = copies.iter().find_map(bind);
        let home = found.as_ref().and_then(|loaded| loaded.module.as_ref());
        for other in copies.iter().filter(|&copy| home.is_none_or(|home| !Arc::ptr_eq(home, copy))) {
            other.check_apart(&declaration.entry, &image.variables)?;
        }
        let loaded = found.map_or_else(|| self.load_copy(declaration, source, image, family), Ok)?;
        if let Some(module) = &loaded.module {
            if !copies.iter().any(|copy| Arc::ptr_eq(copy, module)) {
                modules.push(Arc::downgrade(module));
            }
            module.users.lock().push((declaration.entry.clone(), image.variables.clone()));
        }
        Ok(loaded)
    }

    fn load_copy(
        &self,
        declaration: &Declaration,
        source: u64,
        image: &Image,
        family: &Family,
    ) -> Result<Loaded> {
        // SAFETY: `compile::build` checked that the image is whole.
        unsafe { self.driver.compile(&image.bytes) };
        family.quietly(Need::Soon, || {
            // SAFETY: the same.
            let library = unsafe { self.driver.load(&image.bytes) }?;
            let module = Arc::new(Module {
                source,
                library,
                users: Mutex::default(),
                last_symbol_user: Mutex::default(),
                driver: Arc::clone(&self.driver),
            });
            self.bind(declaration, module, image)
        })
    }

    fn bind(&self, declaration: &Declaration, module: Arc<Module>, image: &Image) -> Result<Loaded> {
        let missing = |what: &str, name: &str| {
            let message = format!(
                "the module has no {what} `{name}`; declare it `extern \"C\"`, or give its mangled name"
            );
            Error::new(ErrorKind::Signature, message)
        };
        // SAFETY: the module is loaded.
        let function = unsafe { self.driver.function(module.library, &image.entry) }?;
        let loaded =
            Loaded::of(declaration, function.ok_or_else(|| missing("kernel", &image.entry))?, image.checked)?;

        let declared = declaration.params.iter().zip(&declaration.starts).filter_map(|(param, &word)| {
            match param.role {
                Role::Symbol(mode) => Some((param, mode, word)),
                _ => None,
            }
        });
        let mut symbols = Vec::new();
        for ((param, mode, word), name) in declared.zip(&image.symbols) {
            // SAFETY: as above.
            let found = unsafe { self.driver.symbol(module.library, name) }?;
            let (address, bytes) = found.ok_or_else(|| missing("variable", name))?;
            symbols.push(Symbol {
                name: param.name,
                mode,
                word,
                element: param.element.size,
                address,
                bytes,
            });
        }
        Ok(Loaded { symbols, module: Some(module), ..loaded })
    }
}
