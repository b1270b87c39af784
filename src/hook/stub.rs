//! The file that git runs. Its `#!` line names this program, which saves each push the start of two shells.
//!
//! Below that line it is a shell script that does the same, and also runs the user's own hook.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Hook;
use super::install::is_executable;
use crate::error::{Context, Result};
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

    pub fn run(self) -> Result<()> {
        // The kernel passes the stub's path, and then what git passed to it.
        let script: Vec<_> = std::env::args_os().skip(2).collect();
        if script.first().is_some_and(|path| is_chained(Path::new(path))) {
            return Err(Command::new("/bin/sh").args(script).exec()).context("cannot run /bin/sh");
        }
        super::run(self.hook, self.shared)
    }

    /// What the stub at `path` holds.
    pub(super) fn text(self, program: &str, path: &Path) -> String {
        let direct = format!("#!{program} {}", self.word());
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
