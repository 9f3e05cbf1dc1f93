//! KV caches.

use candle_core::{DType, Device, Tensor};
use cutask::candle::{KvCache, Positions};

use crate::{assert_says, capture, floats, test, values};

#[test]
fn replays_and_eager_writes_land_at_their_positions() {
    test(async |_, runner| {
        let cache = runner.run(|device| KvCache::zeros((2, 4), 1, DType::F32, device)).await?;
        let prefill = Tensor::new(&[[1f32, 2.0], [5.0, 6.0]], runner.device())?;
        cache.write(&cache.positions(0..2)?, &prefill)?;

        let column = |top, bottom| floats(&[top, bottom]).reshape((2, 1));
        let written = cache.clone();
        let step = move |(new, at): (Tensor, Positions)| {
            written.write(&at, &new)?;
            Ok(written.tensor().clone())
        };
        let step = capture(&runner, (column(-1.0, -1.0)?, cache.positions(0..1)?), step).await?;
        assert_eq!(values(cache.tensor()), [1.0, 2.0, 0.0, 0.0, 5.0, 6.0, 0.0, 0.0], "the capture wrote");

        let first = step.replay((column(4.0, 8.0)?, cache.positions(3..4)?)).await?;
        step.replay((column(3.0, 7.0)?, cache.positions(2..3)?)).await?;
        assert_eq!(values(&first), [1.0, 2.0, 0.0, 4.0, 5.0, 6.0, 0.0, 8.0]);
        assert_eq!(values(cache.tensor()), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
        Ok(())
    });
}

#[test]
fn no_position_beyond_the_capacity_reaches_the_device() {
    test(async |_, runner| {
        let cache = runner.run(|device| KvCache::zeros(4, 0, DType::F32, device)).await?;
        assert_says(cache.positions(4..5).unwrap_err(), "capacity of 4");
        assert_says(cache.positions(2..2).unwrap_err(), "empty");
        assert_says(KvCache::zeros(4, 0, DType::I16, &Device::Cpu).unwrap_err(), "I16");
        assert!(KvCache::zeros(4, 1, DType::F32, &Device::Cpu).is_err());

        let one = Tensor::new(&[1f32], runner.device())?;
        let far = KvCache::zeros(100, 0, DType::F32, &Device::Cpu)?.positions(99..100)?;
        assert_says(cache.write(&far, &one).unwrap_err(), "capacity of 100");
        assert_says(cache.write(&cache.positions(0..2)?, &one).unwrap_err(), "shape [2], not [1]");

        let written = cache.clone();
        let step = capture(&runner, cache.positions(0..1)?, move |at| written.write(&at, &one)).await?;
        assert_says(step.replay(far).await.unwrap_err(), "positions_below_100");
        assert_eq!(values(cache.tensor()), [0.0; 4]);
        Ok(())
    });
}
