//! The user's own `git`: her clone, her configuration, and what she means by a name.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};
use crate::statement::{ObjectId, RefName};

pub struct Workspace {
    pub git_dir: PathBuf,
    pub shallow: bool,
}

/// Runs git, and returns its output. `None` if it said no without a word, as it does for a missing value.
pub fn git(args: &[&str]) -> Result<Option<String>> {
    let output = command(args).stdin(Stdio::null()).output().context("cannot run git")?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => {
            Ok(Some(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()))
        }
        "" => Ok(None),
        cause => Err(Error::Usage(cause.trim_start_matches("fatal: ").to_owned())),
    }
}

pub(super) fn command(args: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.arg("--no-replace-objects").args(args);
    command
}

impl Workspace {
    pub fn find() -> Result<Self> {
        let found = git(&["rev-parse", "--is-shallow-repository", "--path-format=absolute", "--git-common-dir"]);
        let found = found
            .map_err(|cause| Error::Usage(format!("run this in a clone of the gated repository ({cause})")))?
            .unwrap_or_default();
        let (shallow, git_dir) = found.split_once('\n').unwrap_or_default();
        Ok(Self { git_dir: git_dir.into(), shallow: shallow == "true" })
    }

    /// The object that `rev` names, and whether it names it as a tag.
    pub fn resolve(&self, rev: &str) -> Result<(ObjectId, Option<RefName>)> {
        let (branch, tag) = (format!("refs/heads/{rev}"), format!("refs/tags/{rev}"));
        let id = |rev: &str| git(&["rev-parse", "--verify", "--quiet", "--end-of-options", rev]);
        let tagged = if rev == "HEAD" { None } else { id(if rev.starts_with("refs/tags/") { rev } else { &tag })? };
        // git would pick the tag, and anyone who can push could have made it.
        if tagged.is_some() && id(&branch)?.is_some() {
            return Err(Error::Usage(format!("`{rev}` is both a branch and a tag: write {branch} or {tag}")));
        }
        let found = id(rev)?
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| Error::Usage(format!("`{rev}` names no commit in this clone")))?;
        Ok((found, tagged.and_then(|_| rev.parse().or_else(|_| tag.parse()).ok())))
    }
}
