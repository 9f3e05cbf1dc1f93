//! Kernels, maps and their launches.

use std::ffi::{c_char, c_void};

use cutask::dynamic::{Argument, Code, Kernel, Passing};
use cutask::{Result, UncheckedCall};
use cutask_bindings::invalid;
use smallvec::SmallVec;

use crate::callback::{self, User, cutask_drop_fn, cutask_host_fn};
use crate::data::{accesses, array, cutask_access, cutask_data};
use crate::flow::cutask_flow;
use crate::graph::cutask_scalar;
use crate::grid::cutask_grid;
use crate::module::cutask_module;
use crate::status::{cutask_status, outcome};
use crate::task::cutask_task;

/// A kernel, or a map.
pub struct cutask_kernel {
    pub kernel: Kernel,
    /// The arguments of a call.
    count: usize,
}

/// One argument of a kernel or a map. Set `value` and `size`, or `data`, or `scalar`, and leave the others zero.
#[repr(C)]
pub struct cutask_arg {
    pub value: *const c_void,
    pub size: usize,
    /// An array, or a tile.
    pub data: *const cutask_data,
    pub scalar: *const cutask_scalar,
}

impl cutask_kernel {
    fn new(kernel: Kernel) -> Self {
        Self { count: kernel.parameters().iter().filter(|it| it.passing() != Passing::Index).count(), kernel }
    }

    /// # Safety
    /// They are the parameters of an exported function.
    #[inline]
    unsafe fn arguments<'a>(
        &self,
        count: usize,
        args: *const cutask_arg,
    ) -> Result<SmallVec<[Argument<'a>; 8]>> {
        // Before any is read, as a wrong count may be past the list's end.
        if count != self.count {
            return Err(invalid(format!(
                "`{}` takes {} arguments, but was given {count}",
                self.kernel.name(),
                self.count
            )));
        }
        let mut arguments = SmallVec::new();
        for (at, arg) in list!(args, count, count).iter().enumerate() {
            let refuse = |why| invalid(format!("`args[{at}]` of `{}` {why}", self.kernel.name()));
            arguments.push(match (arg.value.is_null(), arg.data.is_null(), arg.scalar.is_null()) {
                (false, true, true) => Argument::Value(bytes!(arg.value, arg.size)),
                (true, false, true) => match handle!(arg.data) {
                    cutask_data::Array(data) => Argument::Data(data),
                    cutask_data::Tile(tile) => Argument::Tile(tile),
                    cutask_data::Token(_) => return Err(refuse("is a token; use `cutask_flow_launch_with`")),
                },
                (true, true, false) => Argument::Scalar(&handle!(arg.scalar).0),
                _ => return Err(refuse("must have just one of `value`, `data` and `scalar`")),
            });
        }
        Ok(arguments)
    }
}

fn with_twin(twin: cutask_host_fn, user: User) -> Code {
    let Some(twin) = twin else { return Code::new() };
    Code::new().twin(move |spans| {
        let spans = callback::spans(spans.iter().map(Some));
        // SAFETY: it came with this pointer, and the spans are valid while it runs.
        Ok(outcome(|| unsafe { twin(user.pointer(), spans.as_ptr()) })?)
    })
}

/// Declares a kernel from a signature such as "axpy(a: f32, x: &[f32], y: &mut [f32])". A slice is a pointer and a `size_t`
/// in `cuda`, which must stay inside its arguments. `twin` does the whole job on the CPU, and if it fails, so does its
/// device. Either can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_kernel_new(
    signature: *const c_char,
    cuda: *const c_char,
    twin: cutask_host_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    kernel: *mut *mut cutask_kernel,
) -> cutask_status {
    let code = with_twin(twin, User::new(user, drop));
    out!(kernel).make(|| {
        let code = optional!(text, cuda).map(str::to_owned).into_iter().fold(code, Code::module);
        // SAFETY: the code is the caller's promise.
        unsafe { Kernel::new(text!(signature), code) }.map(cutask_kernel::new)
    })
}

/// The same from a module. `entry` is the kernel's name there, or null for that of the signature.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_kernel_from_module(
    signature: *const c_char,
    module: *const cutask_module,
    entry: *const c_char,
    twin: cutask_host_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    kernel: *mut *mut cutask_kernel,
) -> cutask_status {
    let code = with_twin(twin, User::new(user, drop));
    out!(kernel).make(|| {
        let code =
            optional!(text, entry).into_iter().fold(code.module(handle!(module).0.clone()), Code::entry);
        // SAFETY: the code is the caller's promise.
        unsafe { Kernel::new(text!(signature), code) }.map(cutask_kernel::new)
    })
}

/// The same from a `CUfunction`, which stays loaded while the kernel or its tasks last, and runs only in its own context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_kernel_from_function(
    signature: *const c_char,
    function: *mut c_void,
    twin: cutask_host_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    kernel: *mut *mut cutask_kernel,
) -> cutask_status {
    let code = with_twin(twin, User::new(user, drop)).function(function);
    // SAFETY: the code is the caller's promise.
    out!(kernel).make(|| unsafe { Kernel::new(text!(signature), code) }.map(cutask_kernel::new))
}

/// Declares an elementwise function from a signature such as "saxpy(a: f32, x: [f32], y: [f32]) -> f32", a CUDA
/// `expression`, and a `prelude` of source that this can use. `twin` is called once, and its last span is the output. Any
/// of the three can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_map_new(
    signature: *const c_char,
    expression: *const c_char,
    prelude: *const c_char,
    twin: cutask_host_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    map: *mut *mut cutask_kernel,
) -> cutask_status {
    let code = with_twin(twin, User::new(user, drop));
    out!(map).make(|| {
        let code = optional!(text, expression).into_iter().fold(code, Code::expression);
        let code = optional!(text, prelude).into_iter().fold(code, Code::prelude);
        // SAFETY: the code is the caller's promise.
        unsafe { Kernel::map(text!(signature), code) }.map(cutask_kernel::new)
    })
}

/// Submits a kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_launch(
    flow: *const cutask_flow,
    kernel: *const cutask_kernel,
    grid: cutask_grid,
    count: usize,
    args: *const cutask_arg,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (flow, kernel) = (&handle!(flow).flow, handle!(kernel));
        // SAFETY: they are this function's parameters, and staying inside the arguments is the kernel's promise.
        unsafe { flow.launch_unchecked(kernel.kernel.call(&kernel.arguments(count, args)?)?, grid.core()?) }
    })
}

/// The same, also ordered by `access`, which is usually of tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_launch_with(
    flow: *const cutask_flow,
    kernel: *const cutask_kernel,
    grid: cutask_grid,
    count: usize,
    args: *const cutask_arg,
    access_count: usize,
    access: *const cutask_access,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (flow, kernel) = (&handle!(flow).flow, handle!(kernel));
        // SAFETY: as for `cutask_flow_launch`.
        unsafe {
            let call = kernel.kernel.call(&kernel.arguments(count, args)?)?;
            flow.launch_unchecked(
                accesses(access_count, access)?.into_iter().fold(call, UncheckedCall::with),
                grid.core()?,
            )
        }
    })
}

/// Sets each element of `out` to a map's value at that position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_map(
    flow: *const cutask_flow,
    map: *const cutask_kernel,
    count: usize,
    args: *const cutask_arg,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (flow, map) = (&handle!(flow).flow, handle!(map));
        // SAFETY: they are this function's parameters.
        map.kernel.apply(flow, &unsafe { map.arguments(count, args) }?, array!(out))
    })
}
