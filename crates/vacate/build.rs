//! Links the code that an idle process runs in IMDS mode into one piece. Linux maps a program 64 KiB or more at a
//! time, so that code, scattered, would keep most of the rest in memory on every node.

fn main() {
    println!("cargo::rerun-if-changed=idle.ld");
    let setting = |name| std::env::var(name).unwrap_or_default();
    // Only the default linkers are known to read the script.
    let is_default = setting("RUSTC_LINKER").is_empty() && !setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") == "release" && setting("CARGO_CFG_TARGET_OS") == "linux" && is_default {
        println!("cargo::rustc-link-arg-bins=-T{}/idle.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
