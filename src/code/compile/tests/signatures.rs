use super::*;

const TYPES: &str = "#include <stdint.h>\nstruct Point { float x, y; }; enum class Side : short { Left };";

fn check(cuda: &str, params: &[Param]) -> Result<Image> {
    compile(format!("{TYPES}\n__global__ void k({cuda}) {{}}"), "k", params)
}

#[track_caller]
fn refused(cuda: &str, params: &[Param], parts: &[&str]) {
    assert_fails(check(cuda, params), ErrorKind::Signature, parts);
}

#[test]
#[ignore = "needs NVRTC"]
fn matching_parameters_pass() {
    let (cuda, params): (Vec<_>, Vec<_>) = [
        ("const float", scalar::<f32>("a")),
        ("double", scalar::<f64>("a")),
        ("bool", scalar::<bool>("a")),
        ("char", scalar::<i8>("a")),
        ("char", scalar::<u8>("a")),
        ("Side", scalar::<i16>("a")),
        ("long", scalar::<i64>("a")),
        ("uint64_t", scalar::<usize>("a")),
        ("unsigned __int128", scalar::<u128>("a")),
        ("const __grid_constant__ Point p", scalar::<[f32; 2]>("a")),
        ("const float* __restrict__ const, size_t", Param::of::<f32>("a", Role::Slice(Read))),
        ("volatile int*, unsigned long long", Param::of::<i32>("a", Role::Slice(Write))),
        ("float2* __restrict__", Param::of::<num_complex::Complex32>("a", Role::Pointer(Overwrite))),
        ("const float (*rows)[3]", Param::of::<[f32; 3]>("a", Role::Pointer(Read))),
        ("const volatile void*", Param::of::<u8>("a", Role::Pointer(Read))),
    ]
    .into_iter()
    .unzip();
    assert!(check(&cuda.join(", "), &params).unwrap().checked);
}

#[test]
#[ignore = "needs NVRTC"]
fn scalars_must_agree_in_class_and_size() {
    refused("uint32_t n", &[scalar::<usize>("n")], &["`n: usize` needs `size_t`", "CUDA parameter 1 is `u"]);
    refused("unsigned n", &[scalar::<i32>("n")], &["`n: i32` needs `int32_t`", "`unsigned int`"]);
    refused("int a, float* b", &[scalar::<f32>("a"), scalar::<u64>("b")], &["`a: f32`", "`b: u64`"]);
    refused("Point p", &[scalar::<[f32; 3]>("p")], &["`p: [f32; 3]`", "a struct of 12 bytes", "`Point`"]);
    refused("Side s", &[scalar::<u16>("s")], &["`s: u16`"]);
    refused("uchar2 h", &[scalar::<half::f16>("h")], &["needs `__half`", "`uchar2`"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn slices_must_agree_in_element_access_and_count() {
    let [read, write] = [Read, Write].map(|mode| [Param::of::<f32>("x", Role::Slice(mode))]);
    refused("float*, size_t", &read, &["`x: &[f32]` is only read", "add `const`"]);
    refused("const float*, size_t", &write, &["`x: &mut [f32]` is written", "remove `const`"]);
    refused("const double*, size_t", &read, &["a pointer to `float`", "`const double *`"]);
    refused("const void*, size_t", &read, &["a pointer to `float`"]);
    refused("const float*, int", &read, &["`size_t` count", "parameter 2 is `int`", "raw pointer"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_number_of_parameters_must_agree() {
    let x = [Param::of::<f32>("x", Role::Slice(Write))];
    refused("float*", &x, &["makes 2", "takes 1", "`x: &mut [f32]`", "no CUDA parameter 2"]);
    refused("int", &[], &["makes 0", "takes 1"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn symbols_are_found_and_checked() {
    let source = "__constant__ float table[2][3]; __device__ volatile unsigned hits;
        __constant__ const float fixed[1] = {1}; __shared__ float tile[4];
        namespace ns { __device__ int inner; } using ns::inner;
        __global__ void k(int i) { hits = table[i][i]; }";
    let with = |symbol| compile(source, "k", &[symbol, scalar::<i32>("i")]);
    let float = |name| Param::of::<f32>(name, Role::Symbol(Read));
    let params = [
        float("table"),
        scalar::<i32>("i"),
        Param::of::<u32>("hits", Role::Symbol(Write)),
        Param::of::<i32>("inner", Role::Symbol(Write)),
    ];
    assert_eq!(compile(source, "k", &params).unwrap().symbols, ["table", "hits", "_ZN2ns5innerE"]);
    with(Param::of::<[f32; 3]>("table", Role::Symbol(Read))).unwrap();
    assert_fails(with(float("hits")), ErrorKind::Signature, &["symbol `hits` of `f32`", "unsigned int"]);
    assert_fails(with(float("gone")), ErrorKind::Signature, &["no variable `gone`"]);
    assert_fails(with(float("fixed")), ErrorKind::Signature, &["remove `const`"]);
    assert_fails(with(float("tile")), ErrorKind::Signature, &["tile"]);
}
