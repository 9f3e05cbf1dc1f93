//! Maps of values at which C++ and Rust part ways. The expected values never come from a twin.

use cutask::{Complex, Data, f16, map};

use super::map::mapped;
use crate::support::*;

// SAFETY, for all of them: the expressions are plain arithmetic.

#[test]
fn a_float_saturates_as_a_result_and_in_a_cast() {
    map! {
        unsafe fn doubled(x: [f32]) -> u8;
        cuda = "2 * x";
        host = |x| (2.0 * x) as u8;
    }
    map! {
        unsafe fn through_half(x: [f32]) -> i16;
        cuda = "f16(x)";
        host = |x| f16::from_f32(x).to_f32() as i16;
    }
    map! {
        unsafe fn casts(x: [f32]) -> [i64; 3];
        cuda = "{i8(x), u8(i32(x)), i64(f64(x))}";
        host = |x| [(x as i8).into(), (x as i32 as u8).into(), x as i64];
    }
    test(async |_, flow| {
        let x = Data::from([150.0, -1.5, 1e30, -f32::INFINITY, f32::NAN]);
        assert_eq!(mapped(&flow, doubled(&x), 5).await?, [255, 0, 255, 0, 0]);
        assert_eq!(mapped(&flow, through_half(&x), 5).await?, [150, -1, i16::MAX, i16::MIN, 0]);
        let expected = [[127, 150, 150], [-1, 255, -1], [127, 255, i64::MAX], [-128, 0, i64::MIN], [0; 3]];
        assert_eq!(mapped(&flow, casts(&x), 5).await?, expected);
        Ok(())
    });
}

#[test]
fn whatever_else_cpp_converts_to_an_integer_still_converts() {
    map! {
        unsafe fn wrapped(x: [i32]) -> u8;
        prelude = "enum class Step { ONE = 1 };
                   struct Sum { int total : 12; operator int() { return total; } };";
        cuda = "Sum{x + i32(Step::ONE) + u8() + Array<u8, u32(2.5)>{3, 4}[1]}";
        host = |x| (x + 5) as u8;
    }
    map! {
        unsafe fn braced(x: [u8]) -> u32;
        cuda = "{x}";
        host = u32::from;
    }
    test(async |_, flow| {
        assert_eq!(mapped(&flow, wrapped(&Data::from([300, -6])), 2).await?, [49, 255]);
        assert_eq!(mapped(&flow, braced(&Data::from([200])), 1).await?, [200]);
        Ok(())
    });
}

#[test]
fn complex_division_works_where_squares_are_out_of_range() {
    map! {
        unsafe fn ratio(z: [Complex<f32>]) -> Complex<f32>;
        cuda = "z / z";
        host = |z| z.fdiv(z);
    }
    test(async |_, flow| {
        let z = Data::from([Complex::new(1e20, 1e20), Complex::new(1e-30, -3e-30)]);
        let ratios = mapped(&flow, ratio(&z), 2).await?;
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).norm() < 1e-6), "{ratios:?}");
        Ok(())
    });
}

#[test]
fn complex_integers_divide_towards_zero() {
    map! {
        unsafe fn quotient(a: [Complex<i32>], b: Complex<i32>) -> Complex<i32>;
        cuda = "a / b";
        host = |a, b| a / b;
    }
    test(async |_, flow| {
        let (a, b) = (Data::from([Complex::new(7, -20)]), Complex::new(1, 2));
        assert_eq!(mapped(&flow, quotient(&a, b), 1).await?, [Complex::new(-6, -6)]);
        Ok(())
    });
}
