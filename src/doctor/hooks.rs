//! Whether git would run the gate. It skips a hook that is missing or not executable, and says nothing.

use std::io::{Seek, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use super::Found;
use crate::disk;
use crate::error::{Code, Context, Refusal, Result};
use crate::git::Repo;
use crate::hook::{Hook, is_ours, placement};
use crate::text::{clip, quoted};

pub(super) fn running(repo: &Repo) -> Result<Found> {
    let init = format!("run `countersign init {}`", quoted(&repo.path().to_string_lossy()));
    let mut paths = Vec::new();
    for hook in Hook::ALL {
        let path = placement(repo, *hook)?.path;
        let shown = path.display();
        if !is_ours(&path) {
            let usual = repo.path().join("hooks");
            let installed = [usual.join(hook.as_str()), usual.join(format!("{hook}.d/countersign"))];
            let fact = match installed.iter().find(|installed| is_ours(installed)) {
                Some(idle) if !path.starts_with(&usual) => {
                    format!("core.hooksPath makes git run {shown}, and not the gate's {}", idle.display())
                }
                Some(idle) => format!("{shown} is missing, not executable, or does not run {}", idle.display()),
                None if path.exists() => format!("{shown} is not the gate's hook"),
                None => format!("{shown} is missing"),
            };
            return Ok(Found::fault(fact, init));
        }
        // Whoever can read it must be able to run it: git runs as another account than this one may be.
        let mode = path.metadata().context(&shown)?.permissions().mode();
        let runs = Command::new("test").arg("-x").arg(&path).status().context("cannot run test")?.success();
        if !runs || (mode & 0o444) >> 2 != mode & 0o111 {
            let mend =
                format!("run `chmod 755 {}`, and see that it is not mounted noexec", quoted(&path.to_string_lossy()));
            return Ok(Found::fault(format!("{shown} is not executable, so git skips it"), mend));
        }
        if let Some(said) = misanswers(repo, &path)? {
            return Ok(Found::fault(format!("{shown} does not reach the gate: {said}"), init));
        }
        paths.push(shown.to_string());
    }
    Ok(Found::Sound(format!("git runs {}, and the gate answered from each", paths.join(" and "))))
}

/// Runs the stub on a line that the gate refuses before it writes anything. Under another name it finds no chained hook.
fn misanswers(repo: &Repo, stub: &Path) -> Result<Option<String>> {
    let folder = disk::private_folder()?;
    let alias = folder.path().join("stub");
    let prepare = || {
        symlink(stub, &alias)?;
        let mut input = tempfile::tempfile()?;
        writeln!(input, "doctor")?;
        input.rewind().map(|()| input)
    };
    let input = prepare().context("cannot use a temporary folder")?;
    let output = match Command::new(alias).current_dir(repo.path()).env("GIT_DIR", ".").stdin(input).output() {
        Ok(output) => output,
        Err(cause) => return Ok(Some(format!("the program on its first line cannot be started: {cause}"))),
    };
    let said: Vec<String> = String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect();
    Ok(match Refusal::find_in(&said) {
        _ if output.status.success() => Some("it let through a push that the gate would refuse".to_owned()),
        Some(refusal) if refusal.code == Code::Malformed => None,
        Some(refusal) => Some(refusal.fact),
        None => Some(clip(&format!("{} ({})", said.join("; "), output.status), 500)),
    })
}
