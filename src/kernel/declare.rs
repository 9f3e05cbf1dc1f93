//! The `kernel!` macro.

/// Declares a kernel: its signature, its CUDA code, and a Rust twin for the CPU backend.
///
/// ```
/// use cutask::{Data, Grid, Runtime};
///
/// cutask::kernel! {
///     /// Multiplies `x` by `a`, into `y`.
///     // SAFETY: for any grid and arguments, the source stays inside both slices.
///     unsafe fn scale(a: f32, x: &[f32], y: &out [f32]);
///     cuda = r#"
///         __global__ void scale(float a, const float* x, size_t nx, float* y, size_t ny) {
///             size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
///             if (i < nx && i < ny) y[i] = a * x[i];
///         }"#;
///     host = |a, x, y| y.iter_mut().zip(x).for_each(|(y, x)| *y = a * x);
/// }
///
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// let runtime = Runtime::new().await?;
/// runtime.prepare(scale::kernel()).await?;
/// let (x, y) = (Data::from([1.0, 2.0]), Data::unwritten(2)?);
/// runtime.flow().launch(scale(3.0, &x, &y), Grid::over(2))?;
/// assert_eq!(*y.read().await?, [3.0, 6.0]);
/// # Ok(()) }
/// ```
///
/// The macro makes a function, which takes a [`&Data<T>`](crate::Data) for each slice or pointer and
/// returns a [`Call`](crate::Call), and `name::kernel()`, which returns the
/// [`Kernel`](crate::Kernel). For that the name is a type too, so no module beside it can have the same name.
/// Attributes go on the function alone: put a `#[cfg]` before the macro.
///
/// # Parameters
/// The signature is the kernel's access declaration.
///
/// | Declared | Access | In CUDA | In the twin |
/// |---|---|---|---|
/// | `a: T` | | `T` | `T` |
/// | `x: &[T]` | read | `const T*, size_t` | `&[T]` |
/// | `x: &mut [T]` | read and write | `T*, size_t` | `&mut [T]` |
/// | `x: &out [T]` | write all, read nothing | `T*, size_t` | `&mut [T]` |
/// | `x: &acc [T]` | [accumulate](crate::Data::accumulate) | `T*, size_t` | `&mut [T]` |
/// | `x: &Tile<T>` (or `&mut`, `&out`, `&acc`) | as the slice | a pointer, and `size_t` rows, columns and leading dimension | [`TileRef`](crate::TileRef) or [`TileMut`](crate::TileMut) |
/// | `x: *const T` | read | `const T*` | `*const T` |
/// | `x: *mut T` | read and write | `T*` | `*mut T` |
/// | `x: *out T` | write all, read nothing | `T*` | `*mut T` |
/// | `#[only_read] x: &[T]` (or `&Tile<T>`, `*const T`) | read | as without, but `const` can be missing | as without |
/// | `x: &Descriptor<H>` (or `&mut`) | as the slice, to [its data](crate::Descriptor) | `H` | `H` |
/// | `#[symbol] x: &[T]` (or `&mut`, `&out`) | as the slice | the `__constant__` or `__device__` variable `x` | as the slice |
///
/// A scalar is any [`bytemuck::NoUninit`] type, passed by value or as a [`&Scalar`](crate::Scalar).
/// A struct is checked by its size, or with [`fields!`](crate::fields) by its fields.
/// The elements of an `&out` slice are unspecified
/// until the kernel writes them. A symbol's data is copied in before each launch and out after it,
/// so launches that use a module's symbols run one at a time.
///
/// A kernel with a raw pointer makes an [`UncheckedCall`](crate::UncheckedCall), which only
/// [`Flow::launch_unchecked`](crate::Flow::launch_unchecked) takes.
///
/// # Code
/// Each line is optional, and they come in this order:
/// - `cuda = …;` is CUDA C++ source or a [`Module`](crate::Module). It is evaluated once.
/// - `entry = "…";` names the kernel in it, if that is not the Rust name.
/// - `dependent = true;` lets a launch begin while the kernel ahead of it is ending, which halves the
///   device's time between small kernels. It takes effect in code for compute capability 9.0 or later.
/// - `host = …;` is a function, or a closure that captures nothing. It is called once per launch
///   and does the whole job, whatever the grid. If it panics, its device fails, as a GPU does.
///
/// # Safety
/// The `unsafe` in the declaration is a promise about the CUDA code: for any grid and any
/// arguments, it touches only the slices that it is given, and writes only those declared as
/// written. With raw pointers, each launch makes that promise instead.
///
/// With `dependent = true` it also promises that, where `__CUDA_ARCH__ >= 900`, every block runs
/// `asm volatile("griddepcontrol.wait;" ::: "memory")` before it touches global memory or returns. That is
/// what `cudaGridDependencySynchronize()` does. The kernel must not read what tasks write through `__ldg`
/// or a `const __restrict__` pointer, as such a load can move above the wait.
#[macro_export]
macro_rules! kernel {
    (
        $(#[$meta:meta])*
        $vis:vis unsafe fn $name:ident($($params:tt)*);
        $(cuda = $cuda:expr;)?
        $(entry = $entry:expr;)?
        $(dependent = $dependent:expr;)?
        $(host = $host:expr;)?
    ) => {
        $crate::__kernel! {
            [[$(#[$meta])*] [$vis] $name [$($cuda)?] [$($entry)?] [$($dependent)?] [$($host)?]]
            [Call checked] [] $($params)*
        }
    };
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::__kernel! { @error "write `unsafe fn`, which promises that the CUDA code stays inside its arguments" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident<$($rest:tt)*) => {
        $crate::__kernel! { @error "a kernel has no generics: declare each instance, and name it with `entry = \"k<float>\";`" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*) -> $($rest:tt)*) => {
        $crate::__kernel! { @error "a kernel returns nothing: give it an `&out [T]` parameter" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*); $($rest:tt)*) => {
        $crate::__kernel! { @error "the signature is followed only by these lines, in this order, each with its `;`. Give each kernel a `kernel!` of its own" }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($params:tt)*) $($rest:tt)*) => {
        $crate::__kernel! { @error "end the signature with `;`, and give the code as `cuda = …;` and `host = …;`" }
    };
    ($($rest:tt)*) => {
        $crate::__kernel! { @error "it starts with a Rust signature, and CUDA code goes in a string" }
    };
}

/// Every function is called by its path, as a method of a trait in the user's scope could take its place.
///
/// Turns each parameter into `[name, type, role, mode, argument type, twin's type, unpacker]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __kernel {
    (@error $why:literal) => {
        ::core::compile_error!(::core::concat!(
            "kernel!: ", $why, ". The form is:\n",
            "    unsafe fn name(a: f32, x: &[f32], y: &mut [f32]);\n",
            "    cuda = \"…\";\n    entry = \"…\";\n    dependent = true;\n    host = |a, x, y| …;\n",
            "Each line after the first is optional."
        ));
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] $role:ident $p:ident: &out [$t:ty] $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, $role [Overwrite], &'data $crate::Data<$t>, &mut [$t], slice_mut]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] $role:ident $p:ident: &mut [$t:ty] $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, $role [Write], &'data $crate::Data<$t>, &mut [$t], slice_mut]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] $role:ident $p:ident: &[$t:ty] $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, $role [Read], &'data $crate::Data<$t>, &[$t], slice]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &acc [$t:ty] $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Slice [Accumulate], &'data $crate::Data<$t>, &mut [$t], slice_mut]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &acc Tile<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Tile [Accumulate], &'data $crate::Tile<$t>, $crate::TileMut<'_, $t>, tile_mut]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &out Tile<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Tile [Overwrite], &'data $crate::Tile<$t>, $crate::TileMut<'_, $t>, tile_mut]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &mut Tile<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Tile [Write], &'data $crate::Tile<$t>, $crate::TileMut<'_, $t>, tile_mut]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &Tile<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Tile [Read], &'data $crate::Tile<$t>, $crate::TileRef<'_, $t>, tile]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &mut Descriptor<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Descriptor [Write], &$crate::Descriptor<$t>, $t, scalar]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt [$($done:tt)*] Slice $p:ident: &Descriptor<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Descriptor [Read], &$crate::Descriptor<$t>, $t, scalar]] $($($rest)*)? }
    };
    (@slice $head:tt $kind:tt $done:tt $role:ident $p:ident: $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!("`", ::core::stringify!($p), "` has to be `[T]` or `Tile<T>` behind `&`, `&mut`, `&out` or `&acc`"));
    };

    (@pack $packer:ident $p:ident $t:ty, Tile $mode:ident) => { $crate::__private::Packer::tile(&mut $packer, $p, $crate::__kernel!(@mode $mode)) };
    (@pack $packer:ident $p:ident $t:ty, Descriptor $mode:ident) => { $crate::__private::Packer::descriptor(&mut $packer, $p, $crate::__kernel!(@mode $mode)) };
    (@pack $packer:ident $p:ident $t:ty, Scalar) => { $crate::__private::Packer::scalar::<$t>(&mut $packer, $p) };
    (@pack $packer:ident $p:ident $t:ty, $role:ident $mode:ident) => { $crate::__private::Packer::data(&mut $packer, $p, $crate::__kernel!(@mode $mode)) };
    (@role Descriptor $mode:ident) => { $crate::__private::Role::Scalar };
    (@role $role:ident $($mode:ident)?) => { $crate::__private::Role::$role $(($crate::__kernel!(@mode $mode)))? };
    (@layout $t:ty) => { $crate::__private::Question::<$t>::OF.__cutask_layout() };
    (@mode OnlyRead) => { $crate::__private::Mode::Read };
    (@mode $mode:ident) => { $crate::__private::Mode::$mode };
    (@only_read OnlyRead) => { true };
    (@only_read $($mode:ident)?) => { false };
    (@flag) => { false };
    (@flag $value:expr) => { $value };
    (@option) => { ::core::option::Option::None };
    (@option $value:expr) => { ::core::option::Option::Some(::core::convert::Into::into($value)) };
    (@twin $name:ident [] $($params:tt)*) => { ::core::option::Option::None };
    (@twin $name:ident [$host:expr] $([$twin:ty, $unpack:ident])*) => {{
        const __CUTASK_TWIN: fn($($twin),*) = $host;
        unsafe fn __cutask_run(words: &[::core::primitive::u64]) {
            let _alone = $crate::__private::Exclusion::enter($name::kernel(), words);
            #[allow(unused)]
            let mut words = $crate::__private::Unpacker(words);
            // SAFETY: the words were packed from these same parameters.
            #[allow(unused_unsafe)]
            unsafe { __CUTASK_TWIN($($crate::__private::Unpacker::$unpack(&mut words)),*) }
        }
        ::core::option::Option::Some(__cutask_run as unsafe fn(&[::core::primitive::u64]))
    }};

    ($head:tt $kind:tt $done:tt #[symbol] $($rest:tt)*) => {
        $crate::__kernel! { @slice $head $kind $done Symbol $($rest)* }
    };
    ($head:tt $kind:tt [$($done:tt)*] #[only_read] $p:ident: &[$t:ty] $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Slice [OnlyRead], &'data $crate::Data<$t>, &[$t], slice]] $($($rest)*)? }
    };
    ($head:tt $kind:tt [$($done:tt)*] #[only_read] $p:ident: &Tile<$t:ty> $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Tile [OnlyRead], &'data $crate::Tile<$t>, $crate::TileRef<'_, $t>, tile]] $($($rest)*)? }
    };
    ($head:tt $kind:tt [$($done:tt)*] #[only_read] $p:ident: *const $t:ty $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head [UncheckedCall unchecked] [$($done)* [$p, $t, Pointer [OnlyRead], &'data $crate::Data<$t>, *const $t, pointer]] $($($rest)*)? }
    };
    ($head:tt $kind:tt $done:tt #[only_read] $($rest:tt)*) => {
        ::core::compile_error!("`#[only_read]` goes on a parameter of `&[T]`, `&Tile<T>` or `*const T`");
    };
    ($head:tt $kind:tt [$($done:tt)*] $p:ident: *out $t:ty $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head [UncheckedCall unchecked] [$($done)* [$p, $t, Pointer [Overwrite], &'data $crate::Data<$t>, *mut $t, pointer]] $($($rest)*)? }
    };
    ($head:tt $kind:tt $done:tt $p:ident: &$($rest:tt)*) => {
        $crate::__kernel! { @slice $head $kind $done Slice $p: &$($rest)* }
    };
    ($head:tt $kind:tt [$($done:tt)*] $p:ident: *const $t:ty $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head [UncheckedCall unchecked] [$($done)* [$p, $t, Pointer [Read], &'data $crate::Data<$t>, *const $t, pointer]] $($($rest)*)? }
    };
    ($head:tt $kind:tt [$($done:tt)*] $p:ident: *mut $t:ty $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head [UncheckedCall unchecked] [$($done)* [$p, $t, Pointer [Write], &'data $crate::Data<$t>, *mut $t, pointer]] $($($rest)*)? }
    };
    ($head:tt $kind:tt [$($done:tt)*] $p:ident: $t:ty $(, $($rest:tt)*)?) => {
        $crate::__kernel! { $head $kind [$($done)* [$p, $t, Scalar [], impl $crate::Argument<$t>, $t, scalar]] $($($rest)*)? }
    };

    (
        [[$($meta:tt)*] [$vis:vis] $name:ident [$($cuda:expr)?] [$($entry:expr)?] [$($dependent:expr)?] $host:tt]
        [$call:ident $finish:ident]
        [$([$p:ident, $t:ty, $role:ident [$($mode:ident)?], $argument:ty, $twin:ty, $unpack:ident])*]
    ) => {
        $($meta)*
        #[inline]
        #[allow(clippy::too_many_arguments, clippy::needless_lifetimes)]
        $vis fn $name<'data>($($p: $argument),*) -> $crate::$call<'data> {
            #[allow(unused_mut)]
            let mut packer = $crate::__private::Packer::new($name::kernel());
            $($crate::__kernel!(@pack packer $p $t, $role $($mode)?);)*
            // SAFETY: these are the declaration's parameters, in its order.
            unsafe { $crate::__private::Packer::$finish(packer) }
        }

        #[doc = ::core::concat!("The declaration of [`", ::core::stringify!($name), "()`].")]
        #[allow(non_camel_case_types, dead_code)]
        #[derive(Debug)]
        $vis enum $name {}

        impl $name {
            /// The kernel itself, to prepare it.
            #[inline]
            $vis fn kernel() -> $crate::Kernel {
                static __CUTASK_KERNEL: ::std::sync::OnceLock<$crate::__private::Declaration> = ::std::sync::OnceLock::new();
                $crate::__private::Declaration::kernel(::std::sync::OnceLock::get_or_init(&__CUTASK_KERNEL, || {
                    let params = [$($crate::__private::Param::with(
                        $crate::__private::Param::of::<$t>(
                            ::core::stringify!($p),
                            $crate::__kernel!(@role $role $($mode)?),
                        ),
                        $crate::__kernel!(@layout $t),
                        $crate::__kernel!(@only_read $($mode)?),
                    )),*];
                    let module = $crate::__kernel!(@option $($cuda)?);
                    let entry = $crate::__kernel!(@option $($entry)?);
                    let twin = $crate::__kernel!(@twin $name $host $([$twin, $unpack])*);
                    let dependent = $crate::__kernel!(@flag $($dependent)?);
                    // SAFETY: the twin is made from these parameters, and the declaration is `unsafe`.
                    unsafe {
                        let declaration = $crate::__private::Declaration::new(::core::stringify!($name), &params, module, entry, twin);
                        $crate::__private::Declaration::dependent(declaration, dependent)
                    }
                }))
            }
        }
    };
    ($head:tt $kind:tt $done:tt $($rest:tt)+) => {
        ::core::compile_error!(::core::concat!(
            "kernel!: parameters are written as in Rust, such as `a: f32, x: &mut [f32]`, and not `",
            ::core::stringify!($($rest)+), "`"
        ));
    };
}
