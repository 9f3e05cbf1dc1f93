//! The reference: matrices on the host, and tiles of them with a border that must not change.

use cutask::linalg::{Real, Triangle};
use cutask::{Data, Result, Tile};

const BORDER: f64 = 77.0;

pub trait Float: Real {
    const TOLERANCE: f64;
    fn of(value: f64) -> Self;
}

impl Float for f32 {
    const TOLERANCE: f64 = 2e-4;
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const TOLERANCE: f64 = 1e-12;
    fn of(value: f64) -> Self {
        value
    }
}

#[derive(Clone)]
pub struct Matrix {
    shape: [usize; 2],
    values: Vec<f64>,
}

impl Matrix {
    pub fn new(shape @ [rows, columns]: [usize; 2], mut entry: impl FnMut(usize, usize) -> f64) -> Self {
        Self { shape, values: (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect() }
    }

    pub fn random(shape: [usize; 2], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::new(shape, |_, _| f64::from(random.f32()) - 0.5)
    }

    /// A square whose triangles are well conditioned, with a unit diagonal too.
    pub fn dominant(n: usize, seed: u64) -> Self {
        Self::random([n, n], seed).map(|i, j, value| if i == j { 2.0 + value } else { value / 4.0 })
    }

    pub fn at(&self, i: usize, j: usize) -> f64 {
        self.values[i * self.shape[1] + j]
    }

    pub fn map(&self, entry: impl Fn(usize, usize, f64) -> f64) -> Self {
        Self::new(self.shape, |i, j| entry(i, j, self.at(i, j)))
    }

    pub fn transposed_if(&self, yes: bool) -> Self {
        if yes { Self::new([self.shape[1], self.shape[0]], |i, j| self.at(j, i)) } else { self.clone() }
    }

    pub fn times(&self, other: &Self) -> Self {
        let sum = |i, j| (0..self.shape[1]).map(|k| self.at(i, k) * other.at(k, j)).sum();
        Self::new([self.shape[0], other.shape[1]], sum)
    }

    /// Its `triangle`, and `rest` elsewhere.
    pub fn half(&self, triangle: Triangle, rest: impl Fn(usize, usize) -> f64) -> Self {
        self.map(
            |i, j, value| if i == j || (j < i) == (triangle == Triangle::Lower) { value } else { rest(i, j) },
        )
    }

    #[track_caller]
    pub fn assert_near<T: Float>(&self, expected: &Self, case: impl std::fmt::Debug) {
        assert_eq!(self.shape, expected.shape);
        for (at, (found, expected)) in self.values.iter().zip(&expected.values).enumerate() {
            assert!(
                (found - expected).abs() < T::TOLERANCE,
                "{case:?}: {found} at {at} should be {expected}"
            );
        }
    }

    pub fn framed<T: Float>(&self) -> Result<Framed<T>> {
        let [rows, columns] = self.shape;
        let inside = |i, j| (2..rows + 2).contains(&i) && (1..columns + 1).contains(&j);
        let whole =
            Self::new(
                [rows + 3, columns + 4],
                |i, j| if inside(i, j) { self.at(i - 2, j - 1) } else { BORDER },
            );
        let data =
            Data::from(whole.values.into_iter().map(T::of).collect::<Vec<_>>()).reshape(whole.shape)?;
        Ok(Framed { tile: data.tile(2..rows + 2, 1..columns + 1)?, data })
    }
}

pub struct Framed<T> {
    data: Data<T>,
    pub tile: Tile<T>,
}

impl<T: Float> Framed<T> {
    pub async fn read(&self) -> Result<Matrix> {
        let shape @ [_, columns] = self.tile.shape();
        let mut whole: Vec<f64> = self.data.read().await?.iter().map(|&value| value.into()).collect();
        let inside =
            Matrix::new(shape, |i, j| std::mem::replace(&mut whole[(i + 2) * (columns + 4) + j + 1], BORDER));
        assert!(whole.iter().all(|&value| value == BORDER), "something outside the tile has changed");
        Ok(inside)
    }
}
