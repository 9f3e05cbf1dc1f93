//! Which kernels would pass values through a variable.

use super::*;

const SOURCE: &str = r#"
    namespace ns { __device__ int stash; }
    __device__ int table[4] = {1, 2, 3, 4}, counts[4] = {1}, far[4], single = -1;
    __constant__ int gain[4];
    __device__ __noinline__ void set(int* to) { *to = 1; }
    __device__ __noinline__ int fetch() { return ns::stash; }
    template <int> __global__ void put(int* out, size_t n) { ns::stash = table[n]; printf("%s", n ? "!" : ""); }
    template <int> __global__ void take(int* out, size_t n) { *out = fetch() + table[n] + gain[n]; printf("%d", 1); }
    template <int> __global__ void count(int* out, size_t n) { *out = atomicAdd(n ? counts + n : out, 1); }
    template <int> __global__ void lend(int* out, size_t n) { set(far + n); set(out); }
    template <int> __global__ void reset(int* out, size_t n) { set(&single); set(out); }
"#;

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_variable_is_shared_if_one_kernel_writes_what_the_other_reads() {
    for compiler in [Compiler::Nvrtc, Compiler::Nvcc] {
        let used = |entry, params: &[Param]| {
            compile(Module::cuda(SOURCE).compiler(compiler), entry, params).unwrap().variables
        };
        let [put, take, count, lend, reset] =
            ["put<0>", "take<0>", "count<0>", "lend<0>", "reset<0>"].map(|entry| used(entry, &out()));
        let sets_gain = used("take<1>", &[out()[0], Param::of::<i32>("gain", Role::Symbol(Read))]);
        for (first, second, expected) in [
            (&put, &take, Some("ns::stash")),
            (&take, &put, Some("ns::stash")),
            (&count, &count, Some("counts")),
            (&lend, &lend, Some("far")),
            (&reset, &reset, Some("single")),
            (&sets_gain, &take, Some("gain")),
            (&sets_gain, &sets_gain, None),
            (&put, &put, None),
            (&take, &take, None),
            (&count, &take, None),
        ] {
            assert_eq!(shared(first, second).as_deref(), expected, "{first:?} {second:?}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn unnamed_namespaces_have_the_same_names_in_every_process() {
    let entry = compile("namespace { template <int> __global__ void k() {} }", "k<0>", &[]).unwrap().entry;
    assert!(!entry.contains(&format!("_{}", std::process::id())), "{entry}");
}
