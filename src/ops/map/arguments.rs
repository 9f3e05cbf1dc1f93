//! The arguments of an elementwise function, on their way into words and out of them.

use std::marker::PhantomData;

use bytemuck::NoUninit;

use super::parameter::Kind;
use super::{Function, MapCall, Mapping};
use crate::code::scalar::Argument;
use crate::data::{Data, Element};
use crate::kernel::call::Unpacker;

/// Makes a call, with a method for each [`Kind`] of parameter.
#[derive(Debug)]
pub struct MapPacker<'a, T>(MapCall<'a, T>);

#[allow(missing_docs)]
impl<'a, T> MapPacker<'a, T> {
    #[inline]
    pub fn new(function: &'static Function) -> Self {
        Self(MapCall { mapping: Mapping::new(function.kernel().into(), function.tile), output: PhantomData })
    }

    #[inline]
    pub fn uniform<E: NoUninit>(&mut self, argument: impl Argument<E>) {
        self.0.mapping.packer.scalar(argument);
    }

    #[inline]
    pub fn each<E: Element>(&mut self, name: &'static str, data: &'a Data<E>) {
        self.0.mapping.input(name, Kind::Each, data.untyped());
    }

    #[inline]
    pub fn single<E: Element>(&mut self, name: &'static str, data: &'a Data<E>) {
        self.0.mapping.input(name, Kind::Single, data.untyped());
    }

    #[inline]
    pub fn coordinates<const RANK: usize>(&mut self, name: &'static str) {
        const { assert!(RANK > 0, "an index has at least one coordinate") };
        self.0.mapping.coordinates(name, RANK);
    }

    /// # Safety
    /// The arguments are those of the function's declaration, and it returns a `T`.
    #[inline]
    pub unsafe fn finish(self) -> MapCall<'a, T> {
        self.0
    }
}

/// Unpacks arguments for a twin, each as a function from a position in the output to a value.
///
/// Each method needs the next argument to be of its kind and type, and data to be in host memory that nothing
/// else uses in conflict. What it returns can be called only by [`fill`](Self::fill).
#[derive(Debug)]
pub struct MapUnpacker<'a> {
    inputs: Unpacker<'a>,
    out: *mut u8,
    len: usize,
}

#[allow(missing_docs, clippy::missing_safety_doc)]
impl<'a> MapUnpacker<'a> {
    #[inline]
    pub fn new(words: &'a [u64]) -> Self {
        let (inputs, output) = words.split_at(words.len() - 2);
        Self { inputs: Unpacker(inputs), out: output[0] as *mut u8, len: output[1] as usize }
    }

    #[inline]
    pub unsafe fn uniform<T: NoUninit>(&mut self) -> impl Fn(usize) -> T + use<T> {
        // SAFETY: the next argument is a `T`.
        let value = unsafe { self.inputs.scalar() };
        move |_| value
    }

    #[inline]
    pub unsafe fn each<T: Element>(&mut self) -> impl Fn(usize) -> T + use<T> {
        // SAFETY: the next argument is data.
        let given: *mut T = unsafe { self.inputs.pointer() };
        let elements = if given.is_null() { self.out.cast() } else { given };
        // SAFETY: the array is as long as the output, and `fill` holds no reference into either.
        move |at| unsafe { elements.add(at).read() }
    }

    #[inline]
    pub unsafe fn single<T: Element>(&mut self) -> impl Fn(usize) -> T + use<T> {
        // SAFETY: the next argument is data of one element.
        let value = unsafe { self.each() }(0);
        move |_| value
    }

    #[inline]
    pub unsafe fn index<T: From<usize>>(&mut self) -> impl Fn(usize) -> T + use<T> {
        T::from
    }

    #[inline]
    pub unsafe fn coordinates<T: NoUninit + AsMut<[usize]>>(&mut self) -> impl Fn(usize) -> T + use<T> {
        // SAFETY: the next argument is the shape.
        let shape: T = unsafe { self.inputs.scalar() };
        move |mut at| {
            let mut coordinates = shape;
            for axis in coordinates.as_mut().iter_mut().rev() {
                (*axis, at) = (at % *axis, at / *axis);
            }
            coordinates
        }
    }

    #[inline]
    pub unsafe fn fill<T: Element>(self, value: impl Fn(usize) -> T) {
        for at in 0..self.len {
            // SAFETY: the output has this many elements of `T`, and is this task's alone.
            unsafe { self.out.cast::<T>().add(at).write(value(at)) };
        }
    }
}
