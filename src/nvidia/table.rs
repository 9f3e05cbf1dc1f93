//! Tables of a library's functions.

use std::ffi::{CStr, c_char};
use std::path::Path;

use libloading::Library;

/// Declares a struct of function pointers, with `load(file)` to fill it. Its error says why not.
///
/// The `unsafe` promises that each signature is the symbol's. Give a status as an integer, because an enum
/// cannot hold a newer library's codes.
macro_rules! functions {
    ($vis:vis unsafe struct $name:ident {
        $($field:ident = $symbol:ident($($parameter:ty),* $(,)?) -> $result:ty;)+
    }) => {
        $vis struct $name {
            $($vis $field: unsafe extern "C" fn($($parameter),*) -> $result,)+
        }

        impl $name {
            fn load(file: &std::path::Path) -> Result<Self, String> {
                let library = $crate::nvidia::open(file)?;
                Ok(Self {$(
                    // SAFETY: the declaration vouches for the type, and the library is never unloaded.
                    $field: *unsafe { library.get(stringify!($symbol)) }
                        .map_err(|_| concat!("it has no ", stringify!($symbol)))?,
                )+})
            }
        }
    };
}

pub(crate) use functions;

/// Loads a library for good: they all leave exit handlers and thread-local state behind.
pub(crate) fn open(file: &Path) -> Result<&'static Library, String> {
    // SAFETY: this runs the library's initialisers. It is NVIDIA's, or one that the user named.
    let library = unsafe { Library::new(file) }.map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })?;
    crate::exit::arm();
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
/// `text` is null or a live C string.
pub(crate) unsafe fn copy_string(text: *const c_char) -> Option<String> {
    // SAFETY: it is not null, so the caller promises a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
