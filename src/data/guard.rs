//! The host's view of data.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::access::Grant;
use super::{Access, Data};
use crate::backend::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::schedule::{self, AccessRequest, HostAccess, Uses};
use crate::shape::Shape;

/// The contents of a [`Data`], to read on the host. Writers wait until it is dropped.
///
/// It borrows nothing, so it can be sent to other tasks and held across an `await`.
pub struct ReadGuard<T> {
    address: Address,
    len: usize,
    shape: Shape,
    granted: Arc<HostAccess>,
    element: std::marker::PhantomData<fn(T) -> T>,
}

impl<T> ReadGuard<T> {
    /// # Safety
    /// `slot` of the grant is a use of `data`.
    pub(super) unsafe fn new(data: &Data<T>, (granted, slot): (&Arc<HostAccess>, usize)) -> Self {
        let (address, granted) = (granted.address(slot), Arc::clone(granted));
        Self { address, len: data.len, shape: data.shape.clone(), granted, element: data.element }
    }

    /// The size of each axis, the slowest first.
    pub fn shape(&self) -> &[usize] {
        self.shape.axes()
    }

    pub(super) fn address(&self) -> Address {
        self.address
    }
}

impl<T> Deref for ReadGuard<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the access keeps this initialised memory alive and free of other writers, and only
        // `Element` types, for which any bytes are valid, make data.
        unsafe { std::slice::from_raw_parts(self.address as *const T, self.len) }
    }
}

/// The contents of a [`Data`], to change on the host. Every other use waits until it is dropped.
///
/// If its thread panics while holding it, the data counts as failed, so that nothing reads it half
/// written.
pub struct WriteGuard<T> {
    view: ReadGuard<T>,
    slot: usize,
    site: &'static Location<'static>,
    /// A guard taken during unwinding was not interrupted by that panic.
    unwinding: bool,
}

impl<T> WriteGuard<T> {
    /// # Safety
    /// `slot` of the grant is a write of `data`, and has no other guard.
    pub(super) unsafe fn new(
        data: &Data<T>,
        (granted, slot): (&Arc<HostAccess>, usize),
        site: &'static Location,
    ) -> Self {
        // SAFETY: by the caller's promise.
        let view = unsafe { ReadGuard::new(data, (granted, slot)) };
        Self { view, slot, site, unwinding: std::thread::panicking() }
    }

    /// The size of each axis, the slowest first.
    pub fn shape(&self) -> &[usize] {
        self.view.shape()
    }

    pub(super) fn address(&self) -> Address {
        self.view.address
    }

    /// Gives up, as after a short read from a socket. The data has no contents until it is
    /// overwritten again.
    pub fn abandon(self) {
        self.view.granted.abandon(self.slot);
    }
}

impl<T> Deref for WriteGuard<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.view
    }
}

impl<T> DerefMut for WriteGuard<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for reading, and this is the only guard on the memory.
        unsafe { std::slice::from_raw_parts_mut(self.view.address as *mut T, self.view.len) }
    }
}

impl<T> Drop for WriteGuard<T> {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.unwinding {
            let message = format!("a thread panicked while it held the guard from {}", self.site);
            self.view.granted.interrupt(Error::new(ErrorKind::Task, message));
        }
    }
}

impl<T> AsRef<[T]> for ReadGuard<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsRef<[T]> for WriteGuard<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for WriteGuard<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// The wait for a guard, from awaiting `data.read()`, `data.write()` or `data.overwrite()`.
///
/// It takes its place in the order when it is made. Dropping it withdraws the request and leaves the
/// data as it was.
#[must_use = "dropping it withdraws the request"]
pub struct Acquire<A> {
    access: A,
    request: Result<AccessRequest>,
}

impl<A: Access> Acquire<A> {
    pub(crate) fn new(label: Label, access: A) -> Self {
        let mut uses = Uses::default();
        access.declare(&mut uses);
        Self { request: schedule::request(label, &uses), access }
    }
}

impl<A> Unpin for Acquire<A> {}

impl<A: Access> Future for Acquire<A> {
    type Output = Result<A::Guards>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let granted = match &mut self.request {
            Ok(request) => ready!(request.poll(cx)),
            Err(error) => Err(error.clone()),
        };
        // SAFETY: the grant was requested for this access, and a request yields it once.
        Poll::Ready(
            granted
                .map(|granted| unsafe { self.access.guards(&mut Grant::new(&granted)) })
                .map_err(Error::seen),
        )
    }
}

impl<A> fmt::Debug for Acquire<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").finish_non_exhaustive()
    }
}
