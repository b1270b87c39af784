//! The file that git runs. Its `#!` line names our program, which saves each push the start of two shells.
//!
//! Below that line it is a shell script that does the same, and also runs the user's own hook.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::install::is_executable;
use super::{Hook, Opener};
use crate::error::Context;
use crate::program;
use crate::text::quoted;

/// Kernels before Linux 5.1 cut a longer `#!` line short.
const MAX_FIRST_LINE: usize = 127;

#[derive(Clone, Copy)]
pub struct Stub {
    pub hook: Hook,
    /// Whether it also serves repositories that have no gate, and lets their pushes through.
    pub shared: bool,
}

impl Stub {
    /// The stub whose `#!` line started this process, if one did.
    pub fn running() -> Option<Self> {
        let word = std::env::args_os().nth(1)?;
        let mut stubs = Hook::ALL.iter().flat_map(|&hook| [false, true].map(|shared| Self { hook, shared }));
        stubs.find(|stub| word == *stub.word())
    }

    /// Returns the status to exit with.
    pub fn run(self, open: Opener) -> u8 {
        // The kernel passes the stub's path, and then what git passed to it.
        let script: Vec<_> = std::env::args_os().skip(2).collect();
        let done = match script.first().is_some_and(|path| is_chained(Path::new(path))) {
            true => Err(Command::new("/bin/sh").args(script).exec()).context("cannot run /bin/sh"),
            false => super::run(self.hook, self.shared, open),
        };
        done.map_or_else(|failure| failure.tell(), |()| 0)
    }

    /// What a stub with this text may start: the program that its script names, and the one on its `#!` line.
    pub fn programs(text: &str) -> impl Iterator<Item = PathBuf> {
        let program = text.lines().find_map(|line| shlex::split(line.strip_prefix("countersign=")?)?.pop());
        let first = text.strip_prefix("#!").and_then(|rest| rest.split_whitespace().next());
        program.map(PathBuf::from).into_iter().chain(first.map(PathBuf::from))
    }

    /// What the stub at `path` holds.
    pub(super) fn text(self, program: &str, path: &Path) -> String {
        let quick = program::hook_beside(Path::new(program)).filter(|quick| is_executable(quick));
        let direct = format!("#!{} {}", quick.as_deref().unwrap_or(Path::new(program)).display(), self.word());
        let fits = direct.len() <= MAX_FIRST_LINE && !program.contains(char::is_whitespace);
        let template = match self.hook {
            Hook::PreReceive => include_str!("../../hooks/pre-receive"),
            Hook::PostReceive => include_str!("../../hooks/post-receive"),
        };
        let (shell, body) = template.split_once('\n').unwrap_or_default();
        let body = body.replace(" @FLAGS@", if self.shared { " --shared" } else { "" });
        let first = if fits && !is_chained(path) { &direct } else { shell };
        format!("{first}\n{}", body.replace("@COUNTERSIGN@", &quoted(program)))
    }

    /// A `#!` line passes one word.
    fn word(self) -> String {
        format!("hook:{}{}", self.hook, if self.shared { ":shared" } else { "" })
    }
}

fn is_chained(stub: &Path) -> bool {
    is_executable(&stub.with_extension("chained"))
}
