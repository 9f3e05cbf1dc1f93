//! The fields of a struct, which its CUDA twin is checked against.

use std::marker::PhantomData;
use std::ops::Deref;

use half::{bf16, f16};

use super::element::ElementType;

/// Has the fields of a struct checked against CUDA's, by name, offset and type, wherever [`kernel!`](crate::kernel) or
/// [`map!`](crate::map) has it as a scalar, an element or a field. Other structs are checked only by size.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Params {
///     scale: f64,
///     count: u32,
///     padding: u32,
/// }
///
/// cutask::fields!(Params { scale, count, .. });
/// ```
///
/// It lists every field, unless it ends in `..`.
///
/// ```compile_fail
/// #[derive(Clone, Copy)]
/// struct Params { scale: f64, count: u64 }
/// cutask::fields!(Params { scale });
/// ```
#[macro_export]
macro_rules! fields {
    ($type:ty { $($field:ident),+ $(,)? }) => { $crate::fields!(@ $type, [$($field)+]); };
    ($type:ty { $($field:ident,)+ .. }) => { $crate::fields!(@ $type, [$($field)+] ..); };
    (@ $type:ty, [$($field:ident)+] $($rest:tt)?) => {
        impl $crate::__private::Described for $type {
            fn layout() -> $crate::__private::TypeLayout {
                let _complete = |Self { $($field: _,)+ $($rest)? }: Self| ();
                $crate::__private::TypeLayout::of_struct::<Self>(::std::vec![$((
                    ::core::stringify!($field),
                    ::core::mem::offset_of!(Self, $field),
                    $crate::__private::Question::of_field(|it: Self| it.$field).__cutask_layout()(),
                )),+])
            }
        }
    };
}

/// Gives the layout of one type.
pub(crate) type Describe = fn() -> TypeLayout;

/// What is known of a type.
#[derive(Debug)]
pub struct TypeLayout {
    pub(crate) size: usize,
    /// The type itself, or that of the innermost elements of an array.
    pub(crate) element: ElementType,
    pub(crate) is_array: bool,
    /// The name, offset and type of each that the element has listed.
    pub(crate) fields: Vec<(&'static str, usize, TypeLayout)>,
}

impl TypeLayout {
    /// That of a struct with these fields.
    pub fn of_struct<T: 'static>(fields: Vec<(&'static str, usize, Self)>) -> Self {
        Self { size: size_of::<T>(), element: ElementType::of::<T>(), is_array: false, fields }
    }

    fn plain<T: 'static>() -> Self {
        Self::of_struct::<T>(Vec::new())
    }

    /// All but the names of types, which have their crate's.
    pub(crate) fn fingerprint(&self) -> String {
        let fields = self
            .fields
            .iter()
            .map(|(name, offset, layout)| format!("{name} {offset} {};", layout.fingerprint()));
        format!("{:?} {{{}}}", (self.size, self.element.class, self.element.size), String::from_iter(fields))
    }
}

/// A number, a struct with [`fields!`](crate::fields), or an array of those.
pub trait Described: 'static {
    /// Its layout.
    fn layout() -> TypeLayout;
}

macro_rules! numbers {
    ($($type:ty)+) => {$(
        impl Described for $type {
            fn layout() -> TypeLayout {
                TypeLayout::plain::<Self>()
            }
        }
    )+};
}

numbers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize bool f16 bf16 f32 f64);

impl<T: Described, const N: usize> Described for [T; N] {
    fn layout() -> TypeLayout {
        TypeLayout { size: size_of::<Self>(), is_array: true, ..T::layout() }
    }
}

/// Asks for the layout of any type. Its own method is found first, where it applies.
#[derive(Debug)]
pub struct Question<T>(Undescribed<T>);

impl<T> Question<T> {
    /// For `T`.
    pub const OF: Self = Self(Undescribed(PhantomData));

    /// For the type of the field that the function returns.
    pub fn of_field<S>(_: fn(S) -> T) -> Self {
        Self::OF
    }
}

impl<T: Described> Question<T> {
    /// The type's own description.
    pub fn __cutask_layout(&self) -> fn() -> TypeLayout {
        T::layout
    }
}

impl<T> Deref for Question<T> {
    type Target = Undescribed<T>;

    fn deref(&self) -> &Undescribed<T> {
        &self.0
    }
}

/// Answers a [`Question`] for all other types.
#[derive(Debug)]
pub struct Undescribed<T>(PhantomData<T>);

impl<T: 'static> Undescribed<T> {
    /// One with no fields.
    pub fn __cutask_layout(&self) -> fn() -> TypeLayout {
        TypeLayout::plain::<T>
    }
}
