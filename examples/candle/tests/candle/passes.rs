//! Running, capturing and replaying.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc;

use candle_core::{CpuStorage, DType, Device, Storage, Tensor};
use cutask::ErrorKind;
use cutask::candle::{Runner, Tensors, Visitor};
use futures::future::try_join_all;

use crate::{assert_says, capture, floats, test, values};

#[test]
fn a_computation_is_awaited_and_counted() {
    test(async |runtime, runner| {
        let sum = runner.run(|device| Tensor::arange(0f32, 100.0, device)?.sum_all()).await?;
        assert_eq!(values(&sum), [4950.0]);
        let report = runtime.report();
        let on_gpu = u64::from(runner.device().is_cuda());
        assert_eq!((report.gpu_tasks(), report.cpu_tasks()), (on_gpu, 1 - on_gpu));

        let doubled = (sum * 2.0)?;
        cutask::candle::wait(&runtime, runner.device()).await?;
        assert_eq!(values(&doubled), [9900.0]);
        Ok(())
    });
}

#[test]
fn errors_and_panics_leave_the_runner_usable() {
    test(async |runtime, runner| {
        let error = runner.run(|device| Tensor::zeros(2, DType::F32, device)?.reshape(3)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Task && error.downcast_ref::<candle_core::Error>().is_some());
        assert_says(runner.run::<(), _>(|_| panic!("out of luck")).await.unwrap_err(), "out of luck");
        assert_says(capture(&runner, floats(&[0.0]), |x| x.reshape(3)).await.unwrap_err(), "shape [3]");
        assert_eq!(runner.run(|_| Ok(7)).await?, 7);

        assert!(Runner::on_device(&runtime, 99).await.is_err());
        runtime.shutdown().await?;
        assert_eq!(runner.run(|_| Ok(())).await.unwrap_err().kind(), ErrorKind::Shutdown);
        Ok(())
    });
}

#[test]
fn a_capture_leaves_the_executor_free() {
    test(async |_, runner| {
        let (open, gate) = mpsc::channel::<()>();
        let mut capturing = Box::pin(capture(&runner, floats(&[0.0]), move |x| {
            let _ = gate.recv();
            x + 1.0
        }));
        assert!(futures::poll!(&mut capturing).is_pending());
        drop(open);
        assert_eq!(values(&capturing.await?.replay(floats(&[1.0])).await?), [2.0]);
        Ok(())
    });
}

#[test]
fn a_pass_may_use_weights_strides_and_uploaded_constants() {
    test(async |_, runner| {
        let weights = runner.run(|device| Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], device)).await?;
        let pass = capture(&runner, floats(&[0.0; 4]).reshape((2, 2))?, move |x| {
            x.matmul(&weights)?.broadcast_add(&Tensor::new(&[10f32, 20.0], x.device())?)?.t()
        });
        let pass = pass.await?;
        for k in [1.0, 2.0, 3.0] {
            let x = floats(&[k, 0.0, 0.0, 1.0]).reshape((2, 2))?;
            let expected = [k + 10.0, 13.0, 2.0 * k + 20.0, 24.0];
            let there = pass.replay(x.to_device(runner.device())?).await?;
            let here = pass.replay_to_host(x).await?;
            assert!(there.device().same_device(runner.device()) && here.device().is_cpu());
            assert_eq!([values(&there), values(&here)], [expected; 2]);
        }
        Ok(())
    });
}

#[derive(Clone, Debug)]
struct Batch {
    list: Vec<Tensor>,
    named: HashMap<String, Tensor>,
    scale: f64,
}

impl Tensors for Batch {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        visitor.field("list", &mut self.list);
        visitor.field("named", &mut self.named);
    }
}

fn batch(list: &[f32], named: &[(&str, f32)], scale: f64) -> Batch {
    let named = named.iter().map(|&(name, value)| (name.into(), floats(&[value]))).collect();
    Batch { list: list.iter().map(|&value| floats(&[value])).collect(), named, scale }
}

#[test]
fn inputs_and_outputs_nest() {
    test(async |_, runner| {
        let example = (batch(&[0.0, 0.0], &[("a", 0.0), ("b", 0.0)], 2.0), floats(&[0.0]));
        let pass = capture(&runner, example, |(batch, extra)| {
            let list = ((&batch.list[0] - &batch.list[1])? * batch.scale)?;
            let named = (&batch.named["a"] - &batch.named["b"])?;
            Ok((BTreeMap::from([(1, list), (2, named)]), Some([extra])))
        });
        let pass = pass.await?;
        // Each new map has an order of its own. The scale is not a tensor, so the captured one stays.
        for _ in 0..8 {
            let inputs = (batch(&[5.0, 1.0], &[("b", 30.0), ("a", 10.0)], 100.0), floats(&[7.0]));
            let (map, extra) = pass.replay_to_host(inputs).await?;
            assert_eq!([&map[&1], &map[&2], &extra.unwrap()[0]].map(values), [[8.0], [-20.0], [7.0]]);
        }
        Ok(())
    });
}

#[test]
fn a_mismatch_is_refused_by_name() {
    test(async |_, runner| {
        let good = || batch(&[3.0], &[("a", 4.0)], 1.0);
        let pass = capture(&runner, good(), |batch| &batch.list[0] + &batch.named["a"]).await?;
        for (inputs, words) in [
            (batch(&[0.0], &[], 1.0), "`input.named.a` is missing"),
            (batch(&[0.0], &[("a", 0.0), ("b", 0.0)], 1.0), "`input.named.b` was not there"),
            (batch(&[0.0], &[("b", 0.0)], 1.0), "`input.named.b` is where the capture had `input.named.a`"),
            (Batch { list: vec![floats(&[0.0; 2])], ..good() }, "`input.list.0` is F32 [2], but was F32 [1]"),
            (Batch { list: vec![Tensor::new(&[0u8], &Device::Cpu)?], ..good() }, "is U8 [1], but was F32"),
        ] {
            let error = pass.replay(inputs).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert_says(error, words);
        }
        assert_eq!(values(&pass.replay(good()).await?), [7.0]);
        Ok(())
    });
}

fn bytes(tensor: &Tensor) -> Vec<u8> {
    if let Storage::Cpu(CpuStorage::F8E8M0(bytes)) = &*tensor.storage_and_layout().0 {
        return bytes.clone();
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    tensor.save_safetensors("x", &mut file).unwrap();
    let saved = std::fs::read(file).unwrap();
    saved[saved.len() - tensor.elem_count() * tensor.dtype().size_in_bytes()..].to_vec()
}

#[test]
fn every_dtype_is_copied_or_refused_by_name() {
    use DType::*;
    test(async |_, runner| {
        for dtype in [U8, U32, I16, I32, I64, BF16, F16, F32, F64, F8E4M3, F8E8M0] {
            let size = dtype.size_in_bytes();
            let elements = |order: [u8; 4]| order.iter().flat_map(|&it| vec![it; size]).collect::<Vec<_>>();
            let make = |device| {
                let all = [vec![9; 2 * size], elements([1, 2, 3, 4])].concat();
                Tensor::from_raw_buffer(&all, dtype, &[3, 2], device)?.narrow(0, 1, 2)
            };
            let (here, there) = (make(&Device::Cpu)?, make(runner.device())?);
            let pass = capture(&runner, here.clone(), Ok).await?;

            let once = pass.replay(there.clone()).await?;
            assert_eq!(bytes(&pass.replay_to_host(once).await?), elements([1, 2, 3, 4]), "{dtype:?}");
            assert_eq!(bytes(&pass.replay_to_host(here.t()?).await?), elements([1, 3, 2, 4]), "{dtype:?}");
            match pass.replay_to_host(there.t()?).await {
                Ok(copy) => assert_eq!(bytes(&copy), elements([1, 3, 2, 4]), "{dtype:?}"),
                Err(error) => {
                    assert!(
                        runner.device().is_cuda() && matches!(dtype, I16 | I32 | F8E4M3 | F8E8M0),
                        "{error}"
                    );
                    assert_says(error, &format!("`input`, a strided {dtype:?} tensor"));
                }
            }
        }
        for dtype in [F4, F6E2M3, F6E3M2] {
            let packed = Tensor::from_raw_buffer(&[0; 3], dtype, &[4], &Device::Cpu)?;
            assert_says(capture(&runner, packed, Ok).await.unwrap_err(), &format!("`input` is {dtype:?}"));
        }
        Ok(())
    });
}

#[test]
fn held_outputs_survive_later_and_abandoned_replays() {
    test(async |_, runner| {
        // Large enough to be unpacked on a worker.
        let filled = |value: usize| floats(&vec![value as f32; 100_000]);
        let pass = capture(&runner, filled(0), |x| x + 1.0).await?;
        let replays: Vec<_> = (0..12)
            .map(|k| {
                drop((pass.replay(filled(50)), pass.replay_to_host(filled(60))));
                futures::future::try_join(pass.replay(filled(k)), pass.replay_to_host(filled(k)))
            })
            .collect();
        drop((pass, runner));
        for (k, (there, here)) in try_join_all(replays).await?.iter().enumerate() {
            assert!(values(there) == values(&filled(k + 1)) && values(here) == values(there), "replay {k}");
        }
        Ok(())
    });
}
