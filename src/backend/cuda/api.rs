//! The driver library and its entry points.
//!
//! cudarc's own table panics on a missing symbol, may load the toolkit's stub ahead of the driver,
//! and returns an enum that cannot hold a newer driver's codes.

use std::error::Error as _;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUmemoryPool,
    CUmodule, CUstream,
};
use libloading::Library;

use super::Unavailable;
use super::abi::{ConditionalParams, Copy2d, CopyPeer, KernelParams, LaunchConfig, PoolProperties, code};
use super::failure::Failure;
use super::green::Resource;
use super::mapping::{Access, Properties};

/// The oldest driver that has every required entry point.
pub const MINIMUM_VERSION: (u32, u32) = (12, 0);

/// The unversioned name comes last because it is often the toolkit's stub.
const NAMES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };

/// Declares [`Api`] with one method for each entry point, whose safety contract is that of `cuda.h`.
/// The method of an optional one returns `None` if the driver lacks it.
macro_rules! entry_points {
    (
        required { $(fn $name:ident($($arg:ident: $ty:ty),*);)* }
        optional { $(fn $new:ident($($new_arg:ident: $new_ty:ty),*);)* }
    ) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $($name: unsafe extern "system" fn($($ty),*) -> u32,)*
            $($new: Option<unsafe extern "system" fn($($new_ty),*) -> u32>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            fn resolve(library: &'static Library) -> Result<Self, Unavailable> {
                // SAFETY: each field has the type that `cuda.h` gives the symbol.
                unsafe {
                    Ok(Self {
                        $($name: symbol(library, stringify!($name))?,)*
                        $($new: symbol(library, stringify!($new)).ok(),)*
                    })
                }
            }

            $(#[inline]
            pub unsafe fn $name(&'static self, $($arg: $ty),*) -> Result<(), Failure> {
                // SAFETY: the caller keeps the entry point's contract.
                self.check(stringify!($name), unsafe { (self.$name)($($arg),*) })
            })*

            $(#[inline]
            pub unsafe fn $new(&'static self, $($new_arg: $new_ty),*) -> Option<Result<(), Failure>> {
                let entry = self.$new?;
                // SAFETY: the caller keeps the entry point's contract.
                Some(self.check(stringify!($new), unsafe { entry($($new_arg),*) }))
            })*
        }
    };
}

entry_points! {
    required {
        fn cuInit(flags: c_uint);
        fn cuGetErrorName(code: u32, name: *mut *const c_char);
        fn cuGetErrorString(code: u32, text: *mut *const c_char);

        fn cuDeviceGetCount(count: *mut c_int);
        fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
        fn cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
        fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: CUdevice);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);

        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        fn cuCtxGetCurrent(context: *mut CUcontext);
        fn cuCtxSetCurrent(context: CUcontext);
        fn cuCtxPushCurrent_v2(context: CUcontext);
        fn cuCtxPopCurrent_v2(context: *mut CUcontext);
        fn cuCtxGetId(context: CUcontext, id: *mut u64);
        fn cuCtxGetDevice(device: *mut CUdevice);
        fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
        fn cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
        fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);

        fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
        fn cuStreamDestroy_v2(stream: CUstream);
        fn cuStreamSynchronize(stream: CUstream);
        fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);

        fn cuEventCreate(event: *mut CUevent, flags: c_uint);
        fn cuEventDestroy_v2(event: CUevent);
        fn cuEventRecord(event: CUevent, stream: CUstream);
        fn cuEventQuery(event: CUevent);
        fn cuEventElapsedTime(milliseconds: *mut f32, from: CUevent, to: CUevent);

        fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const PoolProperties);
        fn cuMemPoolDestroy(pool: CUmemoryPool);
        fn cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: c_uint, value: *mut c_void);
        fn cuMemPoolSetAccess(pool: CUmemoryPool, access: *const Access, count: usize);
        fn cuMemPoolTrimTo(pool: CUmemoryPool, keep: usize);
        fn cuMemAllocFromPoolAsync(out: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
        fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
        fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        fn cuMemFree_v2(address: CUdeviceptr);
        fn cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
        fn cuMemFreeHost(pointer: *mut c_void);
        fn cuMemHostRegister_v2(pointer: *mut c_void, bytes: usize, flags: c_uint);
        fn cuMemHostUnregister(pointer: *mut c_void);

        fn cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const Properties, option: c_uint);
        fn cuMemAddressReserve(out: *mut CUdeviceptr, bytes: usize, align: usize, hint: CUdeviceptr, flags: u64);
        fn cuMemAddressFree(address: CUdeviceptr, bytes: usize);
        fn cuMemCreate(handle: *mut u64, bytes: usize, properties: *const Properties, flags: u64);
        fn cuMemRelease(handle: u64);
        fn cuMemMap(address: CUdeviceptr, bytes: usize, offset: usize, handle: u64, flags: u64);
        fn cuMemUnmap(address: CUdeviceptr, bytes: usize);
        fn cuMemSetAccess(address: CUdeviceptr, bytes: usize, access: *const Access, count: usize);

        fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
        fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
        fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
        fn cuMemcpyPeerAsync(
            to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
            bytes: usize, stream: CUstream
        );
        fn cuMemcpy2DAsync_v2(copy: *const Copy2d, stream: CUstream);
        fn cuMemcpy3DPeerAsync(copy: *const CopyPeer, stream: CUstream);
        fn cuMemsetD2D8Async(
            address: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize, stream: CUstream
        );
        fn cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);

        fn cuModuleLoadDataEx(
            module: *mut CUmodule, image: *const c_void,
            option_count: c_uint, options: *mut c_uint, values: *mut *mut c_void
        );
        fn cuModuleUnload(module: CUmodule);
        fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        fn cuModuleGetGlobal_v2(out: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
        fn cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: CUfunction);
        fn cuFuncSetAttribute(function: CUfunction, attribute: c_uint, value: c_int);

        fn cuLaunchKernel(
            function: CUfunction,
            blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
            threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
            shared_memory: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
        fn cuLaunchKernelEx(
            config: *const LaunchConfig, function: CUfunction,
            parameters: *mut *mut c_void, extra: *mut *mut c_void
        );

        fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
        fn cuGraphDestroy(graph: CUgraph);
        fn cuGraphAddKernelNode_v2(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const KernelParams
        );
        fn cuGraphAddEmptyNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize);
        fn cuGraphAddChildGraphNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, child: CUgraph
        );
        fn cuGraphKernelNodeSetAttribute(node: CUgraphNode, attribute: c_uint, value: *const c_void);
        fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
        fn cuGraphExecKernelNodeSetParams_v2(executable: CUgraphExec, node: CUgraphNode, params: *const KernelParams);
        fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
        fn cuGraphExecDestroy(executable: CUgraphExec);

        fn cuStreamBeginCapture_v2(stream: CUstream, mode: c_uint);
        fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
        fn cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
        fn cuStreamGetCaptureInfo_v2(
            stream: CUstream, status: *mut c_uint, id: *mut u64, graph: *mut CUgraph,
            tips: *mut *const usize, count: *mut usize
        );
        fn cuStreamUpdateCaptureDependencies(stream: CUstream, tips: *const usize, count: usize, flags: c_uint);
    }
    optional {
        // Every driver has it, but few programs need it.
        fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut c_int, function: CUfunction, threads: c_int, shared_memory: usize
        );
        // Since 12.3.
        fn cuGraphConditionalHandleCreate(
            handle: *mut u64, graph: CUgraph, context: CUcontext, default: c_uint, flags: c_uint
        );
        fn cuGraphAddDependencies_v2(
            graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const [u8; 8], count: usize
        );
        fn cuGraphAddNode_v2(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, edges: *const c_void,
            count: usize, params: *mut ConditionalParams
        );
        fn cuStreamGetPriority(stream: CUstream, priority: *mut c_int);
        fn cuPointerGetAttribute(value: *mut c_void, attribute: c_uint, address: u64);
        // Since 12.4.
        fn cuDeviceGetDevResource(device: CUdevice, resource: *mut Resource, kind: c_uint);
        fn cuDevSmResourceSplitByCount(
            groups: *mut Resource, count: *mut c_uint, all: *const Resource, rest: *mut Resource,
            flags: c_uint, size: c_uint
        );
        fn cuDevResourceGenerateDesc(description: *mut *mut c_void, resources: *mut Resource, count: c_uint);
        fn cuGreenCtxCreate(green: *mut *mut c_void, description: *mut c_void, device: CUdevice, flags: c_uint);
        fn cuGreenCtxDestroy(green: *mut c_void);
        fn cuCtxFromGreenCtx(context: *mut CUcontext, green: *mut c_void);
        fn cuModuleGetLoadingMode(mode: *mut c_uint);
        fn cuLibraryLoadData(
            library: *mut *mut c_void, image: *const c_void, options: *mut c_uint, values: *mut *mut c_void, count: c_uint,
            own_options: *mut c_uint, own_values: *mut *mut c_void, own_count: c_uint
        );
        fn cuLibraryUnload(library: *mut c_void);
        fn cuFuncLoad(function: CUfunction);
        fn cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    }
}

impl Api {
    pub fn has_edge_data(&self) -> bool {
        self.cuGraphAddDependencies_v2.is_some()
    }

    #[inline]
    fn check(&'static self, call: &'static str, code: u32) -> Result<(), Failure> {
        if code == code::SUCCESS { Ok(()) } else { Err(Failure { api: self, call, code }) }
    }
}

/// What came of loading the library. The version is known even of most drivers that cannot be used.
pub(super) struct Loaded {
    pub version: Option<(u32, u32)>,
    pub api: Result<Api, Unavailable>,
}

/// Loads the driver, once per process, without initialising it.
pub fn load() -> &'static Loaded {
    static LOADED: OnceLock<Loaded> = OnceLock::new();
    LOADED.get_or_init(|| match open().and_then(|library| Ok((library, version(library)?))) {
        Err(why) => Loaded { version: None, api: Err(why) },
        // An old driver lacks symbols too, but its age is the better explanation.
        Ok((_, version)) if version < MINIMUM_VERSION => {
            Loaded { version: Some(version), api: Err(Unavailable::DriverTooOld { version }) }
        }
        Ok((library, version)) => Loaded { version: Some(version), api: Api::resolve(library) },
    })
}

/// The library is never unloaded: the driver has threads and exit handlers of its own.
fn open() -> Result<&'static Library, Unavailable> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    let mut reasons = Vec::new();
    for &name in NAMES {
        // SAFETY: the driver's initialisers ask nothing of the process that loads it.
        match unsafe { Library::new(name) } {
            Ok(library) => return Ok(LIBRARY.get_or_init(|| library)),
            Err(error) => reasons.push(error.source().map_or_else(|| error.to_string(), ToString::to_string)),
        }
    }
    Err(Unavailable::NoLibrary { reason: reasons.join("; ") })
}

fn version(library: &'static Library) -> Result<(u32, u32), Unavailable> {
    const CALL: &str = "cuDriverGetVersion";
    let mut version = 0;
    // SAFETY: this is the type that `cuda.h` gives the symbol, and it may be called before `cuInit`.
    let code =
        unsafe { symbol::<unsafe extern "system" fn(*mut c_int) -> u32>(library, CALL)?(&mut version) };
    let version = u32::try_from(version).unwrap_or(0);
    match code {
        code::SUCCESS => Ok((version / 1000, version % 1000 / 10)),
        _ => Err(Unavailable::from_code(code, format!("{CALL} failed with code {code}"))),
    }
}

/// # Safety
/// `F` is the type of a pointer to the function `name`.
unsafe fn symbol<F: Copy>(library: &'static Library, name: &'static str) -> Result<F, Unavailable> {
    // SAFETY: the caller vouches for the type, and the library outlives the copied pointer.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| Unavailable::MissingSymbol { name })
}
