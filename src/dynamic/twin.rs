//! Twins that own state, and are handed spans.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::signature::{Form, Parameter};
use super::{DType, Span};
use crate::backend::HostCode;
use crate::code::signature::{Param, Role};
use crate::code::words_of;
use crate::data::Layout;
use crate::error::{BoxError, Error, Result};
use crate::kernel::exclusion::Exclusion;
use crate::ops::map::parameter::Kind;

pub(super) type Body = Box<dyn Fn(&[Span]) -> Result<(), BoxError> + Send + Sync>;

pub(super) struct Twin {
    /// A panic fails the device, which runs nothing more.
    body: AssertUnwindSafe<Body>,
    parameters: Arc<[Parameter]>,
    /// A kernel's, for what it accumulates into.
    params: Vec<Param>,
    result: Option<DType>,
}

impl Twin {
    pub fn new(body: Body, parameters: &Arc<[Parameter]>, result: Option<DType>) -> Self {
        let params = parameters.iter().filter_map(Parameter::of_kernel).collect();
        Self { body: AssertUnwindSafe(body), parameters: Arc::clone(parameters), params, result }
    }
}

impl HostCode for Twin {
    unsafe fn run(&self, words: &[u64]) -> Result<()> {
        let _alone = Exclusion::of(&self.params, words);
        // A map's output comes last.
        let &[out, len] = words.last_chunk().unwrap_or(&[0; 2]);
        let mut rest = words;
        let mut span_of = |parameter: &Parameter| {
            let (dtype, size) = (parameter.dtype(), |at: usize| rest[at] as usize);
            let (span, count) = match parameter.form {
                Form::Kernel(Role::Scalar) | Form::Map(Kind::Uniform | Kind::Coordinates) => {
                    let len = parameter.array_len().unwrap_or(1);
                    (Span::flat(rest.as_ptr() as u64, dtype, len.into(), false), words_of(parameter.size()))
                }
                Form::Kernel(Role::Tile(mode)) => {
                    let layout = Layout { rows: size(1), columns: size(2), leading: size(3) };
                    (Span::tile(rest[0], dtype, layout, mode.writes()), 4)
                }
                Form::Kernel(Role::Slice(mode) | Role::Pointer(mode) | Role::Symbol(mode)) => {
                    (Span::flat(rest[0], dtype, size(1).into(), mode.writes()), 2)
                }
                // An input that is the output has a null address.
                Form::Map(Kind::Each | Kind::Single) => {
                    (Span::flat(if rest[0] == 0 { out } else { rest[0] }, dtype, size(1).into(), false), 2)
                }
                Form::Map(Kind::Index) => (Span::flat(out, dtype, 0.into(), false), 0),
            };
            rest = &rest[count..];
            span
        };
        let output = self.result.map(|dtype| Span::flat(out, dtype, (len as usize).into(), true));
        let spans = Vec::from_iter(self.parameters.iter().map(&mut span_of).chain(output));
        (self.body.0)(&spans).map_err(Error::from_user)
    }
}

impl fmt::Debug for Twin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Twin")
    }
}
