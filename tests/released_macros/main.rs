//! Every form of `kernel!` and `map!` that the release named in `.ci/released` accepts. cargo-semver-checks cannot
//! see into macros, so this program stands in for it there. Add forms at a release, and never change one.
//!
//! The suite includes `forms.rs` too, under traits that take over method names such as `tile`, `fill` and `into`. It
//! therefore calls those by their paths.

mod forms;
