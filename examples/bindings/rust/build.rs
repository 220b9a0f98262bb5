//! Runs bindgen, with its default options, on the headers as they are.

use std::env;
use std::path::Path;

fn main() {
    let include = "../../../include";
    println!("cargo::rerun-if-changed={include}");
    let bindings = bindgen::builder()
        .header(format!("{include}/tenon.h"))
        .clang_arg(format!("-I{include}"))
        .generate()
        .unwrap();
    bindings.write_to_file(Path::new(&env::var("OUT_DIR").unwrap()).join("tenon.rs")).unwrap();

    // Without the variable, the linker looks for an installed Tenon.
    println!("cargo::rerun-if-env-changed=TENON_LIBRARY_DIR");
    if let Ok(folder) = env::var("TENON_LIBRARY_DIR") {
        println!("cargo::rustc-link-search={folder}");
    }
    println!("cargo::rustc-link-lib=tenon");
}
