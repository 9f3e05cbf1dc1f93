//! A call whose shapes have been checked, apart from its element type and its backend.

use std::ffi::c_int;

use super::operand::Precision;
use super::{Float, Real, Side, Triangle, Triangular, cuda, host};
use crate::{Data, Error, Flow, Result, StreamContext, Task, Tile};

#[derive(Clone, Copy)]
pub(super) enum Routine {
    Gemm { alpha: f64, beta: f64, transposed: [bool; 2] },
    Syrk { alpha: f64, beta: f64, transposed: bool, triangle: Triangle },
    Trsm(Factor),
    Trmm(Factor),
    Potrf(Triangle),
}

/// How a triangular input is applied to the output.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    pub side: Side,
    pub alpha: f64,
    pub triangle: Triangle,
    pub transposed: bool,
    pub unit: bool,
}

impl Factor {
    pub fn new<T: Real>(side: Side, alpha: T, a: &Triangular<'_, T>) -> Self {
        Self { side, alpha: alpha.into(), triangle: a.triangle, transposed: a.transposed, unit: a.unit }
    }
}

/// A row-major tile.
#[derive(Clone, Copy, Default)]
pub(super) struct Matrix {
    pub address: u64,
    pub rows: c_int,
    pub columns: c_int,
    pub leading: c_int,
    /// The elements from one matrix of a batch to the next.
    pub stride: i64,
}

/// What a routine works on. Those that it does not have are empty.
#[derive(Clone, Copy, Default)]
pub(super) struct Arguments {
    pub precision: Precision,
    /// Only a general product has other than one.
    pub count: c_int,
    pub inputs: [Matrix; 2],
    pub output: Matrix,
    /// The address of LAPACK's `info`.
    pub info: u64,
}

impl Matrix {
    /// The tile has passed [`dimensions`].
    fn of<T>(tile: &Tile<T>) -> Self {
        let [rows, columns] = tile.shape().map(|extent| extent as c_int);
        Self { address: 0, rows, columns, leading: tile.leading_dimension().max(1) as c_int, stride: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }
}

impl Arguments {
    /// The same shapes at these addresses.
    pub fn at(mut self, inputs: impl IntoIterator<Item = u64>, output: u64) -> Self {
        self.inputs.iter_mut().zip(inputs).for_each(|(matrix, address)| matrix.address = address);
        self.output.address = output;
        self
    }
}

impl Routine {
    /// # Safety
    /// The arguments are the running task's, and their shapes and type suit the routine.
    pub unsafe fn run(self, context: &StreamContext<'_>, arguments: Arguments) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match context.cu_stream() {
                _ if arguments.output.is_empty() || arguments.count == 0 => {}
                Some(_) => cuda::run(context, self, arguments)?,
                None => host::run(self, arguments),
            }
        }
        Ok(())
    }

    /// The tiles are those of this routine, and their shapes suit it.
    #[track_caller]
    pub fn submit<T: Float, const INPUTS: usize, const INFOS: usize>(
        self,
        flow: &Flow,
        inputs: [&Tile<T>; INPUTS],
        output: &Tile<T>,
        info: [&Data<c_int>; INFOS],
    ) -> Result<Task> {
        let mut shapes = Arguments {
            precision: T::__CUTASK_PRECISION,
            count: 1,
            output: Matrix::of(output),
            ..Arguments::default()
        };
        shapes.inputs.iter_mut().zip(inputs).for_each(|(matrix, tile)| *matrix = Matrix::of(tile));
        let written =
            if matches!(self, Self::Gemm { beta: 0.0, .. }) { output.overwrite() } else { output.write() };
        let access = (inputs.map(Tile::read), written, info.map(Data::overwrite));
        // It is not inline: a library loads kernels as it meets new shapes, and can fill the driver's queue.
        // SAFETY: with these shapes each routine stays within its tiles, writes only the output and `info`, and
        // uses only the task's stream. A written tile that overlaps another is refused.
        unsafe {
            flow.stream_task(access, move |context, (inputs, output, info)| {
                let arguments = shapes.at(inputs.map(|it| it.address()), output.address());
                Ok(self.run(
                    context,
                    Arguments { info: info.first().map_or(0, |info| info.address()), ..arguments },
                )?)
            })
        }
    }
}

pub(super) fn dimensions<T>(tile: &Tile<T>) -> Result<()> {
    let largest = tile.shape()[0].max(tile.leading_dimension());
    c_int::try_from(largest).map(drop).map_err(|_| {
        Error::invalid(format!(
            "a tile has {largest} rows, or its array that many columns; use fewer than 2³¹"
        ))
    })
}

pub(super) fn square([rows, columns]: [usize; 2]) -> Result<()> {
    if rows == columns {
        return Ok(());
    }
    Err(Error::invalid(format!("a tile of {rows} × {columns} has no triangle; use a square one")))
}
