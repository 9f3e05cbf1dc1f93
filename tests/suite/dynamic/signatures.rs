//! Declaring kernels and maps from text.

use cutask::Result;
use cutask::dynamic::{Code, DType, Kernel, Passing};

use super::assert_refused;

fn kernel(signature: &str, code: Code) -> Result<Kernel> {
    // SAFETY: it is never launched.
    unsafe { Kernel::new(signature, code) }
}

fn map(signature: &str, code: Code) -> Result<Kernel> {
    // SAFETY: it is never applied.
    unsafe { Kernel::map(signature, code) }
}

fn parameters(kernel: &Kernel) -> Vec<(&str, DType, Passing, Option<usize>)> {
    kernel.parameters().iter().map(|it| (it.name(), it.dtype(), it.passing(), it.array_len())).collect()
}

#[test]
fn a_kernel_takes_the_forms_of_the_macro() -> Result<()> {
    let text = "pub unsafe fn all_1(a: usize, b: [Complex<f64>; 3], #[only_read] c: &[bf16], d: &mut[i8],
        e: &out Tile<Complex<f32>>, f : & acc [ f32 ], g: *const bool, #[symbol] out: &mut [u32],);";
    let all = kernel(text, Code::new())?;
    assert_eq!((all.name(), all.result()), ("all_1", None));
    let wanted = [
        ("a", DType::U64, Passing::Value, None),
        ("b", DType::ComplexF64, Passing::Value, Some(3)),
        ("c", DType::Bf16, Passing::Data, None),
        ("d", DType::I8, Passing::Data, None),
        ("e", DType::ComplexF32, Passing::Tile, None),
        ("f", DType::F32, Passing::Data, None),
        ("g", DType::Bool, Passing::Data, None),
        ("out", DType::U32, Passing::Data, None),
    ];
    assert_eq!(parameters(&all), wanted);
    assert_eq!(parameters(&kernel("none()", Code::new())?), []);
    Ok(())
}

#[test]
fn a_map_takes_the_forms_of_the_macro() -> Result<()> {
    let text = "f(a: f32, b: [u8; 2], c: [f16], d: &i64, #[index] i: usize, #[index] at: [usize; 3])->f64";
    let all = map(text, Code::new())?;
    assert_eq!((all.name(), all.result()), ("f", Some(DType::F64)));
    let wanted = [
        ("a", DType::F32, Passing::Value, None),
        ("b", DType::U8, Passing::Value, Some(2)),
        ("c", DType::F16, Passing::Data, None),
        ("d", DType::I64, Passing::Single, None),
        ("i", DType::U64, Passing::Index, None),
        ("at", DType::U64, Passing::Index, Some(3)),
    ];
    assert_eq!(parameters(&all), wanted);
    Ok(())
}

#[test]
fn a_bad_signature_is_refused_with_what_is_wrong() {
    let kernels = [
        ("", "a name has to come in place of the end"),
        ("1f()", "`1f`"),
        ("f(é: u8)", "`é`"),
        ("f(a u8)", "`:`"),
        ("f(a: u8 b: u8)", "`,` or `)`"),
        ("f(a: u8, a: u8)", "two parameters are called `a`"),
        ("f(a: float)", "no type `float`"),
        ("f(a: Complex<i8>)", "no type `Complex<i8>`"),
        ("f(a: &u8)", "`[`"),
        ("f(a: *u8)", "`const`, `mut` or `out`"),
        ("f(a: [u8])", "`;`"),
        ("f(a: [u8; 0])", "a length from 1"),
        ("f(a: [f64; 4097])", "to 4096"),
        ("f(a: [u8; 99999999999999999999])", "a length from 1"),
        ("f(#[only_read] a: &mut [u8])", "`#[only_read]`"),
        ("f(#[symbol] a: &acc [u8])", "`#[symbol]`"),
        ("f(#[index] a: usize)", "`#[index]`"),
        ("f() -> u8", "the end has to come in place of `->`"),
    ];
    for (text, part) in kernels {
        assert_refused(kernel(text, Code::new()), &[part, "axpy("]);
    }
    let maps = [
        ("f(a: [u8])", "`->`"),
        ("f(a: &[u8]) -> u8", "with no `&`"),
        ("f(#[index] i: u32) -> u8", "`#[index]`"),
        ("f(#[symbol] a: [u8]) -> u8", "`#[symbol]`"),
        ("f() -> [u8; 2]", "a type"),
    ];
    for (text, part) in maps {
        assert_refused(map(text, Code::new()), &[part, "saxpy("]);
    }
    assert_refused(kernel(&format!("f({})", " ".repeat(1 << 16)), Code::new()), &["at most 65536"]);
}

#[test]
fn every_signature_that_is_cut_short_is_refused() {
    let of_kernel = "fn f(#[only_read] a: &Tile<Complex<f32>>, b: [u8; 12], c: *out i8)";
    for end in 0..of_kernel.len() {
        assert_refused(kernel(&of_kernel[..end], Code::new()), &[]);
    }
    let of_map = "f(#[index] at: [usize; 2], x: [f32], y: &f32) -> f32";
    for end in 0..of_map.len() {
        assert_refused(map(&of_map[..end], Code::new()), &[]);
    }
}

#[test]
fn code_of_the_wrong_sort_is_refused() {
    let (code, function) = (Code::new, std::ptr::dangling_mut());
    for wrong in [code().module(""), code().entry("g"), code().function(function)] {
        assert_refused(map("f() -> u8", wrong), &["`f`", "a map takes an expression"]);
    }
    for wrong in [code().expression("1"), code().prelude("")] {
        assert_refused(kernel("f()", wrong), &["only a map"]);
    }
    assert_refused(kernel("f()", code().function(std::ptr::null_mut())), &["null"]);
    assert_refused(kernel("f()", code().function(function).module("")), &["no module"]);
    assert_refused(kernel("f(#[symbol] a: &[u8])", code().function(function)), &["`#[symbol]`"]);
}
