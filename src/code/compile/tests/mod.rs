//! Tests of [`build`] as a whole.

mod caching;
mod dialects;
mod fields;
mod files;
mod images;
mod signatures;
mod sources;
mod variables;

use super::*;
use crate::code::module::Compiler;
use crate::order::Mode::{Overwrite, Read, Write};

fn request<'a>(module: &'a Module, entry: &'a str, params: &'a [Param]) -> Request<'a> {
    Request { module, entry, params, capability: (8, 0), driver_major: None, cache: None }
}

fn compile(module: impl Into<Module>, entry: &str, params: &[Param]) -> Result<Image> {
    build(&request(&module.into(), entry, params))
}

/// The parameters of `k(int* out, size_t n)`.
fn out() -> [Param; 1] {
    [Param::of::<i32>("out", Role::Slice(Write))]
}

fn scalar<T: 'static>(name: &'static str) -> Param {
    Param::of::<T>(name, Role::Scalar)
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.err().expect("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}
