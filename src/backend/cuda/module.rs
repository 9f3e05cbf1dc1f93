//! Loads device code and finds its kernels and variables.

use std::ffi::{CString, c_int, c_uint, c_void};
use std::ptr;
use std::sync::Once;

use cudarc::driver::sys::{CUfunction, CUmodule};

use super::abi::{self, code};
use super::api::Api;
use super::context::Current;
use super::failure::Failure;
use crate::backend::{Address, Function, Library, Occupancy};
use crate::device::{Device, Feature};
use crate::error::{Error, ErrorKind, Result};
use crate::exit;

const LOG_BYTES: usize = 16 << 10;

/// The driver loads its JIT compiler, a library with exit handlers of its own, on demand.
static FIRST_PTX: Once = Once::new();

fn is_ptx(image: &[u8]) -> bool {
    image.split_last().is_some_and(|(_, text)| !text.contains(&0))
}

/// A library that no context has loaded is compiled without the lock that launches take, and [`load`] then finds the
/// code in the driver's cache. The driver's linker would give slower, relocatable code. Whatever is wrong with an
/// image is left to `load` to report.
///
/// # Safety
/// As for [`load`].
pub unsafe fn compile(current: &Current<'_>, image: &[u8]) -> Option<()> {
    let (api, mut mode, mut library) = (current.api, 0, ptr::null_mut());
    let (options, values) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller vouches for the text, and the pointers are to locals.
    unsafe {
        api.cuModuleGetLoadingMode(&mut mode)?
            .ok()
            .filter(|()| mode == abi::MODULE_LAZY_LOADING && is_ptx(image))?;
        let compiled = api.cuLibraryLoadData(
            &mut library,
            image.as_ptr().cast(),
            options,
            values,
            0,
            options,
            values,
            0,
        )?;
        FIRST_PTX.call_once(exit::arm);
        compiled.ok().and_then(|()| api.cuLibraryUnload(library)?.ok())
    }
}

/// # Safety
/// `image` is a whole cubin or fatbin, or PTX that ends in a NUL.
pub unsafe fn load(current: &Current<'_>, device: &Device, image: &[u8]) -> Result<Library> {
    static FIRST_IMAGE: Once = Once::new();

    // The driver reads headers in place, and `include_bytes!` aligns nothing. The spare word also
    // ends any text.
    let mut aligned = vec![0u128; image.len() / size_of::<u128>() + 1];
    bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);

    let mut log = vec![0u8; LOG_BYTES];
    let mut options = [abi::JIT_ERROR_LOG_BUFFER, abi::JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
    let mut module = ptr::null_mut();
    // SAFETY: the caller vouches for the image, of which the driver keeps a copy of its own. Each
    // option has a value, and the log is as long as stated.
    let loaded = unsafe {
        current.api.cuModuleLoadDataEx(
            &mut module,
            aligned.as_ptr().cast(),
            options.len() as c_uint,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        )
    };
    if is_ptx(image) { &FIRST_PTX } else { &FIRST_IMAGE }.call_once(exit::arm);

    loaded.map_err(|failure| load_error(failure, device, &abi::text(&log)))?;
    Ok(Library(module as usize))
}

/// # Safety
/// The library is loaded in the current context.
pub unsafe fn function(
    current: &Current<'_>,
    device: &Device,
    library: Library,
    name: &str,
) -> Result<Option<Function>> {
    let Ok(name) = CString::new(name) else { return Ok(None) };
    let api = current.api;
    let mut handle = ptr::null_mut();
    // SAFETY: the caller vouches for the module, and the pointers are to locals.
    match unsafe { api.cuModuleGetFunction(&mut handle, library.0 as CUmodule, name.as_ptr()) } {
        Err(failure) if failure.code == code::NOT_FOUND => return Ok(None),
        // With lazy loading, what is wrong with an image may come out only now.
        found => found.map_err(|failure| load_error(failure, device, ""))?,
    }
    // SAFETY: the function was just found in a loaded module.
    unsafe { load_function(current, device, handle) }.map(Some)
}

/// # Safety
/// The function's module is loaded in the current context.
pub unsafe fn load_function(current: &Current<'_>, device: &Device, handle: CUfunction) -> Result<Function> {
    // SAFETY: by the caller's promise.
    unsafe {
        current.api.cuFuncLoad(handle).transpose().map_err(|failure| load_error(failure, device, ""))?;
        Ok(prepare(current.api, device, handle)?)
    }
}

/// Lifts a kernel's default limits. On a driver without `cuFuncLoad`, the queries also load it.
///
/// # Safety
/// The function's module is loaded in the current context.
unsafe fn prepare(api: &'static Api, device: &Device, handle: CUfunction) -> Result<Function, Failure> {
    let get = |attribute| {
        let mut value = 0;
        // SAFETY: the caller vouches for the function, and the pointer is to a local.
        unsafe { api.cuFuncGetAttribute(&mut value, attribute, handle) }
            .map(|()| u32::try_from(value).unwrap_or(0))
    };
    // A kernel that is denied more keeps its default limit, and still launches within it.
    let request = |attribute, value: u32| {
        // SAFETY: the caller vouches for the function.
        match unsafe { api.cuFuncSetAttribute(handle, attribute, value as c_int) } {
            Err(failure) if failure.kind() == ErrorKind::Driver => Ok(()),
            outcome => outcome,
        }
    };

    let fixed = get(abi::FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
    let (dynamic, mut cluster) = (device.max_shared_memory().saturating_sub(fixed), [0; 3]);
    request(abi::FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)?;
    if device.supports(Feature::ClusterLaunch) {
        request(abi::FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        cluster = [
            get(abi::FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
            get(abi::FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
            get(abi::FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
        ];
    }
    Ok(Function {
        handle: handle as usize,
        max_threads: get(abi::FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_shared_memory: get(abi::FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
        can_wait: get(abi::FUNC_ATTRIBUTE_PTX_VERSION)? >= 90,
        // SAFETY: the caller vouches for the function.
        parameter_sizes: unsafe { parameter_sizes(api, handle) }?,
        cluster: (cluster[0] > 0).then(|| cluster.map(|size| size.max(1))),
        // SAFETY: the same.
        occupancy: unsafe { occupancy(api, device, handle, fixed) },
    })
}

/// # Safety
/// The function's module is loaded in the current context.
unsafe fn occupancy(api: &'static Api, device: &Device, handle: CUfunction, fixed: u32) -> Occupancy {
    let by_warps = std::array::from_fn(|index| {
        let (mut blocks, threads) = (0, 32 * (index as c_int + 1));
        // SAFETY: the caller vouches for the function, and the pointer is to a local. A refusal leaves it zero.
        let _ = unsafe { api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, handle, threads, 0) };
        u8::try_from(blocks).unwrap_or(u8::MAX)
    });
    // From 8.0 the system takes a kilobyte of each block's, and one block can have all the rest.
    let (reserved, unit) = if device.compute_capability >= Some((8, 0)) { (1024, 128) } else { (0, 256) };
    Occupancy {
        by_warps,
        shared_memory: device.max_shared_memory() + reserved,
        per_block: fixed + reserved,
        unit,
    }
}

/// # Safety
/// The function's module is loaded in the current context.
unsafe fn parameter_sizes(api: &'static Api, handle: CUfunction) -> Result<Option<Vec<usize>>, Failure> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the caller vouches for the function, and the pointers are to locals.
        match unsafe { api.cuFuncGetParamInfo(handle, sizes.len(), &mut offset, &mut size) } {
            Some(Ok(())) => sizes.push(size),
            // Asking for one too many is the only way to learn the count.
            Some(Err(failure)) if failure.code == code::INVALID_VALUE => return Ok(Some(sizes)),
            Some(Err(failure)) if failure.kind() != ErrorKind::Driver => return Err(failure),
            _ => return Ok(None),
        }
    }
}

/// # Safety
/// The library is loaded in the current context.
pub unsafe fn symbol(
    current: &Current<'_>,
    library: Library,
    name: &str,
) -> Result<Option<(Address, usize)>> {
    let Ok(name) = CString::new(name) else { return Ok(None) };
    let (module, mut address, mut bytes) = (library.0 as CUmodule, 0, 0);
    // SAFETY: the caller vouches for the module, and the pointers are to locals.
    match unsafe { current.api.cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr()) } {
        Ok(()) => Ok(Some((address, bytes))),
        Err(failure) if failure.code == code::NOT_FOUND => Ok(None),
        Err(failure) => Err(failure.into()),
    }
}

#[cold]
fn load_error(failure: Failure, device: &Device, log: &str) -> Error {
    // A lost device or a lack of memory is no fault of the image.
    if failure.kind() != ErrorKind::Driver {
        return failure.into();
    }
    let (major, minor) = device.compute_capability().unwrap_or_default();
    let target = format!("sm_{major}{minor}");
    let advice = match failure.code {
        code::NO_BINARY_FOR_GPU => format!("; the image has no code for {device}: build it for {target}"),
        code::UNSUPPORTED_PTX_VERSION => {
            format!("; the PTX is newer than the driver: update the driver, or build a cubin for {target}")
        }
        code::INVALID_PTX => format!("; check that the PTX is valid and targets {target} or older"),
        code::JIT_COMPILER_NOT_FOUND | code::JIT_COMPILATION_DISABLED => {
            format!("; the driver cannot compile PTX here: build a cubin for {target}")
        }
        code::INVALID_IMAGE | code::INVALID_SOURCE => format!(
            "; check that the image is PTX, a cubin or a fatbin for {target}, from a toolkit that the \
             driver supports"
        ),
        _ => String::new(),
    };
    let separator = if log.is_empty() { "" } else { "\n" };
    Error::driver(ErrorKind::Compile, failure.code, format!("{failure}{advice}{separator}{log}"))
}
