//! Notices a ledger that was restored from a backup, and gives the server's admin the one way round the policy.

use serde::{Deserialize, Serialize};

use super::charter::{Decree, baselines};
use super::{Clock, Gate, STATE_REF, Session, VIEW_FILE};
use crate::error::{Code, Refusal, Result};
use crate::git::Repo;
use crate::judge::Court;
use crate::ledger::{Book, Event, PolicySource, Record, View};
use crate::statement::{Checkpoint, Envelope};

pub struct Recovery {
    /// The server's account that runs it.
    pub account: String,
    pub reason: String,
    /// A policy to put in force without approval.
    pub policy: Option<Vec<u8>>,
}

/// A checkpoint of this gate's own that its ledger does not hold. It stops the gate until `recover`.
#[derive(Clone, Serialize, Deserialize)]
struct Ahead(Checkpoint);

impl Record for Ahead {
    const KIND: &str = "ahead";
}

impl Gate {
    /// Voids every approval, and takes each protected ref as it is. Returns the entry that says so.
    pub fn recover(&self, repo: &Repo, recovery: Recovery, clock: Clock) -> Result<u64> {
        let seq = self.transact(repo, clock, |session| {
            if session.check_not_restored(self.published(repo).as_ref().map(|(_, envelope)| envelope)).is_ok() {
                session.catch_up()?;
            }
            session.follow()?;
            let (repository, book) = (session.book.site().repository.clone(), &mut session.book);
            let superseded = book.rows.get::<Ahead>("")?.map(|ahead| ahead.0.seq);
            book.rows.remove::<Ahead>("");
            let baselines = baselines(repo, book.court().policy)?;
            let seq = book.record(
                Event::Recovered { account: recovery.account, reason: recovery.reason, superseded, baselines },
                session.now,
            )?;
            // A restore must not bring back a key that was revoked after the backup.
            for key in published_view(repo).into_iter().flat_map(|view| view.header.revoked) {
                session.decree(Decree::KeyRevoked { key, repository: repository.clone() })?;
            }
            if let Some(text) = recovery.policy {
                let policy = session.book.rows.put_blob(text);
                Court { policy: &*session.book.policy(&policy)?, ..session.book.court() }.check_rules()?;
                session.decree(Decree::Policy { policy, source: PolicySource::Recover { repository } })?;
            }
            for name in session.book.header().busy.clone() {
                session.end_stale_requests(&name, None)?;
            }
            Ok(Ok(seq))
        })??;
        self.publish(repo)?;
        Ok(seq)
    }

    /// Whether this gate signed `envelope` for an entry that `book` has lost.
    pub(super) fn is_ahead(&self, book: &Book, envelope: &Envelope) -> Result<bool> {
        let Some(checkpoint) = envelope.claimed_checkpoint() else { return Ok(false) };
        Ok(checkpoint.repository == book.site().repository
            && checkpoint.recovered >= book.header().recovered
            && !self.holds(book, &checkpoint)?
            && envelope.clone().verify().is_ok_and(|signed| signed.signer().key == book.site().gate_key))
    }
}

impl Session<'_> {
    /// A ledger that has lost entries may have lost objections and spent approvals, so it judges nothing.
    pub(super) fn check_not_restored(&self, met: Option<&Envelope>) -> Result<()> {
        if let Some(envelope) = met
            && self.gate.is_ahead(&self.book, envelope)?
        {
            envelope.claimed_checkpoint().into_iter().for_each(|checkpoint| self.book.rows.put("", Ahead(checkpoint)));
        }
        self.book.rows.get::<Ahead>("")?.map_or(Ok(()), |ahead| Err(restored(&self.book, &ahead.0).into()))
    }
}

pub(super) fn restored(book: &Book, ahead: &Checkpoint) -> Refusal {
    let fact = format!(
        "this gate once signed entry {} of a ledger that it no longer has: it was restored from a backup",
        ahead.seq
    );
    let next = "ask the server's admin to run `countersign recover`, which voids open approvals";
    Refusal::new(Code::Restored, fact, next).with([format!("its ledger ends at entry {}", book.header().seq)])
}

fn published_view(repo: &Repo) -> Option<View> {
    let files = repo.objects.files(&repo.head(STATE_REF).ok()?).ok()?;
    serde_json::from_slice(&repo.objects.read(files.get(VIEW_FILE)?).ok()?).ok()
}
