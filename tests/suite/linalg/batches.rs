//! Products of halves, and batches of products.

use cutask::ErrorKind::InvalidInput;
use cutask::linalg::{Float, Matrices, each_transposed, gemm, gemm_batched, transposed};
use cutask::{Data, Flow, Result, bf16, f16};

use crate::support::{alone, assert_fails, contents, test};

/// Whole numbers so small that every type holds the sums of their products.
fn numbers(len: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.i8(-2..=2).into()).collect()
}

async fn check_batches<T: Float>(flow: &Flow, of: fn(f64) -> T) -> Result<()> {
    let (count, m, n, k) = (6, 5, 3, 16);
    let data =
        |numbers: &[f64], shape: &[usize]| Data::from_iter(numbers.iter().map(|&it| of(it))).reshape(shape);
    for case in 0..16 {
        let [ta, tb, shared_a, shared_b] = [1, 2, 4, 8].map(|bit| case & bit != 0);
        let factor = |[rows, columns]: [usize; 2], transposed, shared, seed| {
            let own = if transposed { [columns, rows] } else { [rows, columns] };
            let shape = [if shared { &[][..] } else { &[2, 3] }, &own].concat();
            let numbers = numbers(shape.iter().product(), seed);
            let stack = data(&numbers, &shape);
            let at = move |matrix: usize, row: usize, column: usize| {
                let first = if shared { 0 } else { matrix * rows * columns };
                numbers[first + if transposed { column * rows + row } else { row * columns + column }]
            };
            stack.map(|stack| (stack, at))
        };
        let ((a, a_at), (b, b_at)) =
            (factor([m, k], ta, shared_a, case)?, factor([k, n], tb, shared_b, !case)?);
        let (before, beta) = (numbers(count * m * n, 99), (case % 3) as f64);
        let c = if beta == 0.0 { Data::unwritten([2, 3, m, n])? } else { data(&before, &[2, 3, m, n])? };
        let oriented =
            |data, transposed| if transposed { each_transposed(data) } else { Matrices::from(data) };
        let product =
            |flow: &Flow| gemm_batched(flow, 0.5, oriented(&a, ta), oriented(&b, tb), beta, &c).map(drop);
        if case % 5 == 0 { flow.replay(&flow.record(product).await?).map(drop) } else { product(flow) }?;
        for (at, found) in contents(&c).await?.into_iter().enumerate() {
            let sum: f64 =
                (0..k).map(|i| a_at(at / (m * n), at / n % m, i) * b_at(at / (m * n), i, at % n)).sum();
            assert_eq!(found.into(), 0.5 * sum + beta * before[at], "case {case}, element {at}");
        }
    }
    Ok(())
}

#[test]
fn batches_of_every_type_equal_plain_loops() {
    alone(async |_, flow| {
        check_batches(&flow, f16::from_f64).await?;
        check_batches(&flow, bf16::from_f64).await?;
        check_batches(&flow, |it| it as f32).await?;
        check_batches(&flow, |it| it).await?;
        let c = Data::from([3.0f32; 4]).reshape([2, 1, 2])?;
        gemm_batched(&flow, 1.0, &Data::zeros([2, 1, 0])?, &Data::zeros([0, 2])?, 2.0, &c)?;
        gemm_batched(
            &flow,
            1.0,
            &Data::<f32>::zeros([0, 1, 2])?,
            &Data::zeros([2, 2])?,
            0.0,
            &Data::zeros([0, 1, 2])?,
        )?
        .await?;
        assert_eq!(contents(&c).await?, [6.0; 4]);
        Ok(())
    });
}

#[test]
fn tiles_of_halves_are_added_up_in_f32() {
    alone(async |_, flow| {
        // A sum in `bf16` would stop growing at 256.
        let (ones, c) =
            (Data::from(vec![bf16::ONE; 3 * 600]).reshape([3, 600])?, Data::<bf16>::zeros([2, 3])?);
        let a = ones.tile(1.., 8..520)?;
        gemm(&flow, bf16::ONE, &a, transposed(&a), bf16::ZERO, &c.tile(.., 1..)?)?;
        assert_eq!(contents(&c).await?, [0.0, 512.0, 512.0, 0.0, 512.0, 512.0].map(bf16::from_f32));
        Ok(())
    });
}

#[test]
fn batches_that_do_not_fit_are_refused() {
    test(async |_, flow| {
        let product = |a: &[usize], b: &[usize], c: &[usize]| {
            gemm_batched(&flow, 1.0, &Data::<f16>::zeros(a)?, &Data::zeros(b)?, 0.0, &Data::zeros(c)?)
        };
        assert_fails(product(&[4], &[4, 4], &[1, 4]), InvalidInput, &["`a` has the shape [4]", "two axes"]);
        assert_fails(
            product(&[2, 2], &[3, 2, 2], &[5, 2, 2]),
            InvalidInput,
            &["`b` has [3] matrices", "[5]"],
        );
        assert_fails(product(&[3, 2, 4], &[3, 2, 2], &[3, 2, 2]), InvalidInput, &["2 × 4 by 2 × 2"]);
        assert_fails(product(&[1 << 31, 1], &[1, 1], &[1 << 31, 1]), InvalidInput, &["fewer than 2³¹"]);
        let x = Data::<f16>::zeros([2, 2])?;
        assert_fails(gemm_batched(&flow, 1.0, &x, &x, 0.0, &x), InvalidInput, &[]);
        Ok(())
    });
}
