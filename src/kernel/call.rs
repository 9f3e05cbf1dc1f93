//! A kernel with its arguments, packed into words.

use std::fmt;
use std::sync::Arc;

use bytemuck::NoUninit;

use super::descriptor::Descriptor;
use crate::code::scalar::{Argument, Variable};
use crate::code::{Kernel, KernelRef, words_of};
use crate::data::{Access, Data, Element, Layout, Tile, TileMut, TileRef};
use crate::order::Mode;
use crate::schedule::{ArrayView, Explain, Use, UseList, Uses, Words};

/// A kernel and its arguments, ready for [`Flow::launch`](crate::Flow::launch).
#[must_use = "a call does nothing until it is launched"]
pub struct Call<'a> {
    pub(crate) kernel: KernelRef,
    pub(crate) words: Words,
    /// Borrowed, as a launch that is issued at once needs no handles of its own.
    pub(crate) arguments: UseList<&'a Arc<ArrayView>>,
    /// What only gives order.
    pub(crate) extra: Vec<Use>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) check: Option<Explain>,
}

/// A call of a kernel that takes raw pointers, for
/// [`Flow::launch_unchecked`](crate::Flow::launch_unchecked).
#[derive(Debug)]
#[must_use = "a call does nothing until it is launched"]
pub struct UncheckedCall<'a>(pub(crate) Call<'a>);

impl Call<'_> {
    /// Orders the launch by `access` too, which is usually that of a [`Token`](crate::Token).
    pub fn with(mut self, access: impl Access) -> Self {
        let mut uses = Uses::default();
        access.declare(&mut uses);
        uses.0.into_iter().for_each(|Use { view, mode, .. }| self.order_by(view, mode));
        self
    }

    fn order_by(&mut self, view: Arc<ArrayView>, mode: Mode) {
        // The kernel is not given this data, so it cannot give it contents.
        let mode =
            if mode.writes() && (view.size > 0 || mode != Mode::Overwrite) { Mode::Write } else { mode };
        self.extra.push(Use::new(view, mode, Use::UNUSED));
    }

    /// Makes the task a checked one. The kernel's first parameter, a `u64`, becomes the address of four
    /// zeroed words of pinned memory. If it leaves the first one non-zero, the task fails.
    pub(crate) fn reporting(self, explain: Explain) -> Self {
        Self { check: Some(explain), ..self }
    }

    /// Declares that the kernel writes nothing after a failed check, so that its outputs can be read again
    /// once the user has seen the error.
    pub(crate) fn sparing(mut self) -> Self {
        self.arguments.iter_mut().for_each(|used| used.spares = true);
        self
    }
}

impl UncheckedCall<'_> {
    /// As [`Call::with`].
    pub fn with(self, access: impl Access) -> Self {
        Self(self.0.with(access))
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("kernel", &self.kernel.name).finish_non_exhaustive()
    }
}

/// Packs arguments. Data takes two words: its address, filled in at issue, and its length.
#[derive(Debug)]
pub struct Packer<'a>(Call<'a>);

#[allow(missing_docs)]
impl<'a> Packer<'a> {
    #[inline]
    pub fn new(kernel: Kernel) -> Self {
        Self::of(kernel.into())
    }

    #[inline]
    pub(crate) fn of(kernel: KernelRef) -> Self {
        Self(Call {
            kernel,
            words: Words::new(),
            arguments: UseList::new(),
            extra: Vec::new(),
            variables: Vec::new(),
            check: None,
        })
    }

    #[inline]
    pub fn scalar<T: NoUninit>(&mut self, argument: impl Argument<T>) {
        let (value, id) = argument.__cutask_resolve();
        self.value(bytemuck::bytes_of(&value), id);
    }

    /// `id` is that of its scalar.
    #[inline(always)]
    pub(crate) fn value(&mut self, value: &[u8], id: Option<u64>) {
        if let Some(id) = id {
            self.0.variables.push(Variable { id, word: self.0.words.len(), limit: None });
        }
        self.bytes(value);
    }

    /// The argument word that comes next.
    #[inline]
    pub(crate) fn position(&self) -> usize {
        self.0.words.len()
    }

    pub fn descriptor<H: NoUninit>(&mut self, descriptor: &Descriptor<H>, mode: Mode) {
        self.bytes(bytemuck::bytes_of(&descriptor.value));
        self.0.order_by(Arc::clone(&descriptor.data), mode);
        self.0.order_by(Arc::clone(&descriptor.owner), Mode::Read);
    }

    #[inline(always)]
    fn bytes(&mut self, value: &[u8]) {
        self.0.words.reserve(words_of(value.len()));
        for index in 0..words_of(value.len()) {
            let (bytes, mut word) = (value.chunks(8).nth(index).unwrap_or_default(), [0; 8]);
            word[..bytes.len()].copy_from_slice(bytes);
            self.0.words.push(u64::from_ne_bytes(word));
        }
    }

    #[inline(always)]
    pub fn data<T: Element>(&mut self, data: &'a Data<T>, mode: Mode) {
        self.view(data.view(), mode, &[data.len()]);
    }

    #[inline]
    pub fn tile<T: Element>(&mut self, tile: &'a Tile<T>, mode: Mode) {
        let [rows, columns] = tile.shape();
        self.view(tile.view(), mode, &[rows, columns, tile.leading_dimension()]);
    }

    #[inline(always)]
    pub(crate) fn view(&mut self, view: &'a Arc<ArrayView>, mode: Mode, sizes: &[usize]) {
        let Call { words, arguments, .. } = &mut self.0;
        arguments.push(Use::new(view, mode, words.len() as u32));
        words.push(0);
        for &size in sizes {
            words.push(size as u64);
        }
    }

    /// # Safety
    /// The arguments are those of the declaration, and it has no raw pointers.
    #[inline]
    pub unsafe fn checked(self) -> Call<'a> {
        self.0
    }

    /// # Safety
    /// The arguments are those of the declaration.
    #[inline]
    pub unsafe fn unchecked(self) -> UncheckedCall<'a> {
        UncheckedCall(self.0)
    }
}

/// Unpacks arguments for a twin. Each method needs the next argument to be of its kind and type,
/// and data to be in host memory that nothing else uses in conflict.
#[derive(Debug)]
pub struct Unpacker<'a>(pub &'a [u64]);

#[allow(missing_docs, clippy::missing_safety_doc)]
impl<'a> Unpacker<'a> {
    fn take(&mut self, count: usize) -> &'a [u64] {
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }

    pub unsafe fn scalar<T: NoUninit>(&mut self) -> T {
        // SAFETY: these words hold the bytes of a `T`.
        unsafe { self.take(words_of(size_of::<T>())).as_ptr().cast::<T>().read_unaligned() }
    }

    pub unsafe fn slice<T>(&mut self) -> &'a [T] {
        let words = self.take(2);
        // SAFETY: the memory is initialised, aligned and only read for now.
        unsafe { std::slice::from_raw_parts(words[0] as *const T, words[1] as usize) }
    }

    pub unsafe fn slice_mut<T>(&mut self) -> &'a mut [T] {
        let words = self.take(2);
        // SAFETY: the memory is initialised, aligned and this task's alone.
        unsafe { std::slice::from_raw_parts_mut(words[0] as *mut T, words[1] as usize) }
    }

    fn layout(&mut self) -> (u64, Layout) {
        let words = self.take(4);
        (words[0], Layout { rows: words[1] as usize, columns: words[2] as usize, leading: words[3] as usize })
    }

    pub unsafe fn tile<T>(&mut self) -> TileRef<'a, T> {
        let (address, layout) = self.layout();
        // SAFETY: as for `slice`.
        unsafe { TileRef::new(address, layout) }
    }

    pub unsafe fn tile_mut<T>(&mut self) -> TileMut<'a, T> {
        let (address, layout) = self.layout();
        // SAFETY: as for `slice_mut`.
        unsafe { TileMut::new(address, layout) }
    }

    pub unsafe fn pointer<T>(&mut self) -> *mut T {
        self.take(2)[0] as *mut T
    }
}
