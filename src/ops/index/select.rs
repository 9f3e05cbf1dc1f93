//! What a user chooses along each axis.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::data::Data;
use crate::schedule::ArrayView;

/// The choice along one axis of an array, for [`Flow::get`](crate::Flow::get) and
/// [`Flow::set`](crate::Flow::set).
///
/// | Made from | Chooses |
/// |---|---|
/// | `..`, `a..b`, `a..=b`, `a..`, `..b`, `..=b` | a range |
/// | [`Select::step`] | every so many of a range, forwards or backwards |
/// | a `usize` | one index, and drops the axis |
/// | a `Vec`, slice or array of `usize` | those indices, in that order |
/// | a `&Data` of `u32`, `i32`, `u64`, `i64` or `usize` | its elements, as they are when the task runs |
///
/// A list gives an axis of its length, whatever its own shape. A negative index is a bad one.
#[derive(Clone)]
pub struct Select(pub(super) Choice);

#[derive(Clone)]
pub(super) enum Choice {
    Range { start: Bound<usize>, end: Bound<usize>, step: isize },
    One(usize),
    Host(SmallVec<[usize; 16]>),
    Device(DeviceList),
}

#[derive(Clone)]
pub(super) struct DeviceList {
    pub view: Arc<ArrayView>,
    pub len: usize,
    /// Of one entry.
    pub bytes: usize,
    pub signed: bool,
}

impl Select {
    /// Every `step`th index of `range`. A negative step starts at the range's last index and goes down, so
    /// `Select::step(.., -1)` reverses an axis. A step of zero is refused when it is used.
    pub fn step(range: impl RangeBounds<usize>, step: isize) -> Self {
        Self(Choice::Range { start: range.start_bound().cloned(), end: range.end_bound().cloned(), step })
    }
}

macro_rules! ranges {
    ($($range:ty),*) => {$(
        impl From<$range> for Select {
            fn from(range: $range) -> Self {
                Self::step(range, 1)
            }
        }
    )*};
}

ranges!(RangeFull, Range<usize>, RangeInclusive<usize>);
ranges!(RangeFrom<usize>, RangeTo<usize>, RangeToInclusive<usize>);

macro_rules! device_lists {
    ($($index:ty),*) => {$(
        impl From<&Data<$index>> for Select {
            fn from(list: &Data<$index>) -> Self {
                let (view, bytes, signed) = (Arc::clone(list.view()), size_of::<$index>(), <$index>::MIN != 0);
                Self(Choice::Device(DeviceList { view, len: list.len(), bytes, signed }))
            }
        }
    )*};
}

device_lists!(u32, i32, u64, i64, usize);

impl From<usize> for Select {
    fn from(index: usize) -> Self {
        Self(Choice::One(index))
    }
}

impl From<Vec<usize>> for Select {
    fn from(list: Vec<usize>) -> Self {
        Self(Choice::Host(SmallVec::from_vec(list)))
    }
}

impl From<&[usize]> for Select {
    fn from(list: &[usize]) -> Self {
        Self(Choice::Host(SmallVec::from_slice(list)))
    }
}

impl From<&Vec<usize>> for Select {
    fn from(list: &Vec<usize>) -> Self {
        list.as_slice().into()
    }
}

impl<const N: usize> From<[usize; N]> for Select {
    fn from(list: [usize; N]) -> Self {
        list.as_slice().into()
    }
}

impl<const N: usize> From<&[usize; N]> for Select {
    fn from(list: &[usize; N]) -> Self {
        list.as_slice().into()
    }
}

impl From<&Self> for Select {
    fn from(select: &Self) -> Self {
        select.clone()
    }
}

impl fmt::Debug for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Select");
        match &self.0 {
            Choice::Range { start, end, step } => {
                out.field("start", start).field("end", end).field("step", step)
            }
            Choice::One(index) => out.field("index", index),
            Choice::Host(list) => out.field("list", list),
            Choice::Device(list) => out.field("list", &format_args!("{}", list.view.describe())),
        };
        out.finish()
    }
}

/// A choice for each axis, the slowest first. Axes that are left out at the end are taken whole.
///
/// It is anything that makes a [`Select`], for the first axis; a tuple of up to eight such things; or a `Vec`,
/// slice or array of `Select`. So `(1, 2)` is one element of a matrix, and `[1, 2]` is two of its rows.
pub trait Selection: Sealed {}

pub(super) type Selects = SmallVec<[Select; 4]>;

pub trait Sealed {
    fn selects(self) -> Selects;
}

macro_rules! selections {
    ($([$($generics:tt)*] $selection:ty, |$it:pat_param| $selects:expr;)*) => {$(
        impl<$($generics)*> Selection for $selection {}

        impl<$($generics)*> Sealed for $selection {
            #[inline]
            #[allow(non_snake_case)]
            fn selects(self) -> Selects {
                let $it = self;
                $selects
            }
        }
    )*};
}

selections! {
    [S: Into<Select>] S, |first| smallvec![first.into()];
    [] Vec<Select>, |all| SmallVec::from_vec(all);
    [] &Vec<Select>, |all| all.as_slice().into();
    [] &[Select], |all| all.into();
    [const N: usize] [Select; N], |all| all.into_iter().collect();
    [const N: usize] &[Select; N], |all| all.as_slice().into();
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        selections! {
            [$first: Into<Select>, $($rest: Into<Select>),*] ($first, $($rest,)*),
            |($first, $($rest,)*)| smallvec![$first.into(), $($rest.into()),*];
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);
