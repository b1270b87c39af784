//! Everything travels over the user's own git remote, by her own `git fetch` and `git push`, unless the clone names a
//! listener.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use super::Client;
use super::push::{git_failed, push};
use super::workspace::command;
use crate::disk;
use crate::error::{Context, Error, Result};
use crate::gate::{CANDIDATE_SUFFIX, CHECKPOINT_FILE, INBOX, Outcome, STATEMENT_FILE, nonce};
use crate::statement::{Digest, Envelope, Move, Request, Statement};

const STALE_LOCK: Duration = Duration::from_secs(2);

impl Client {
    /// Sends an envelope unexamined, and returns once the gate has said which entry holds it.
    pub fn send(&self, envelope: &[u8], attachments: &[Vec<u8>]) -> Result<Outcome> {
        if let Some(listener) = self.listener()? {
            return self.post(&listener, envelope, attachments);
        }
        let objects = &self.repo.objects;
        let mut files = BTreeMap::from([(STATEMENT_FILE.to_owned(), objects.write_blob(envelope)?)]);
        for attachment in attachments {
            files.insert(Digest::of(attachment).to_string(), objects.write_blob(attachment)?);
        }
        if let Some(pin) = self.pin()? {
            files.insert(CHECKPOINT_FILE.to_owned(), objects.write_blob(pin.envelope.to_json().as_bytes())?);
        }
        let name = format!("{INBOX}{}", nonce()?);
        let parcel = objects.write_parcel(&files, None, jiff::Timestamp::now().as_second(), "countersign statement")?;
        let mut args = vec![format!("{parcel}:{name}")];
        match Envelope::parse(envelope).and_then(|envelope| envelope.unverified()) {
            Ok(Statement::Request(Request { candidate, .. })) if !candidate.is_zero() && objects.has(&candidate) => {
                args.extend([format!("{candidate}:{name}{CANDIDATE_SUFFIX}"), "--atomic".to_owned()]);
            }
            // A pre-push hook is there to check code, and none is being sent.
            _ => args.push("--no-verify".to_owned()),
        }
        let said = self.push(&args)?;
        let (statement, entry) = said
            .iter()
            .find_map(|line| {
                let (statement, entry) = line.strip_prefix("recorded ")?.split_once(" as entry ")?;
                Some((statement.parse().ok()?, entry.parse().ok()?))
            })
            .ok_or_else(|| self.silent())?;
        let request = |line: &String| {
            let (id, state) = line.strip_prefix("request ")?.split_once(" is ")?;
            Some((id.parse().ok()?, state.parse().ok()?))
        };
        let notes = said.iter().filter_map(|line| line.strip_prefix("note: ")).map(str::to_owned).collect();
        Ok(Outcome { statement, entry, requests: said.iter().filter_map(request).collect(), notes })
    }

    /// Makes the gate read its refs and publish, by handing it back a checkpoint of its own.
    pub(super) fn wake(&self, checkpoint: &Envelope) -> Result<()> {
        self.send(checkpoint.to_json().as_bytes(), &[]).map(drop)
    }

    /// Pushes a move with a lease on its `old`, and returns once the gate has read the ref back.
    pub(super) fn push_move(&self, of: &Move) -> Result<()> {
        if let Some(listener) = self.listener()?.filter(|listener| listener.admission.lands) {
            return listener.land(of);
        }
        let said = self.push(&of.push_arguments())?;
        let landed = format!("landed request {} ", of.request);
        if said.iter().any(|line| line.starts_with(&landed)) { Ok(()) } else { Err(self.silent()) }
    }

    /// Fetches the refs whose names start with each of `prefixes`, in one connection.
    pub(super) fn fetch(&self, prefixes: &[&str], whole_history: bool) -> Result<()> {
        let mut fetch =
            command(&["fetch", "--quiet", "--prune", "--no-prune-tags", "--no-tags", "--refmap=", "--no-filter"]);
        fetch.args(["--no-write-fetch-head", "--no-auto-maintenance", "--no-recurse-submodules"]);
        // A shallow clone would show other commits than those that the gate judges.
        if whole_history && self.workspace.shallow && self.workspace.git_dir.join("shallow").exists() {
            eprintln!("countersign: note: this clone is shallow; fetching the rest of its history");
            fetch.arg("--unshallow");
        }
        let source = self.listener()?.map_or_else(|| self.remote.clone(), |listener| listener.source(&mut fetch));
        fetch
            .arg("--")
            .arg(source)
            .args(prefixes.iter().map(|prefix| format!("+{prefix}*:{}*", self.local_ref(prefix))));
        let mut tries = 0;
        loop {
            let output = fetch.env("LC_ALL", "C").stdin(Stdio::inherit()).output().context("cannot run git")?;
            let said = String::from_utf8_lossy(&output.stderr);
            // Another command in this clone may hold a ref, or the gate may have moved one in mid-fetch.
            let passing = ["cannot lock ref", "unable to update local ref", "not our ref"]
                .iter()
                .any(|words| said.contains(words));
            // git holds a lock for moments. An older one, on a ref that only this program writes, is a killed command's.
            let locked = said.contains(".lock': File exists");
            if locked {
                disk::remove_locks(&self.workspace.git_dir.join(self.local_ref("refs/")), STALE_LOCK);
            }
            tries += 1;
            match output.status.success() {
                true => return Ok(()),
                false if (passing && tries < 5) || (locked && tries < 20) => {
                    std::thread::sleep(Duration::from_millis(20 * tries));
                }
                false => return Err(self.git_failed("fetch from", said.lines())),
            }
        }
    }

    pub(super) fn push(&self, args: &[String]) -> Result<Vec<String>> {
        push(command(&[]), &self.remote, &self.shown_remote(), args)
    }

    pub(super) fn git_failed<'a>(&self, doing: &str, said: impl Iterator<Item = &'a str>) -> Error {
        git_failed(doing, &self.shown_remote(), said)
    }

    /// Law 12: a push that went through in silence proves only that no gate spoke.
    fn silent(&self) -> Error {
        Error::Unknown(format!(
            "{} took the push, but its gate did not confirm it: its hooks may not be running; tell its admin, and see `countersign log`",
            self.shown_remote()
        ))
    }

    /// Without any password that its URL holds.
    pub(super) fn shown_remote(&self) -> String {
        crate::statement::Remote::from_url(&self.remote).map(|remote| remote.to_string()).unwrap_or_default()
    }
}
