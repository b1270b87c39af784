/// By this `countersign-hook` knows that it is of the same release. Linkers put notes at the start of the file.
#[cfg(target_os = "linux")]
#[unsafe(link_section = ".note.countersign")]
#[used]
static RELEASE: countersign::program::Note = countersign::program::NOTE;

fn main() -> std::process::ExitCode {
    countersign::cli::main()
}
