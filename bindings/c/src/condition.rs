//! What loops and branches test.

use std::cmp::Ordering;
use std::ffi::c_void;

use cutask::{Condition, dynamic};

use crate::data::{array, cutask_data};
use crate::status::cutask_status;

/// A test of up to 32 numbers, made where they lie. Neither a comparison with NaN nor its negation holds.
pub struct cutask_condition(pub Condition);

/// Holds while the one element of `value` is above `bound`, which has its type and `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_above(
    value: *const cutask_data,
    bound: *const c_void,
    size: usize,
    condition: *mut *mut cutask_condition,
) -> cutask_status {
    out!(condition).make(|| {
        Ok(cutask_condition(dynamic::condition(array!(value), Ordering::Greater, bytes!(bound, size))?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_below(
    value: *const cutask_data,
    bound: *const c_void,
    size: usize,
    condition: *mut *mut cutask_condition,
) -> cutask_status {
    out!(condition).make(|| {
        Ok(cutask_condition(dynamic::condition(array!(value), Ordering::Less, bytes!(bound, size))?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_at_least(
    value: *const cutask_data,
    bound: *const c_void,
    size: usize,
    condition: *mut *mut cutask_condition,
) -> cutask_status {
    out!(condition).make(|| {
        Ok(cutask_condition(!dynamic::condition(array!(value), Ordering::Less, bytes!(bound, size))?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_at_most(
    value: *const cutask_data,
    bound: *const c_void,
    size: usize,
    condition: *mut *mut cutask_condition,
) -> cutask_status {
    out!(condition).make(|| {
        Ok(cutask_condition(!dynamic::condition(array!(value), Ordering::Greater, bytes!(bound, size))?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_nonzero(
    value: *const cutask_data,
    condition: *mut *mut cutask_condition,
) -> cutask_status {
    out!(condition).make(|| {
        let value = array!(value);
        Ok(cutask_condition(!dynamic::condition(value, Ordering::Equal, &vec![0; value.dtype().size()])?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_and(
    a: *const cutask_condition,
    b: *const cutask_condition,
    result: *mut *mut cutask_condition,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_condition(handle!(a).0.clone() & handle!(b).0.clone())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_or(
    a: *const cutask_condition,
    b: *const cutask_condition,
    result: *mut *mut cutask_condition,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_condition(handle!(a).0.clone() | handle!(b).0.clone())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_not(
    condition: *const cutask_condition,
    result: *mut *mut cutask_condition,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_condition(!handle!(condition).0.clone())))
}

/// One that a loop tests only before every so many turns, which makes turns cheaper.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_condition_every(
    condition: *const cutask_condition,
    turns: u32,
    result: *mut *mut cutask_condition,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_condition(handle!(condition).0.clone().every(turns))))
}
