//! Elementwise functions. The expected values never come from a twin.

use cutask::bytemuck::{Pod, Zeroable};
use cutask::{Complex, Data, Element, ErrorKind, Flow, MapCall, Result, Runtime, Shape, bf16, f16, map};

use super::{lengths_around, random_bits, small_numbers};
use crate::support::*;

// SAFETY, for all of them: the expressions are plain arithmetic.

map! {
    pub unsafe fn saxpy(a: f32, x: [f32], y: [f32]) -> f32;
    cuda = "a * x + y";
    host = |a, x, y| a * x + y;
}

map! {
    pub unsafe fn pick(mask: [u8], wide: [i64], narrow: [i16], negate: bool) -> i32;
    cuda = "(mask & 1 ? i32(wide >> 40) : narrow) * (negate ? -1 : 1)";
    host = |mask, wide, narrow, negate| {
        (if mask & 1 == 1 { (wide >> 40) as i32 } else { narrow.into() }) * if negate { -1 } else { 1 }
    };
}

map! {
    unsafe fn invert(x: [u8]) -> u8;
    cuda = "~x";
    host = |x| !x;
}

map! {
    pub unsafe fn count(#[index] i: usize, step: u32) -> u32;
    cuda = "i * step";
    host = |i, step| (i as u32).wrapping_mul(step);
}

map! {
    pub unsafe fn locate(#[index] i: usize, first: u32, #[index] at: [usize; 3]) -> [u32; 4];
    cuda = "{u32(first + i), u32(at[0]), u32(at[1]), u32(at[2])}";
    host = |i, first, at| [first + i as u32, at[0] as u32, at[1] as u32, at[2] as u32];
}

map! {
    unsafe fn digits(#[index] at: [usize; 3]) -> u32;
    cuda = "at[0] * 1000000 + at[1] * 1000 + at[2]";
    host = |[plane, row, column]| (plane * 1_000_000 + row * 1000 + column) as u32;
}

map! {
    unsafe fn seven() -> u16;
    cuda = "7";
    host = || 7;
}

map! {
    pub unsafe fn divide(x: [f64], by: &f64) -> f64;
    cuda = "x / by";
    host = |x, by| x / by;
}

map! {
    unsafe fn half_product(x: [f16], y: [bf16], sign: f16) -> f16;
    cuda = "sign < 0 ? 0 : x * y";
    host = |x, y, sign| f16::from_f32(if sign < f16::ZERO { 0.0 } else { x.to_f32() * y.to_f32() });
}

map! {
    unsafe fn to_bf16(x: [f32]) -> bf16;
    cuda = "x";
    host = bf16::from_f32;
}

map! {
    unsafe fn twist(a: Complex<f32>, z: [Complex<f32>]) -> Complex<f32>;
    cuda = "(2 * conj(z) * a - z / a + 1) / 0.5f + -z";
    host = |a, z| (2.0 * z.conj() * a - z / a + 1.0) / 0.5 + -z;
}

map! {
    unsafe fn rotate(pixel: [[u8; 3]], extra: [u8; 3]) -> [u8; 3];
    cuda = "{u8(pixel[1] ^ extra[0]), pixel[2], pixel[0]}";
    host = |[red, green, blue], extra| [green ^ extra[0], blue, red];
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "cutask::bytemuck")]
#[repr(C)]
struct Body {
    position: [f32; 4],
    speed: [f32; 4],
}

map! {
    unsafe fn advance(body: [Body], r#step: f32) -> Body;
    prelude = "struct Body { float4 position, speed; };
               Body moved(Body body, float step) { body.position.y += step * body.speed.y; return body; }";
    cuda = "moved(body, step) // a comment ends with its line";
    host = |mut body, step| {
        body.position[1] += step * body.speed[1];
        body
    };
}

pub async fn mapped<T: Element>(
    flow: &Flow,
    call: MapCall<'_, T>,
    shape: impl Into<Shape>,
) -> Result<Vec<T>> {
    let out = Data::unwritten(shape)?;
    flow.map(call, &out)?;
    contents(&out).await
}

#[test]
fn the_output_can_be_any_of_the_inputs() {
    test(async |_, flow| {
        for len in lengths_around::<f32>(&[16, 8 << 10, 40 << 10]) {
            let [xs, ys] = [1, 2].map(|seed| small_numbers(len, seed));
            let expected = |a, b| xs.iter().zip(&ys).map(|(x, y)| (a * x + b * y) as f32).collect::<Vec<_>>();
            let (x, y) = (Data::from(expected(1, 0)), Data::from(expected(0, 1)));
            assert_eq!(mapped(&flow, saxpy(2.0, &x, &y), len).await?, expected(2, 1));
            flow.map(saxpy(3.0, &x, &y), &y)?;
            flow.map(saxpy(2.0, &x, &y), &x)?;
            flow.map(saxpy(1.0, &y, &y), &y)?;
            assert_eq!([contents(&x).await?, contents(&y).await?], [expected(5, 1), expected(6, 2)]);
        }
        let empty = Data::zeros([0, 2])?;
        flow.map(saxpy(1.0, &empty, &empty), &empty)?.await
    });
}

#[test]
fn element_types_can_be_mixed() {
    test(async |_, flow| {
        for len in [1, 1023, 1024, 8192, 20_001] {
            let (mask, wide, narrow) = (random_bits(len, 1), random_bits(len, 2), random_bits(len, 3));
            let data = (Data::from(&mask[..]), Data::from(&wide[..]), Data::from(&narrow[..]));
            let picked = mapped(&flow, pick(&data.0, &data.1, &data.2, true), len).await?;
            let inverted = mapped(&flow, invert(&data.0), len).await?;
            for at in 0..len {
                let choices = [i64::from(narrow[at]), wide[at].div_euclid(1 << 40)];
                assert_eq!(i64::from(-picked[at]), choices[usize::from(mask[at] % 2)]);
                assert_eq!(inverted[at], 255 - mask[at]);
            }
        }
        Ok(())
    });
}

#[test]
fn an_index_space_needs_no_input() {
    test(async |_, flow| {
        assert!(mapped(&flow, count(3), [50, 101]).await?.into_iter().eq((0..).step_by(3).take(5050)));
        assert_eq!(mapped(&flow, seven(), 5000).await?, [7; 5000]);
        for shape in [[1, 1, 1], [7, 30, 25], [900, 3, 1], [2, 900, 3], [800, 1, 3]] {
            let mut located = mapped(&flow, locate(10), shape).await?.into_iter();
            let (mut numbers, mut index) = (mapped(&flow, digits(), shape).await?.into_iter(), 10..);
            for plane in 0..shape[0] as u32 {
                for row in 0..shape[1] as u32 {
                    for column in 0..shape[2] as u32 {
                        assert_eq!(located.next(), index.next().map(|index| [index, plane, row, column]));
                        assert_eq!(numbers.next(), Some((plane * 1000 + row) * 1000 + column));
                    }
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_reduction_feeds_a_map_on_the_device() {
    test(async |_, flow| {
        let (x, norm) = (Data::from(vec![3.0; 4096]), Data::unwritten(1)?);
        flow.norm(&x, &norm)?;
        flow.map(divide(&x, &norm), &x)?;
        assert_eq!(contents(&x).await?, [1.0 / 64.0; 4096]);
        flow.map(divide(&Data::from([48.0]), &norm), &norm)?;
        assert_eq!(contents(&norm).await?, [0.25]);
        Ok(())
    });
}

#[test]
fn narrow_floats_are_rounded_to_the_nearest() {
    test(async |_, flow| {
        // Above 2048 an `f16` holds only even numbers, and above 256 a `bf16` does.
        let x = [683.0, 685.0, 1.0, 30_000.0].repeat(1100).into_iter().map(f16::from_f32).collect();
        let y = Data::from(vec![bf16::from_f32(3.0); 4400]);
        let products = mapped(&flow, half_product(&x, &y, f16::ONE), 4400).await?;
        assert_eq!(products, [2048.0, 2056.0, 3.0, f32::INFINITY].map(f16::from_f32).repeat(1100));

        let x = Data::from([257.0, 259.0, -257.1, f32::MAX, -f32::INFINITY, f32::from_bits(u32::MAX)]);
        let rounded: Vec<_> = mapped(&flow, to_bf16(&x), 6).await?.into_iter().map(bf16::to_f32).collect();
        assert_eq!(rounded[..5], [256.0, 260.0, -258.0, f32::INFINITY, -f32::INFINITY]);
        assert!(rounded[5].is_nan());
        Ok(())
    });
}

#[test]
fn complex_numbers_arrays_and_structs_are_elements() {
    test(async |_, flow| {
        let z = Data::from(vec![Complex::new(3.0, 5.0); 1500]);
        assert_eq!(
            mapped(&flow, twist(Complex::new(1.0, 1.0), &z), 1500).await?,
            [Complex::new(23.0, -15.0); 1500]
        );

        let pixels = random_bits::<[u8; 3]>(9001, 1);
        let rotated = mapped(&flow, rotate(&Data::from(&pixels[..]), [255, 0, 0]), 9001).await?;
        assert!(rotated.into_iter().eq(pixels.iter().map(|pixel| [255 - pixel[1], pixel[2], pixel[0]])));

        let body = |at, y| Body { position: [1.0, y, 2.0, 3.0], speed: [4.0, at as f32, 5.0, 6.0] };
        let bodies = (0..1100).map(|at| body(at, 1.0)).collect();
        flow.map(advance(&bodies, 2.0), &bodies)?;
        assert!(contents(&bodies).await?.into_iter().eq((0..1100).map(|at| body(at, (2 * at + 1) as f32))));
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_compile_error_points_at_the_declaration() {
    const LINE: u32 = line!() + 1;
    map! {
        unsafe fn misspelt(x: [f32]) -> f32;
        cuda = "x + offset";
        host = |_| unreachable!();
    }
    map! {
        unsafe fn too_short(body: [Body]) -> f32;
        prelude = "struct Body { float position; };";
        cuda = "body.position";
        host = |_| unreachable!();
    }
    test_with(Runtime::builder().check_cuda(true), async |runtime, flow| {
        let (x, site) = (Data::from([1.0]), format!("{}:{LINE}: the expression of `misspelt`", file!()));
        let failed = flow.map(misspelt(&x), &x)?.await;
        assert_fails(failed, ErrorKind::Compile, &[&site, "\"offset\"", "x + offset"]);
        let failed = runtime.prepare(too_short::kernel()).await;
        assert_fails(failed, ErrorKind::Compile, &["Body has 32 bytes"]);
        Ok(())
    });
}
