//! Names the source that the programs are built from, and links a release so that a hook starts quickly.

use std::collections::BTreeSet;
use std::env::var;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Result;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What rustc links on `linux-gnu`, and the archive that stands in for each.
const LIBRARIES: [(&str, &str); 7] =
    [("gcc_s", "gcc"), ("util", "util"), ("rt", "rt"), ("pthread", "pthread"), ("m", "m"), ("dl", "dl"), ("c", "c")];

fn main() -> Result<()> {
    let mut source = DefaultHasher::new();
    for path in
        ["Cargo.lock", "Cargo.toml", "build.rs", "hooks", "src"].map(Path::new).into_iter().filter(|path| path.exists())
    {
        println!("cargo::rerun-if-changed={}", path.display());
        hash(path, &mut source)?;
    }
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", source.finish());
    link()
}

fn hash(path: &Path, state: &mut DefaultHasher) -> Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(state));
    }
    let paths: BTreeSet<PathBuf> = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    // An editor's lock can be a link to nothing.
    paths.iter().filter(|path| path.exists()).try_for_each(|path| hash(path, state))
}

/// None of this changes what the programs do.
fn link() -> Result<()> {
    let setting = |name: &str| var(name).unwrap_or_default();
    // Linux's two usual linkers take all this. One that the user chose, such as mold, may not.
    let usual_linker = var("RUSTC_LINKER").is_err() && !setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") != "release" || setting("CARGO_CFG_TARGET_OS") != "linux" || !usual_linker {
        return Ok(());
    }
    // A hook maps its code 64 KiB at a time as it first runs it, so the functions that it runs go side by side. A stale
    // list only loses some of the gain; `benches/layout` writes it afresh. It is copied because cargo remembers what
    // is printed here, even for another checkout that shares its target folder.
    let out = PathBuf::from(setting("OUT_DIR"));
    fs::write(out.join("layout.ld"), fs::read("hooks/layout.ld")?)?;
    println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", out.display());

    if setting("CARGO_CFG_TARGET_ENV") == "gnu" && setting("HOST") == setting("TARGET") {
        match static_arguments(&out.join("static")) {
            Some(arguments) => {
                arguments.iter().for_each(|it| println!("cargo::rustc-link-arg-bin=countersign-hook={it}"))
            }
            None => println!("cargo::warning=no static glibc here, so each push will take a millisecond longer"),
        }
    }
    Ok(())
}

/// Links glibc into the hook, which looks up no host or account, and so has no use for a shared one. Its addresses
/// stay random. cargo has `crt-static` only for all of a package's programs at once.
fn static_arguments(folder: &Path) -> Option<[String; 3]> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir(folder).ok()?;
    // The linker looks in this folder first, and takes an archive where it finds no shared library.
    for (name, archive) in LIBRARIES {
        let found = Command::new("cc").arg(format!("-print-file-name=lib{archive}.a")).output().ok()?;
        let found = Path::new(std::str::from_utf8(&found.stdout).ok()?.trim()).canonicalize().ok()?;
        std::os::unix::fs::symlink(found, folder.join(format!("lib{name}.a"))).ok()?;
    }
    let group = "-Wl,--start-group,-lgcc_eh,-lgcc,-lc,--end-group";
    let arguments = ["-static-pie".to_owned(), format!("-L{}", folder.display()), group.to_owned()];

    fs::write(folder.join("probe.c"), "int main(void) { return 0; }").ok()?;
    let mut link = Command::new("cc");
    link.current_dir(folder).args(["probe.c", "-oprobe", "-fPIE", "-pie", "-nodefaultlibs", "-Wl,-Bdynamic"]);
    link.args(LIBRARIES.map(|(name, _)| format!("-l{name}"))).args(&arguments);
    let works = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    (works(&mut link) && works(&mut Command::new(folder.join("probe")))).then_some(arguments)
}
