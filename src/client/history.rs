//! The whole published ledger: read entry by entry, or verified into the clone's replica.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::snapshot::tampered;
use super::workspace::command;
use super::{Client, Snapshot};
use crate::audit::{Published, Replica, Source, Trust, check_gate_key, unrecorded_moves};
use crate::error::{Context, Result};
use crate::gate::{LEDGER_REF, STATE_REF, is_reserved};
use crate::ledger::{Book, Chain, Entry, Heads, StreamLine};
use crate::statement::{Checkpoint, Envelope, KeyId, ObjectId, RefName};

/// git moves a ref a moment before the gate publishes why, so a difference counts once it has lasted this long.
const SETTLING: Duration = Duration::from_millis(500);
const MOST_LOOKS: usize = 10;
/// Beyond this many refs, their folders are fetched whole.
const MOST_NAMED: usize = 64;

/// How to verify.
#[derive(Default)]
pub struct Scrutiny<'a> {
    /// The key that the gate must have or descend from, whatever this clone has pinned.
    pub gate_key: Option<&'a KeyId>,
    /// Checkpoints from elsewhere that the ledger must pass through.
    pub seen: Vec<Checkpoint>,
    pub fresh: bool,
    /// Told the entry reached, and the last.
    pub progress: Option<&'a dyn Fn(u64, u64)>,
}

impl Client {
    /// Gives `each` every line, with its entry if it is one, then the signed checkpoint. Fails if the chain is broken.
    pub fn read_ledger(&self, mut each: impl FnMut(&str, Option<&Entry<Envelope>>) -> Result<()>) -> Result<()> {
        let (snapshot, tip) = self.fetch_ledger(&mut None)?;
        let (checkpoint, key, _) = self.checkpoint_of(&tip)?;
        if !checkpoint.lineage.leads(&snapshot.book.site().gate_key, &key)
            || checkpoint.repository != snapshot.checkpoint.repository
        {
            return Err(tampered("another gate signed the ledger"));
        }
        if checkpoint.seq < snapshot.checkpoint.seq {
            return Err(tampered(&format!("the ledger ends at entry {}, before its state does", checkpoint.seq)));
        }
        let mut chain = Chain::start();
        Source::Published(Published::find(self.repo.path(), &tip, None)?).lines(&mut |line| {
            let unreadable = |cause: &dyn std::fmt::Display| tampered(&format!("entry {}: {cause}", chain.seq + 1));
            let line = std::str::from_utf8(line).map_err(|cause| unreadable(&cause))?;
            let StreamLine::Entry(_) = StreamLine::of(line) else { return each(line, None) };
            let entry: Entry<Envelope> = serde_json::from_str(line).map_err(|cause| unreadable(&cause))?;
            chain.follow(line, entry.seq, &entry.prev).map_err(|cause| tampered(&cause.to_string()))?;
            each(line, Some(&entry))
        })?;
        chain.ends_at(&checkpoint).map_err(|cause| tampered(&cause.to_string()))
    }

    /// Verifies what is new in the ledger. Returns the replica, and where the protected refs really are.
    pub fn audit(&self, scrutiny: &Scrutiny) -> Result<(Replica, Heads)> {
        let mut before = Vec::new();
        for look in 1.. {
            let (replica, heads) = self.replicate(scrutiny, scrutiny.fresh && look == 1)?;
            let moves = unrecorded_moves(&replica.audited()?.book, &heads)?;
            let moves: Vec<_> = moves.into_iter().map(|(lane, found)| (lane.name, lane.after, found)).collect();
            if moves.iter().all(|each| before.contains(each)) || look == MOST_LOOKS {
                return Ok((replica, heads));
            }
            before = moves;
            std::thread::sleep(SETTLING);
        }
        unreachable!("the last look returns")
    }

    /// The pinned key, and each checkpoint that this clone has seen and no verification has yet passed through.
    pub fn trust(&self) -> Result<Option<Trust>> {
        let Some(pin) = self.pin()? else { return Ok(None) };
        let lines = match std::fs::read_to_string(self.seen_path()) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => String::new(),
            read => read.context(self.seen_path().display())?,
        };
        // A line that a crash cut short is no checkpoint.
        let seen = lines.lines().filter_map(|line| serde_json::from_str(line).ok());
        Ok(Some(Trust { gate_key: pin.gate_key, seen: seen.chain([pin.checkpoint]).collect() }))
    }

    /// Where its objects are, unless it is shallow and would show other commits than the gate judged.
    pub fn whole_objects(&self) -> Option<&Path> {
        (!self.workspace.shallow).then(|| self.repo.path())
    }

    /// The commit that a commit or a tag stands for, if this clone has it.
    pub fn commit_of(&self, object: &ObjectId) -> Option<ObjectId> {
        self.repo.objects.peel(object).ok().map(|(_, commit)| commit)
    }

    /// Lets `read` ask the replica about requests that have ended.
    pub(super) fn with_history<T>(&self, read: impl FnOnce(&Book) -> Result<T>) -> Result<T> {
        read(&self.replicate(&Scrutiny::default(), false)?.0.audited()?.book)
    }

    /// The state alone cannot show that a later checkpoint extends this one, so it is kept until a replay has.
    pub(super) fn remember_seen(&self, checkpoint: &Checkpoint) -> Result<()> {
        let append = || {
            let mut file = std::fs::File::options().create(true).append(true).open(self.seen_path())?;
            file.write_all(format!("\n{}", serde_json::to_string(checkpoint)?).as_bytes())
        };
        append().context(format_args!("cannot write {}", self.seen_path().display()))
    }

    /// Every ref of the remote, as it answers now.
    pub(super) fn remote_heads(&self) -> Result<Heads> {
        let mut list = command(&["ls-remote", "--refs", "--", &self.remote]);
        let output = list.stdin(Stdio::inherit()).output().context("cannot run git")?;
        if !output.status.success() {
            return Err(self.git_failed("list the refs of", String::from_utf8_lossy(&output.stderr).lines()));
        }
        let head =
            |line: &str| line.split_once('\t').and_then(|(id, name)| Some((name.parse().ok()?, id.parse().ok()?)));
        Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(head).collect())
    }

    fn replicate(&self, scrutiny: &Scrutiny, fresh: bool) -> Result<(Replica, Heads)> {
        let mut listed = None;
        let (snapshot, tip) = self.fetch_ledger(&mut listed)?;
        let key = &snapshot.book.site().gate_key;
        scrutiny.gate_key.map(|given| check_gate_key(snapshot.book.site(), given)).transpose()?;
        let size = || std::fs::metadata(self.seen_path()).ok().map(|file| file.len());
        let (size_before, mut seen) = (size(), self.trust()?.map(|trust| trust.seen).unwrap_or_default());
        // Another command in this clone may have seen further since the fetch.
        let now = &snapshot.checkpoint;
        let all = seen.len();
        seen.retain(|each| (each.recovered, each.seq) <= (now.recovered, now.seq));
        let has_all = seen.len() == all;
        seen.extend(scrutiny.seen.iter().chain([now]).cloned());

        // Refs are read no sooner than the ledger, so that they hold the objects of all its landings.
        let mut heads = listed.map_or_else(|| self.remote_heads(), Ok)?;
        heads.retain(|name, _| !is_reserved(name.as_str()));
        self.fetch_protected(&snapshot, &heads)?;
        let trust = Trust { gate_key: key.clone(), seen };
        // Where the replica has got to, it can no longer tell an earlier entry's hash.
        let fresh = fresh || !scrutiny.seen.is_empty();
        let progress = scrutiny.progress.unwrap_or(&|_, _| ());
        let replica = Replica::follow(&self.folder(), (self.repo.path(), &tip), trust, fresh, progress)?;
        if has_all && size() == size_before {
            let _ = std::fs::remove_file(self.seen_path());
        }
        Ok((replica, heads))
    }

    /// The objects that the landings are held to.
    fn fetch_protected(&self, snapshot: &Snapshot, heads: &Heads) -> Result<()> {
        let wanted = |(name, id): &(&RefName, &ObjectId)| {
            snapshot.book.court().policy.protects(name.as_str())
                && (self.workspace.shallow || !self.repo.objects.has(id))
        };
        let mut names: BTreeSet<&str> = heads.iter().filter(wanted).map(|(name, _)| name.as_str()).collect();
        if names.len() > MOST_NAMED {
            let folder_end = |name: &str| name.match_indices('/').nth(1).map_or(name.len(), |(slash, _)| slash + 1);
            names = names.into_iter().map(|name| &name[..folder_end(name)]).collect();
        }
        if names.is_empty() { Ok(()) } else { self.fetch(&Vec::from_iter(names), true) }
    }

    /// If the remote's refs show that the clone has it all, nothing is fetched, and they are left in `listed`.
    fn fetch_ledger(&self, listed: &mut Option<Heads>) -> Result<(Snapshot, ObjectId)> {
        let published = [STATE_REF, LEDGER_REF];
        let mut update = || {
            *listed = None;
            let had: Vec<ObjectId> =
                published.iter().map(|name| self.repo.head(&self.local_ref(name))).collect::<Result<_>>()?;
            if !had.iter().any(ObjectId::is_zero) && self.listener()?.is_none() {
                let has = |heads: &Heads, (name, id): (&&str, &ObjectId)| {
                    name.parse().is_ok_and(|name| heads.get::<RefName>(&name) == Some(id))
                };
                *listed =
                    Some(self.remote_heads()?).filter(|heads| published.iter().zip(&had).all(|each| has(heads, each)));
            }
            if listed.is_some() { Ok(()) } else { self.fetch(&published, false) }
        };
        let mut fetch = || -> Result<_> {
            let snapshot = self.snapshot_after(&mut update)?;
            let tip = self.repo.head(&self.local_ref(LEDGER_REF))?;
            let reaches = self.checkpoint_of(tip.present().ok_or_else(|| tampered("it has no ledger"))?)?.0.seq;
            Ok((reaches >= snapshot.checkpoint.seq, (snapshot, tip)))
        };
        // The gate may have published between git's reading of the two refs.
        match fetch()? {
            (true, fetched) => Ok(fetched),
            (false, _) => Ok(fetch()?.1),
        }
    }

    fn seen_path(&self) -> PathBuf {
        self.folder().join("seen.jsonl")
    }
}
