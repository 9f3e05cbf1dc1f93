//! Mistakes in the syntax of `map!`. Each is one change to a declaration that compiles.

macro_rules! cases {
    ($($name:ident: $kind:literal, $declaration:literal;)*) => {$(
        #[doc = concat!("```", $kind, "\ncutask::map! { ", $declaration, " }\nfn main() {}\n```")]
        struct $name;
    )*};
}

cases! {
    NoMistake: "no_run", r#"unsafe fn f(x: [u8], y: u8) -> u8; cuda = "x"; host = |x, _| x;"#;
    NoSignature: "compile_fail", r#"cuda = "x"; host = |x, _| x;"#;
    NoUnsafe: "compile_fail", r#"fn f(x: [u8], y: u8) -> u8; cuda = "x"; host = |x, _| x;"#;
    Generic: "compile_fail", r#"unsafe fn f<T>(x: [u8], y: u8) -> u8; cuda = "x"; host = |x, _| x;"#;
    NoComma: "compile_fail", r#"unsafe fn f(x: [u8] y: u8) -> u8; cuda = "x"; host = |x, _| x;"#;
    NoReturnType: "compile_fail", r#"unsafe fn f(x: [u8], y: u8); cuda = "x"; host = |x, _| x;"#;
    NoEndOfSignature: "compile_fail", r#"unsafe fn f(x: [u8], y: u8) -> u8 cuda = "x"; host = |x, _| x;"#;
    NoEndOfLine: "compile_fail", r#"unsafe fn f(x: [u8], y: u8) -> u8; cuda = "x"; host = |x, _| x"#;
    NoNameOfLine: "compile_fail", r#"unsafe fn f(x: [u8], y: u8) -> u8; "x"; host = |x, _| x;"#;
    UnknownLine: "compile_fail", r#"unsafe fn f(x: [u8], y: u8) -> u8; gpu = "x"; host = |x, _| x;"#;
    WrongOrder: "compile_fail", r#"unsafe fn f(x: [u8], y: u8) -> u8; host = |x, _| x; cuda = "x";"#;
}
