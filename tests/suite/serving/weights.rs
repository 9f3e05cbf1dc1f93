use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use cutask::ErrorKind::{Cancelled, InvalidInput, Unsupported};
use cutask::bytemuck::cast_slice;
use cutask::{Batcher, Data, Flow, Grid, Place, Result, Runtime, Weights, bf16};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::kernels::sum;
use crate::support::{assert_fails, contents, test, test_with, until};

/// The name, the type, the shape and the bytes.
type Tensor<'a> = (&'a str, &'a str, &'a [usize], &'a [u8]);

fn framed(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// By the format's definition, with no padding.
fn encode(tensors: &[Tensor<'_>]) -> Vec<u8> {
    let (mut header, mut data) = (json!({ "__metadata__": { "format": "pt" } }), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        header[name] =
            json!({ "dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()] });
        data.extend_from_slice(bytes);
    }
    framed(&header.to_string(), &data)
}

fn save(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn one_tensor(words: &[u32]) -> NamedTempFile {
    save(&encode(&[("w", "U32", &[words.len()], cast_slice(words))]))
}

async fn load(flow: &Flow, path: impl AsRef<Path>) -> Result<Weights> {
    Weights::load(flow, path, |_, _| ()).await
}

fn live(runtime: &Runtime) -> usize {
    runtime.usage(&Place::device(0)).unwrap().live()
}

#[test]
fn tensors_of_every_size_arrive_on_the_device_only() {
    test(async |runtime, flow| {
        let (large, halves) = (Vec::from_iter(0..2_500_001u32), [1.5, -2.0].map(bf16::from_f32));
        let file = save(&encode(&[
            ("mask", "BOOL", &[3], &[1, 0, 1]),
            ("large", "U32", &[1, large.len()], cast_slice(&large)),
            ("empty", "F32", &[0, 4], &[]),
            ("größe \"a\"", "BF16", &[2], cast_slice(&halves)),
            ("scalar", "F64", &[], &0.25f64.to_le_bytes()),
            ("packed", "F4", &[2, 2], &[0x12, 0x34]),
        ]));
        let (mut reports, total) = (Vec::new(), 4 * large.len() as u64 + 17);
        let weights = Weights::load(&flow, &file, |done, total| reports.push((done, total))).await?;
        assert!(reports.is_sorted() && reports.ends_with(&[(total, total)]));
        assert_eq!((runtime.report().bytes_uploaded(), runtime.report().bytes_downloaded()), (total, 0));

        let x = weights.get::<u32>("large")?;
        assert!(x.is_frozen() && x.shape() == [1, large.len()] && contents(&x).await? == large);
        assert_eq!(runtime.report().bytes_downloaded(), 4 * large.len() as u64, "the host had no copy");
        assert_eq!(contents(&weights.get::<u8>("mask")?).await?, [1, 0, 1]);
        assert_eq!(contents(&weights.get::<bf16>("größe \"a\"")?).await?, halves);
        assert_eq!(contents(&weights.get::<f64>("scalar")?).await?, [0.25]);
        assert_eq!(contents(&weights.get::<u8>("packed")?).await?, [0x12, 0x34]);
        assert_eq!(weights.get::<f32>("empty")?.read().await?.shape(), [0, 4]);
        assert_eq!((weights.names().count(), weights.metadata("format")), (6, Some("pt")));
        assert_fails(weights.get::<f32>("large"), InvalidInput, &["has U32", "get it as `u32`"]);
        assert_fails(weights.get::<f32>("Large"), InvalidInput, &["no tensor `Large`", "\"large\""]);
        drop((x, weights));
        until(|| live(&runtime) == 0).await;
        Ok(())
    });
}

#[test]
fn many_tensors_pass_the_limit_on_held_tasks_and_the_budget() {
    test_with(Runtime::builder().max_held(2).memory_budget(3 << 20), async |_, flow| {
        let (names, words) =
            (Vec::from_iter((0..1200).map(|at| format!("{at}"))), Vec::from_iter(0..2200u32));
        let tensors = names
            .iter()
            .enumerate()
            .map(|(at, name)| (&**name, "U32", &[1000][..], cast_slice(&words[at..][..1000])));
        let weights = load(&flow, &save(&encode(&Vec::from_iter(tensors)))).await?;
        for (at, name) in names.iter().enumerate().step_by(7) {
            assert_eq!(contents(&weights.get::<u32>(name)?).await?, words[at..][..1000]);
        }
        Ok(())
    });
}

#[test]
fn a_bad_file_is_an_error_that_names_it_and_the_cause() {
    test(async |runtime, flow| {
        let good = encode(&[("w", "U32", &[2], &[0; 8])]);
        let one = |fields: &str| framed(&format!(r#"{{"w":{{{fields}}}}}"#), &[0; 8]);
        for (bytes, why) in [
            (vec![], "only 0 bytes"),
            (good[..20].to_vec(), "cut short"),
            (good[..good.len() - 1].to_vec(), "cut short"),
            ([&good[..], b"\n"].concat(), "its tensors end after"),
            ([b"\xef\xbb\xbf", &good[..]].concat(), "no safetensors file"),
            (b"version 1 of a pointer".to_vec(), "begins with \"version \""),
            (framed("[]", &[]), "malformed"),
            (one(r#""dtype":"Q7","shape":[2],"data_offsets":[0,8]"#), "Q7"),
            (one(r#""dtype":"U32","shape":[3],"data_offsets":[0,8]"#), "malformed"),
            (one(r#""dtype":"U32","shape":[1],"data_offsets":[4,8]"#), "`w`"),
            (one(r#""dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,8]"#), "overflow"),
            (one(r#""dtype":"U8","shape":[1099511627776],"data_offsets":[0,1099511627776]"#), "cut short"),
        ] {
            let file = save(&bytes);
            assert_fails(load(&flow, &file).await, InvalidInput, &[file.path().to_str().unwrap(), why]);
        }
        let folder = tempfile::tempdir().unwrap();
        assert_fails(load(&flow, &folder).await, InvalidInput, &["no ordinary file"]);
        assert_fails(load(&flow, folder.path().join("none")).await, InvalidInput, &["none", "No such file"]);
        assert_fails(load(&flow.on(Place::host()), save(&good)).await, Unsupported, &["to a device"]);
        assert_eq!(load(&flow, &save(&framed("{}  ", &[]))).await?.names().count(), 0);
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_load_that_is_disturbed_fails_and_frees_what_has_arrived() {
    test(async |runtime, _| {
        for how in ["cut short during", "written to during", "cancelled", "dropped"] {
            // More than the readers take before their first copy.
            let (file, flow) = (one_tensor(&vec![7; 14 << 20]), runtime.flow());
            let (other, gate) = (runtime.flow(), Data::from([0]));
            let (release, _) = crate::support::stall(&other, gate.write())?;
            flow.wait_for(&other.fence())?;
            let loading = Weights::load(&flow, file.path(), |_, _| ());
            until(|| runtime.counters().held() > 2).await;
            match how {
                "cut short during" => file.as_file().set_len(1000).unwrap(),
                "written to during" => {
                    file.as_file().write_all_at(&[1], 5000).unwrap();
                    file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
                }
                "cancelled" => flow.cancel(),
                _ => {}
            }
            let loading = Some(loading).filter(|_| how != "dropped");
            drop(release);
            if let Some(loading) = loading {
                assert_fails(
                    loading.await,
                    if how == "cancelled" { Cancelled } else { InvalidInput },
                    &[how],
                );
            }
            until(|| runtime.counters().held() == 0 && live(&runtime) == 0).await;
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_model_is_swapped_under_load_with_no_failure_and_no_mixture() {
    test(async |runtime, flow| {
        const LEN: usize = 1 << 16;
        let version = async |version: u32| {
            let words = vec![version; LEN];
            let tensors = ["a", "b"].map(|name| (name, "U32", &[LEN][..], cast_slice(&words)));
            load(&flow, &save(&encode(&tensors))).await.map(Arc::new)
        };
        let model = Arc::new(Mutex::new(version(0).await?));
        let current = Arc::clone(&model);
        let batcher = Batcher::builder(4).start(&flow, move |flow, items: Vec<()>| {
            let weights = Arc::clone(&current.lock());
            async move {
                let out = Data::unwritten(LEN)?;
                flow.launch(sum(&weights.get("a")?, &weights.get("b")?, &out), Grid::over(LEN))?;
                drop(weights);
                out.take_vec().await.map(|sums| vec![[sums[0], sums[LEN - 1]]; items.len()])
            }
        })?;
        let client = async || loop {
            let [first, last] = batcher.submit(())?.await?;
            assert!(first == last && first % 2 == 0);
            if first == 20 {
                return Result::<_>::Ok(());
            }
        };
        let swaps = async {
            for number in 1..=10 {
                let weights = version(number).await?;
                *model.lock() = weights;
            }
            Ok(())
        };
        tokio::try_join!(try_join_all((0..12).map(|_| client())), swaps)?;
        until(|| live(&runtime) == 2 * 4 * LEN).await;
        Ok(())
    });
}
