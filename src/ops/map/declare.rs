//! The `map!` macro.

/// Declares an elementwise function for [`Flow::map`](crate::Flow::map): its signature, a CUDA expression,
/// and a Rust twin for the CPU backend. On a GPU it needs NVRTC.
///
/// ```
/// use cutask::{Data, Runtime};
///
/// cutask::map! {
///     /// a·x + y
///     // SAFETY: the expression is plain arithmetic.
///     unsafe fn saxpy(a: f32, x: [f32], y: [f32]) -> f32;
///     cuda = "a * x + y";
///     host = |a, x, y| a * x + y;
/// }
///
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// let runtime = Runtime::new().await?;
/// runtime.prepare(saxpy::kernel()).await?;
/// let (x, y) = (Data::from([1.0, 2.0]), Data::from([10.0, 20.0]));
/// runtime.flow().map(saxpy(2.0, &x, &y), &y)?;
/// assert_eq!(*y.read().await?, [12.0, 24.0]);
/// # Ok(()) }
/// ```
///
/// The macro makes a function that returns a [`MapCall`](crate::MapCall), and `name::kernel()`, which
/// returns the [`Kernel`](crate::Kernel).
///
/// # Parameters
/// | Declared | The caller passes | The expression and the twin get |
/// |---|---|---|
/// | `a: T` | a `T` or a [`&Scalar<T>`](crate::Scalar) | that value |
/// | `x: [T]` | a `&Data<T>` of the output's shape | its element at the same position |
/// | `a: &T` | a `&Data<T>` of one element | that element |
/// | `#[index] i: usize` | nothing | the position, in row-major order |
/// | `#[index] at: [usize; N]` | nothing | the position along each of the output's `N` axes |
///
/// # Types
/// In CUDA each type has its Rust name, such as `f32` or `u64`. The expression's value is converted to the
/// result's type as by Rust's `as`: a float saturates at the ends of an integer type, and NaN gives 0. A cast
/// like `u8(x)` in the expression does the same. Other casts, such as `(u8)x`, `int(x)` and any in the prelude,
/// are C++'s, and undefined for a float that is out of range.
///
/// | Type | In the expression |
/// |---|---|
/// | `f16`, `bf16` | a `float`; a result is rounded to a `float`, and then to the nearest |
/// | `Complex<T>` | has `re`, `im`, `conj(z)` and the four operators; `{re, im}` makes one |
/// | `[T; N]` | `Array<T, N>`, which can be indexed; `{a, b, c}` makes one |
/// | your struct | the struct of its name and size from the prelude; see also [`fields!`](crate::fields) |
///
/// Complex division gives the same bits as Rust's `/`, unless that overflows or underflows on the way, as it does
/// for an `f32` divisor above 10¹⁹ or below 10⁻¹⁹. The GPU still gives the quotient then. A twin that has to
/// can call [`Complex::fdiv`](crate::Complex::fdiv).
///
/// # Code
/// Each line is optional, and they come in this order:
/// - `prelude = "…";` is CUDA C++ that the expression can use: includes, structs and functions.
/// - `cuda = "…";` is the expression.
/// - `host = …;` is a function, or a closure that captures nothing. It is called once per element. If it
///   panics, its device fails, as a GPU does.
///
/// # Safety
/// The `unsafe` in the declaration is a promise about the CUDA code: for any arguments, it touches no memory
/// but its own variables, and its value has no uninitialised part.
#[macro_export]
macro_rules! map {
    (
        $(#[$meta:meta])*
        $vis:vis unsafe fn $name:ident($($params:tt)*) -> $out:ty;
        $(prelude = $prelude:expr;)?
        $(cuda = $cuda:expr;)?
        $(host = $host:expr;)?
    ) => {
        $crate::__map! {
            [[$(#[$meta])*] [$vis] $name [$out] [$($prelude)?] [$($cuda)?] [$($host)?]] [] $($params)*
        }
    };

    // The rest are mistakes.
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*) -> $out:ty; $($key:ident = $value:expr;)*) => {
        $crate::__map! { @mistake "the lines are `prelude`, `cuda` and `host`, in that order and once each at most" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*) -> $out:ty; $($rest:tt)*) => {
        $crate::__map! { @mistake "only lines like `cuda = …;` can follow the signature, each with its name and its `;`" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*) -> $($rest:tt)*) => {
        $crate::__map! { @mistake "the signature ends with `;` after the return type, and has no body" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident < $($rest:tt)*) => {
        $crate::__map! { @mistake "the function cannot be generic; declare one for each type" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*) $($rest:tt)*) => {
        $crate::__map! { @mistake "the function needs a return type, which is that of the output's elements" }
    };
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::__map! { @mistake "write `unsafe fn`, which promises that the CUDA code touches only its own variables" }
    };
    ($($rest:tt)*) => {
        $crate::__map! { @mistake "the declaration starts with a signature" }
    };
}

/// As in `__kernel!`, every function is called by its path.
///
/// Turns each parameter into `[name, type, kind, unpacker, [argument type], [packer]]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __map {
    (@mistake $($why:expr),+) => {
        ::core::compile_error!(::core::concat!(
            $($why,)+
            ". The form is:\n\n",
            "map! {\n",
            "    unsafe fn saxpy(a: f32, x: [f32], y: [f32]) -> f32;\n",
            "    prelude = \"/* optional CUDA C++ */\";\n",
            "    cuda = \"a * x + y\";\n",
            "    host = |a, x, y| a * x + y;\n",
            "}\n"
        ));
    };

    (@parameter $name:expr, $t:ty, $kind:ident) => {
        $crate::__private::Parameter::of::<$t>($name, $crate::__private::Kind::$kind, $crate::__kernel!(@layout $t))
    };

    (@twin $out:ty [] $($params:tt)*) => { ::core::option::Option::None };
    (@twin $out:ty [$host:expr] $([$p:ident, $t:ty, $unpack:ident])*) => {{
        const __CUTASK_TWIN: fn($($t),*) -> $out = $host;
        unsafe fn __cutask_run(words: &[::core::primitive::u64]) {
            #[allow(unused_mut)]
            let mut words = $crate::__private::MapUnpacker::new(words);
            // SAFETY: the words were packed from these same parameters.
            unsafe {
                $(let $p = $crate::__private::MapUnpacker::$unpack::<$t>(&mut words);)*
                $crate::__private::MapUnpacker::fill(words, |_at| __CUTASK_TWIN($($p(_at)),*))
            }
        }
        ::core::option::Option::Some(__cutask_run as unsafe fn(&[::core::primitive::u64]))
    }};

    ($head:tt [$($done:tt)*] #[index] $p:ident: usize $(, $($rest:tt)*)?) => {
        $crate::__map! { $head [$($done)* [$p, ::core::primitive::usize, Index, index, [], []]] $($($rest)*)? }
    };
    ($head:tt [$($done:tt)*] #[index] $p:ident: [usize; $rank:expr] $(, $($rest:tt)*)?) => {
        $crate::__map! { $head [$($done)* [$p, [::core::primitive::usize; $rank], Coordinates, coordinates, [], [[coordinates::<{ $rank }>] ::core::stringify!($p)]]] $($($rest)*)? }
    };
    ($head:tt $done:tt #[index] $p:ident: $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!("the index `", ::core::stringify!($p), "` has to be `usize` or `[usize; N]`"));
    };
    ($head:tt $done:tt $p:ident: &$(mut)? [$t:ty] $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!("write `", ::core::stringify!($p: [$t]), "` for an input array; the output is given to `Flow::map`"));
    };
    ($head:tt [$($done:tt)*] $p:ident: &$t:ty $(, $($rest:tt)*)?) => {
        $crate::__map! { $head [$($done)* [$p, $t, Single, single, [&'data $crate::Data<$t>], [[single] ::core::stringify!($p), $p]]] $($($rest)*)? }
    };
    ($head:tt [$($done:tt)*] $p:ident: [$t:ty] $(, $($rest:tt)*)?) => {
        $crate::__map! { $head [$($done)* [$p, $t, Each, each, [&'data $crate::Data<$t>], [[each] ::core::stringify!($p), $p]]] $($($rest)*)? }
    };
    ($head:tt [$($done:tt)*] $p:ident: $t:ty $(, $($rest:tt)*)?) => {
        $crate::__map! { $head [$($done)* [$p, $t, Uniform, uniform, [impl $crate::Argument<$t>], [[uniform::<$t>] $p]]] $($($rest)*)? }
    };

    (
        [[$($meta:tt)*] [$vis:vis] $name:ident [$out:ty] [$($prelude:expr)?] [$($cuda:expr)?] $host:tt]
        [$([$p:ident, $t:ty, $kind:ident, $unpack:ident, [$($argument:ty)?], [$([$($pack:tt)+] $($packed:tt)+)?]])*]
    ) => {
        $($meta)*
        #[inline]
        #[allow(clippy::too_many_arguments, clippy::needless_lifetimes)]
        $vis fn $name<'data>($($($p: $argument,)?)*) -> $crate::MapCall<'data, $out> {
            #[allow(unused_mut)]
            let mut packer = $crate::__private::MapPacker::new($name::function());
            $($($crate::__private::MapPacker::$($pack)+(&mut packer, $($packed)+);)?)*
            // SAFETY: these are the declaration's parameters, in its order.
            unsafe { $crate::__private::MapPacker::finish(packer) }
        }

        #[doc = ::core::concat!("The declaration of [`", ::core::stringify!($name), "()`].")]
        #[allow(non_camel_case_types, dead_code)]
        #[derive(Debug)]
        $vis enum $name {}

        impl $name {
            /// The kernel itself, to prepare it.
            #[allow(dead_code)]
            $vis fn kernel() -> $crate::Kernel {
                $crate::__private::Function::kernel(Self::function())
            }

            #[inline]
            fn function() -> &'static $crate::__private::Function {
                static __CUTASK_FUNCTION: ::std::sync::OnceLock<$crate::__private::Function> = ::std::sync::OnceLock::new();
                ::std::sync::OnceLock::get_or_init(&__CUTASK_FUNCTION, || {
                    let site = ::core::concat!(::core::file!(), ":", ::core::line!());
                    let parameters = [$($crate::__map!(@parameter ::core::stringify!($p), $t, $kind)),*];
                    let output = $crate::__map!(@parameter "out", $out, Each);
                    let prelude = $crate::__kernel!(@option $($prelude)?);
                    let expression = $crate::__kernel!(@option $($cuda)?);
                    let twin = $crate::__map!(@twin $out $host $([$p, $t, $unpack])*);
                    // SAFETY: the twin is made from these parameters, and the declaration is `unsafe`.
                    unsafe { $crate::__private::Function::new(::core::stringify!($name), site, (&parameters, output), prelude, expression, twin) }
                })
            }
        }
    };

    ($head:tt $done:tt $($rest:tt)+) => {
        $crate::__map! {
            @mistake "parameters are `a: T`, `x: [T]`, `a: &T` or `#[index] i: usize`, with commas between, not `",
            ::core::stringify!($($rest)+), "`"
        }
    };
}
