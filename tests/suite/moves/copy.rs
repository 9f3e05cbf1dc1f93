use cutask::{Data, Element, Flow, Result, Scalar};
use fastrand::Rng;
use ndarray::{Array, Axis, Slice};

use super::{assert_holds, every_element, noise, shaped};
use crate::support::test;

async fn copies<T: Element>(flow: &Flow, random: &mut Rng) -> Result<()> {
    for len in [0, 1, 3, 255, 257, 70_001 / size_of::<T>(), 65_536 / size_of::<T>()] {
        let (elements, to) = (noise::<T>(random, len), Data::unwritten(len)?);
        flow.copy(&Data::from(elements.clone()), &to)?;
        assert_holds(&to, &elements, len).await?;
    }
    for _ in 0..12 {
        let whole = [random.usize(1..4), random.usize(1..5), random.usize(1..6000 / size_of::<T>())];
        let (axis, mut part) = (random.usize(..3), whole);
        part[axis] = random.usize(..=whole[axis]);
        let offset = random.usize(..=whole[axis] - part[axis]);
        let [mut to, from] = [whole, part]
            .map(|shape| Array::from_shape_vec(shape, noise::<T>(random, shape.iter().product())).unwrap());

        let data = shaped(to.as_slice().unwrap(), &whole)?;
        flow.copy_at(&shaped(from.as_slice().unwrap(), &part)?, &data, axis, offset)?;
        to.slice_axis_mut(Axis(axis), Slice::from(offset..offset + part[axis])).assign(&from);
        assert_holds(&data, to.as_slice().unwrap(), (whole, part, offset)).await?;
    }
    for _ in 0..12 {
        let size = [random.usize(..6), random.usize(..2000 / size_of::<T>())];
        let [(from, source), (mut to, target)] = [(); 2].map(|()| {
            let shape = size.map(|size| size + random.usize(..9));
            let [rows, columns] = [0, 1].map(|axis| random.usize(..=shape[axis] - size[axis]));
            let array = Array::from_shape_vec(shape, noise::<T>(random, shape[0] * shape[1])).unwrap();
            (array, [rows..rows + size[0], columns..columns + size[1]])
        });
        let [a, b] = [&from, &to].map(|array| shaped(array.as_slice().unwrap(), array.shape()).unwrap());
        let ([down, across], [rows, columns]) = (source, target);
        flow.copy_tile(&a.tile(down.clone(), across.clone())?, &b.tile(rows.clone(), columns.clone())?)?;
        to.slice_mut(ndarray::s![rows, columns]).assign(&from.slice(ndarray::s![down, across]));
        assert_holds(&b, to.as_slice().unwrap(), size).await?;
    }
    Ok(())
}

#[test]
fn copies_agree_with_ndarray_for_every_element_size() {
    test(async |_, flow| {
        let random = &mut Rng::with_seed(2);
        every_element!(copies(&flow, random));
        Ok(())
    });
}

#[test]
fn one_recorded_copy_works_at_every_alignment() {
    test(async |_, flow| {
        let random = &mut Rng::with_seed(3);
        for width in [48, 4096] {
            let (rows, mut expected) = (noise::<u8>(random, 3 * width), noise(random, 3 * (width + 32)));
            let (from, to) = (shaped(&rows, &[3, width])?, shaped(&expected, &[3, width + 32])?);
            let offset = Scalar::new(0);
            let graph = flow.record(|flow| flow.copy_at(&from, &to, 1, &offset)).await?;
            for at in 0..=32 {
                graph.set(&offset, at)?;
                flow.replay(&graph)?;
                for (line, row) in expected.chunks_mut(width + 32).zip(rows.chunks(width)) {
                    line[at..][..width].copy_from_slice(row);
                }
                assert_holds(&to, &expected, (width, at)).await?;
            }
        }
        Ok(())
    });
}
