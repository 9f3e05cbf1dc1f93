//! Finds NVRTC, and the CUDA headers that are installed with it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::nvrtc::Nvrtc;
use crate::error::{Error, ErrorKind, Result};

/// File names, each with the major version that it promises.
const NAMES: [(&str, Option<u32>); 3] =
    [("libnvrtc.so.13", Some(13)), ("libnvrtc.so.12", Some(12)), ("libnvrtc.so", None)];

/// Somewhere that NVRTC may be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Place {
    File(PathBuf),
    Folder(PathBuf),
    Loader,
}

/// The first NVRTC that suits the device and the driver, or else the first that loads.
pub(super) fn nvrtc(capability: (u32, u32), driver_major: Option<u32>) -> Result<&'static Nvrtc> {
    search(
        &places(&|name| std::env::var_os(name).filter(|value| !value.is_empty())),
        capability,
        driver_major,
    )
}

fn search(places: &[Place], capability: (u32, u32), driver_major: Option<u32>) -> Result<&'static Nvrtc> {
    let too_new = |major: u32| driver_major.is_some_and(|driver| major > driver);
    let mut files: Vec<_> = places.iter().flat_map(Place::files).collect();
    // Nothing is ever unloaded, so what is named as too new is loaded only as a last resort.
    files.sort_by_key(|(_, major)| major.is_some_and(too_new));

    let mut fallback = None;
    let mut failures = String::new();
    for (file, _) in files {
        match load(&file) {
            Ok(nvrtc) if !too_new(nvrtc.version.0) && nvrtc.supports(capability) => return Ok(nvrtc),
            Ok(nvrtc) => fallback = fallback.or(Some(nvrtc)),
            Err(why) if file.is_absolute() => {
                failures += &format!("\n{} did not load: {why}", file.display())
            }
            Err(_) => {}
        }
    }
    if let Some(nvrtc) = fallback {
        tracing::warn!(path = ?nvrtc.path, ?capability, driver_major, "no NVRTC suits the device");
        return Ok(nvrtc);
    }
    let package = if too_new(13) { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
    let places: String = places.iter().map(|place| format!("\n  {}", place.name())).collect();
    let message = format!(
        "compiling CUDA source needs NVRTC, and none was found. Install it with `pip install {package}`, \
         `conda install -c conda-forge cuda-nvrtc` or the CUDA toolkit, or set CUTASK_NVRTC to its file or \
         folder. Looked for {} in:{places}{failures}",
        NAMES.map(|(name, _)| name).join(", ")
    );
    Err(Error::new(ErrorKind::Unavailable, message))
}

fn load(file: &Path) -> Result<&'static Nvrtc, String> {
    static LOADED: Mutex<BTreeMap<PathBuf, &'static Nvrtc>> = Mutex::new(BTreeMap::new());
    let mut loaded = LOADED.lock();
    if let Some(nvrtc) = loaded.get(file) {
        return Ok(nvrtc);
    }
    let nvrtc = Box::leak(Box::new(Nvrtc::load(file)?));
    loaded.insert(file.to_owned(), nvrtc);
    Ok(nvrtc)
}

impl Place {
    fn files(&self) -> Vec<(PathBuf, Option<u32>)> {
        match self {
            Self::File(file) => vec![(file.clone(), None)],
            Self::Folder(folder) => {
                let files = NAMES.iter().map(|&(name, major)| (folder.join(name), major));
                files.filter(|(file, _)| file.is_file()).collect()
            }
            Self::Loader => NAMES.map(|(name, major)| (name.into(), major)).into(),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::File(path) | Self::Folder(path) => path.display().to_string(),
            Self::Loader => "the system loader's paths".to_owned(),
        }
    }
}

/// Where to look, in order, given a way to read environment variables.
fn places(env: &dyn Fn(&str) -> Option<OsString>) -> Vec<Place> {
    let var = |name| env(name).and_then(|path| std::path::absolute(path).ok());
    let toolkit = |root: PathBuf| ["lib64", "lib"].map(|lib| Place::Folder(root.join(lib)));

    let mut places = Vec::new();
    match var("CUTASK_NVRTC") {
        Some(path) if path.is_dir() => {
            places.push(Place::Folder(path.clone()));
            places.extend(toolkit(path));
        }
        path => places.extend(path.map(Place::File)),
    }
    places.extend(["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(var).flat_map(toolkit));

    let path = env("PATH").unwrap_or_default();
    let pythons = std::env::split_paths(&path)
        .filter(|bin| bin.is_absolute() && ["python3", "python"].iter().any(|name| bin.join(name).is_file()))
        .filter_map(|bin| bin.parent().map(Path::to_owned));
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(var)
        .chain(pythons)
        .chain(var("PYTHONUSERBASE").or_else(|| Some(var("HOME")?.join(".local"))))
        .chain(["/usr/local", "/usr"].map(PathBuf::from));
    for nvidia in prefixes.flat_map(|prefix| nvidia_folders(&prefix)) {
        places.extend(["cu13/lib", "cuda_nvrtc/lib"].map(|lib| Place::Folder(nvidia.join(lib))));
    }

    places.push(Place::Loader);
    let installed =
        std::iter::once("/usr/local/cuda".into()).chain(children(Path::new("/usr/local"), "cuda-"));
    places.extend(installed.flat_map(toolkit));

    let mut seen = HashSet::new();
    places.retain(|place| seen.insert(place.clone()));
    places
}

/// The folders under a Python prefix that NVIDIA's wheels are installed in.
fn nvidia_folders(prefix: &Path) -> Vec<PathBuf> {
    ["lib", "lib64"]
        .iter()
        .flat_map(|lib| children(&prefix.join(lib), "python3"))
        .flat_map(|python| ["site-packages/nvidia", "dist-packages/nvidia"].map(|site| python.join(site)))
        .filter(|folder| folder.is_dir())
        .collect()
}

/// The entries of `folder` whose names start with `prefix`, in descending order.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// The folders of CUDA headers that go with the NVRTC in the file `library`.
pub(super) fn include_dirs(library: &Path) -> Vec<PathBuf> {
    let Some(root) = library.ancestors().nth(2) else { return Vec::new() };
    let roots: Vec<_> = if root.ends_with("cuda_nvrtc") {
        // CUDA 12's wheels each have a folder of their own.
        ["cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand"].map(|wheel| root.with_file_name(wheel)).into()
    } else if root.ends_with("lib") {
        // Debian puts libraries one level deeper, in a folder named after the machine.
        root.parent().map(Path::to_owned).into_iter().collect()
    } else {
        vec![root.to_owned()]
    };
    // The system's own include folder is of use only if CUDA was installed into it.
    let has_cuda = |dir: &PathBuf| {
        ["cuda_fp16.h", "cub", "crt", "curand_kernel.h"].iter().any(|name| dir.join(name).exists())
    };
    roots.iter().flat_map(|root| [root.join("include"), root.join("include/cccl")]).filter(has_cuda).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn explicit_places_come_before_wheels_and_the_system() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        let nvidia = root.join("lib/python3.12/site-packages/nvidia");
        fs::create_dir_all(&nvidia).unwrap();
        let places = places(&|name| match name {
            "CUTASK_NVRTC" => Some(root.join("mine.so").into()),
            "CUDA_HOME" => Some(root.join("cuda").into()),
            "VIRTUAL_ENV" => Some(root.into()),
            _ => None,
        });
        let expected = [
            Place::File(root.join("mine.so")),
            Place::Folder(root.join("cuda/lib64")),
            Place::Folder(root.join("cuda/lib")),
            Place::Folder(nvidia.join("cu13/lib")),
            Place::Folder(nvidia.join("cuda_nvrtc/lib")),
        ];
        assert_eq!(places[..5], expected);
        assert!(places.contains(&Place::Loader));
    }

    #[test]
    fn finding_none_says_where_it_looked_and_what_to_install() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("libnvrtc.so.12"), "not a library").unwrap();
        let error = search(&[Place::Folder(dir.path().into())], (9, 0), Some(12)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        for part in [dir.path().to_str().unwrap(), "nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12 did not load"] {
            assert!(error.to_string().contains(part), "{error}");
        }
    }

    #[test]
    fn headers_are_found_in_each_layout() {
        let dir = tempfile::tempdir().unwrap();
        for (library, include) in [
            ("cu13/lib/libnvrtc.so.13", "cu13/include/cccl"),
            ("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "nvidia/cuda_cccl/include"),
            ("usr/lib/x86_64-linux-gnu/libnvrtc.so.12", "usr/include"),
        ] {
            fs::create_dir_all(dir.path().join(include).join("cub")).unwrap();
            assert_eq!(include_dirs(&dir.path().join(library)), [dir.path().join(include)]);
        }
    }
}
