//! Device code.

use std::ffi::{c_char, c_void};

use cutask::{Compiler, Module};
use cutask_bindings::options::choice;

use crate::status::cutask_status;

/// The device code of one or more kernels. Errors in it appear when one of them is first prepared or launched.
pub struct cutask_module(pub Module);

/// CUDA C++ source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_cuda(
    source: *const c_char,
    module: *mut *mut cutask_module,
) -> cutask_status {
    out!(module).make(|| Ok(cutask_module(Module::cuda(text!(source).to_owned()))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_ptx(
    ptx: *const c_char,
    module: *mut *mut cutask_module,
) -> cutask_status {
    out!(module).make(|| Ok(cutask_module(Module::ptx(text!(ptx).to_owned()))))
}

/// A cubin or a fatbin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_binary(
    image: *const c_void,
    size: usize,
    module: *mut *mut cutask_module,
) -> cutask_status {
    out!(module).make(|| Ok(cutask_module(Module::binary(bytes!(image, size).to_vec()))))
}

/// A file of any of those kinds, told apart by its extension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_file(
    path: *const c_char,
    module: *mut *mut cutask_module,
) -> cutask_status {
    out!(module).make(|| Ok(cutask_module(Module::file(text!(path)))))
}

/// Another module, with one more folder to search for headers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_include_dir(
    module: *const cutask_module,
    path: *const c_char,
    result: *mut *mut cutask_module,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_module(handle!(module).0.clone().include_dir(text!(path)))))
}

/// One with a macro.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_define(
    module: *const cutask_module,
    name: *const c_char,
    value: *const c_char,
    result: *mut *mut cutask_module,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_module(handle!(module).0.clone().define(text!(name), text!(value)))))
}

/// One with the text of `#include "name"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_header(
    module: *const cutask_module,
    name: *const c_char,
    source: *const c_char,
    result: *mut *mut cutask_module,
) -> cutask_status {
    out!(result)
        .make(|| Ok(cutask_module(handle!(module).0.clone().header(text!(name), text!(source).to_owned()))))
}

/// One with another option for the compiler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_option(
    module: *const cutask_module,
    flag: *const c_char,
    result: *mut *mut cutask_module,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_module(handle!(module).0.clone().option(text!(flag)))))
}

/// One that is compiled only by "nvrtc" or only by "nvcc".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_compiler(
    module: *const cutask_module,
    name: *const c_char,
    result: *mut *mut cutask_module,
) -> cutask_status {
    out!(result).make(|| {
        let compiler = choice(text!(name), &[("nvrtc", Compiler::Nvrtc), ("nvcc", Compiler::Nvcc)])?;
        Ok(cutask_module(handle!(module).0.clone().compiler(compiler)))
    })
}

/// One with an instance of a kernel template, so that this shares the module's variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_module_instance(
    module: *const cutask_module,
    name: *const c_char,
    result: *mut *mut cutask_module,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_module(handle!(module).0.clone().instance(text!(name)))))
}
