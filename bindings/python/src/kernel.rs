//! Kernels, maps, their modules and their calls.

use std::path::PathBuf;

use cutask::dynamic::{self, Argument, Code, Parameter, Passing, Span};
use cutask::{Compiler, Task};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use smallvec::SmallVec;

use crate::access::Access;
use crate::call::submitting;
use crate::convert::{Bytes, RawHandle, choice, show, value, values};
use crate::data::{Data, Tile};
use crate::error::{Result, invalid};
use crate::functions::{call_plain, callback, check_callable};
use crate::graph::Scalar;
use crate::helper;
use crate::memory::{Copied, Elements};
use crate::process::{Handle, Owned};

/// The device code of one or more kernels. Errors in it appear when one of them is first prepared or launched.
#[pyclass(frozen, module = "cutask")]
pub struct Module(cutask::Module);

#[pymethods]
impl Module {
    /// CUDA C++ source.
    #[staticmethod]
    fn cuda(source: String) -> Self {
        Self(cutask::Module::cuda(source))
    }

    #[staticmethod]
    fn ptx(text: String) -> Self {
        Self(cutask::Module::ptx(text))
    }

    /// A cubin or a fatbin.
    #[staticmethod]
    fn binary(image: &[u8]) -> Self {
        Self(cutask::Module::binary(image.to_vec()))
    }

    /// A file of any of those kinds, told apart by its extension.
    #[staticmethod]
    fn file(path: PathBuf) -> Self {
        Self(cutask::Module::file(path))
    }

    /// With one more folder to search for headers.
    fn include_dir(&self, path: PathBuf) -> Self {
        Self(self.0.clone().include_dir(path))
    }

    /// With a macro.
    fn define(&self, name: String, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        // C++ has no `True`.
        let text = value.cast::<pyo3::types::PyBool>().map(|it| u8::from(it.is_true()).to_string());
        Ok(Self(self.0.clone().define(name, text.or_else(|_| value.str()?.extract())?)))
    }

    /// With the text of `#include "name"`.
    fn header(&self, name: String, text: String) -> Self {
        Self(self.0.clone().header(name, text))
    }

    /// With one more option for the compiler.
    fn option(&self, flag: String) -> Self {
        Self(self.0.clone().option(flag))
    }

    /// Compiled only by "nvrtc" or only by "nvcc".
    fn compiler(&self, compiler: &str) -> Result<Self> {
        Ok(Self(
            self.0
                .clone()
                .compiler(choice(compiler, &[("nvrtc", Compiler::Nvrtc), ("nvcc", Compiler::Nvcc)])?),
        ))
    }

    /// With an instance of a kernel template, so that it shares the module's variables.
    fn instance(&self, name: String) -> Self {
        Self(self.0.clone().instance(name))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// Declares a kernel from a signature such as "axpy(a: f32, x: &[f32], y: &mut [f32])".
///
/// `cuda` is source, a `Module` or a `CUfunction`, and must stay inside its arguments. `host` does the whole job on the CPU,
/// with NumPy arrays.
#[pyfunction]
#[pyo3(signature = (signature, *, cuda=None, entry=None, host=None, dependent=false))]
pub fn kernel(
    py: Python<'_>,
    signature: &str,
    cuda: Option<Bound<'_, PyAny>>,
    entry: Option<String>,
    host: Option<Bound<'_, PyAny>>,
    dependent: bool,
) -> Result<Kernel> {
    let code = entry.into_iter().fold(Code::new().dependent(dependent), Code::entry);
    let code = match &cuda {
        None => code,
        Some(source) if source.is_instance_of::<PyString>() => code.module(source.extract::<String>()?),
        Some(other) => match other.cast::<Module>() {
            Ok(module) => code.module(module.get().0.clone()),
            Err(_) => code.function(other.extract::<RawHandle>()?.0 as _),
        },
    };
    // SAFETY: the CUDA code is the user's promise. A twin gets arrays of its spans alone.
    declare(py, code, host, cuda, |code| unsafe { dynamic::Kernel::new(signature, code) })
}

/// Declares an elementwise function from a signature such as "saxpy(a: f32, x: [f32], y: [f32]) -> f32".
///
/// `cuda` is an expression. `host` is called once, with whole NumPy arrays, and returns the result.
#[pyfunction]
#[pyo3(signature = (signature, *, cuda=None, prelude=None, host=None))]
pub fn map(
    py: Python<'_>,
    signature: &str,
    cuda: Option<String>,
    prelude: Option<String>,
    host: Option<Bound<'_, PyAny>>,
) -> Result<Kernel> {
    let code = prelude.into_iter().fold(cuda.into_iter().fold(Code::new(), Code::expression), Code::prelude);
    // SAFETY: as for a kernel.
    declare(py, code, host, None, |code| unsafe { dynamic::Kernel::map(signature, code) })
}

/// `owner` keeps a function loaded.
fn declare(
    py: Python<'_>,
    code: Code,
    host: Option<Bound<'_, PyAny>>,
    owner: Option<Bound<'_, PyAny>>,
    make: impl Fn(Code) -> cutask::Result<dynamic::Kernel>,
) -> Result<Kernel> {
    submitting(py, || {
        let (bare, mut code) = (make(Code::new())?, code);
        if let Some(host) = host {
            check_callable(&host)?;
            let parameters = bare.parameters().to_vec();
            let describe = |it: &Parameter| (format!("{:?}", it.passing()), it.array_len().is_some());
            let (kinds, is_map) = (Vec::from_iter(parameters.iter().map(describe)), bare.result().is_some());
            let twin = Owned::from(helper!(py, "cutask._twins", "adapt")?.call1((host, kinds, is_map))?);
            code = code.twin(move |spans| Ok(callback(|py| run_twin(twin.bind(py), &parameters, spans))?));
        }
        Ok(Kernel { kernel: Handle::new(make(code)?), _owner: owner.map(Bound::unbind) })
    })
}

fn run_twin(twin: &Bound<'_, PyAny>, parameters: &[Parameter], spans: &[Span]) -> Result<()> {
    let array = |(at, span): (usize, &Span)| match parameters.get(at).map(Parameter::passing) {
        // Values lie among the launch's arguments, which nothing can keep alive.
        // SAFETY: a twin's spans are of host memory, and valid while it runs.
        Some(Passing::Value | Passing::Index) => unsafe { Copied::of(span) }?.array(twin.py()),
        _ => Elements::from(span).array(twin.py()),
    };
    let arrays = spans.iter().enumerate().map(array).collect::<Result<Vec<_>>>()?;
    call_plain(twin, PyTuple::new(twin.py(), arrays)?).map(drop)
}

/// A kernel or a map. Calling it gives a `Call`, for `Flow.launch` or `Flow.map`.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Kernel {
    pub kernel: Handle<dynamic::Kernel>,
    _owner: Option<Py<PyAny>>,
}

#[pymethods]
impl Kernel {
    #[getter]
    fn name(&self) -> Result<&str> {
        Ok(self.kernel.get()?.name())
    }

    #[pyo3(signature = (*arguments))]
    fn __call__(this: &Bound<'_, Self>, arguments: &Bound<'_, PyTuple>) -> Result<Call> {
        let kernel = this.get().kernel.get()?;
        let mut parameters = kernel.parameters().iter().filter(|it| it.passing() != Passing::Index);
        let passed =
            arguments.iter().map(|it| Passed::new(&it, kernel, parameters.next())).collect::<Result<_>>()?;
        let call = Call { kernel: this.clone().unbind(), passed, extra: Handle::new(Vec::new()) };
        let arguments = call.arguments()?;
        // Finding the user's line takes longer than the check.
        kernel.check(&arguments).or_else(|_| submitting(this.py(), || Ok(kernel.check(&arguments)?)))?;
        drop(arguments);
        Ok(call)
    }

    fn __repr__(&self) -> Result<String> {
        Ok(format!("<Kernel {}>", self.name()?))
    }
}

enum Passed {
    Value(Bytes),
    Scalar(Py<Scalar>),
    Data(Py<Data>),
    Tile(Py<Tile>),
}

impl Passed {
    fn new(
        object: &Bound<'_, PyAny>,
        kernel: &dynamic::Kernel,
        parameter: Option<&Parameter>,
    ) -> Result<Self> {
        if let Ok(data) = object.cast_exact::<Data>() {
            return Ok(Self::Data(data.clone().unbind()));
        } else if let Ok(tile) = object.cast_exact::<Tile>() {
            return Ok(Self::Tile(tile.clone().unbind()));
        } else if let Ok(scalar) = object.cast_exact::<Scalar>() {
            return Ok(Self::Scalar(scalar.clone().unbind()));
        }
        // The core refuses an argument too many.
        let Some(parameter) = parameter else { return Ok(Self::Value(Bytes::new())) };
        let converted = match (parameter.passing(), parameter.array_len()) {
            (Passing::Value, None) => value(object, parameter.dtype()),
            (Passing::Value, Some(len)) => values(object, parameter.dtype(), len),
            _ => Err(invalid(format!(
                "{} is not `Data` or a tile; make some with `Data(array)`",
                show(object)
            ))),
        };
        converted.map(Self::Value).map_err(|failure| match failure {
            crate::error::Failure::Core(error) => {
                invalid(format!("{parameter} of `{}`: {error}", kernel.name()))
            }
            other => other,
        })
    }

    fn clone_ref(&self, py: Python<'_>) -> Self {
        match self {
            Self::Value(bytes) => Self::Value(bytes.clone()),
            Self::Scalar(scalar) => Self::Scalar(scalar.clone_ref(py)),
            Self::Data(data) => Self::Data(data.clone_ref(py)),
            Self::Tile(tile) => Self::Tile(tile.clone_ref(py)),
        }
    }
}

/// A kernel or a map with its arguments. It does nothing until it is submitted, which can be done again and again.
#[pyclass(frozen, module = "cutask")]
pub struct Call {
    kernel: Py<Kernel>,
    passed: SmallVec<[Passed; 4]>,
    extra: Handle<Vec<dynamic::Access>>,
}

impl Call {
    fn arguments(&self) -> Result<SmallVec<[Argument<'_>; 8]>> {
        fn argument(passed: &Passed) -> Result<Argument<'_>> {
            Ok(match passed {
                Passed::Value(bytes) => Argument::Value(bytes),
                Passed::Scalar(scalar) => Argument::Scalar(&scalar.get().0),
                Passed::Data(data) => Argument::Data(data.get().core()?),
                Passed::Tile(tile) => Argument::Tile(tile.get().0.get()?),
            })
        }
        self.passed.iter().map(argument).collect()
    }

    pub fn launch(&self, flow: &cutask::Flow, grid: cutask::Grid) -> Result<Task> {
        let call = self.kernel.get().kernel.get()?.call(&self.arguments()?)?;
        let call = self.extra.get()?.iter().cloned().fold(call, cutask::UncheckedCall::with);
        // SAFETY: staying inside the arguments is the promise of the kernel's author.
        Ok(unsafe { flow.launch_unchecked(call, grid) }?)
    }

    pub fn map(&self, flow: &cutask::Flow, out: &dynamic::Data) -> Result<Task> {
        if !self.extra.get()?.is_empty() {
            return Err(invalid("only a kernel's call takes `with_`; order a map by its data"));
        }
        Ok(self.kernel.get().kernel.get()?.apply(flow, &self.arguments()?, out)?)
    }
}

#[pymethods]
impl Call {
    /// The same call, which is also ordered by `access`, usually a token's.
    #[pyo3(signature = (*access))]
    fn with_(&self, access: &Bound<'_, PyTuple>) -> Result<Self> {
        let (py, extra) = (access.py(), [self.extra.get()?.clone(), Access::list(access)?].concat());
        let passed = self.passed.iter().map(|it| it.clone_ref(py)).collect();
        Ok(Self { kernel: self.kernel.clone_ref(py), passed, extra: Handle::new(extra) })
    }
}
