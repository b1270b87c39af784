//! What git runs for `git countersign`. It hands over to the program beside it, and so stays small.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let program = std::env::current_exe().unwrap_or_default().with_file_name("countersign");
    let cause = Command::new(&program).args(std::env::args_os().skip(1)).exec();
    eprintln!("git-countersign: cannot run {}: {cause}", program.display());
    ExitCode::from(3)
}
