//! Tests of the reader on each form of file, and of the solvers on systems with known answers.

use cutask::{Data, Grid, Runtime};

use crate::kernels::{products, total};
use crate::krylov::Method::{self, Bicgstab, ConjugateGradients};
use crate::matrix::Matrix;
use crate::solver::{self, Solution};
use crate::{Result, chart, market};

/// Reads a file with this end of a banner, and `;` for each line break.
fn read(text: &str) -> Result<Matrix> {
    read_bytes(format!("%%MatrixMarket matrix {}", text.replace(';', "\n")).as_bytes())
}

fn read_bytes(bytes: &[u8]) -> Result<Matrix> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    market::read(file.path())
}

fn dense([a, b, c, d]: [f64; 4]) -> Matrix {
    Matrix::new(2, 2, vec![(0, 0, a), (0, 1, b), (1, 0, c), (1, 1, d)])
}

async fn solve(a: &Matrix, b: &[f64], tolerance: f64, cap: usize) -> Solution {
    let flow = Runtime::new().await.unwrap().flow();
    solver::solve(&flow, Method::choose(a), a, b, tolerance, cap).await.unwrap()
}

#[test]
fn reads_each_form() {
    for (text, rows) in [
        ("coordinate real general;% note;;2 2 3;1 1 1.5D0;%;2 1 -.5 % why;1 1 1", [2.5, 0.0, -0.5, 0.0]),
        ("Coordinate Integer Symmetric\r;2 2 2\r;1\t1\t+4\r;  2 1 3 \r;", [4.0, 3.0, 3.0, 0.0]),
        ("coordinate real symmetric\r2 2 1\r1 2 3", [0.0, 3.0, 3.0, 0.0]),
        ("coordinate real skew-symmetric;2 2 1;2 1 3", [0.0, -3.0, 3.0, 0.0]),
        ("coordinate pattern symmetric;2 2 2;2 1;2 2", [0.0, 1.0, 1.0, 1.0]),
        ("array real general;2 2;1;2;3;4", [1.0, 3.0, 2.0, 4.0]),
        ("array real symmetric;2 2;1 2;3", [1.0, 2.0, 2.0, 3.0]),
        ("array integer skew-symmetric;2 2;5", [0.0, -5.0, 5.0, 0.0]),
    ] {
        assert_eq!(read(text).unwrap(), dense(rows), "{text}");
    }
    let text = "\u{feff}%%MatrixMarket matrix array real general\n2 2\n1 2 3 4";
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()] {
        assert_eq!(read_bytes(&bytes).unwrap(), dense([1.0, 3.0, 2.0, 4.0]));
    }
}

#[test]
fn says_what_is_wrong_with_a_file() {
    for (text, complaint) in [
        ("coordinate real", "banner"),
        ("coordinate complex general;1 1 1;1 1 1 0", "`complex`"),
        ("coordinate real general;% only comments", "ends before"),
        ("coordinate real general;2 2", "line 2: expected the size"),
        ("coordinate real general;2 2 2;1 1 1", "1 of its 2 entries"),
        ("coordinate real general;2 2 1;1 1 1;2 2 1", "line 4: there are more"),
        ("coordinate real general;2 2 1;0 1 1", "line 3: (0, 1) is outside"),
        ("coordinate real general;2 2 1;1 1 1,5", "`1,5`"),
        ("coordinate real general;2 2 1;1 1 nan", "not a finite"),
        ("coordinate real general;4000000000 4000000000 1;1 1 1", "rows empty"),
        ("coordinate real symmetric;2 2 2;1 2 1;2 1 1", "should say general"),
        ("coordinate real skew-symmetric;2 2 1;1 1 1", "diagonal"),
        ("array real general;4000000000 4000000000;1", "ends after 1 of"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(complaint), "{text}: {error}");
    }
}

#[tokio::test]
async fn finds_a_known_solution_at_any_scale() {
    let wanted: Vec<_> = (0..400).map(|i| f64::from(i).sin()).collect();
    for (wind, method) in [(0.0, ConjugateGradients), (0.4, Bicgstab)] {
        for scale in [1.0, 1e-200, -1e200] {
            let mut entries = Matrix::transport(20, wind).entries().to_vec();
            entries.iter_mut().for_each(|entry| entry.2 *= scale);
            let a = Matrix::new(400, 400, entries);
            assert_eq!(Method::choose(&a), method);
            let solution = solve(&a, &a.times(&wanted), 1e-10, 100).await;
            assert_eq!(solution.failure, None);
            assert!(solution.x.iter().zip(&wanted).all(|(x, wanted)| (x - wanted).abs() < 1e-7));
        }
    }
}

#[tokio::test]
async fn takes_an_iteration_for_each_eigenvalue() {
    let a = Matrix::new(50, 50, (0..50).map(|i| (i, i, (1 + i % 5) as f64)).collect());
    assert_eq!(solve(&a, &[1.0; 50], 1e-8, 100).await.iterations(), 5);
    assert_eq!(solve(&a, &[0.0; 50], 1e-8, 100).await.iterations(), 0);
}

#[tokio::test]
async fn an_exact_half_step_is_no_breakdown() {
    let solution = solve(&dense([1.0, 1.0, 0.0, 2.0]), &[2.0, 2.0], 1e-8, 10).await;
    assert_eq!((solution.iterations(), solution.failure, solution.x), (1, None, vec![1.0, 1.0]));
}

#[tokio::test]
async fn says_why_it_did_not_converge() {
    for (a, tolerance, cap, reason) in [
        (dense([1.0, 0.0, 0.0, -1.0]), 1e-8, 100, "not positive definite"),
        (dense([0.0, -1.0, 1.0, 0.0]), 1e-8, 100, "BiCGSTAB broke down in iteration 1"),
        (Matrix::transport(10, 0.0), 1e-8, 3, "limit of 3"),
        (Matrix::transport(10, 0.0), 1e-20, 1000, "rounding errors"),
    ] {
        let solution = solve(&a, &vec![1.0; a.rows], tolerance, cap).await;
        assert!(solution.failure.as_ref().is_some_and(|why| why.contains(reason)), "{:?}", solution.failure);
        assert!(solution.residual.is_finite());
    }
}

#[tokio::test]
async fn sums_with_any_grid() {
    let flow = Runtime::new().await.unwrap().flow();
    let (x, ones) = ((1..=5000).map(f64::from).collect(), Data::from(vec![-1.0; 6000]));
    for grid in [Grid::new(1, 1), Grid::new([2, 3], [5, 3, 3]), Grid::new(40, 1024)] {
        let (parts, sum) = (Data::unwritten(7).unwrap(), Data::from([0.0]));
        flow.launch(products(true, &x, &ones, &parts), grid).unwrap();
        flow.launch(total(&parts, &sum), grid).unwrap();
        assert_eq!(sum.read().await.unwrap()[0], 2500.0 * 5001.0);
    }
}

#[test]
fn draws_from_corner_to_corner() {
    let chart = chart::draw(&[1.0, 1e-4, 1e-8, f64::NAN]);
    let lines: Vec<_> = chart.lines().collect();
    assert!(lines[0].starts_with("   1e0 ┤⠙") && lines[11].ends_with('⣄'), "{chart}");
}
