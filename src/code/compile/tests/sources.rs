use std::fs;

use super::*;

const KERNELS: &str = r#"
    extern "C" __global__ void plain() {}
    __global__ void __launch_bounds__(64) mangled() {}
    __device__ void helper() {}
    __global__ void twice(int) {}
    __global__ void twice(float) {}
    namespace ns { template <class T, int N> __global__ void scale(T a) { static_assert(N > 0, "too few"); } }
"#;

const STANDARD: &str = "
    #include <assert.h>
    #include <cmath>
    #include <cstddef>
    #include <cstdint>
    #include <cstdio>
    #include <cuda.h>
    #include <cuda_runtime.h>
    #include <device_launch_parameters.h>
    #include <float.h>
    #include <limits.h>
    #include <math.h>
    #include <stdint.h>
    #include <stdlib.h>
    #include <string.h>
";

const USES_STANDARD: &str = r#"
    constexpr float lowest = -INFINITY;
    inline float twice(float x) { return 2 * x; }
    static_assert(UINT32_MAX == UINT_MAX && INT64_MIN < 0, "");
    static_assert(sizeof(std::sqrt(1.f)) == 4 && FLT_MAX > 1e38f && 1 + DBL_EPSILON > 1, "");
    __global__ void k(std::uint32_t n) {
        assert(n + offsetof(float2, y) < SIZE_MAX);
        std::printf("%f", std::isnan(NAN) ? twice(lowest) : std::pow(M_PI, 2.0) + HUGE_VAL + UINT64_C(1));
    }
"#;

#[test]
#[ignore = "needs NVRTC"]
fn entries_are_named_as_in_cpp() {
    assert_eq!(compile(KERNELS, "plain", &[]).unwrap().entry, "plain");
    assert_eq!(compile(KERNELS, "mangled", &[]).unwrap().entry, "_Z7mangledv");
    let a = [scalar::<f32>("a")];
    assert_eq!(compile(KERNELS, "ns::scale<float, 4>", &a).unwrap().entry, "_ZN2ns5scaleIfLi4EEEvT_");
    assert_fails(compile(KERNELS, "ns::scale<int, 4>", &a), ErrorKind::Signature, &["`a: f32`"]);
    assert_fails(compile(KERNELS, "ns::scale<float, 0>", &a), ErrorKind::Compile, &["too few"]);
    for entry in ["gone", "helper", "twice", "ns::scale", "ns::scale<float", "3"] {
        assert_fails(compile(KERNELS, entry, &[]), ErrorKind::Signature, &[&format!("no kernel `{entry}`")]);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn errors_carry_the_log_with_the_users_line_numbers() {
    let source = "#include <stdint.h>\n__global__ void k() {\n  oops();\n}";
    assert_fails(compile(source, "k", &[]), ErrorKind::Compile, &["kernel.cu(3)", "oops"]);
    let unclosed = compile("__global__ void k() {", "k", &[]).unwrap_err();
    assert_eq!(unclosed.kind(), ErrorKind::Compile, "{unclosed}");
    assert!(!unclosed.to_string().contains("cutask"), "{unclosed}");
    assert_fails(compile("#include <gone.h>", "k", &[]), ErrorKind::Compile, &["gone.h", "include_dir"]);
    assert_fails(compile("\0", "k", &[]), ErrorKind::Compile, &["NUL"]);
    assert_fails(compile(Module::cuda("").option("--odd"), "k", &[]), ErrorKind::Compile, &["--odd"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_users_options_win() {
    let module =
        |check| Module::cuda(format!("static_assert({check}, \"\"); __global__ void k() {{}} // \\"));
    compile(module("__cplusplus == 201703 && __CUDA_ARCH__ == 800"), "k", &[]).unwrap();
    let older = module("__cplusplus == 201103 && __CUDA_ARCH__ == 860");
    compile(older.option("-std=c++11").option("-arch=sm_86"), "k", &[]).unwrap();
    let ptx = compile(module("T == 3").define("T", "1 + 2").option("-arch=compute_80"), "k", &[]).unwrap();
    assert_eq!(ptx.bytes.last(), Some(&0));
    compile(Module::ptx(String::from_utf8(ptx.bytes).unwrap()), &ptx.entry, &[]).unwrap();
}

#[test]
#[ignore = "needs NVRTC"]
fn a_file_finds_its_headers_ahead_of_the_shims() {
    let (home, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let path = home.path().join("blur.cu");
    let source =
        "\u{feff}#include \"math.h\"\n#include <sub/b.h>\n#include <float.h>\n__global__ void k(A, B, C) {}";
    fs::write(&path, source).unwrap();
    fs::write(home.path().join("math.h"), "typedef int A;").unwrap();
    fs::create_dir(other.path().join("sub")).unwrap();
    fs::write(other.path().join("sub/b.h"), "#include \"stdint.h\"").unwrap();
    fs::write(other.path().join("sub/stdint.h"), "#include <stdint.h>\ntypedef int32_t B;").unwrap();
    let module = Module::file(path).include_dir(other.path());
    let params = [scalar::<i32>("a"); 3];
    assert_fails(compile(module.clone(), "k", &params), ErrorKind::Compile, &["blur.cu(4)"]);
    compile(module.header("float.h", "typedef int C;"), "k", &params).unwrap();
}

#[test]
#[ignore = "needs NVRTC"]
fn standard_headers_work_with_and_without_the_toolkit() {
    let source = format!("{STANDARD}{USES_STANDARD}");
    compile(source.clone(), "k", &[scalar::<u32>("n")]).unwrap();

    let options = ["-default-device".to_owned()];
    let input = nvrtc::Input {
        file: "k.cu",
        source: &source,
        headers: &shims::needed(&[]),
        options: &options,
        names: &[],
    };
    if let nvrtc::Outcome::Rejected { log } = locate::nvrtc((8, 0), None).unwrap().compile(input).unwrap() {
        panic!("{log}");
    }
}

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn half_types_are_told_apart() {
    let source = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuComplex.h>
        __global__ void k(half a, __nv_bfloat16 b, cuComplex c) {}";
    let (f16, bf16) = (scalar::<half::f16>("a"), scalar::<half::bf16>("b"));
    let complex = scalar::<num_complex::Complex32>("c");
    compile(source, "k", &[f16, bf16, complex]).unwrap();
    assert_fails(compile(source, "k", &[bf16, f16, complex]), ErrorKind::Signature, &["`a: ", "`b: "]);
}

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn cub_and_the_shims_can_be_included_in_either_order() {
    let toolkit = "
        #include <cuda_fp16.h>
        #include <cooperative_groups.h>
        #include <cub/cub.cuh>
        #include <limits>
        #include <type_traits>
        #include <utility>
    ";
    let kernel = "
        static_assert(std::is_same<int, int32_t>::value && std::numeric_limits<uint8_t>::max() == 255);
        __global__ void sum(__half* x) {
            using Reduce = cub::BlockReduce<float, 128>;
            __shared__ Reduce::TempStorage storage;
            float total = Reduce(storage).Sum(__half2float(x[threadIdx.x]));
            cooperative_groups::this_thread_block().sync();
            if (threadIdx.x == 0) x[0] = __float2half(std::move(total));
        }";
    for includes in [[STANDARD, toolkit], [toolkit, STANDARD]] {
        let source = format!("{}{USES_STANDARD}{kernel}", includes.concat());
        compile(source, "sum", &[Param::of::<half::f16>("x", Role::Pointer(Write))]).unwrap();
    }
}
