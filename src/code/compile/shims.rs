//! Stand-ins for headers that existing sources include and NVRTC lacks.
//!
//! NVRTC has the functions built in (`printf`, `sqrt`, `memcpy`, `assert`), so a shim only adds
//! types, macros and the names in `std`.

use std::path::PathBuf;
use std::sync::LazyLock;

/// What a source finds declared under NVRTC. No one suits all sources, so they are tried in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// As under nvcc: what it includes unasked is there, and `int64_t` is `long`.
    Nvcc,
    /// The same with `long long`, as `atomicAdd` and some of CUDA's headers for NVRTC want it.
    LongLong,
    /// Only what the source includes, for one that declares the rest itself.
    Bare,
}

pub(super) const DIALECTS: [Dialect; 3] = [Dialect::Nvcc, Dialect::LongLong, Dialect::Bare];

pub(super) const ASSERT: &str = include_str!("shims/assert.h");
const LIMITS: &str = include_str!("shims/limits.h");
const MATH: &str = include_str!("shims/math.h");
const STDDEF: &str = include_str!("shims/stddef.h");
const STDLIB: &str = include_str!("shims/stdlib.h");

const STANDARD: &[(&[&str], &str)] = &[
    (&["stdint.h", "cstdint", "inttypes.h", "cinttypes"], include_str!("shims/stdint.h")),
    (&["stddef.h", "cstddef", "sys/types.h"], STDDEF),
    (&["limits.h", "climits"], LIMITS),
    (&["float.h", "cfloat"], include_str!("shims/float.h")),
    (&["math.h", "cmath"], MATH),
    (&["stdio.h", "cstdio", "stdlib.h", "cstdlib", "string.h", "cstring"], STDLIB),
    (&["assert.h", "cassert"], ASSERT),
    (&["stdbool.h", "time.h", "ctime", "initializer_list", "new"], ""),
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

/// Where versions of CCCL declare their integers, newest first: a folder, and the name by which the header is included.
const CCCL_INTEGERS: &[(&str, &str)] = &[
    ("", "cuda/std/cstdint"),
    ("", "cuda/std/__cuda/cstdint_prelude.h"),
    ("cuda/std/detail/libcxx/include", "__cuda/cstdint_prelude.h"),
];

/// A header of the C++ library, which forwards to CCCL's.
struct Forwarder {
    name: &'static str,
    target: String,
    text: String,
}

/// Each line of the table has a header, CCCL's name for it, and the names that it gives. `*` adds the name with `_t`,
/// and `?` with `_v`. A directive would also give CCCL's math, which clashes with CUDA's under `using namespace std`.
static FORWARDERS: LazyLock<Vec<Forwarder>> = LazyLock::new(|| {
    let forwarder = |line: &'static str| {
        let mut words = line.split(' ');
        let (name, target) = (words.next()?, format!("cuda/std/{}", words.next()?));
        let plain = words.clone().map(|word| word.trim_end_matches(['*', '?']).to_owned());
        let short =
            words.filter(|it| it.ends_with(['*', '?'])).map(|it| it.replace('*', "_t").replace('?', "_v"));
        let names: String = plain.chain(short).map(|name| format!("using ::cuda::std::{name};")).collect();
        let text = format!(
            "#include <{target}>\nnamespace std {{\n#ifdef __CUTASK_BARE\n{}\n#else\n{names}\n#endif\n}}\n",
            if name == "limits" { &names } else { "using namespace ::cuda::std;" }
        );
        Some(Forwarder { name, target, text })
    };
    include_str!("shims/standard.txt").lines().filter_map(forwarder).collect()
});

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
        shims.push(("cub/cub.cuh", include_str!("shims/cub.h")));
    }
    shims.extend(FORWARDERS.iter().filter(|it| installed(&it.target)).map(|it| (it.name, &*it.text)));
    shims
}

impl Dialect {
    /// What comes before the source. It includes nothing, as the user's headers can have the standard names.
    pub fn prelude(self, entry: &str) -> String {
        let int64 = match self {
            Self::Nvcc => "long\n#define __CUTASK_LONG",
            Self::LongLong => "long long",
            Self::Bare => return "#define __CUTASK_BARE\n".to_owned(),
        };
        // Beside a template of its name, a kernel could not be picked.
        let without = |text: String, arity| text.replace(&format!("__CUTASK_{arity}({entry})"), "");
        let implicit = [1, 2].into_iter().fold(include_str!("shims/implicit.h").to_owned(), without);
        let stdlib = STDLIB.replace("#include <stddef.h>", "");
        format!("#define __CUTASK_INT64 {int64}\n{LIMITS}{STDDEF}{stdlib}{implicit}{MATH}")
    }

    /// Whether it has the shim of this name. A source for the bare one can take the C++ library as a sign of a host.
    pub fn has(self, name: &str) -> bool {
        let is_library =
            ["initializer_list", "new"].contains(&name) || FORWARDERS.iter().any(|it| it.name == name);
        self != Self::Bare || !is_library || ["limits", "type_traits", "utility"].contains(&name)
    }

    /// CCCL's integers with this dialect's `int64_t`, if its own are others.
    pub fn cccl_integers(self, toolkit_dirs: &[PathBuf]) -> Option<(&'static str, String)> {
        let read = |&(folder, name)| {
            let read = |dir: &PathBuf| std::fs::read_to_string(dir.join(folder).join(name)).ok();
            Some((name, toolkit_dirs.iter().find_map(read)?))
        };
        let mut headers = CCCL_INTEGERS.iter().filter(|_| self == Self::Nvcc).filter_map(read);
        let (name, text) = headers.find(|(_, text)| text.contains("signed long long"))?;
        let edits = [
            ("signed long long", "signed long"),
            ("ULLONG_MAX", "18446744073709551615UL"),
            ("LLONG_MAX", "9223372036854775807L"),
            ("LLONG_MIN", "(-INT64_MAX - 1)"),
        ];
        Some((name, edits.into_iter().fold(text, |text, (from, to)| text.replace(from, to))))
    }
}
