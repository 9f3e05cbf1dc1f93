//! The operations that move elements without looking at them.

mod bad_indices;
mod copy;
mod fill;
mod index;
mod index_graphs;
mod index_sizes;

use cutask::bytemuck::{self, Zeroable};
use cutask::{Data, Element, Result};
use fastrand::Rng;

/// Runs `$body::<T>(…)` for element types of many sizes and alignments.
macro_rules! every_element {
    ($body:ident $arguments:tt) => {
        $crate::moves::every_element!(
            $body $arguments: u8, u16, [u8; 3], f32, [u8; 4], [u16; 3], u64, cutask::Complex<f32>, [f32; 3],
            cutask::Complex<f64>, u128, [u64; 3], [u8; 111], [u8; 112], [u8; 113], [u64; 125]
        )
    };
    ($body:ident $arguments:tt: $($element:ty),*) => {{
        $(println!("{}", stringify!($element)); $body::<$element> $arguments.await?;)*
    }};
}

use every_element;

fn noise<T: Element>(random: &mut Rng, len: usize) -> Vec<T> {
    let mut elements = vec![Zeroable::zeroed(); len];
    random.fill(bytemuck::cast_slice_mut(&mut elements));
    elements
}

fn shaped<T: Element>(elements: &[T], shape: &[usize]) -> Result<Data<T>> {
    Data::from(elements).reshape(shape)
}

fn permutation(random: &mut Rng, len: usize) -> Vec<usize> {
    let mut indices: Vec<_> = (0..len).collect();
    random.shuffle(&mut indices);
    indices
}

/// Compares bytes, as noise makes NaNs.
async fn assert_holds<T: Element>(data: &Data<T>, expected: &[T], what: impl std::fmt::Debug) -> Result<()> {
    let found = data.read().await?;
    let [found, expected] = [&*found, expected].map(bytemuck::cast_slice::<T, u8>);
    if found != expected {
        let at = found.iter().zip(expected).position(|(found, expected)| found != expected);
        panic!("{what:?}: {} bytes differ from {}, first at {at:?}", found.len(), expected.len());
    }
    Ok(())
}
