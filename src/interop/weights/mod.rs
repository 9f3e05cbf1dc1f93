//! Loading a safetensors file straight to a device.

mod file;
mod transfer;

use std::any::{TypeId, type_name};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use futures::channel::oneshot;
use half::{bf16, f16};
use num_complex::Complex;
use safetensors::Dtype;
use tokio::sync::watch;

use self::file::Source;
use crate::data::{Data, Element};
use crate::error::{Error, ErrorKind, Result};
use crate::flow::Flow;
use crate::label::Label;
use crate::schedule::ArrayView;
use crate::threads;

/// How many names an error lists.
const LISTED: usize = 8;

/// The tensors of a safetensors file, as [frozen](Data::freeze) data on a device. It needs the feature `safetensors`.
///
/// A tensor's memory is freed when this, the handles from [`get`](Self::get) and its last task are gone.
#[derive(Clone)]
pub struct Weights {
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, String>,
}

#[derive(Clone)]
struct Tensor {
    view: Arc<ArrayView>,
    dtype: Dtype,
    shape: Vec<usize>,
}

impl Weights {
    /// Reads the file at `path` to the flow's device, through pinned staging. No copy stays on the host, unless the device
    /// has to evict some of it. `progress` is told how many bytes of tensors have arrived, and how many there are.
    ///
    /// The file is never mapped, so one that is malformed, or is cut or rewritten meanwhile, is only an error. Dropping the
    /// future or cancelling the flow stops the load, and frees what has arrived.
    #[track_caller]
    pub fn load<P: AsRef<Path>, F: FnMut(u64, u64)>(
        flow: &Flow,
        path: P,
        mut progress: F,
    ) -> impl Future<Output = Result<Self>> + use<P, F> {
        let (label, path) = (flow.label("load"), path.as_ref().to_owned());
        let ((reports, mut reported), (end, ended)) = (watch::channel([0; 2]), oneshot::channel());
        let started =
            flow.unrecorded("load", "load before the recording").and_then(|origin| {
                if origin.target.on_host {
                    let why = "weights are loaded to a device; use a flow of one";
                    return Err(Error::new(ErrorKind::Unsupported, why).in_task(label, "was refused"));
                }
                // Threads of its own, as the workers have to stay free to find memory for its tasks.
                let flow = flow.at(origin.target);
                threads::spawn("cutask-loader".into(), move || {
                    let loaded = Self::read(&flow, label, &path, &reports);
                    drop(end.send(
                        loaded.map_err(|error| error.context(format!("cannot load {}", path.display()))),
                    ));
                })
            });
        async move {
            started?;
            while reported.changed().await.is_ok() {
                let [done, total] = *reported.borrow_and_update();
                progress(done, total);
            }
            ended.await.map_err(|_| Error::new(ErrorKind::Task, "the loading thread panicked"))?
        }
    }

    /// Blocks.
    fn read(flow: &Flow, label: Label, path: &Path, reports: &watch::Sender<[u64; 2]>) -> Result<Self> {
        let (source, header) = Source::open(path)?;
        let (mut tensors, mut ranges) = (BTreeMap::new(), Vec::new());
        for (name, info) in header.tensors() {
            let (start, end) = info.data_offsets;
            let view =
                ArrayView::owned(flow.scheduler(), end - start, crate::schedule::Start::Nothing, false);
            view.rename(name.clone().into());
            ranges.push((start..end, Arc::clone(&view)));
            tensors.insert(name, Tensor { view, dtype: info.dtype, shape: info.shape.clone() });
        }
        ranges.sort_unstable_by_key(|(range, _)| (range.start, range.end));
        transfer::run(flow, label, &source, &ranges, reports)?;
        source.check_unchanged()?;
        tensors.values().for_each(|tensor| tensor.view.freeze());
        Ok(Self {
            tensors,
            metadata: header
                .metadata()
                .iter()
                .flatten()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        })
    }

    /// The tensor of that name, with its shape. `T` is its type in the file, and `u8` for booleans and floats of up to eight
    /// bits. Those of fewer bits come as flat bytes.
    pub fn get<T: Element>(&self, name: &str) -> Result<Data<T>> {
        let Tensor { view, dtype, shape } = self.tensors.get(name).ok_or_else(|| {
            let (count, some) = (self.tensors.len(), Vec::from_iter(self.names().take(LISTED)));
            Error::invalid(format!(
                "there is no tensor `{name}` among the file's {count}, whose first are {some:?}"
            ))
        })?;
        let (id, right) = type_of(*dtype);
        if id != TypeId::of::<T>() {
            let asked = type_name::<T>();
            return Err(Error::invalid(format!(
                "`{name}` has {dtype}, and not `{asked}`; get it as `{right}`, and convert it"
            )));
        }
        let len = view.bytes / size_of::<T>();
        Ok(Data::new(Arc::clone(view), if dtype.bitsize() < 8 { len.into() } else { shape[..].into() }, len))
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// An entry of the file's `__metadata__`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }
}

fn type_of(dtype: Dtype) -> (TypeId, &'static str) {
    macro_rules! types {
        ($($dtype:ident: $type:ty),*) => {
            match dtype {
                $(Dtype::$dtype => (TypeId::of::<$type>(), stringify!($type)),)*
                _ => (TypeId::of::<u8>(), "u8"),
            }
        };
    }
    types!(I8: i8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64, U64: u64, F16: f16, BF16: bf16, F32: f32, F64: f64, C64: Complex<f32>)
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tensors.iter().map(|(name, it)| (name, (it.dtype, &it.shape)))).finish()
    }
}
