//! Puts the stubs where git will run them, and keeps the hooks that are there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Hook, Stub};
use crate::disk::{self, Mode};
use crate::error::{Context, Error, Result};
use crate::git::Repo;

const SIGNATURE: &str = "Written by `countersign init`";

/// Where a stub belongs.
pub struct Placement {
    pub path: PathBuf,
    /// Whether other repositories may run the same file.
    pub shared: bool,
}

pub fn placement(repo: &Repo, hook: Hook) -> Result<Placement> {
    // Only git knows all the places that `core.hooksPath` can be set in.
    let output = Command::new("git")
        .current_dir(repo.path())
        .args(["--git-dir=.", "rev-parse", "--git-path", "hooks"])
        .output()
        .context("cannot run git")?;
    if !output.status.success() {
        return Err(Error::Unknown(format!(
            "git cannot find the hooks: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    let folder: PathBuf =
        repo.path().join(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n')).components().collect();
    let (main, parts) = (folder.join(hook.as_str()), folder.join(format!("{hook}.d")));
    // git itself never looks in `<hook>.d`: that takes a hook that does.
    let names_folder = |text: String| text.split(".d").skip(1).any(|after| !after.starts_with(char::is_alphanumeric));
    let dispatches = is_executable(&main) && !is_ours(&main) && fs::read_to_string(&main).is_ok_and(names_folder);
    let path = if parts.is_dir() && dispatches { parts.join("countersign") } else { main };
    Ok(Placement { path, shared: !folder.canonicalize().unwrap_or(folder).starts_with(repo.path()) })
}

/// Returns what was done, in words.
pub fn install(repo: &Repo, program: &Path) -> Result<Vec<String>> {
    let program =
        program.to_str().ok_or_else(|| Error::Usage(format!("the path {} is not UTF-8", program.display())))?;
    let mut done = Vec::new();
    // pre-receive goes last: from then on the gate is closed, and needs the other.
    for hook in [Hook::PostReceive, Hook::PreReceive] {
        let Placement { path, shared } = placement(repo, hook)?;
        let failed = format!("cannot install {}", path.display());
        if path.symlink_metadata().is_ok() && !is_ours(&path) {
            let chained = path.with_extension("chained");
            if chained.symlink_metadata().is_ok() {
                return Err(Error::Usage(format!(
                    "both {} and {} hold hooks of yours: join them into the second",
                    path.display(),
                    chained.display()
                )));
            }
            fs::rename(&path, &chained).context(&failed)?;
            done.push(format!("kept your hook, which still runs, as {}", chained.display()));
        }
        let stub = Stub { hook, shared }.text(program, &path);
        // A push that found half a hook would be let through.
        disk::replace(&path, stub.as_bytes(), Mode::Exactly(0o755))?;
        done.push(format!("installed {}", path.display()));
    }
    Ok(done)
}

pub fn is_ours(path: &Path) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.contains(SIGNATURE))
}

pub(super) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
