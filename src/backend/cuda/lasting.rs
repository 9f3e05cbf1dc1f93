//! Streams that are never destroyed, because libraries such as PyTorch keep the handles that they were given.
//!
//! One that its runtime or graph is done with serves the next that needs a stream, so they do not pile up.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;

use cudarc::driver::sys::CUstream;
use parking_lot::Mutex;

use super::abi;
use super::context::{Context, Current};
use super::failure::Failure;
use crate::backend::Stream;

/// That of the streams on which closures are captured.
pub const CAPTURE_PRIORITY: c_int = 0;

/// A context's identity, and a priority.
type Kind = ((usize, u64), c_int);

struct Streams {
    kept: BTreeMap<usize, Kind>,
    spare: BTreeMap<Kind, Vec<Stream>>,
}

static STREAMS: Mutex<Streams> = Mutex::new(Streams { kept: BTreeMap::new(), spare: BTreeMap::new() });

pub fn keep(context: &Context, stream: Stream) {
    if crate::exit::forked() || is_kept(context, stream) {
        return;
    }
    let (mut capturing, mut priority) = (0, CAPTURE_PRIORITY);
    // SAFETY: the stream is live, and the pointers are to locals.
    context.release(|api| unsafe {
        api.cuStreamIsCapturing(stream.0 as CUstream, &mut capturing)?;
        // Some queries invalidate a capture.
        match capturing {
            0 => api.cuStreamGetPriority(stream.0 as CUstream, &mut priority).unwrap_or(Ok(())),
            _ => Ok(()),
        }
    });
    STREAMS.lock().kept.insert(stream.0, (context.identity(), priority));
}

/// A context that has been destroyed leaves handles that the driver gives out again.
pub fn is_kept(context: &Context, stream: Stream) -> bool {
    let kept = STREAMS.lock().kept.get(&stream.0).is_some_and(|kind| kind.0 == context.identity());
    kept.then(|| context.keep()).is_some()
}

/// A spare stream, or else a new one.
pub fn take(current: &Current<'_>, priority: c_int) -> Result<Stream, Failure> {
    let spare = STREAMS.lock().spare.get_mut(&(current.context.identity(), priority)).and_then(Vec::pop);
    spare.map_or_else(|| create(current, priority), Ok)
}

pub fn create(current: &Current<'_>, priority: c_int) -> Result<Stream, Failure> {
    let mut stream = ptr::null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { current.api.cuStreamCreateWithPriority(&mut stream, abi::STREAM_NON_BLOCKING, priority) }?;
    Ok(Stream(stream as usize))
}

/// # Safety
/// The caller gives up a live stream of the context.
pub unsafe fn give_up(current: &Current<'_>, stream: Stream) {
    if is_kept(current.context, stream) {
        let Streams { kept, spare } = &mut *STREAMS.lock();
        kept.get(&stream.0).into_iter().for_each(|&kind| spare.entry(kind).or_default().push(stream));
    } else {
        // SAFETY: by the caller's promise.
        let _ = unsafe { current.api.cuStreamDestroy_v2(stream.0 as CUstream) };
    }
}
