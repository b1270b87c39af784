//! Links the functions that the hooks run side by side.
//!
//! A hook is a new process, and maps its code 64 KiB at a time as it first runs it. Spread over the whole program, that
//! takes longer than the work. A stale list only loses some of the gain; `benches/layout` writes it afresh.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=hooks/layout.ld");
    let setting = |name: &str| var(name).unwrap_or_default();
    // Linux's two usual linkers take the script. One that the user chose, such as mold, may not.
    let usual_linker = var("RUSTC_LINKER").is_err() && !setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") == "release" && setting("CARGO_CFG_TARGET_OS") == "linux" && usual_linker {
        println!("cargo::rustc-link-arg-bin=countersign=-T{}/hooks/layout.ld", setting("CARGO_MANIFEST_DIR"));
        if setting("CARGO_CFG_TARGET_ENV") == "gnu" {
            // With the unwinder linked in, there is one shared library fewer to load.
            println!("cargo::rustc-link-arg-bin=countersign=-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state");
        }
    }
}
