use super::*;

const PTX: &str = ".visible .entry k(.param .u64 x, .param .u32 n) { ret; }";

#[test]
fn ptx_is_checked_by_size_and_terminated() {
    let x = Param::of::<f32>("x", Role::Pointer(Read));
    let table = Param::of::<f32>("table", Role::Symbol(Read));
    let image = compile(Module::ptx(PTX), "k", &[x, table, scalar::<u32>("n")]).unwrap();
    assert_eq!(image.bytes, [PTX.as_bytes(), b"\0"].concat());
    assert_eq!(image.symbols, ["table"]);
    assert!(image.checked);

    let wide = compile(Module::ptx(PTX), "k", &[x, scalar::<usize>("n")]);
    assert_fails(wide, ErrorKind::Signature, &["`n: usize` needs 8 bytes", "has 4"]);
}

#[test]
fn sizes_must_agree_in_number() {
    let x = [Param::of::<f32>("x", Role::Slice(Read))];
    check_sizes("k", &x, &[8, 8]).unwrap();
    assert_fails(check_sizes("k", &x, &[8]), ErrorKind::Signature, &["`x: &[f32]`", "is missing"]);
    assert_fails(check_sizes("k", &x, &[8, 8, 4]), ErrorKind::Signature, &["makes 2", "takes 3"]);
}

#[test]
fn bad_names_and_files_are_errors() {
    for entry in ["", " ", "k\0", "k\n#include <x>", "k//", "k);"] {
        assert_fails(compile("", entry, &[]), ErrorKind::InvalidInput, &["not the name of a kernel"]);
    }
    let dir = tempfile::tempdir().unwrap();
    let file = |name| compile(Module::file(dir.path().join(name)), "k", &[]);
    assert_fails(file("gone.cu"), ErrorKind::Compile, &["cannot read", "gone.cu"]);
    assert_fails(file("k.txt"), ErrorKind::InvalidInput, &["k.txt"]);
    assert_fails(compile(Module::ptx("a\0b"), "k", &[]), ErrorKind::Compile, &["NUL"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_cubin_is_accepted_only_whole() {
    let source = r#"__device__ int big[1 << 20];
        extern "C" __global__ void k() { __shared__ volatile int s[9000]; big[s[1]] = s[2]; }"#;
    let bytes = compile(source, "k", &[]).unwrap().bytes;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("k.cubin");
    std::fs::write(&path, &bytes).unwrap();
    let image = compile(Module::file(path), "k", &[]).unwrap();
    assert!(image.bytes == bytes && !image.checked);
    for len in 0..bytes.len() {
        assert_fails(compile(Module::binary(bytes[..len].to_vec()), "k", &[]), ErrorKind::Compile, &[]);
    }
}
