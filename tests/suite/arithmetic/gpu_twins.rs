//! A GPU's maps against their twins, over edge values.

use std::fmt::Debug;

use cutask::bytemuck::{Pod, Zeroable};
use cutask::{Complex, Data, Element, Flow, MapCall, Place, Result, bf16, f16, map};

use super::map::mapped;
use crate::support::*;

// SAFETY, for all maps: the expressions are plain arithmetic.

/// A line for each input at which the two differ. As text, NaNs are equal and zeros have their sign.
async fn differences<'a, T: Element + Debug>(
    flow: &Flow,
    inputs: &[impl Debug],
    call: impl Fn() -> MapCall<'a, T>,
) -> Result<String> {
    let gpu = mapped(flow, call(), inputs.len()).await?;
    let twin = mapped(&flow.on(Place::host()), call(), inputs.len()).await?;
    let all = inputs.iter().zip(gpu).zip(twin);
    let wrong = all.filter(|((_, gpu), twin)| format!("{gpu:?}") != format!("{twin:?}")).take(8);
    let name = std::any::type_name::<T>();
    Ok(wrong
        .map(|((x, gpu), twin)| format!("{x:?} gives the {name}\n  {gpu:?}, not\n  {twin:?}\n"))
        .collect())
}

/// Each power of two that is at or next to the end of some type's range or digits.
const POWERS: [i32; 21] = [0, 1, 7, 8, 9, 11, 12, 15, 16, 23, 24, 25, 31, 32, 52, 53, 54, 63, 64, 126, 127];

fn integer_edges() -> impl Iterator<Item = i128> {
    let around = |power: i32| [-17, -16, -1, 0, 1, 3].map(|step| (1i128 << power).wrapping_add(step));
    POWERS.into_iter().flat_map(around).flat_map(|x| [x, x.wrapping_neg()])
}

fn float_edges() -> impl Iterator<Item = f64> {
    let around = |power| {
        let (x, single) = (2f64.powi(power), 2f32.powi(power));
        let neighbours = [x.next_down(), x.next_up(), single.next_down().into(), single.next_up().into()];
        // The last two are the neighbours below among halves.
        neighbours.into_iter().chain([x, x - 1.0, x - 0.5, x + 0.5, x + 1.0, x - x / 2048.0, x - x / 256.0])
    };
    let others = [5e-324, 1e-45, 1e-40, 6e-8, 65_519.0, 65_520.0, 300.7, f64::MAX, f64::INFINITY, f64::NAN];
    POWERS.into_iter().chain([128]).flat_map(around).chain(others).flat_map(|x| [x, -x])
}

/// One value as every type.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[bytemuck(crate = "cutask::bytemuck")]
#[repr(C)]
struct Every {
    u128: u128,
    i128: i128,
    c64: Complex<f64>,
    u64: u64,
    i64: i64,
    usize: usize,
    isize: isize,
    f64: f64,
    c32: Complex<f32>,
    u32: u32,
    i32: i32,
    f32: f32,
    u16: u16,
    i16: i16,
    f16: f16,
    bf16: bf16,
    u8: u8,
    i8: i8,
    padding: [u8; 10],
}

const EVERY: &str = "struct Every {
    u128 a; i128 b; Complex<f64> c; u64 d; i64 e; usize f; isize g; f64 h; Complex<f32> i;
    u32 j; i32 k; f32 l; u16 m; i16 n; f16 o; bf16 p; u8 q; i8 r; u8 padding[10];
};";

const CASTS: &str = "{u128(x), i128(x), Complex<f64>(x), u64(x), i64(x), usize(x), isize(x), f64(x), Complex<f32>(x), \
    u32(x), i32(x), f32(x), u16(x), i16(x), f16(x), bf16(x), u8(x), i8(x), {}}";

/// A test for each type. `$plain` gives a value that `as` takes, and the types in brackets are tried as results too.
macro_rules! conversions {
    ($($name:ident: $from:ty = $edges:expr, $plain:expr, [$($to:ty)*];)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        #[allow(clippy::unnecessary_cast)]
        fn $name() {
            map! {
                unsafe fn every(x: [$from]) -> Every;
                prelude = EVERY;
                cuda = CASTS;
                host = |x| {
                    let x = $plain(x);
                    Every {
                        u128: x as _, i128: x as _, u64: x as _, i64: x as _, usize: x as _, isize: x as _,
                        u32: x as _, i32: x as _, u16: x as _, i16: x as _, u8: x as _, i8: x as _,
                        f64: x as _, f32: x as _, f16: f16::from_f32(x as _), bf16: bf16::from_f32(x as _),
                        c64: Complex::from(x as f64), c32: Complex::from(x as f32), padding: [0; 10],
                    }
                };
            }
            test(async |_, flow| {
                let edges: Vec<$from> = $edges.collect();
                let x = Data::from(&edges[..]);
                let wrong = [
                    differences(&flow, &edges, || every(&x)).await?,
                    $({
                        map! {
                            unsafe fn result(x: [$from]) -> $to;
                            cuda = "x";
                            host = |x| $plain(x) as $to;
                        }
                        differences(&flow, &edges, || result(&x)).await?
                    },)*
                ].concat();
                assert!(wrong.is_empty(), "{wrong}");
                Ok(())
            });
        }
    )*};
}

conversions! {
    gpu_u8_converts: u8 = integer_edges().map(|x| x as _), u8::from, [i8];
    gpu_u16_converts: u16 = integer_edges().map(|x| x as _), u16::from, [];
    gpu_u32_converts: u32 = integer_edges().map(|x| x as _), u32::from, [];
    gpu_u64_converts: u64 = integer_edges().map(|x| x as _), u64::from, [f32];
    gpu_u128_converts: u128 = integer_edges().map(|x| x as _), u128::from, [];
    gpu_usize_converts: usize = integer_edges().map(|x| x as _), usize::from, [];
    gpu_i8_converts: i8 = integer_edges().map(|x| x as _), i8::from, [u128];
    gpu_i16_converts: i16 = integer_edges().map(|x| x as _), i16::from, [];
    gpu_i32_converts: i32 = integer_edges().map(|x| x as _), i32::from, [];
    gpu_i64_converts: i64 = integer_edges().map(|x| x as _), i64::from, [u16];
    gpu_i128_converts: i128 = integer_edges(), i128::from, [];
    gpu_isize_converts: isize = integer_edges().map(|x| x as _), isize::from, [];
    gpu_f16_converts: f16 = float_edges().map(f16::from_f64), f32::from, [u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize];
    gpu_bf16_converts: bf16 = float_edges().map(bf16::from_f64), f32::from, [u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize];
    gpu_f32_converts: f32 = float_edges().map(|x| x as _), f32::from, [u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize];
    gpu_f64_converts: f64 = float_edges(), f64::from, [u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32];
}

/// The squares of `$large` and of its inverse are out of the type's range.
macro_rules! complex_operators {
    ($($name:ident: $float:ident, $large:literal;)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            map! {
                unsafe fn both(z: [[Complex<$float>; 2]]) -> [Complex<$float>; 2];
                cuda = "{z[0] * z[1], z[0] / z[1]}";
                host = |[a, b]| [a * b, a / b];
            }
            test(async |_, flow| {
                let parts = [0.0, -0.0, 1.0, 0.1, -7.3, 3e7, -2e-6, $float::INFINITY, $float::NAN];
                let numbers: Vec<_> = parts.iter().flat_map(|&re| parts.map(|im| Complex::new(re, im))).collect();
                let pairs: Vec<_> = numbers.iter().flat_map(|&a| numbers.iter().map(move |&b| [a, b])).collect();
                let z = Data::from(&pairs[..]);
                let wrong = differences(&flow, &pairs, || both(&z)).await?;
                assert!(wrong.is_empty(), "{wrong}");

                // Rust's `/` is no guide to these.
                let (tiniest, one) = ($float::from_bits(1), Complex::new(1.0, 0.0));
                let own = [$large, 1.0 / $large, $float::MAX, tiniest].map(|x| ([Complex::new(x, x); 2], one));
                let large = $float::powi(2.0, $float::MAX_EXP - 8);
                let (a, b, quotient) = (Complex::new(-5.0, 10.0), Complex::new(1.0, 2.0), Complex::new(3.0, 4.0));
                let scaled = [(large, large), (1.0, large), (1.0, 1.0 / large), (large, 256.0), (1.0 / large, 1.0 / large)]
                    .map(|(above, below)| ([a * above, b * below], quotient * (above / below)));
                let (pairs, expected): (Vec<_>, Vec<_>) = own.into_iter().chain(scaled).unzip();
                let found = mapped(&flow, both(&Data::from(pairs)), expected.len()).await?;
                assert_eq!(found.iter().map(|both| both[1]).collect::<Vec<_>>(), expected);
                Ok(())
            });
        }
    )*};
}

complex_operators! {
    gpu_complex_f32_multiplies_and_divides: f32, 1e20;
    gpu_complex_f64_multiplies_and_divides: f64, 1e200;
}
