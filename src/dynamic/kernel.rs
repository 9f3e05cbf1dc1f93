//! Kernels and maps that are declared at run time.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::data::wrong_type;
use super::signature::{Form, Parameter, Passing, Signature};
use super::twin::{Body, Twin};
use super::{DType, Data, Scalar, Span, Tile};
use crate::Module;
use crate::backend::HostCode;
use crate::code::signature::Role;
use crate::code::{Declaration, KernelRef};
use crate::error::{BoxError, Error, Result};
use crate::flow::{Flow, Task};
use crate::kernel::call::{Packer, UncheckedCall};
use crate::label::Label;
use crate::ops::map::parameter::Kind;
use crate::ops::map::{Function, Mapping};
use crate::runtime::Runtime;

/// The code of a [`Kernel`]: the lines that follow the signature in [`kernel!`](crate::kernel) or [`map!`](crate::map).
#[derive(Default)]
#[must_use]
pub struct Code {
    module: Option<Module>,
    entry: Option<String>,
    function: Option<usize>,
    dependent: bool,
    prelude: Option<String>,
    expression: Option<String>,
    twin: Option<Body>,
}

impl Code {
    /// No code for either backend yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A kernel's CUDA source, or its module.
    pub fn module(self, module: impl Into<Module>) -> Self {
        Self { module: Some(module.into()), ..self }
    }

    /// The kernel's name in that, if it is not the signature's.
    pub fn entry(self, name: impl Into<String>) -> Self {
        Self { entry: Some(name.into()), ..self }
    }

    /// A `CUfunction` in place of a module. Only the sizes of its parameters are checked, and its limits on shared memory
    /// and clusters are lifted.
    pub fn function(self, function: *mut c_void) -> Self {
        Self { function: Some(function as usize), ..self }
    }

    /// Lets a launch begin while the kernel ahead of it is ending.
    pub fn dependent(self, dependent: bool) -> Self {
        Self { dependent, ..self }
    }

    /// A map's CUDA expression.
    pub fn expression(self, text: impl Into<String>) -> Self {
        Self { expression: Some(text.into()), ..self }
    }

    /// CUDA C++ that the expression can use.
    pub fn prelude(self, text: impl Into<String>) -> Self {
        Self { prelude: Some(text.into()), ..self }
    }

    /// What does the whole job on the CPU, once per launch. If it fails or panics, its device fails.
    ///
    /// It is handed a span of host memory for each parameter, values too, and one that is not a tile has one axis. A map's
    /// twin also gets the output, last, which can be an input as well. Its `#[index]` is an empty span, or the output's
    /// shape if it is an array.
    pub fn twin(self, twin: impl Fn(&[Span]) -> Result<(), BoxError> + Send + Sync + 'static) -> Self {
        Self { twin: Some(Box::new(twin)), ..self }
    }

    fn check(&self, signature: &Signature) -> Result<()> {
        let has_symbols =
            signature.parameters.iter().any(|it| matches!(it.form, Form::Kernel(Role::Symbol(_))));
        let of_a_kernel = self.module.is_some() || self.function.is_some() || self.entry.is_some();
        let why = match signature.result {
            Some(_) if of_a_kernel => "a map takes an expression, and no module, entry or function",
            None if self.expression.is_some() || self.prelude.is_some() => {
                "only a map takes an expression or a prelude"
            }
            _ if self.function == Some(0) => "its function is null; pass a loaded one",
            _ if self.function.is_some() && (self.module.is_some() || has_symbols) => {
                "a function goes with no module and no `#[symbol]`; give the module alone"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("cannot declare `{}`: {why}", signature.name)))
    }
}

/// What is passed for one [`Parameter`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// The bytes of a value.
    Value(&'a [u8]),
    /// A value that a graph can change.
    Scalar(&'a Scalar),
    /// An array, or some of its rows.
    Data(&'a Data),
    /// A rectangle.
    Tile(&'a Tile),
}

/// A kernel or a map that is declared at run time. A clone is the same one, and tasks keep it alive.
///
/// Its code is unloaded and its twin dropped some time after the last has gone: when another kernel is loaded, at a
/// [`trim`](Runtime::trim), or with the runtime.
#[derive(Clone)]
pub struct Kernel {
    declaration: KernelRef,
    parameters: Arc<[Parameter]>,
    /// A map's result, and the elements of one of its blocks.
    map: Option<(DType, usize)>,
}

impl Kernel {
    /// Declares a kernel from a signature in the syntax of [`kernel!`](crate::kernel), such as
    /// `axpy(a: f32, x: &[f32], y: &mut [f32])`. Its types are those of [`DType`] and, for values, arrays of them.
    ///
    /// # Safety
    /// The code keeps the promise that `kernel!` asks for. A function stays loaded while the kernel or its tasks last, and
    /// is launched only in its own context.
    pub unsafe fn new(signature: &str, code: Code) -> Result<Self> {
        let signature = Signature::parse(signature, false)?;
        code.check(&signature)?;
        let (parameters, twin) = parts(&signature, code.twin);
        let params = Vec::from_iter(parameters.iter().filter_map(Parameter::of_kernel));
        // SAFETY: the twin reads these parameters, and the caller vouches for the code.
        let declaration = unsafe {
            Declaration::with_context(signature.name, &params, code.module, code.entry, twin)
                .dependent(code.dependent)
        };
        let declaration = KernelRef::Owned(Arc::new(Declaration { function: code.function, ..declaration }));
        Ok(Self { declaration, parameters, map: None })
    }

    /// Declares an elementwise function from a signature in the syntax of [`map!`](crate::map), such as
    /// `saxpy(a: f32, x: [f32], y: [f32]) -> f32`.
    ///
    /// # Safety
    /// The code keeps the promise that `map!` asks for.
    #[track_caller]
    pub unsafe fn map(signature: &str, code: Code) -> Result<Self> {
        let signature = Signature::parse(signature, true)?;
        code.check(&signature)?;
        let (parameters, twin) = parts(&signature, code.twin);
        let inputs = Vec::from_iter(parameters.iter().filter_map(Parameter::of_map));
        let result = signature.result.and_then(|dtype| Some((dtype, Parameter::output(dtype).of_map()?)));
        let (dtype, output) = result.ok_or_else(|| Error::invalid("a map needs a result"))?;
        let (site, prelude, text) =
            (Label::here("map").site.to_string(), code.prelude.as_deref(), code.expression.as_deref());
        // SAFETY: as for `new`.
        let Function { declaration, tile } =
            unsafe { Function::with_context(signature.name, &site, (&inputs, output), prelude, text, twin) };
        Ok(Self {
            declaration: KernelRef::Owned(Arc::new(declaration)),
            parameters,
            map: Some((dtype, tile)),
        })
    }

    /// The name in its signature.
    pub fn name(&self) -> &str {
        self.declaration.name
    }

    /// Its parameters. A call has an argument for each that is not an [index](Passing::Index).
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The type that a map makes. A kernel has none.
    pub fn result(&self) -> Option<DType> {
        self.map.map(|(dtype, _)| dtype)
    }

    /// As [`Runtime::prepare`].
    #[track_caller]
    pub fn prepare(&self, runtime: &Runtime) -> impl Future<Output = Result<()>> + Send + use<> {
        runtime.prepare_any(&self.declaration)
    }

    /// Fails unless the arguments suit the parameters. Nothing is ever converted.
    #[track_caller]
    pub fn check(&self, arguments: &[Argument<'_>]) -> Result<()> {
        let (label, mut passed) = (Label::here(self.declaration.name), self.passed());
        let checked = match (passed.clone().count(), arguments.len()) {
            (wanted, given) if wanted == given => {
                arguments.iter().zip(&mut passed).try_for_each(|(it, to)| it.check(to))
            }
            (wanted, given) => {
                Err(Error::invalid(format!("it takes {wanted} arguments, but was given {given}")))
            }
        };
        checked.map_err(|error| error.in_task(label, "was refused"))
    }

    /// A call of a kernel, for [`Flow::launch_unchecked`]. Without a raw pointer in the signature, any launch is safe.
    #[track_caller]
    pub fn call<'a>(&self, arguments: &[Argument<'a>]) -> Result<UncheckedCall<'a>> {
        self.check(arguments)?;
        let mut packer = Packer::of(self.declaration.clone());
        if self.map.is_some() {
            return Err(Error::invalid(format!(
                "`{}` is a map; give it an output, and no grid",
                self.name()
            )));
        }
        for (parameter, argument) in self.passed().zip(arguments) {
            match (parameter.form, *argument) {
                (
                    Form::Kernel(Role::Slice(mode) | Role::Pointer(mode) | Role::Symbol(mode)),
                    Argument::Data(data),
                ) => {
                    packer.view(&data.view, mode, &[data.len()]);
                }
                (Form::Kernel(Role::Tile(mode)), Argument::Tile(tile)) => {
                    let [rows, columns] = tile.shape();
                    packer.view(&tile.rectangle.view, mode, &[rows, columns, tile.leading_dimension()]);
                }
                (_, value) => value.pack_value(&mut packer),
            }
        }
        // SAFETY: each argument has been checked against its parameter.
        Ok(unsafe { packer.unchecked() })
    }

    /// Sets each element of `out` to a map's value there, as [`Flow::map`] does.
    #[track_caller]
    pub fn apply(&self, flow: &Flow, arguments: &[Argument<'_>], out: &Data) -> Result<Task> {
        self.check(arguments)?;
        let no_map = || Error::invalid(format!("`{}` is a kernel; launch it with a grid", self.name()));
        let (dtype, tile) = self.map.ok_or_else(no_map)?;
        flow.origin(self.declaration.name, || out.expect(dtype, "`out`"))?;
        let (mut mapping, mut arguments) = (Mapping::new(self.declaration.clone(), tile), arguments.iter());
        for parameter in self.parameters.iter() {
            let argument = (parameter.passing() != Passing::Index).then(|| arguments.next()).flatten();
            match (parameter.form, argument) {
                (Form::Map(Kind::Coordinates), _) => {
                    mapping.coordinates(parameter.static_name(), parameter.size() / 8)
                }
                (Form::Map(kind), Some(Argument::Data(data))) => {
                    mapping.input(parameter.static_name(), kind, data.untyped())
                }
                (_, value) => value.into_iter().for_each(|value| value.pack_value(&mut mapping.packer)),
            }
        }
        // SAFETY: each argument has been checked against its parameter, and `out` against the result.
        unsafe { flow.map_any(mapping, out.untyped()) }
    }

    fn passed(&self) -> impl Iterator<Item = &Parameter> + Clone {
        self.parameters.iter().filter(|it| it.passing() != Passing::Index)
    }
}

fn parts(signature: &Signature, twin: Option<Body>) -> (Arc<[Parameter]>, Option<Arc<dyn HostCode>>) {
    let parameters = Arc::from(&signature.parameters[..]);
    let twin = twin.map(|body| Arc::new(Twin::new(body, &parameters, signature.result)) as _);
    (parameters, twin)
}

impl Argument<'_> {
    fn check(&self, parameter: &Parameter) -> Result<()> {
        let (dtype, size) = (parameter.dtype(), parameter.size());
        let wanted = match (parameter.passing(), *self) {
            (Passing::Value, Self::Value(bytes)) if bytes.len() == size => return Ok(()),
            (Passing::Value, Self::Scalar(it)) if it.dtype() == dtype && size == dtype.size() => {
                return Ok(());
            }
            (Passing::Data | Passing::Single, Self::Data(data)) => return data.expect(dtype, parameter),
            (Passing::Tile, Self::Tile(tile)) if tile.dtype == dtype => return Ok(()),
            (Passing::Tile, Self::Tile(tile)) => {
                return Err(wrong_type(&tile.rectangle.view, tile.dtype, dtype, parameter));
            }
            (Passing::Value, _) => format!("a value of `{dtype}`, in {size} bytes"),
            (Passing::Tile, _) => format!("a tile of `{dtype}`"),
            _ => format!("data of `{dtype}`"),
        };
        let given = match self {
            Self::Value(bytes) => format!("a value of {} bytes", bytes.len()),
            Self::Scalar(scalar) => format!("a scalar of `{}`", scalar.dtype()),
            Self::Data(_) => "data".into(),
            Self::Tile(_) => "a tile".into(),
        };
        Err(Error::invalid(format!("{parameter} was given {given}; pass {wanted}")))
    }

    fn pack_value(&self, packer: &mut Packer<'_>) {
        match self {
            Self::Value(bytes) => packer.value(bytes, None),
            Self::Scalar(scalar) => packer.value(scalar.get(), Some(scalar.identity.id())),
            Self::Data(_) | Self::Tile(_) => {}
        }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Code")
            .field("module", &self.module)
            .field("twin", &self.twin.is_some())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
