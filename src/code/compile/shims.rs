//! Stand-ins for headers that existing sources include and NVRTC lacks.
//!
//! NVRTC has the functions built in (`printf`, `sqrt`, `memcpy`, `assert`), so a shim only adds
//! types, macros and the names in `std`.

use std::path::PathBuf;
use std::{fs, io};

use tempfile::TempDir;

const STANDARD: &[(&[&str], &str)] = &[
    (&["stdint.h", "cstdint", "inttypes.h", "cinttypes"], include_str!("shims/stdint.h")),
    (&["stddef.h", "cstddef", "sys/types.h"], include_str!("shims/stddef.h")),
    (&["limits.h", "climits"], include_str!("shims/limits.h")),
    (&["float.h", "cfloat"], include_str!("shims/float.h")),
    (&["math.h", "cmath"], include_str!("shims/math.h")),
    (&["stdio.h", "cstdio", "stdlib.h", "cstdlib", "string.h", "cstring"], include_str!("shims/stdlib.h")),
    (&["assert.h", "cassert", "stdbool.h", "time.h", "ctime"], ""),
];

/// Headers whose device-side contents are built in. The real ones also declare the host API.
const BUILT_IN: &[&str] = &[
    "cuda.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "device_launch_parameters.h",
    "vector_functions.h",
    "vector_types.h",
];

/// Stand-ins that forward to CCCL.
const CCCL: &[(&str, &str)] = &[
    ("cub/cub.cuh", include_str!("shims/cub.h")),
    ("limits", "#include <cuda/std/limits>\nnamespace std { using ::cuda::std::numeric_limits; }\n"),
    ("type_traits", "#include <cuda/std/type_traits>\nnamespace std { using namespace ::cuda::std; }\n"),
    ("utility", "#include <cuda/std/utility>\nnamespace std { using namespace ::cuda::std; }\n"),
];

/// The name and text of each shim that goes with these folders of CUDA headers.
pub(super) fn needed(toolkit_dirs: &[PathBuf]) -> Vec<(&'static str, &'static str)> {
    let installed = |name: &str| toolkit_dirs.iter().any(|dir| dir.join(name).is_file());
    let mut shims: Vec<_> =
        STANDARD.iter().flat_map(|&(names, text)| names.iter().map(move |&name| (name, text))).collect();
    // The real ones need `crt`, which is packaged apart from them.
    let complete = installed("crt/host_defines.h");
    let missing = BUILT_IN.iter().filter(|name| !(complete && installed(name)));
    shims.extend(missing.map(|&name| (name, "#include <stdint.h>\n#include <stdlib.h>\n")));
    if installed("cuda/std/limits") {
        shims.extend(CCCL);
    }
    shims
}

/// Puts shims, if there are any, in a temporary folder. Failing is no error: they may go unused.
pub(super) fn write(shims: &[(&str, &str)]) -> Option<TempDir> {
    let write = || -> io::Result<TempDir> {
        let dir = TempDir::with_prefix("cutask-")?;
        for (name, text) in shims {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(dir.path()))?;
            fs::write(path, text)?;
        }
        Ok(dir)
    };
    if shims.is_empty() {
        return None;
    }
    write().inspect_err(|error| tracing::warn!(%error, "cannot write the standard headers")).ok()
}
