//! Index maps as arguments of a kernel.

use cutask::partition::IndexMap;
use cutask::{Data, Grid, Module};
use fastrand::Rng;

use super::model::{Model, index};
use crate::support::{contents, test};

const SOURCE: &str = r#"
    #include "cutask/index_map.h"
    __global__ void list(cutask::IndexMap map, size_t* indices, size_t n) {
        size_t local = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
        if (local < n) indices[local] = local < map.len() ? map.global(local) : ~size_t(0);
    }"#;

cutask::kernel! {
    // SAFETY: the source stays inside `indices`.
    unsafe fn list(map: IndexMap, indices: &out [usize]);
    cuda = Module::cuda(SOURCE).header("cutask/index_map.h", IndexMap::HEADER);
    host = |map, indices| {
        for (local, index) in indices.iter_mut().enumerate() {
            *index = map.global(local).unwrap_or(usize::MAX);
        }
    };
}

#[test]
fn a_kernel_finds_the_elements_of_its_part() {
    test(async |_, flow| {
        for mut random in (0..200).map(Rng::with_seed) {
            let model = Model::structured(&mut random);
            let Model { partition, shape, grid, elements, .. } = &model;
            let position = elements[random.usize(..elements.len())].0;
            let ranges: Vec<_> = shape.iter().map(|&n| random.usize(..=n / 3)..n).collect();
            let map = partition.part(shape, grid, position)?.within(&ranges)?.index_map()?;

            let inside = |point: &[usize]| ranges.iter().zip(point).all(|(range, i)| range.contains(i));
            let own = elements.iter().filter(|(owner, point)| *owner == position && inside(point));
            let expected: Vec<_> = own.map(|(_, point)| index(shape, point)).chain([usize::MAX]).collect();
            let indices = Data::unwritten(expected.len())?;
            flow.launch(list(map, &indices), Grid::over(expected.len()))?;
            assert_eq!(contents(&indices).await?, expected, "{model:?}");
        }
        Ok(())
    });
}
