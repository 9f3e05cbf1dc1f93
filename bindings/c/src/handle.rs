//! Counted handles, which know their kind.

use std::ffi::c_void;
use std::sync::Arc;

use cutask::Result;
use cutask_bindings::process::is_forked;

use crate::arguments::Name;
use crate::status::{CUTASK_OK, call};

/// The first kind's tag, which other memory is unlikely to hold.
const FIRST_TAG: u64 = 0x6375_7461_736b_0000;

/// What a handle points to.
#[repr(C)]
struct Object<T> {
    tag: u64,
    value: T,
}

pub trait Handle: Send + Sync + Sized {
    /// Its index in `CLASSES`.
    const KIND: usize;
}

struct Class {
    name: &'static str,
    retain: unsafe fn(*const c_void),
    release: unsafe fn(*const c_void),
}

macro_rules! kinds {
    ($($module:ident: $($kind:ident),*;)*) => {
        enum Kind { $($($kind,)*)* }

        $($(impl Handle for crate::$module::$kind {
            const KIND: usize = Kind::$kind as usize;
        })*)*

        static CLASSES: &[Class] = &[$($(Class {
            name: stringify!($kind),
            retain: retain::<crate::$module::$kind>,
            release: release::<crate::$module::$kind>,
        },)*)*];
    };
}

kinds! {
    block: cutask_block;
    condition: cutask_condition;
    data: cutask_data;
    direct: cutask_joined, cutask_lease;
    flow: cutask_flow;
    graph: cutask_graph, cutask_graph_cache, cutask_scalar;
    kernel: cutask_kernel;
    module: cutask_module;
    partition: cutask_partition;
    place: cutask_place, cutask_place_grid;
    placement: cutask_placement;
    ranks: cutask_communicator;
    report: cutask_text;
    runtime: cutask_runtime;
    task: cutask_task;
}

pub fn new<T: Handle>(value: T) -> *mut T {
    Arc::into_raw(Arc::new(Object { tag: FIRST_TAG + T::KIND as u64, value })).cast_mut().cast()
}

unsafe fn retain<T>(handle: *const c_void) {
    // SAFETY: its class is that of `T`, so it is from `new::<T>`, and its caller has a count.
    unsafe { Arc::increment_strong_count(handle.cast::<Object<T>>()) };
}

unsafe fn release<T>(handle: *const c_void) {
    // SAFETY: as for `retain`.
    unsafe { Arc::decrement_strong_count(handle.cast::<Object<T>>()) };
}

/// # Safety
/// It is null or a live handle.
#[inline]
unsafe fn kind_of(handle: *const c_void, name: Name) -> Result<usize> {
    if handle.is_null() {
        return Err(name.refuse("is null; pass a handle, and check the call that was to make it"));
    }
    // SAFETY: every object begins with its tag.
    let kind = unsafe { handle.cast::<u64>().read_unaligned() }.wrapping_sub(FIRST_TAG) as usize;
    if kind < CLASSES.len() { Ok(kind) } else { Err(name.refuse("is no handle of cutask's")) }
}

/// # Safety
/// It is null or a handle of any kind, which lives for `'a`.
#[inline]
pub unsafe fn borrow<'a, T: Handle>(handle: *const T, name: Name) -> Result<&'a T> {
    // SAFETY: by the caller's promise.
    match unsafe { kind_of(handle.cast(), name) }? {
        // SAFETY: its tag says that it is from `new::<T>`.
        kind if kind == T::KIND => Ok(unsafe { &(*handle.cast::<Object<T>>()).value }),
        kind => {
            Err(name.refuse(format!("is a `{}`; pass a `{}`", CLASSES[kind].name, CLASSES[T::KIND].name)))
        }
    }
}

/// Counts one more owner of a handle of any kind, and returns it. For null it returns null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_retain(handle: *const c_void) -> *mut c_void {
    // SAFETY: the caller passes a live handle.
    let retain = || unsafe { kind_of(handle, name!(handle)).map(|kind| (CLASSES[kind].retain)(handle)) };
    if !handle.is_null() && call(retain) == CUTASK_OK { handle.cast_mut() } else { std::ptr::null_mut() }
}

/// Counts one owner less. It never waits, as tasks keep what they use. For null it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_release(handle: *const c_void) {
    if !handle.is_null() && !is_forked() {
        // SAFETY: the caller passes a live handle, and gives up its count.
        call(|| unsafe { kind_of(handle, name!(handle)).map(|kind| (CLASSES[kind].release)(handle)) });
    }
}
