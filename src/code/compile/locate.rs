//! Finds NVRTC, and the CUDA headers that are installed with it.

use std::path::{Path, PathBuf};

use super::nvrtc::Nvrtc;
use crate::error::Result;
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

/// The first NVRTC that suits the device and the driver, or else the first that loads.
pub(super) fn nvrtc(capability: (u32, u32), driver_major: Option<u32>) -> Result<&'static Nvrtc> {
    static NVRTC: Locator<Nvrtc> = Locator::new(PACKAGE, Nvrtc::load);
    NVRTC.find(driver_major, |nvrtc| {
        driver_major.is_none_or(|driver| nvrtc.version.0 <= driver) && nvrtc.supports(capability)
    })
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
