//! Kernels on tiles, halos and sums.

use std::sync::LazyLock;

use cutask::{Module, TileMut, TileRef};

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::cuda(concat!("#include <stdint.h>\n", include_str!("kernels.cu"))));

/// How an element takes a value in: mixed in, in its place, or added.
pub const WAYS: [fn(u32, u32) -> u32; 3] =
    [|old, new| old.wrapping_mul(31).wrapping_add(new), |_, new| new, u32::wrapping_add];

pub fn stir(way: usize, salt: u32, from: &TileRef<'_, u32>, to: &mut TileMut<'_, u32>) {
    let [rows, columns] = from.shape();
    for (row, elements) in to.rows_mut().enumerate().filter(|_| rows * columns > 0) {
        for (column, element) in elements.iter_mut().enumerate() {
            *element = WAYS[way](*element, from[[row % rows, column % columns]] ^ salt);
        }
    }
}

cutask::kernel! {
    // SAFETY: every index is checked against its tile's shape.
    pub unsafe fn mix_in(salt: u32, from: &Tile<u32>, to: &mut Tile<u32>);
    cuda = MODULE.clone();
    entry = "stir<0>";
    host = |salt, from, mut to| stir(0, salt, &from, &mut to);
}

cutask::kernel! {
    // SAFETY: as for `mix_in`.
    pub unsafe fn replace(salt: u32, from: &Tile<u32>, to: &out Tile<u32>);
    cuda = MODULE.clone();
    entry = "stir<1>";
    host = |salt, from, mut to| stir(1, salt, &from, &mut to);
}

cutask::kernel! {
    // SAFETY: as for `mix_in`.
    pub unsafe fn add_in(salt: u32, from: &Tile<u32>, to: &acc Tile<u32>);
    cuda = MODULE.clone();
    entry = "stir<2>";
    host = |salt, from, mut to| stir(2, salt, &from, &mut to);
}

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    pub unsafe fn count(values: &[u32], bins: &acc [u32]);
    cuda = MODULE.clone();
    host = |values, bins| values.iter().for_each(|&value| bins[value as usize] += 1);
}

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    pub unsafe fn smooth(halo: &[u32], to: &out [u32]);
    cuda = MODULE.clone();
    host = |halo, to| to.iter_mut().zip(halo.windows(3)).for_each(|(to, near)| *to = near.iter().sum());
}

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    pub unsafe fn tally(a: &acc [u32], b: &acc [u32]);
    cuda = MODULE.clone();
    host = |a, b| a.iter_mut().chain(b).for_each(|element| *element += 1);
}
