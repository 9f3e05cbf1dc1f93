fn main() {
    // The API only grows, so the soname's number never changes. The library's threads outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcutask.so.0,-z,nodelete");
}
