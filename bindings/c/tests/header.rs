//! `CUTASK_WRITE_HEADER=1 cargo test -p cutask-c` remakes the header.

#[test]
fn the_header_matches_the_source() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap();
    let mut made = Vec::new();
    bindings.write(&mut made);
    if std::env::var_os("CUTASK_WRITE_HEADER").is_some() {
        std::fs::write("include/cutask.h", &made).unwrap();
    }
    assert!(std::fs::read("include/cutask.h").unwrap() == made, "remake it with CUTASK_WRITE_HEADER=1");
}
