//! Finds the compilers, and the CUDA headers that are installed with NVRTC.

use std::path::{Path, PathBuf};

use super::nvcc::Nvcc;
use super::nvrtc::Nvrtc;
use super::options::Architectures;
use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::{Locator, Package};

const PACKAGE: Package = Package {
    name: "NVRTC",
    purpose: "compiling CUDA source",
    variable: "CUTASK_NVRTC",
    files: &[("libnvrtc.so.13", Some(13)), ("libnvrtc.so.12", Some(12)), ("libnvrtc.so", None)],
    wheel_folder: "cuda_nvrtc",
    pip_12: "nvidia-cuda-nvrtc-cu12",
    pip_13: "nvidia-cuda-nvrtc",
    conda: "cuda-nvrtc",
};

const NVCC: Package = Package {
    name: "nvcc",
    purpose: "a file with host code",
    variable: "CUTASK_NVCC",
    files: &[("nvcc", None)],
    wheel_folder: "cuda_nvcc",
    // CUDA 12's wheel has only the assembler.
    pip_12: "",
    pip_13: "nvidia-cuda-nvcc",
    conda: "cuda-nvcc",
};

/// CUDA 13 compiles for no older GPU.
const OLDEST_FOR_13: (u32, u32) = (7, 5);

pub(super) fn nvrtc(capability: (u32, u32), driver_major: Option<u32>) -> Result<&'static Nvrtc> {
    static NVRTC: Locator<Nvrtc> = Locator::new(PACKAGE, Nvrtc::load);
    find(&NVRTC, capability, driver_major, |it| (it.version.0, &it.architectures))
}

pub(super) fn nvcc(capability: (u32, u32), driver_major: Option<u32>) -> Result<&'static Nvcc> {
    static PROGRAM: Locator<Nvcc> = Locator::of_program(NVCC, Nvcc::load);
    find(&PROGRAM, capability, driver_major, |it| (it.major(), &it.architectures))
}

/// The first compiler whose code the driver can load: for this very GPU, or else as PTX.
fn find<T>(
    locator: &Locator<T>,
    capability: (u32, u32),
    driver_major: Option<u32>,
    abilities: fn(&T) -> (u32, &Architectures),
) -> Result<&'static T> {
    let newest = if capability < OLDEST_FOR_13 { Some(12) } else { driver_major };
    let suits = |it: &T| {
        let (major, known) = abilities(it);
        driver_major.is_none_or(|driver| major <= driver) && known.best(capability).is_some()
    };
    let exact = locator.find(newest, |it| suits(it) && abilities(it).1.has(capability))?;
    let found = if suits(exact) { exact } else { locator.find(newest, suits)? };
    if suits(found) {
        return Ok(found);
    }
    let (name, (major, minor)) = (locator.name(), capability);
    let driver = driver_major.map(|major| format!(" with a CUDA {major} driver")).unwrap_or_default();
    let message = format!(
        "the {name} that was found is of CUDA {}, whose code cannot run on sm_{major}{minor}{driver}. {}",
        abilities(found).0,
        locator.advice(newest)
    );
    Err(Error::new(ErrorKind::Unavailable, message))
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
