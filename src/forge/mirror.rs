//! Moves objects and refs between a forge and its mirror, by running git.
//!
//! Only a fetch writes the mirror's branches and tags, and fetches take turns. So the gate meets each ref's values in
//! the order in which the forge had them, and a ref that only the gate moves is never found anywhere unexpected.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Forge, Link, QUEUE, check_url};
use crate::disk::remove_locks;
use crate::error::{Context, Error, Result};
use crate::gate::GATE_SETTING;
use crate::git::{Repo, with_authorization};
use crate::statement::{Move, ObjectId};
use crate::text::clip;

pub(super) struct Mirror<'a> {
    pub path: &'a Path,
    pub forge: &'a dyn Forge,
    pub url: &'a str,
    pub patience: Duration,
}

/// The right to fetch.
pub(super) struct Turn(File);

impl Turn {
    pub fn wait(mirror: &Path) -> Result<Self> {
        let path = mirror.join("fetch-turn");
        File::create(&path).and_then(|file| file.lock().map(|()| Self(file))).context(path.display())
    }
}

impl Mirror<'_> {
    pub fn fetch(&self, turn: &Turn) -> Result<()> {
        let fetch = || {
            let mut git = self.fetch_command()?;
            git.args(["--prune", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", &format!("^{QUEUE}*")]);
            // git shares the lock through its input, so one that outlives a killed listener still holds the turn.
            run(git.stdin(turn.0.try_clone().context("cannot share the lock")?), "fetch")
        };
        fetch().or_else(|failure| match self.remove_dead_locks() {
            0 => Err(failure),
            _ => fetch(),
        })
    }

    /// The objects of a pull request from a fork. No ref holds them until its request is published.
    pub fn fetch_pull(&self, number: u64) -> Result<()> {
        run(self.fetch_command()?.arg(format!("refs/pull/{number}/head")), "fetch")
    }

    /// The compare-and-swap: the forge takes `new` only while the ref is at `old`.
    pub fn push_move(&self, of: &Move) -> Result<()> {
        let [lease, refspec] = of.push_arguments();
        run(self.git()?.args(["push", "--quiet", &lease, "--", self.url, &refspec]), "push")
    }

    /// Sets branches under [`QUEUE`]. Zeros delete one.
    pub fn push_queue<'i>(&self, branches: impl Iterator<Item = (&'i String, &'i ObjectId)>) -> Result<()> {
        let refspecs = branches.map(|(name, id)| refspec(&format!("{QUEUE}{name}"), id));
        run(self.git()?.args(["push", "--quiet", "--force", "--", self.url]).args(refspecs), "push")
    }

    /// Fetches never do this themselves: they would leave it running behind them, outside their turn.
    pub fn collect_garbage(&self, turn: &Turn) -> Result<()> {
        let mut git = self.git()?;
        git.args(["-c", "gc.autoDetach=false", "gc", "--auto", "--quiet"]);
        run(git.stdin(turn.0.try_clone().context("cannot share the lock")?), "gc")
    }

    fn fetch_command(&self) -> Result<Command> {
        let mut git = self.git()?;
        git.args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-maintenance", self.url]);
        Ok(git)
    }

    /// The token goes in the environment, which other accounts cannot read, and not in the arguments, which they can.
    fn git(&self) -> Result<Command> {
        check_url(self.url).context("the forge's clone URL")?;
        let login = STANDARD.encode(format!("x-access-token:{}", self.forge.token()?));
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(self.path).arg("--no-replace-objects").stdin(Stdio::null());
        with_authorization(&mut git, &format!("Basic {login}"));
        let silence = format!("http.lowSpeedTime={}", self.patience.as_secs().max(1));
        // After a power cut, a ref older than the ledger would read as a move without approval.
        for setting in ["core.fsync=all", "core.hooksPath=/dev/null", "http.lowSpeedLimit=1", &silence] {
            git.args(["-c", setting]);
        }
        Ok(git)
    }

    /// Whoever has the turn is the only writer of these refs, so a lock on one is that of a git that was killed.
    fn remove_dead_locks(&self) -> usize {
        let folders = ["refs/heads", "refs/tags"].iter();
        folders.map(|folder| remove_locks(&self.path.join(folder), Duration::ZERO)).sum()
    }
}

/// Makes a mirror at `to` with the refs, objects and link of the one at `from`, which may be in use.
pub fn copy_mirror(from: &Path, to: &Path) -> Result<()> {
    let clone = ["-c", "core.fsync=all", "clone", "--quiet", "--mirror", "--no-local", "--template=", "--"];
    run(Command::new("git").args(clone).arg(from).arg(to), "clone")?;
    Repo::open(to)?.configure(GATE_SETTING, "../..")?;
    Link::read(from)?.write(to)
}

pub(super) fn run(git: &mut Command, doing: &str) -> Result<()> {
    let output = git.env("LC_ALL", "C").output().context("cannot run git")?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr).lines().map(str::trim).collect::<Vec<_>>().join("; ");
    Err(Error::Unknown(format!("git {doing} failed: {}", clip(&said, 800))))
}

/// git spells an absent ref as nothing.
fn refspec(name: &str, id: &ObjectId) -> String {
    format!("{}:{name}", id.present().map_or("", ObjectId::as_str))
}
