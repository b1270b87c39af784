//! The gate's published state, fetched and checked against the pin.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Client;
use super::pin::Pin;
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::gate::{HELD, STATE_REF, VIEW_FILE};
use crate::judge::Ticket;
use crate::ledger::{Book, View};
use crate::statement::{Checkpoint, Digest, Envelope, KeyId, ObjectId, RefName, Signed, Statement};

pub struct Snapshot {
    /// The view, with whatever time has ended since it was published taken out.
    pub book: Book<'static>,
    pub now: Timestamp,
    pub checkpoint: Checkpoint,
    pub envelope: Envelope,
    files: BTreeMap<String, ObjectId>,
}

impl Client {
    /// The state alone.
    pub fn sync(&self) -> Result<Snapshot> {
        self.sync_with(&[], false)
    }

    /// The state, with the objects of open requests and of the default branch.
    pub fn sync_changes(&self, whole_history: bool) -> Result<Snapshot> {
        let default_branch = self.pin()?.map(|pin| pin.default_branch.to_string());
        self.sync_with(&[HELD].into_iter().chain(default_branch.as_deref()).collect::<Vec<_>>(), whole_history)
    }

    pub(super) fn sync_with(&self, also: &[&str], whole_history: bool) -> Result<Snapshot> {
        self.snapshot_after(|| self.fetch(&[&[STATE_REF], also].concat(), whole_history))
    }

    pub(super) fn snapshot_after(&self, fetch: impl FnOnce() -> Result<()>) -> Result<Snapshot> {
        // Read first: another command in this clone may move the pin past what this fetch brings.
        let pinned = self.pin()?;
        fetch()?;
        let state = self.repo.head(&self.local_ref(STATE_REF))?;
        if state.is_zero() {
            return Err(Error::Unknown(format!(
                "{} publishes no gate: its admin must run `countersign init` on it; on a forge, run `countersign login URL`",
                self.shown_remote()
            )));
        }
        let (checkpoint, gate_key, envelope) = self.checkpoint_of(&state)?;
        let files = self.repo.objects.files(&state)?;
        let view: View = serde_json::from_slice(&self.published(&files, VIEW_FILE, &checkpoint.view)?)
            .context("cannot read the gate's state")?;
        let site = &view.header.site;
        if (&site.repository, &site.remote, &site.gate_key) != (&checkpoint.repository, &checkpoint.remote, &gate_key) {
            return Err(tampered("the state is not that of the gate that signed it"));
        }
        let seen = Pin { gate_key, default_branch: site.default_branch.clone(), checkpoint, envelope };
        self.advance_pin(pinned.as_ref(), &seen, &site.former)?;

        let text = self.published(&files, view.header.policy.as_str(), &view.header.policy)?;
        let policy = self.parsed_policy(&view.header.policy, &text)?;
        let now = Timestamp::now().max(view.header.at);
        let mut book = view.into_book(text, policy);
        book.expire_all(now)?;
        Ok(Snapshot { book, now, checkpoint: seen.checkpoint, envelope: seen.envelope, files })
    }

    /// The request with this id or start of one. Ended requests are looked up in the ledger.
    pub fn find(&self, snapshot: &Snapshot, id: &str) -> Result<Ticket> {
        let prefix = id.trim().to_lowercase();
        if prefix.len() < 4 || !prefix.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(Error::Usage(format!(
                "`{id}` is not a request's id: give at least 4 of its hex digits, as `countersign list` shows them"
            )));
        }
        let mut found = snapshot.book.rows.all::<Ticket>(&prefix)?;
        if found.is_empty() {
            found = self.with_history(|book| book.rows.all(&prefix))?;
        }
        match found.as_slice() {
            [ticket] => Ok(Ticket::clone(ticket)),
            [] => Err(Error::Usage(format!("no request has the id {prefix}: run `countersign list`"))),
            _ => Err(Error::Usage(format!("{} requests start with {prefix}: give more of the id", found.len()))),
        }
    }

    /// The policy or an attachment, by its digest.
    pub fn blob(&self, snapshot: &Snapshot, digest: &Digest) -> Result<Vec<u8>> {
        match snapshot.files.contains_key(digest.as_str()) {
            true => self.published(&snapshot.files, digest.as_str(), digest),
            false => self.with_history(|book| Ok(book.rows.blob(digest)?.to_vec())),
        }
    }

    /// Fetches `name` unless the clone has `id` already.
    pub(super) fn need(&self, name: &RefName, id: &ObjectId) -> Result<()> {
        if self.repo.objects.has(id) { Ok(()) } else { self.fetch(&[name.as_str()], true) }
    }

    /// The signed checkpoint in a published commit's message, and the key that signed it.
    pub(super) fn checkpoint_of(&self, commit: &ObjectId) -> Result<(Checkpoint, KeyId, Envelope)> {
        let signed = Signed::parse(self.repo.objects.commit(commit)?.message.as_bytes())
            .map_err(|refusal| tampered(&refusal.fact))?;
        match signed.statement() {
            Statement::Checkpoint(checkpoint) => {
                Ok((checkpoint.clone(), signed.signer().key.clone(), signed.envelope().clone()))
            }
            _ => Err(tampered("it has no checkpoint")),
        }
    }

    fn published(&self, files: &BTreeMap<String, ObjectId>, name: &str, digest: &Digest) -> Result<Vec<u8>> {
        let bytes = files.get(name).map(|id| self.repo.objects.read(id)).transpose()?;
        bytes
            .filter(|bytes| Digest::of(bytes) == *digest)
            .ok_or_else(|| tampered(&format!("{name} is not what the gate signed")))
    }
}

pub(super) fn tampered(why: &str) -> Error {
    Refusal::new(
        Code::BadSignature,
        format!("what the remote publishes cannot be trusted: {why}"),
        "tell the server's admin, and keep this clone as it is",
    )
    .into()
}
