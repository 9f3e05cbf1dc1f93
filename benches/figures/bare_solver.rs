//! One `cusolverDnDpotrf` of a whole matrix, as a baseline.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::Instant;

use cudarc::driver::result;
use libloading::Library;

use crate::Result;
use crate::bare::{Bare, Function, Memory, Stream};
use crate::kernels::check;

/// `CUBLAS_FILL_MODE_LOWER`, the triangle that it is best at.
const LOWER: c_int = 0;

type Handle = *mut c_void;
type Potrf = unsafe extern "C" fn(Handle, c_int, c_int, u64, c_int, u64, c_int, u64) -> c_int;

pub struct BareSolver {
    handle: usize,
    potrf: Potrf,
    /// `correlations` and `check_factor`.
    kernels: Vec<Function>,
    rows: c_int,
    matrix: Memory,
    work: Memory,
    stream: Stream,
}

fn ok(status: c_int) -> Result {
    if status == 0 { Ok(()) } else { Err(format!("cuSOLVER failed with status {status}").into()) }
}

/// Its `len` counts doubles.
fn doubles(len: usize) -> Result<Memory> {
    // SAFETY: the memory is written before anything reads it.
    Ok(Memory { address: unsafe { result::malloc_sync(8 * len.max(1)) }?, len })
}

impl BareSolver {
    /// It finds the copy of cuSOLVER that cutask has loaded. Its handle is never destroyed.
    pub fn new(bare: &Bare, source: &str, rows: usize) -> Result<Self> {
        let kernels = bare.load(source, ["correlations", "check_factor"])?;
        let (stream, matrix, rows) = (Stream::new()?, doubles(rows * rows)?, c_int::try_from(rows)?);
        let (mut handle, mut len) = (null_mut(), 0);
        // SAFETY: the library is never unloaded, the types are those of its header, and the pointers are to locals.
        let potrf = unsafe {
            let library = Box::leak(Box::new(
                Library::new("libcusolver.so.12").or_else(|_| Library::new("libcusolver.so.11"))?,
            ));
            ok(library.get::<unsafe extern "C" fn(*mut Handle) -> c_int>("cusolverDnCreate")?(&mut handle))?;
            ok(library.get::<unsafe extern "C" fn(Handle, Handle) -> c_int>("cusolverDnSetStream")?(
                handle,
                stream.raw().cast(),
            ))?;
            let size = library
                .get::<unsafe extern "C" fn(Handle, c_int, c_int, u64, c_int, *mut c_int) -> c_int>(
                    "cusolverDnDpotrf_bufferSize",
                )?;
            ok(size(handle, LOWER, rows, matrix.address, rows, &mut len))?;
            *library.get::<Potrf>("cusolverDnDpotrf")?
        };
        Ok(Self {
            handle: handle as usize,
            potrf,
            kernels,
            rows,
            matrix,
            work: doubles(len.try_into()?)?,
            stream,
        })
    }

    /// Milliseconds for a new matrix.
    pub fn time(&self) -> Result<f64> {
        let &Self { handle, potrf, ref kernels, rows, ref matrix, ref work, ref stream } = self;
        let (info, wrong) = (Memory::new(&[0])?, Memory::new(&[0])?);
        stream.launch(kernels[0], [4096, 256], rows as u64, [matrix]).and(stream.sync())?;
        let start = Instant::now();
        // SAFETY: the workspace has the size that it asked for, and all memory is kept until the stream is idle.
        ok(unsafe {
            potrf(
                handle as Handle,
                LOWER,
                rows,
                matrix.address,
                rows,
                work.address,
                work.len as c_int,
                info.address,
            )
        })?;
        stream.sync()?;
        let time = start.elapsed().as_secs_f64() * 1e3;
        let mut words = [rows as u64, 0, matrix.address, matrix.len as u64, wrong.address, 1];
        stream.launch_with(
            kernels[1],
            [4096, 256],
            &mut words.each_mut().map(|word| std::ptr::from_mut(word).cast()),
        )?;
        check("the baseline", stream.first(&wrong)? == 0 && stream.first(&info)? == 0).map(|()| time)
    }
}
