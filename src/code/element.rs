//! The type of an element or a scalar, as a value.

use std::any::TypeId;

use half::{bf16, f16};

/// What CUDA types a Rust type may stand for, given that their sizes agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Bool,
    Float,
    F16,
    Bf16,
    /// A complex number, an array or the user's struct: any class type.
    Record,
}

/// What the generic API passes on in place of its type parameter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ElementType {
    /// As Rust spells it.
    pub name: &'static str,
    pub class: Class,
    pub size: usize,
    /// A record that Rust does not know has none.
    id: Option<TypeId>,
}

impl ElementType {
    #[inline]
    pub fn of<T: 'static>() -> Self {
        let id = TypeId::of::<T>();
        Self { name: std::any::type_name::<T>(), class: class_of(id), size: size_of::<T>(), id: Some(id) }
    }

    /// A type of which only the name and size are known.
    pub fn record(name: &'static str, size: usize) -> Self {
        Self { name, class: Class::Record, size, id: None }
    }
}

impl PartialEq for ElementType {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && (self.id.is_some() || (self.name, self.size) == (other.name, other.size))
    }
}

#[inline]
fn class_of(id: TypeId) -> Class {
    macro_rules! classes {
        ($($class:ident: $($ty:ty),+;)+) => {
            $(if [$(TypeId::of::<$ty>()),+].contains(&id) {
                return Class::$class;
            })+
        };
    }
    classes! {
        Signed: i8, i16, i32, i64, i128, isize;
        Unsigned: u8, u16, u32, u64, u128, usize;
        Bool: bool;
        Float: f32, f64;
        F16: f16;
        Bf16: bf16;
    }
    Class::Record
}
