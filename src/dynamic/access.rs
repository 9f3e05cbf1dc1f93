//! Declarations of use that are made at run time, and what tasks are handed for them.

use std::fmt;
use std::sync::Arc;

use super::adopt::Loan;
use super::{DType, Holder};
use crate::backend::Address;
use crate::data::{Acquire, Addresses, Grant, Layout, Sealed, TokenAccess};
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::Mode;
use crate::runtime::Runtime;
use crate::schedule::{ArrayView, HostAccess, Uses};
use crate::shape::Shape;

/// One use of a [`Data`](super::Data), a [`Tile`](super::Tile) or a [`Token`](crate::Token). Give a `Vec` of them to a
/// task, or await one for its [`Guard`]. A stream task is handed a [`Span`] for each, or `None` for a token.
#[derive(Clone)]
#[must_use = "give it to a task, or await it"]
pub struct Access {
    pub(super) view: Arc<ArrayView>,
    pub(super) mode: Mode,
    /// With no address yet.
    pub(super) span: Option<Span>,
    pub(super) loan: Option<Arc<Loan>>,
}

/// Where some elements lie, on the host or on a device, for as long as their guard, task or twin lasts.
#[derive(Clone, Debug)]
pub struct Span {
    address: Address,
    dtype: DType,
    shape: Shape,
    leading: Option<usize>,
    writable: bool,
}

/// The host's copy of what an [`Access`] names. Conflicting tasks wait until it is dropped.
///
/// If its thread panics while holding it, what it writes counts as failed.
pub struct Guard {
    span: Option<Span>,
    granted: Arc<HostAccess>,
    /// It writes, and was not taken during unwinding.
    minds_panics: bool,
}

impl Span {
    pub(super) fn flat(address: Address, dtype: DType, shape: Shape, writable: bool) -> Self {
        Self { address, dtype, shape, leading: None, writable }
    }

    pub(super) fn tile(address: Address, dtype: DType, layout: Layout, writable: bool) -> Self {
        Self {
            address,
            dtype,
            shape: [layout.rows, layout.columns].into(),
            leading: Some(layout.leading),
            writable,
        }
    }

    /// That of the first element. With no elements it points to nothing.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis, the slowest first.
    pub fn shape(&self) -> &[usize] {
        self.shape.axes()
    }

    /// For a tile, how many elements one row starts after the one before. Other data has no gaps.
    pub fn leading_dimension(&self) -> Option<usize> {
        self.leading
    }

    /// The number of elements from the first to the last, with the gaps between a tile's rows.
    pub fn len(&self) -> usize {
        match (self.leading, self.shape()) {
            (Some(leading), &[rows, columns]) => Layout { rows, columns, leading }.span(),
            _ => self.shape.elements(1).unwrap_or(0),
        }
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it has been declared as written.
    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

impl Guard {
    /// Where the elements lie. A token has none.
    pub fn span(&self) -> Option<&Span> {
        self.span.as_ref()
    }

    /// The bytes of the elements, unless it is a token's or a tile's.
    pub fn bytes(&self) -> Option<&[u8]> {
        let span = self.span.as_ref().filter(|span| span.leading.is_none())?;
        // SAFETY: the access keeps this initialised memory alive and free of other writers.
        Some(unsafe { std::slice::from_raw_parts(span.address as *const u8, span.len() * span.dtype.size()) })
    }

    /// What names it in deadlock checks.
    pub fn holder(&self) -> Holder {
        Holder::of_guard(&self.granted)
    }

    /// Gives up after an error that the caller has seen. What it writes counts as failed until it is overwritten, and
    /// so does what the other guards of its task write.
    pub fn fail(self, cause: Error) {
        let label = self.granted.label();
        self.granted.interrupt(cause.in_task(label, "failed").seen());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.minds_panics && std::thread::panicking() {
            let message =
                format!("a thread panicked while it held the guard from {}", self.granted.label().site);
            self.granted.interrupt(Error::new(ErrorKind::Task, message));
        }
    }
}

impl Access {
    /// Whether its data belongs to `runtime`.
    pub fn belongs_to(&self, runtime: &Runtime) -> bool {
        self.view.owner().is_some_and(|owner| Arc::ptr_eq(owner, runtime.scheduler()))
    }

    fn at(&self, address: Address) -> Option<Span> {
        self.span.clone().map(|span| Span { address, ..span })
    }
}

impl From<TokenAccess> for Access {
    fn from(TokenAccess(token, mode): TokenAccess) -> Self {
        Self { view: token.0, mode, span: None, loan: None }
    }
}

impl Sealed for Access {}

impl crate::Access for Access {
    type Guards = Guard;
    type Spans = Option<Span>;

    fn declare(&self, uses: &mut Uses) {
        uses.push(&self.view, self.mode);
    }

    fn forget_data(&mut self) {
        (self.view, self.loan) = (ArrayView::none(), None);
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Guard {
        let (granted, slot) = grant.next();
        let minds_panics = self.mode.writes() && !std::thread::panicking();
        Guard { span: self.at(granted.address(slot)), granted: Arc::clone(granted), minds_panics }
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Option<Span> {
        self.at(addresses.next())
    }
}

impl IntoFuture for Access {
    type Output = Result<Guard>;
    type IntoFuture = Acquire<Self>;

    #[track_caller]
    fn into_future(self) -> Acquire<Self> {
        Acquire::new(Label::here(if self.mode.writes() { "write" } else { "read" }), self)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {}", self.mode, self.view.describe())
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.span).finish()
    }
}
