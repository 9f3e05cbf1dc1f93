//! Whole files, which go to nvcc.

use std::fs;

use super::*;

const WHOLE: &str = r#"
    #include <iostream>
    #include <vector>
    #include <thrust/complex.h>
    __constant__ float gain[2];
    namespace { __device__ int hidden; __global__ void unnamed(int* out, size_t n) { *out = hidden++; } }
    static __global__ void k(int* out, size_t n) { *out = (thrust::complex<float>(6, 0) * gain[n]).real(); }
    template <class T> __global__ void generic(T* out, size_t n) {}
    __device__ void helper(int* out, size_t n) {}
    int main() { int* p; cudaMalloc(&p, 4); k<<<1, 1>>>(p, 1); std::cout << std::vector<int>(1)[0]; }
"#;

const SMALL: &str =
    "#include <iosfwd>\n#include <value.h>\n__global__ void k(int* out, size_t n) { *out = VALUE; }";

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_file_with_host_code_compiles_and_is_checked() {
    let gain = |params: [Param; 1]| [params[0], Param::of::<f32>("gain", Role::Symbol(Read))];
    let image = compile(WHOLE, "k", &gain(out())).unwrap();
    assert_eq!((&*image.entry, &image.symbols[..]), ("_Z1kPim", &["gain".to_owned()][..]));
    binary::check(&image.bytes).unwrap();
    assert_eq!(compile(WHOLE, "generic<int>", &out()).unwrap().entry, "_Z7genericIiEvPT_m");
    // Kernels are found by name in a copy that was compiled for another.
    let unnamed = compile(WHOLE, "unnamed", &out()).unwrap().entry;
    assert!(image.bytes.windows(unnamed.len()).any(|it| it == unnamed.as_bytes()), "{unnamed}");

    assert_fails(
        compile(WHOLE, "generic<float>", &out()),
        ErrorKind::Signature,
        &["`out: &mut [i32]`", "`float *`"],
    );
    for entry in ["gone", "helper"] {
        assert_fails(compile(WHOLE, entry, &out()), ErrorKind::Signature, &[&format!("no kernel `{entry}`")]);
    }
    let mistaken = compile(WHOLE.replace("hidden++", "oops"), "k", &out());
    assert_fails(mistaken, ErrorKind::Compile, &["with nvcc", "kernel.cu(6)", "oops"]);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_kernel_that_launches_kernels_is_linked_by_nvcc() {
    let source =
        "__global__ void child(int* out) {} __global__ void k(int* out, size_t n) { child<<<1, 1>>>(out); }";
    for module in [Module::cuda(source), Module::cuda(source).option("-rdc=true")] {
        let bytes = compile(module.clone(), "k", &out()).unwrap().bytes;
        assert_eq!(bytes[16], 2, "the type of an executable ELF file");
        let refused = compile(module.compiler(Compiler::Nvrtc), "k", &out());
        assert_fails(refused, ErrorKind::Compile, &["dynamic parallelism", "nvcc"]);
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn paths_and_macros_stay_text() {
    let dir = tempfile::tempdir().unwrap();
    let odd = dir.path().join("a b,c'\"$(touch ran)`touch ran`");
    fs::create_dir(&odd).unwrap();
    fs::write(odd.join("value.h"), "static_assert(sizeof TEXT == 9 && sizeof MORE == 7);\n#define VALUE 1")
        .unwrap();
    fs::write(odd.join("features.h"), "#error not the system's").unwrap();
    fs::write(odd.join("K.CUH"), SMALL).unwrap();
    let module = Module::file(odd.join("K.CUH")).define("TEXT", "\"$(false)\"").option("-DMORE=\"a, `b`\"");
    compile(module.clone().option("-default-device").option("--maxrregcount 32"), "k", &out()).unwrap();
    assert_fails(
        compile(module.option("-O$(false)").compiler(Compiler::Nvcc), "k", &out()),
        ErrorKind::Compile,
        &["shell"],
    );
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_cache_keeps_the_choice_of_nvcc() {
    let (cache, dir) = (super::caching::Cache::new(), tempfile::tempdir().unwrap());
    let module = Module::cuda(SMALL).include_dir(dir.path());
    for value in ["1", "22"] {
        fs::write(dir.path().join("value.h"), format!("#define VALUE {value}")).unwrap();
        cache.misses_once(request(&module, "k", &out()));
    }
}

#[test]
fn what_is_no_source_is_told_what_to_use() {
    for module in [Module::cuda("kernels/blur.cu"), Module::cuda("/a b/BLUR.CUH\n"), Module::ptx("k.ptx")] {
        assert_fails(compile(module, "k", &[]), ErrorKind::Compile, &["is a path", "Module::file"]);
    }
    assert_fails(
        compile(Module::file("__global__ void k() {}"), "k", &[]),
        ErrorKind::InvalidInput,
        &["Module::cuda"],
    );
    assert_fails(compile("_\0_\0g\0", "k", &[]), ErrorKind::Compile, &["UTF-16"]);
    assert_fails(compile("", "k<<<1, 1>>>", &[]), ErrorKind::InvalidInput, &["`Grid`"]);
    assert_fails(compile(Module::cuda("").instance("k);"), "k", &[]), ErrorKind::InvalidInput, &["k);"]);
}
