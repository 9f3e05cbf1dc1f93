//! Every form of `kernel!` and `map!`, where a user's trait has methods named like the functions that they call.
//!
//! An expansion that called one of those as a method would get the trait's, and then panic or not compile.

macro_rules! under_a_trait {
    ($module:ident, $receiver:ty) => {
        under_a_trait! {
            $module, $receiver:
            checked coordinates data each enter fill finish function get_or_init index into kernel new of
            pointer scalar single slice slice_mut tile tile_mut unchecked uniform
        }
    };
    ($module:ident, $receiver:ty: $($method:ident)*) => {
        mod $module {
            #[allow(dead_code, reason = "nothing may call it")]
            #[allow(clippy::new_ret_no_self, clippy::wrong_self_convention, reason = "the names are given")]
            trait Clash: Sized {
                $(fn $method<T>(self: $receiver) -> T {
                    panic!("a macro called the user's `{}`", stringify!($method))
                })*
            }

            impl<T> Clash for T {}

            include!("../../released_macros/forms.rs");
        }
    };
}

under_a_trait!(by_value, Self);
under_a_trait!(by_reference, &Self);
under_a_trait!(by_mutable_reference, &mut Self);
