//! Many pieces, many times, and far offsets.

use cutask::{Complex, Data, Element, Flow, Result, Select};
use fastrand::Rng;

use super::{assert_holds, noise, permutation};
use crate::support::{contents, test};

/// Each round gets every element and sets it elsewhere, by a host list and a device list in turn.
async fn rounds<T: Element>(flow: &Flow, pieces: usize) -> Result<()> {
    let random = &mut Rng::with_seed(pieces as u64);
    let (order, back) = (permutation(random, pieces), Data::<T>::zeros(pieces)?);
    let lists = [Select::from(&order), (&Data::from_iter(order.iter().map(|&at| at as u32))).into()];
    // Three inputs in turn, so that what an earlier round left behind cannot pass.
    let inputs = [(); 3].map(|()| {
        let elements = noise::<T>(random, pieces);
        let shuffled: Vec<_> = order.iter().map(|&at| elements[at]).collect();
        (Data::from(elements.clone()), elements, shuffled)
    });
    for round in 0..600 {
        let (data, elements, shuffled) = &inputs[round % 3];
        let got = flow.get(data, &lists[round % 2])?;
        flow.set(&back, &lists[(round + 1) % 2], &got)?;
        assert_holds(&got, shuffled, (pieces, round)).await?;
        assert_holds(&back, elements, (pieces, round)).await?;
    }
    Ok(())
}

#[test]
fn about_2048_pieces_are_right_600_times_in_a_row() {
    test(async |_, flow| {
        for pieces in [2047, 2048, 2049] {
            rounds::<f32>(&flow, pieces).await?;
            rounds::<Complex<f64>>(&flow, pieces).await?;
        }
        Ok(())
    });
}

#[test]
fn thirty_thousand_pieces_are_right_600_times_in_a_row() {
    test(async |_, flow| rounds::<Complex<f32>>(&flow, 30_000).await);
}

#[test]
#[ignore = "needs a GPU with 9 GiB free"]
fn gpu_offsets_past_32_bits_are_right() {
    test(async |_, flow| {
        const ROW: usize = 1 << 16;
        const ROWS: usize = ROW + 3;
        const LEN: usize = ROWS * ROW;
        let x = Data::<u8>::unwritten(LEN)?;
        let matrix = x.reshape([ROWS, ROW])?;
        flow.fill(&x, 7)?;
        flow.set(&x, &Data::from([LEN as i64 - 1, 1 << 32, 5]), &Data::from([1, 2, 3]))?;
        flow.set_all(&matrix, (ROWS - 2.., ROW - 3..ROW - 1), 4)?;

        // Offsets cut to 32 bits would land on the second of each pair.
        let probes = [1 << 32, 0, (1 << 32) + 5, 5, LEN - 1, LEN - 1 - (1 << 32)];
        assert_eq!(contents(&flow.get(&x, probes)?).await?, [2, 7, 7, 3, 1, 7]);
        let corner = flow.get(&matrix, (&Data::from([ROWS as u32 - 1, ROWS as u32 - 2, 2]), ROW - 4..))?;
        assert_eq!(contents(&corner).await?, [7, 4, 4, 1, 7, 4, 4, 7, 7, 7, 7, 7]);

        // More than 2^32 pieces of one byte, and then one ragged piece of more than 2^32 bytes.
        let reversed = flow.get(&x, Select::step(.., -1))?;
        assert_eq!(contents(&flow.get(&reversed, probes.map(|at| LEN - 1 - at))?).await?, [2, 7, 7, 3, 1, 7]);
        flow.copy(&x, &reversed)?;
        flow.set_all(&reversed, 1..LEN - 1, 9)?;
        assert_eq!(contents(&flow.get(&reversed, probes)?).await?, [9, 7, 9, 9, 1, 9]);
        Ok(())
    });
}
