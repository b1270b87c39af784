//! Runs one of this program's own commands for a tool.
//!
//! It runs as a child, so that neither it nor git nor ssh can touch the protocol's streams, and so that it can be
//! stopped when a remote hangs or the agent loses interest.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setsid};
use serde_json::Value;
use tokio::process::Command;

use crate::error::{Context, Error, Refusal, Result};

/// What whoever set the server up has chosen, and no tool can change.
pub struct Commands {
    pub program: PathBuf,
    pub folder: PathBuf,
    pub key: Option<PathBuf>,
    pub remote: String,
}

/// A command line in which no value can be taken for a flag.
pub struct Line {
    command: &'static str,
    flags: Vec<OsString>,
    operand: Option<String>,
}

/// Ends a command and all that it started, unless it has finished.
struct Session(Option<Pid>);

impl Commands {
    /// The document that the command prints under `--json`.
    pub async fn run(&self, line: Line, limit: Duration) -> Result<Value> {
        let line = line.flag("json", true).value("remote", Some(&self.remote));
        let mut command = Command::new(&self.program);
        command.arg(line.command).args(line.flags).arg("--").args(line.operand).current_dir(&self.folder);
        command.envs(self.key.iter().map(|key| ("COUNTERSIGN_KEY", key)));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: setsid is async-signal-safe. With no terminal, ssh fails at once where it would prompt on the agent's.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };

        let failed = format!("cannot run `countersign {}`", line.command);
        let child = command.spawn().context(&failed)?;
        let mut session = Session(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let Ok(output) = tokio::time::timeout(limit, child.wait_with_output()).await else {
            let seconds = limit.as_secs();
            return Err(Error::Unknown(format!("the remote did not answer in {seconds} s: it is safe to try again")));
        };
        session.0 = None;
        outcome(&output.context(&failed)?)
    }
}

impl Line {
    pub fn new(command: &'static str, operand: Option<String>) -> Self {
        Self { command, flags: Vec::new(), operand }
    }

    pub fn flag(mut self, name: &'static str, set: bool) -> Self {
        self.flags.extend(set.then(|| format!("--{name}").into()));
        self
    }

    pub fn value(mut self, name: &'static str, value: Option<impl Into<OsString>>) -> Self {
        self.flags.extend(value.map(|value| [format!("--{name}=").into(), value.into()].into_iter().collect()));
        self
    }
}

impl Drop for Session {
    /// SIGTERM, so that git removes its lock files.
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::TERM));
    }
}

fn outcome(output: &Output) -> Result<Value> {
    let document: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    if output.status.success() {
        return Ok(document);
    }
    let said = || String::from_utf8_lossy(&output.stderr).trim().to_owned();
    let cause = document["error"].as_str().map_or_else(said, str::to_owned);
    Err(match serde_json::from_value::<Refusal>(document) {
        Ok(refusal) => refusal.into(),
        Err(_) if output.status.code() == Some(2) => Error::Usage(cause),
        Err(_) => Error::Unknown(cause),
    })
}
