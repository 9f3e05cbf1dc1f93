//! Elementwise functions.

pub(crate) mod arguments;
mod declare;
#[cfg(doctest)]
mod mistakes;
pub(crate) mod parameter;
mod source;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::SmallVec;

use self::parameter::{Kind, Parameter};
use self::source::Expression;
use super::operands::{check_shapes, check_single};
use crate::backend::{HostCode, Twin};
use crate::code::{Declaration, KernelRef};
use crate::data::{Data, Element, Untyped};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::kernel::call::Packer;
use crate::order::Mode;
use crate::schedule::Use;
use crate::{Call, Grid, Kernel, Module};

// As in kernel.h.
const THREADS: usize = 256;
/// How many groups of elements a thread takes.
const GROUPS: usize = 2;

/// What `map!` knows about a function.
#[derive(Debug)]
pub struct Function {
    pub(crate) declaration: Declaration,
    /// The elements of a block.
    pub(crate) tile: usize,
}

impl Function {
    /// # Safety
    /// `twin` reads exactly `parameters` and `output` from its words. The code keeps the promise of
    /// `map!`.
    pub unsafe fn new(
        name: &'static str,
        site: &'static str,
        (parameters, output): (&[Parameter], Parameter),
        prelude: Option<&'static str>,
        expression: Option<&'static str>,
        twin: Option<Twin>,
    ) -> Self {
        let twin = twin.map(|twin| Arc::new(twin) as _);
        // SAFETY: by the caller's promise.
        let made = unsafe { Self::with_context(name, site, (parameters, output), prelude, expression, twin) };
        Self { declaration: made.declaration.numbered(), ..made }
    }

    /// Like [`new`](Self::new), for a twin that owns state.
    ///
    /// # Safety
    /// As for `new`.
    pub(crate) unsafe fn with_context(
        name: &'static str,
        site: &str,
        (parameters, output): (&[Parameter], Parameter),
        prelude: Option<&str>,
        expression: Option<&str>,
        twin: Option<Arc<dyn HostCode>>,
    ) -> Self {
        let name = name.trim_start_matches("r#");
        // A group of the largest elements fills sixteen bytes.
        let arrays = parameters.iter().chain([&output]).filter(|it| it.kind == Kind::Each);
        let group = 16 >> arrays.map(|it| it.size).fold(1, usize::max).min(16).ilog2();
        let prelude = prelude.unwrap_or_default();
        let module = expression.map(|text| {
            let source =
                Expression { name, site, prelude, text, parameters, output: &output, group }.source();
            let check = |module: Module, it: &Parameter| match it.layout {
                Some(layout) => module.checking(source::cuda_type(it.type_name), layout),
                None => module,
            };
            parameters.iter().chain([&output]).fold(Module::cuda(source), check)
        });
        let params: Vec<_> =
            parameters.iter().filter_map(Parameter::input).chain([output.output()]).collect();
        // SAFETY: the twin is the caller's promise, and the source touches only the arrays that `Flow::map`
        // has checked, with one block for each tile, which waits first.
        let declaration = unsafe {
            Declaration::with_context(name, &params, module, Some(source::entry(name)), twin).dependent(true)
        };
        Self { declaration, tile: THREADS * GROUPS * group }
    }

    /// The handle that users see.
    pub fn kernel(&'static self) -> Kernel {
        self.declaration.kernel()
    }
}

/// A function of [`map!`](crate::map) and its arguments, ready for [`Flow::map`]. It makes elements of `T`.
#[must_use = "a call does nothing until it is mapped"]
pub struct MapCall<'a, T> {
    mapping: Mapping<'a>,
    output: PhantomData<fn(T) -> T>,
}

/// A call whose types are those of its function.
pub(crate) struct Mapping<'a> {
    name: &'static str,
    tile: usize,
    pub packer: Packer<'a>,
    demands: SmallVec<[(&'static str, Demand<'a>); 4]>,
}

impl<'a> Mapping<'a> {
    #[inline]
    pub fn new(kernel: KernelRef, tile: usize) -> Self {
        Self { name: kernel.name, tile, packer: Packer::of(kernel), demands: SmallVec::new() }
    }

    /// An input of the kind `Each` or `Single`.
    #[inline]
    pub fn input(&mut self, name: &'static str, kind: Kind, data: Untyped<'a>) {
        self.packer.view(data.view, Mode::Read, &[data.len]);
        let demand =
            if kind == Kind::Each { Demand::Shape(data.shape) } else { Demand::Single { len: data.len } };
        self.demands.push((name, demand));
    }

    #[inline]
    pub fn coordinates(&mut self, name: &'static str, rank: usize) {
        self.demands.push((name, Demand::Axes { rank, word: self.packer.position() }));
        (0..rank).for_each(|_| self.packer.scalar(0usize));
    }
}

/// What an argument needs of the output.
enum Demand<'a> {
    Shape(&'a [usize]),
    /// Nothing, if it has one element.
    Single {
        len: usize,
    },
    /// This many axes, whose sizes go into the arguments, starting at the word.
    Axes {
        rank: usize,
        word: usize,
    },
}

impl Demand<'_> {
    fn check(&self, name: &str, shape: &[usize]) -> Result<()> {
        match *self {
            Self::Shape(input) => check_shapes([name, "out"], [input, shape]),
            Self::Single { len } => check_single(name, len),
            Self::Axes { rank, .. } if rank == shape.len() => Ok(()),
            Self::Axes { rank, .. } => Err(Error::invalid(format!(
                "`{name}` has {rank} coordinates, but `out` has the shape {shape:?}; reshape it to {rank} axes"
            ))),
        }
    }
}

impl<T> fmt::Debug for MapCall<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MapCall").field("function", &self.mapping.name).finish_non_exhaustive()
    }
}

impl Flow {
    /// Sets each element of `out` to the value of a function from [`map!`](crate::map) at that position.
    ///
    /// The input arrays have the shape of `out`, and any of them can be `out` itself.
    #[track_caller]
    pub fn map<T: Element>(&self, call: MapCall<'_, T>, out: &Data<T>) -> Result<Task> {
        // SAFETY: the call has its function's arguments, and that returns a `T`.
        unsafe { self.map_any(call.mapping, out.untyped()) }
    }

    /// # Safety
    /// The arguments are those of the function's declaration, and `out` has the type of its result.
    #[track_caller]
    pub(crate) unsafe fn map_any(&self, mapping: Mapping<'_>, out: Untyped<'_>) -> Result<Task> {
        let Mapping { name, tile, packer, demands } = mapping;
        self.origin(name, || demands.iter().try_for_each(|(name, demand)| demand.check(name, out.shape)))?;
        // SAFETY: with the output, these are the declaration's arguments, and their shapes have been checked.
        let Call { kernel, mut words, arguments: inputs, extra, variables, check } =
            unsafe { packer.checked() };
        for (_, demand) in demands {
            if let Demand::Axes { word, .. } = demand {
                words[word..].iter_mut().zip(out.shape).for_each(|(word, &size)| *word = size as u64);
            }
        }
        // An input that is the output keeps its null address, by which the kernel knows it.
        let mut arguments: SmallVec<_> =
            inputs.iter().copied().filter(|input| !input.view.is(out.view)).collect();
        let mode = if arguments.len() < inputs.len() { Mode::Write } else { Mode::Overwrite };
        arguments.push(Use::new(out.view, mode, words.len() as u32));
        words.extend([0, out.len as u64]);
        let grid = Grid::new(out.len.div_ceil(tile), THREADS);
        self.launch(Call { kernel, words, arguments, extra, variables, check }, grid)
    }
}
