//! The hooks alone. With no network code or command line to load, it starts in half the time that `countersign` takes.

#![cfg_attr(target_env = "gnu", no_main)]

/// Rust's own start reads the process's memory map, only to put a name to a stack overflow. With glibc, the standard
/// library finds the arguments without it.
#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    // SAFETY: no handler is installed. As in any Rust program, a closed pipe is then an error and not a signal.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    countersign::hook::main().into()
}

#[cfg(not(target_env = "gnu"))]
fn main() -> std::process::ExitCode {
    countersign::hook::main().into()
}
