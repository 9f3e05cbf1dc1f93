//! Structs that are checked by their fields, and pointers that are vouched for.

use super::*;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Range {
    r#type: i32,
    scale: f32,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Params {
    address: u64,
    ranges: [Range; 2],
    origin: [f32; 2],
    opaque: crate::Complex<f32>,
    count: u32,
    padding: u32,
}

crate::fields!(Range { r#type, scale });
crate::fields!(Params { address, ranges, origin, opaque, count, .. });

crate::kernel! {
    // SAFETY: it is never launched.
    #[allow(dead_code)]
    unsafe fn k(params: Params, #[only_read] list: &[Range], result: *out Range, #[symbol] current: &[Range]);
}

const SOURCE: &str = "struct Range { int type; float scale; };
    struct Params { const float* address; Range ranges[2]; float2 origin; double opaque; unsigned count; };
    __constant__ Range current[1];
    __global__ void k(Params params, Range* __restrict__ list, size_t n, Range* result) {}";

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn fields_are_checked_by_name_offset_and_type() {
    for compiler in [Compiler::Nvrtc, Compiler::Nvcc] {
        let check = |from, to| {
            compile(Module::cuda(SOURCE.replace(from, to)).compiler(compiler), "k", &k::kernel().0.params)
        };
        check("", "").unwrap();
        check("float2 origin", "float origin[2]").unwrap();
        for (from, to, parts) in [
            (
                "int type; float scale;",
                "float scale; int type;",
                &["`type` of `list", "at byte 0, but in CUDA it is at byte 4", "`type` of symbol"][..],
            ),
            (
                "float scale",
                "int scale",
                &["`scale` of the field `ranges` of `params", "is `float`, but in CUDA it is `int`"],
            ),
            ("unsigned count", "unsigned total", &["`count`", "no such field"]),
            ("float2 origin", "int origin[2]", &["`origin`", "8 bytes of `float`"]),
            ("Range* result", "const Range* result", &["*out", "is written"]),
        ] {
            assert_fails(check(from, to), ErrorKind::Signature, parts);
        }
    }
}

crate::map! {
    // SAFETY: it touches nothing.
    #[allow(dead_code)]
    unsafe fn swapped(x: [Range]) -> f32;
    prelude = "struct Range { float scale; int type; };";
    cuda = "x.scale";
}

#[test]
#[ignore = "needs NVRTC"]
fn the_structs_of_a_map_are_checked_too() {
    let crate::code::Declaration { module, entry, params, .. } = swapped::kernel().0;
    assert_fails(
        compile(module.clone().unwrap(), entry, params),
        ErrorKind::Signature,
        &["`type` of `Range` is at byte 0"],
    );
}
