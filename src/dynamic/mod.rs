//! Tasks whose types, kernels and call sites are known only at run time, as bindings to other languages need them.
//!
//! It runs on the same code as the typed API, and the two mix: [`Access`] goes wherever the trait of that name does,
//! and [`Data`] wherever [`Inputs`](crate::Inputs) do. Values are passed as their bytes, in the machine's order.
//!
//! ```
//! use cutask::dynamic::{Argument, Code, DType, Data, Kernel, SourceLine};
//! use cutask::{Grid, Runtime};
//!
//! # #[tokio::main] async fn main() -> cutask::Result<()> {
//! let code = Code::new()
//!     .module("__global__ void clear(unsigned char* x, size_t n) { if (n) *x = 0; }")
//!     .twin(|spans| {
//!         // SAFETY: the twin may write its span.
//!         unsafe { (spans[0].address() as *mut u8).write_bytes(0, spans[0].len().min(1)) };
//!         Ok(())
//!     });
//! // SAFETY: for any grid, the source stays inside `x`.
//! let clear = unsafe { Kernel::new("clear(x: &mut [u8])", code) }?;
//!
//! let (flow, x) = (Runtime::new().await?.flow(), Data::from_bytes(DType::U8, 2, &[7, 7])?);
//! let call = clear.call(&[Argument::Data(&x)])?;
//! // SAFETY: it takes no raw pointer.
//! SourceLine::new("model.py", 12).enter(|| unsafe { flow.launch_unchecked(call, Grid::over(1)) })?;
//! assert_eq!(x.read().await?.bytes(), Some(&[0, 7][..]));
//! # Ok(()) }
//! ```

mod access;
mod adopt;
mod block;
mod data;
mod dtype;
mod kernel;
mod ops;
mod scalar;
mod signature;
mod stream;
mod tile;
mod twin;

use std::collections::BTreeSet;

pub use access::{Access, Guard, Span};
pub use adopt::{adopt_device, adopt_host, device_of_address};
pub use block::{Block, Opening, open_block};
pub use data::Data;
pub use dtype::DType;
pub use kernel::{Argument, Code, Kernel};
pub use ops::{
    AxisReduction, Reduction, condition, copy_at, copy_tile, exclusive_scan, fill, get, get_into,
    inclusive_scan, reduce, reduce_along, set, set_all, top_k,
};
pub use scalar::Scalar;
pub use signature::{Parameter, Passing};
pub use stream::Stream;
pub use tile::Tile;

use crate::error::{Error, Result};
pub use crate::exit::is_exiting;
pub use crate::label::SourceLine;
pub use crate::memory::MemoryHold;
pub use crate::nvidia::add_wheel_folder;
pub use crate::schedule::Holder;

const MAX_NAMES: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 1 << 10;

/// A lasting copy of a name, for [`Flow::named`](crate::Flow::named). A process can have 65,536 different ones, of up
/// to 1,024 bytes.
pub fn intern_name(text: &str) -> Result<&'static str> {
    static NAMES: parking_lot::Mutex<BTreeSet<&str>> = parking_lot::Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    if let Some(name) = names.get(text) {
        return Ok(name);
    }
    if text.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!(
            "the name has {} bytes; use at most {MAX_NAME_BYTES}",
            text.len()
        )));
    }
    if names.len() == MAX_NAMES {
        return Err(Error::invalid(format!(
            "{MAX_NAMES} different names have been used; name the kind of work, and not each request"
        )));
    }
    let name = crate::label::intern(text);
    names.insert(name);
    Ok(name)
}
