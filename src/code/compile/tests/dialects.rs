//! Device code that nvcc takes compiles under NVRTC, and so does code that was written for NVRTC.

use std::fs;

use super::*;

fn kernel(before: &str, body: &str) -> Module {
    Module::cuda(format!("{before}\n__global__ void k(int* out, size_t n) {{ {body} }}"))
}

#[track_caller]
fn compiles(module: Module, compiler: Compiler) {
    compile(module.compiler(compiler), "k", &out()).map(drop).unwrap_or_else(|error| panic!("{error}"));
}

/// What comes before a kernel, and its body.
const FOR_NVCC: &[(&str, &str)] = &[
    (
        "#include <math.h>",
        "float x = 6 * n; *out = pow(x, 2.0) + fmax(x, 1.0) + atan2(1, x) + fma(x, 2.0, 1) + hypot(n, x);",
    ),
    (
        "#include <cmath>",
        "static_assert(sizeof(std::sqrt(2)) == 8 && sizeof(std::pow(2, 2)) == 8 && sizeof(std::exp(1.f)) == 4);",
    ),
    ("", "*out = n > INFINITY ? NAN : M_PI + INT_MAX + HUGE_VALF + RAND_MAX + offsetof(float2, y);"),
    (
        "",
        "uint i = threadIdx.x; ushort j = i; ulong l = j; ssize_t s = l; int32_t w = s; std::size_t z = w; *out = z;",
    ),
    (
        "#include <stdint.h>\n__device__ void set(int64_t* v) { *v = 1; }",
        "long v; set(&v); size_t s; uint64_t* u = &s;",
    ),
    (
        "#include <cuda_fp16.h>\n#include <cstdint>",
        "long v; std::int64_t* p = &v; uint i = __half2int_rn(hsqrt(half(4.f)));",
    ),
    ("#include <cuda/std/cstdint>\n#include <cstdint>", "long v; cuda::std::int64_t* p = &v; uint i;"),
    (
        "#include <cooperative_groups.h>\n#include <cstdint>",
        "uint i = cooperative_groups::this_thread_block().size();",
    ),
    (
        "#include <cmath>\n#include <utility>\n#include <type_traits>\n#include <cub/warp/warp_reduce.cuh>\nusing namespace std;",
        "static_assert(is_same_v<decay_t<int&>, int>); *out = sqrt(1764.0f * n) + make_pair(1, 2).first + min(1, 2);",
    ),
    (
        "#include <algorithm>\n#include <array>",
        "std::array<int, 2> a{42, 50}; *out = std::min(a[0], a[1]) + std::clamp(1, 2, 3);",
    ),
    (
        "#include <tuple>\n#include <functional>\n#include <limits>\n#include <numeric>\n#include <iterator>\n#include <optional>",
        "auto [a, b] = std::make_tuple(1, 2); *out = std::plus<int>()(a, b) + std::gcd(a, b) + *std::optional<int>(1);",
    ),
    (
        "#include <complex>\n#include <initializer_list>\n#include <new>",
        "*out = std::complex<float>(1, 2).real();",
    ),
    (
        "#include <algorithm>\n#include <cstdint>",
        "long v = n; *out = std::min(v, INT64_MAX) + std::max(n, UINT64_C(1));",
    ),
    (
        "#include <complex>\n#include <cmath>\nusing namespace std;",
        "complex<float> z(n, 1); *out = abs(-1.f * n) + imag(z);",
    ),
    (
        "#include <cmath>\nstruct V {};\ntemplate <class T> struct B {};\n\
         template <class T> __device__ T exp(const B<T>&);\ntemplate <> __device__ V exp(const B<V>&) { return {}; }",
        "exp(B<V>());",
    ),
    ("#define NDEBUG\n#include <cassert>", "assert(undeclared(n));"),
];

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn nvrtc_takes_what_nvcc_does() {
    for (before, body) in FOR_NVCC {
        println!("{before}");
        // `ushort` rules out the bare dialect.
        compiles(kernel(before, &format!("ushort unused; {body}")), Compiler::Nvrtc);
    }
}

#[test]
#[ignore = "needs nvcc"]
fn nvcc_does_take_that() {
    FOR_NVCC.iter().for_each(|(before, body)| compiles(kernel(before, body), Compiler::Nvcc));
}

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn sources_that_declare_things_their_own_way_compile() {
    for (before, body) in [
        ("typedef unsigned int uint;\ntypedef long long int64_t;", "int64_t v = uint(1);"),
        ("typedef int uint;\nconstexpr float INFINITY = 1, M_PI = 3;", "*out = uint(INFINITY + M_PI);"),
        ("#include <stdint.h>", "atomicAdd((uint64_t*)out, 1); long long v; int64_t* p = &v; uint i;"),
        ("#include <cstdint>\n#include <cuda/std/cstdint>", "atomicAdd((cuda::std::uint64_t*)out, 1);"),
        ("#include <type_traits>", "static_assert(std::is_member_pointer<int float2::*>::value);"),
        ("#if __has_include(<algorithm>)\n#include <vector>\n#endif", ""),
        ("template <class A, class B> A pow(A a, B) { return a; }", "*out = pow(1, 2u);"),
    ] {
        compiles(kernel(before, body), Compiler::Nvrtc);
    }
}

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn mistakes_are_not_hidden_by_a_dialect_that_lacks_a_header() {
    let module = kernel("#include <array>", "*out = first + second;").compiler(Compiler::Nvrtc);
    let error = compile(module, "k", &out()).map(drop).unwrap_err().to_string();
    assert!(error.contains("\"first\" is undefined") && !error.contains("open source file"), "{error}");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn ndebug_turns_asserts_off_however_it_is_defined() {
    let has_assert = |module: Module, compiler| {
        let ptx = compile(module.compiler(compiler).option("-arch=compute_80"), "k", &out()).unwrap().bytes;
        String::from_utf8_lossy(&ptx).contains("__assertfail")
    };
    let asserts = |before| kernel(&format!("{before}\n#include <assert.h>"), "assert(n > 5);");
    for compiler in [Compiler::Nvrtc, Compiler::Nvcc] {
        assert!(has_assert(asserts(""), compiler));
        assert!(has_assert(asserts("#undef NDEBUG").define("NDEBUG", 1), compiler));
        assert!(!has_assert(asserts("").option("-DNDEBUG"), compiler));
        assert!(!has_assert(kernel("", "assert(undeclared(n));").define("NDEBUG", 1), compiler));
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_kernel_can_have_the_name_of_a_library_function() {
    for (name, compiler) in [
        ("norm", Compiler::Nvrtc),
        ("pow", Compiler::Nvrtc),
        ("norm", Compiler::Nvcc),
        ("copy", Compiler::Nvcc),
    ] {
        let source = format!(
            "#include <algorithm>\nusing namespace std;\n__global__ void {name}(int* out, size_t n) {{}}"
        );
        let image = compile(Module::cuda(source).compiler(compiler), name, &out()).unwrap();
        assert_eq!(image.entry, format!("_Z{}{name}Pim", name.len()));
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_kernel_can_be_named_by_a_macro_or_shown_only_to_nvcc() {
    let named = Module::cuda("namespace ns { __global__ void k() {} }").define("NAME", "::ns::k");
    assert_eq!(compile(named, "NAME", &[]).unwrap().entry, "_ZN2ns1kEv");
    compile("#ifdef __NVCC__\n__global__ void k() {}\n#endif", "k", &[]).unwrap();
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn headers_find_their_neighbours_and_can_have_a_bom() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("include/sub")).unwrap();
    for (name, text) in [
        (
            "k.cu",
            "#include \"beside.h\"\n#include <sub/a.h>\n#include \"lib/a.h\"\n__global__ void k(A, B, C, D) {}",
        ),
        ("beside.h", "\u{feff}typedef int A;\r\n"),
        ("include/sub/a.h", "\u{feff}#pragma once\n#include \"b.h\"\n#include \"../sub/a.h\""),
        ("include/sub/b.h", "typedef int B;"),
        ("include/b.h", "#error not beside"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    for compiler in [Compiler::Nvrtc, Compiler::Nvcc] {
        let module = (Module::file(dir.path().join("k.cu"))
            .include_dir(dir.path().join("include"))
            .compiler(compiler))
        .header("lib/a.h", "\u{feff}#include \"b.h\"\n#include \"../top.h\"")
        .header("top.h", "typedef int D;");
        let params = [scalar::<i32>("a"); 4];
        compile(module.clone().header("lib/b.h", "typedef int C;"), "k", &params).unwrap();
        assert_fails(
            compile(module.header("lib/b.h", "\noops;"), "k", &params),
            ErrorKind::Compile,
            &["lib/b.h(2)"],
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_gpu_that_the_compiler_does_not_know_gets_ptx_or_advice() {
    let (module, params) = (kernel("", "").compiler(Compiler::Nvrtc), out());
    let image = build(&Request { capability: (99, 0), ..request(&module, "k", &params) }).unwrap();
    assert!(String::from_utf8(image.bytes).unwrap().contains(".entry _Z1kPim"));
    for (capability, driver_major) in [((3, 0), Some(13)), ((8, 0), Some(11))] {
        let refused = build(&Request { capability, driver_major, ..request(&module, "k", &params) });
        assert_fails(refused, ErrorKind::Unavailable, &["pip install nvidia-cuda-nvrtc-cu12"]);
    }
}
