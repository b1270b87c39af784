//! Runs `git push`, and reads what the gate's hooks answered.

use std::path::Path;
use std::process::{Command, Stdio};

use super::workspace::command;
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::statement::Move;
use crate::text::{clip, visible};

/// Moves a ref of a bare repository by a real push, so that its hooks judge the move as they would anyone's.
pub fn push_to_itself(repository: &Path, of: &Move) -> Result<()> {
    let mut git = command(&["--git-dir=."]);
    git.current_dir(repository);
    push(git, ".", of.remote.as_str(), &[&of.push_arguments()[..], &["--no-verify".to_owned()]].concat()).map(drop)
}

/// Returns what the hooks printed, each line without its `countersign: `. `shown` stands for `remote` in messages.
pub(super) fn push(mut git: Command, remote: &str, shown: &str, args: &[String]) -> Result<Vec<String>> {
    let (flags, refspecs): (Vec<_>, Vec<_>) = args.iter().partition(|arg| arg.starts_with("--"));
    git.args(["-c", "color.remote=never", "push", "--quiet", "--no-follow-tags", "--no-signed"]);
    git.args(flags).args(["--", remote]).args(refspecs);
    let output = git.stdin(Stdio::inherit()).output().context("cannot run git")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let answer: Vec<String> =
        said.lines().filter_map(|line| Some(line.strip_prefix("remote: ")?.trim_end().to_owned())).collect();
    match Refusal::find_in(&answer) {
        Some(refusal) => Err(refusal.into()),
        None if output.status.success() => {
            Ok(answer.iter().filter_map(|line| line.strip_prefix("countersign: ")).map(str::to_owned).collect())
        }
        // This is all that git says when the program on a hook's `#!` line is gone.
        None if said.contains("cannot exec '") && said.contains("pre-receive': ") => {
            let fact = format!("{shown} cannot start its pre-receive hook, whose program may be missing");
            Err(Refusal::new(Code::Unavailable, fact, "ask the server's admin to run `countersign doctor`").into())
        }
        None if said.contains("[remote rejected]") && said.contains("hook declined") => {
            let fact = format!("another hook on {shown} declined the push");
            let next = "mend what that hook reports, then repeat the command";
            Err(Refusal::new(Code::Declined, fact, next).with(answer).into())
        }
        None => Err(git_failed("push to", shown, said.lines())),
    }
}

pub(super) fn git_failed<'a>(doing: &str, shown: &str, said: impl Iterator<Item = &'a str>) -> Error {
    let said: Vec<&str> = said.map(str::trim).filter(|line| !line.is_empty()).collect();
    Error::Unknown(format!("git cannot {doing} {shown}: {}", clip(&visible(said.join("; ")), 2000)))
}
