use cutask::{Data, Element, Flow, Result};
use fastrand::Rng;

use super::{assert_holds, every_element, noise};
use crate::support::{contents, test};

async fn fills<T: Element>(flow: &Flow, random: &mut Rng) -> Result<()> {
    for len in [0, 1, 2, 5, 16, 255, 257, 1023, 70_001 / size_of::<T>(), 65_536 / size_of::<T>()] {
        let (data, value) = (Data::unwritten(len)?, noise::<T>(random, 1)[0]);
        flow.fill(&data, value)?;
        assert_holds(&data, &vec![value; len], len).await?;
    }
    Ok(())
}

#[test]
fn fill_writes_every_element_of_any_size() {
    test(async |_, flow| {
        let random = &mut Rng::with_seed(1);
        every_element!(fills(&flow, random));

        let nothing = Data::<[u32; 0]>::unwritten(5)?;
        flow.fill(&nothing, [])?.await?;
        assert_eq!(nothing.read().await?.len(), 5);
        Ok(())
    });
}

#[test]
fn fill_gives_failed_data_contents_again() {
    test(async |_, flow| {
        let x = Data::<u8>::zeros(3)?;
        assert!(flow.try_host(x.write(), |_| async { Err::<(), _>("broken") })?.await.is_err());
        flow.fill(&x, 7)?;
        assert_eq!(contents(&x).await?, [7; 3]);
        Ok(())
    });
}

#[test]
fn a_recorded_fill_follows_its_binding() {
    test(async |_, flow| {
        // Too large for a launch's parameters.
        let value: [u32; 250] = std::array::from_fn(|at| at as u32);
        let (x, y) = (Data::unwritten(3)?, Data::unwritten(3)?);
        let graph = flow.record(|flow| flow.fill(&x, value)).await?;
        flow.replay(&graph)?;
        graph.bind(&x, &y)?;
        flow.replay(&graph)?;
        assert_eq!([contents(&x).await?, contents(&y).await?], [[value; 3]; 2]);
        Ok(())
    });
}
