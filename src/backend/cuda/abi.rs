//! The constants and structs of `cuda.h` that this backend uses.
//!
//! cudarc's versions change with the toolkit of the build machine, and its enums are undefined
//! behaviour for a value that they do not list.

use std::ffi::{c_int, c_uint, c_void};

use cudarc::driver::sys::{CUcontext, CUgraph, CUstream};

use crate::backend::{Address, Geometry, Rows};

/// `CUresult`.
pub mod code {
    pub const SUCCESS: u32 = 0;
    pub const INVALID_VALUE: u32 = 1;
    pub const OUT_OF_MEMORY: u32 = 2;
    pub const DEINITIALIZED: u32 = 4;
    pub const STUB_LIBRARY: u32 = 34;
    pub const DEVICE_UNAVAILABLE: u32 = 46;
    pub const NO_DEVICE: u32 = 100;
    pub const INVALID_IMAGE: u32 = 200;
    pub const NO_BINARY_FOR_GPU: u32 = 209;
    pub const ECC_UNCORRECTABLE: u32 = 214;
    pub const INVALID_PTX: u32 = 218;
    pub const NVLINK_UNCORRECTABLE: u32 = 220;
    pub const JIT_COMPILER_NOT_FOUND: u32 = 221;
    pub const UNSUPPORTED_PTX_VERSION: u32 = 222;
    pub const JIT_COMPILATION_DISABLED: u32 = 223;
    pub const CONTAINED: u32 = 226;
    pub const INVALID_SOURCE: u32 = 300;
    pub const NOT_FOUND: u32 = 500;
    pub const NOT_READY: u32 = 600;
    pub const ILLEGAL_ADDRESS: u32 = 700;
    pub const LAUNCH_TIMEOUT: u32 = 702;
    pub const CONTEXT_IS_DESTROYED: u32 = 709;
    pub const ASSERT: u32 = 710;
    pub const HARDWARE_STACK_ERROR: u32 = 714;
    pub const ILLEGAL_INSTRUCTION: u32 = 715;
    pub const MISALIGNED_ADDRESS: u32 = 716;
    pub const INVALID_ADDRESS_SPACE: u32 = 717;
    pub const INVALID_PC: u32 = 718;
    pub const LAUNCH_FAILED: u32 = 719;
    pub const TENSOR_MEMORY_LEAK: u32 = 721;
    pub const NOT_SUPPORTED: u32 = 801;
    pub const SYSTEM_NOT_READY: u32 = 802;
    pub const SYSTEM_DRIVER_MISMATCH: u32 = 803;
    pub const COMPAT_NOT_SUPPORTED_ON_DEVICE: u32 = 804;
    pub const MPS_CLIENT_TERMINATED: u32 = 810;
    pub const STREAM_CAPTURE_INVALIDATED: u32 = 901;
    pub const EXTERNAL_DEVICE: u32 = 911;
}

pub const DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_uint = 16;
pub const DEVICE_ATTRIBUTE_COMPUTE_MODE: c_uint = 20;
pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_uint = 75;
pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_uint = 76;
pub const DEVICE_ATTRIBUTE_REGISTERED_HOST_POINTER: c_uint = 91;
pub const DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: c_uint = 95;
pub const DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_uint = 97;
pub const DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED: c_uint = 99;
pub const DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_uint = 102;
pub const DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: c_uint = 115;
pub const DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: c_uint = 120;
pub const DEVICE_ATTRIBUTE_HOST_NUMA_ID: c_uint = 134;
pub const DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_uint = 141;

pub const COMPUTEMODE_PROHIBITED: c_uint = 2;
pub const COMPUTEMODE_EXCLUSIVE_PROCESS: c_uint = 3;

pub const FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_uint = 0;
pub const FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: c_uint = 1;
pub const FUNC_ATTRIBUTE_PTX_VERSION: c_uint = 5;
pub const FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;
pub const FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: c_uint = 11;
pub const FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT: c_uint = 12;
pub const FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH: c_uint = 13;
pub const FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: c_uint = 14;

pub const MODULE_LAZY_LOADING: c_uint = 2;
pub const JIT_ERROR_LOG_BUFFER: c_uint = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_uint = 6;

pub const LAUNCH_ATTRIBUTE_COOPERATIVE: c_uint = 2;
pub const LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: c_uint = 4;
pub const LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;

/// The `CUgraphEdgeData` of a programmatic edge from the programmatic port.
pub const DEPENDENT_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

pub const MEMORY_TYPE_DEVICE: u32 = 2;
pub const POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
pub const POINTER_ATTRIBUTE_IS_MANAGED: c_uint = 8;
pub const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;

pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const STREAM_CAPTURE_MODE_RELAXED: c_uint = 2;
pub const STREAM_SET_CAPTURE_DEPENDENCIES: c_uint = 1;
const GRAPH_NODE_TYPE_CONDITIONAL: c_uint = 13;
pub const EVENT_DISABLE_TIMING: c_uint = 2;

pub const MEMHOSTALLOC_PORTABLE: c_uint = 1;
pub const MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub const MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
pub const MEMPOOL_ATTR_RELEASE_THRESHOLD: c_uint = 4;
const MEM_ALLOCATION_TYPE_PINNED: c_uint = 1;
const MEM_HANDLE_TYPE_NONE: c_uint = 0;
const MEM_LOCATION_TYPE_DEVICE: c_uint = 1;

/// `CUmemPoolProps`.
#[repr(C)]
pub(super) struct PoolProperties {
    allocation_type: c_uint,
    handle_types: c_uint,
    location_type: c_uint,
    location_id: c_int,
    win32_security_attributes: usize,
    /// Later versions carve fields out of this, for which zero is the default.
    reserved: [u8; 64],
}

impl PoolProperties {
    /// Ordinary memory of one device, which cannot be exported.
    pub fn on_device(device: c_int) -> Self {
        Self {
            allocation_type: MEM_ALLOCATION_TYPE_PINNED,
            handle_types: MEM_HANDLE_TYPE_NONE,
            location_type: MEM_LOCATION_TYPE_DEVICE,
            location_id: device,
            win32_security_attributes: 0,
            reserved: [0; 64],
        }
    }
}

/// `CUlaunchAttribute`, for values of up to three integers.
#[repr(C, align(8))]
pub(super) struct LaunchAttribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 3],
    rest_of_union: [u8; 52],
}

impl LaunchAttribute {
    /// Those that a launch of this geometry needs.
    pub fn of(geometry: &Geometry) -> impl Iterator<Item = Self> + use<> {
        let cluster = geometry.cluster.map(|blocks| (LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, blocks));
        let cooperative = geometry.cooperative.then_some((LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]));
        let dependent =
            geometry.dependent.then_some((LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]));
        cluster.into_iter().chain(cooperative).chain(dependent).map(|(id, value)| Self {
            id,
            padding: 0,
            value,
            rest_of_union: [0; 52],
        })
    }

    pub fn id(&self) -> c_uint {
        self.id
    }

    /// The whole union.
    pub fn value(&self) -> *const c_void {
        std::ptr::from_ref(self).wrapping_byte_add(std::mem::offset_of!(Self, value)).cast()
    }
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub(super) struct KernelParams {
    pub function: usize,
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_memory: c_uint,
    pub parameters: *const *const u64,
    /// `extra`, `kern` and `ctx`.
    pub unused: [usize; 3],
}

/// `CUgraphNodeParams`, for a conditional node with one body.
#[repr(C)]
pub(super) struct ConditionalParams {
    node_type: [c_uint; 4],
    handle: u64,
    is_while: c_uint,
    count: c_uint,
    /// Set by the driver.
    pub bodies: *const CUgraph,
    context: CUcontext,
    reserved: [u64; 26],
}

impl ConditionalParams {
    pub fn new(handle: u64, is_while: bool, context: CUcontext) -> Self {
        let (node_type, bodies) = ([GRAPH_NODE_TYPE_CONDITIONAL, 0, 0, 0], std::ptr::null());
        Self { node_type, handle, is_while: is_while.into(), count: 1, bodies, context, reserved: [0; 26] }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(super) struct Copy2d {
    from: CopySide,
    to: CopySide,
    width: usize,
    height: usize,
}

#[repr(C)]
struct CopySide {
    corner: [usize; 2],
    memory_type: c_uint,
    host: usize,
    address: Address,
    array: usize,
    pitch: usize,
}

impl Copy2d {
    /// The driver tells from each address where it lies.
    pub fn new(to: Address, from: Address, rows: Rows) -> Self {
        const UNIFIED: c_uint = 4;
        let side = |address, pitch| CopySide {
            corner: [0; 2],
            memory_type: UNIFIED,
            host: 0,
            address,
            array: 0,
            pitch,
        };
        Self {
            from: side(from, rows.from_pitch),
            to: side(to, rows.to_pitch),
            width: rows.width,
            height: rows.count,
        }
    }
}

/// `CUDA_MEMCPY3D_PEER`, for one layer.
#[repr(C)]
pub(super) struct CopyPeer {
    from: PeerSide,
    to: PeerSide,
    extent: [usize; 3],
}

#[repr(C)]
struct PeerSide {
    corner_and_level: [usize; 4],
    memory_type: c_uint,
    host: usize,
    address: Address,
    array: usize,
    context: CUcontext,
    pitch: usize,
    height: usize,
}

impl CopyPeer {
    pub fn new(to: (Address, CUcontext), from: (Address, CUcontext), rows: Rows) -> Self {
        const DEVICE: c_uint = 2;
        let side = |(address, context), pitch| PeerSide {
            corner_and_level: [0; 4],
            memory_type: DEVICE,
            host: 0,
            address,
            array: 0,
            context,
            pitch,
            height: rows.count,
        };
        Self {
            from: side(from, rows.from_pitch),
            to: side(to, rows.to_pitch),
            extent: [rows.width, rows.count, 1],
        }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_memory: c_uint,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<PoolProperties>() == 88);
    assert!(size_of::<LaunchAttribute>() == 72);
    assert!(size_of::<Copy2d>() == 128);
    assert!(size_of::<CopyPeer>() == 200);
    assert!(size_of::<LaunchConfig>() == 56);
    assert!(size_of::<KernelParams>() == 72);
    assert!(size_of::<ConditionalParams>() == 256);
};

/// The C string that the driver left in a buffer.
pub fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}
