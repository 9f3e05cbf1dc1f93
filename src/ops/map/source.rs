//! The CUDA source of an elementwise function.

use super::GROUPS;
use super::parameter::{Kind, Parameter};

const HEADERS: &str = concat!(
    include_str!("types.h"),
    include_str!("convert.h"),
    include_str!("complex.h"),
    include_str!("kernel.h")
);

const INTEGERS: [&str; 12] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize"];

/// The kernel's name, as errors and profilers show it.
pub(super) fn entry(name: &str) -> String {
    format!("cutask_map_{name}")
}

pub(super) struct Expression<'a> {
    pub name: &'a str,
    /// The file and line of the declaration.
    pub site: &'a str,
    pub prelude: &'a str,
    pub text: &'a str,
    pub parameters: &'a [Parameter],
    pub output: &'a Parameter,
    /// How many neighbouring elements a thread moves at once.
    pub group: usize,
}

impl Expression<'_> {
    pub fn source(&self) -> String {
        let Self { prelude, text, output, group, .. } = self;
        let (out, align) = (cuda_type(output.type_name), output.align);
        let result =
            if INTEGERS.contains(&&*out) { format!("cutask_map::Converted<{out}>") } else { out.clone() };
        // C++ has no other way to give a cast between built-in types a meaning. An expression that has other uses
        // for these names is compiled without them.
        let casts =
            INTEGERS.map(|it| format!("#define {it}(...) cutask_map::cast<{it}>(__VA_ARGS__)\n")).concat();
        let entry = entry(self.name);
        let sizes: String = self.parameters.iter().chain([*output]).map(size_check).collect();
        let values = self.parameters.iter().map(|it| format!("{} {}", value_type(it), it.name));
        let values = values.collect::<Vec<_>>().join(", ");
        let (taken, passed): (String, String) = self.parameters.iter().enumerate().map(entry_parts).unzip();
        let [in_prelude, in_signature, in_text] =
            ["prelude", "signature", "expression"].map(|it| self.line(it));
        format!(
            "{HEADERS}\n{in_prelude}\n{prelude}\n\n#ifndef __CUTASK_BARE\n{casts}#endif\n{in_signature}\n\
             __device__ __forceinline__ {result} cutask_expression({values}) {{ return\n\
             {in_text}\n{text}\n;}}\n{in_signature}\n{sizes}\
             __global__ void __launch_bounds__(cutask_map::THREADS) {entry}({taken}u8* out, usize len) {{\n\
             cutask_map::wait();\n\
             cutask_map::run<{GROUPS}, {group}, {out}, {align}, cutask_expression>(out, len{passed});\n}}\n"
        )
    }

    /// Has the compiler blame what follows on a part of the user's declaration.
    fn line(&self, part: &str) -> String {
        let site = self.site.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "?");
        format!("#line 1 \"{site}: the {part} of `{}`\"", self.name)
    }
}

/// The entry's parameter, and its argument for `run`.
fn entry_parts((index, parameter): (usize, &Parameter)) -> (String, String) {
    let Parameter { size, align, .. } = *parameter;
    let (name, element) = (format!("in{index}"), cuda_type(parameter.type_name));
    let (bits, pointer) =
        (format!("cutask_map::Bits<{size}, {}> {name}, ", align.min(8)), format!("const u8* {name}, "));
    let address = format!("{name} ? {name} : out");
    match parameter.kind {
        Kind::Uniform => (bits, format!(", cutask_map::Uniform<{element}>({name})")),
        Kind::Each => (pointer, format!(", cutask_map::Each<{element}, {align}>{{{address}}}")),
        Kind::Single => (pointer, format!(", cutask_map::single<{element}, {align}>({address})")),
        Kind::Index => (String::new(), ", cutask_map::Index()".into()),
        Kind::Coordinates => (
            bits,
            format!(
                ", cutask_map::Coordinates<{}>{{cutask_map::Uniform<{element}>({name}).value}}",
                size / 8
            ),
        ),
    }
}

fn size_check(parameter: &Parameter) -> String {
    let (name, size) = (cuda_type(parameter.type_name), parameter.size);
    format!(
        "static_assert(sizeof({name}) == {size}, \"{name} has {size} bytes in Rust; give it as many here\");\n"
    )
}

/// The parameter's type in the expression.
fn value_type(parameter: &Parameter) -> String {
    let name = cuda_type(parameter.type_name);
    if matches!(&*name, "f16" | "bf16") { "float".into() } else { name }
}

/// Drops the paths, and spells arrays as types.h does.
pub(super) fn cuda_type(rust: &str) -> String {
    let names = rust.split_inclusive(['<', '[', ',', ';']).filter_map(|path| path.rsplit("::").next());
    names.collect::<String>().replace('[', "Array<").replace(';', ",").replace(']', ">")
}
