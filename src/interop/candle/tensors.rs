//! Values that hold tensors.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Write};
use std::hash::BuildHasher;

use candle_core::Tensor;

/// The inputs or outputs of a forward pass: a tensor, or a tuple, array, `Vec`, `Option`, map or struct of them.
///
/// Only the tensors change between replays. Any other field keeps the value that it had at the capture.
///
/// For a struct, call [`Visitor::field`] on each field that holds tensors. `docs/candle.md` has an example.
pub trait Tensors: Clone + Send + 'static {
    /// Shows each field that holds tensors to `visitor`, always in the same order.
    fn visit(&mut self, visitor: &mut Visitor<'_>);
}

/// Finds the tensors of a value, and names them for errors.
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, &mut Tensor),
}

impl Visitor<'_> {
    /// Visits the tensors of one field.
    pub fn field(&mut self, name: impl Display, value: &mut impl Tensors) {
        let parent = self.path.len();
        let _ = write!(self.path, ".{name}");
        value.visit(self);
        self.path.truncate(parent);
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Calls `found` with each tensor and its path, which starts with `root`.
pub(super) fn each(root: &str, value: &mut impl Tensors, mut found: impl FnMut(&str, &mut Tensor)) {
    value.visit(&mut Visitor { path: root.into(), found: &mut found });
}

impl Tensors for Tensor {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        (visitor.found)(&visitor.path, self);
    }
}

impl Tensors for () {
    fn visit(&mut self, _: &mut Visitor<'_>) {}
}

impl<T: Tensors> Tensors for Option<T> {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.iter_mut().for_each(|value| value.visit(visitor));
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.iter_mut().enumerate().for_each(|(index, value)| visitor.field(index, value));
    }
}

impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.iter_mut().enumerate().for_each(|(index, value)| visitor.field(index, value));
    }
}

impl<K: Clone + Display + Send + 'static, T: Tensors> Tensors for BTreeMap<K, T> {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.iter_mut().for_each(|(key, value)| visitor.field(key, value));
    }
}

impl<K, T, S> Tensors for HashMap<K, T, S>
where
    K: Clone + Display + Ord + Send + 'static,
    T: Tensors,
    S: BuildHasher + Clone + Send + 'static,
{
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        // Equal maps iterate in different orders.
        let sorted: BTreeMap<_, _> = self.iter_mut().collect();
        sorted.into_iter().for_each(|(key, value)| visitor.field(key, value));
    }
}

macro_rules! tuples {
    ($(($($index:tt $name:ident),+))+) => {$(
        impl<$($name: Tensors),+> Tensors for ($($name,)+) {
            fn visit(&mut self, visitor: &mut Visitor<'_>) {
                $(visitor.field($index, &mut self.$index);)+
            }
        }
    )+};
}

tuples! {
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}
