//! A stream task's view of data.

use std::marker::PhantomData;

use crate::backend::Address;

macro_rules! span {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is valid for the work that the task puts on its stream. On the CPU backend it is host
        /// memory, and valid until the closure returns.
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name<T> {
            address: Address,
            len: usize,
            element: PhantomData<fn(T) -> T>,
        }

        impl<T> $name<T> {
            pub(crate) fn new(address: Address, len: usize) -> Self {
                Self { address, len, element: PhantomData }
            }

            /// The address, as a `CUdeviceptr`.
            pub fn address(&self) -> u64 {
                self.address
            }

            /// The address, as a pointer.
            pub fn as_ptr(&self) -> *const T {
                self.address as *const T
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether it has no elements. Its address then points to nothing.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }
        }
    };
}

span! {
    /// Device memory that a stream task may read.
    Span
}

span! {
    /// Device memory that a stream task may write.
    SpanMut
}

impl<T> SpanMut<T> {
    /// The address, as a pointer to write through.
    pub fn as_mut_ptr(&self) -> *mut T {
        self.address as *mut T
    }
}
