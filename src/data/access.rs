//! Declarations of what a task reads and writes.

use std::future::IntoFuture;
use std::panic::Location;
use std::sync::Arc;

use super::{Acquire, Data, Element, ReadGuard, Span, SpanMut, WriteGuard};
use crate::backend::Address;
use crate::error::Result;
use crate::label::Label;
use crate::order::Mode;
use crate::schedule::{ArrayView, HostAccess, Uses};

pub trait Sealed {}

/// What a task uses: one declaration such as `x.read()`, or a tuple, array or `Vec` of them.
///
/// The task's closure gets its guards or spans in the same arrangement.
pub trait Access: Sealed + Send + Sync + 'static {
    /// What a host task is handed.
    type Guards: Send + 'static;
    /// What a stream task is handed.
    type Spans;

    #[doc(hidden)]
    fn declare(&self, uses: &mut Uses);

    /// Lets go of the data and keeps its types and shapes, so that a recorded closure does not keep it alive.
    #[doc(hidden)]
    fn forget_data(&mut self);

    /// # Safety
    /// The grant was made for this declaration, and gives each slot's guard only once.
    #[doc(hidden)]
    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards;

    #[doc(hidden)]
    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans;
}

/// Access that has been granted, and the next of its slots.
#[derive(Debug)]
pub struct Grant<'a> {
    granted: &'a Arc<HostAccess>,
    slot: usize,
}

impl<'a> Grant<'a> {
    pub(crate) fn new(granted: &'a Arc<HostAccess>) -> Self {
        Self { granted, slot: 0 }
    }

    pub(crate) fn next(&mut self) -> (&'a Arc<HostAccess>, usize) {
        self.slot += 1;
        (self.granted, self.slot - 1)
    }
}

/// The device addresses of the slots that are left.
#[derive(Debug)]
pub struct Addresses<'a>(pub(crate) std::slice::Iter<'a, Address>);

impl Addresses<'_> {
    pub(crate) fn next(&mut self) -> Address {
        self.0.next().copied().unwrap_or_default()
    }
}

/// A declaration of reading, from [`Data::read`].
#[derive(Clone, Debug)]
#[must_use = "give it to a task, or await it"]
pub struct Read<T> {
    data: Data<T>,
    site: &'static Location<'static>,
}

/// A declaration of writing, from [`Data::write`], [`Data::overwrite`] or [`Data::accumulate`].
#[derive(Clone, Debug)]
#[must_use = "give it to a task, or await it"]
pub struct Write<T> {
    data: Data<T>,
    mode: Mode,
    site: &'static Location<'static>,
}

impl<T> Read<T> {
    #[track_caller]
    pub(super) fn new(data: &Data<T>) -> Self {
        Self { data: data.clone(), site: Location::caller() }
    }
}

impl<T> Write<T> {
    #[track_caller]
    pub(super) fn new(data: &Data<T>, mode: Mode) -> Self {
        Self { data: data.clone(), mode, site: Location::caller() }
    }
}

impl<T> Sealed for Read<T> {}

impl<T: Element> Access for Read<T> {
    type Guards = ReadGuard<T>;
    type Spans = Span<T>;

    fn declare(&self, uses: &mut Uses) {
        uses.push(self.data.view(), Mode::Read);
    }

    fn forget_data(&mut self) {
        self.data.view = ArrayView::none();
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
        // SAFETY: the slot is this data's, by the caller's promise.
        unsafe { ReadGuard::new(&self.data, grant.next()) }
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
        Span::new(addresses.next(), self.data.len())
    }
}

impl<T> Sealed for Write<T> {}

impl<T: Element> Access for Write<T> {
    type Guards = WriteGuard<T>;
    type Spans = SpanMut<T>;

    fn declare(&self, uses: &mut Uses) {
        uses.push(self.data.view(), self.mode);
    }

    fn forget_data(&mut self) {
        self.data.view = ArrayView::none();
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
        // SAFETY: the slot is this data's and is given once, by the caller's promise.
        unsafe { WriteGuard::new(&self.data, grant.next(), self.site) }
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
        SpanMut::new(addresses.next(), self.data.len())
    }
}

impl<T: Element> IntoFuture for Read<T> {
    type Output = Result<ReadGuard<T>>;
    type IntoFuture = Acquire<Self>;

    fn into_future(self) -> Self::IntoFuture {
        Acquire::new(Label::at("read", self.site), self)
    }
}

impl<T: Element> IntoFuture for Write<T> {
    type Output = Result<WriteGuard<T>>;
    type IntoFuture = Acquire<Self>;

    fn into_future(self) -> Self::IntoFuture {
        Acquire::new(Label::at("write", self.site), self)
    }
}

impl<A> Sealed for Vec<A> {}

impl<A: Access> Access for Vec<A> {
    type Guards = Vec<A::Guards>;
    type Spans = Vec<A::Spans>;

    fn declare(&self, uses: &mut Uses) {
        self.iter().for_each(|part| part.declare(uses));
    }

    fn forget_data(&mut self) {
        self.iter_mut().for_each(A::forget_data);
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
        // SAFETY: the parts take their slots in the order of `declare`.
        self.iter().map(|part| unsafe { part.guards(grant) }).collect()
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
        self.iter().map(|part| part.spans(addresses)).collect()
    }
}

impl<A, const N: usize> Sealed for [A; N] {}

impl<A: Access, const N: usize> Access for [A; N] {
    type Guards = [A::Guards; N];
    type Spans = [A::Spans; N];

    fn declare(&self, uses: &mut Uses) {
        self.iter().for_each(|part| part.declare(uses));
    }

    fn forget_data(&mut self) {
        self.iter_mut().for_each(A::forget_data);
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
        // SAFETY: the parts take their slots in the order of `declare`.
        self.each_ref().map(|part| unsafe { part.guards(grant) })
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
        self.each_ref().map(|part| part.spans(addresses))
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($part:ident)*) => {
        impl<$($part),*> Sealed for ($($part,)*) {}

        #[allow(non_snake_case, unused_variables, unused_unsafe, clippy::unused_unit)]
        impl<$($part: Access),*> Access for ($($part,)*) {
            type Guards = ($($part::Guards,)*);
            type Spans = ($($part::Spans,)*);

            fn declare(&self, uses: &mut Uses) {
                let ($($part,)*) = self;
                $($part.declare(uses);)*
            }

            fn forget_data(&mut self) {
                let ($($part,)*) = self;
                $($part.forget_data();)*
            }

            unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
                let ($($part,)*) = self;
                // SAFETY: the parts take their slots in the order of `declare`.
                unsafe { ($($part.guards(grant),)*) }
            }

            fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
                let ($($part,)*) = self;
                ($($part.spans(addresses),)*)
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
