//! Notices a ledger that was restored from a backup, and gives the server's admin the one way round the policy.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::charter::{Decree, baselines};
use super::{Clock, Gate, STATE_REF, Session, VIEW_FILE};
use crate::error::{Code, Error, Refusal, Result};
use crate::git::Repo;
use crate::judge::Court;
use crate::ledger::{Book, Event, PolicySource, Record, View};
use crate::statement::{Checkpoint, Envelope};

#[derive(Clone)]
pub struct Recovery {
    /// The server's account that runs it.
    pub account: String,
    pub reason: String,
    /// A policy to put in force without approval.
    pub policy: Option<Vec<u8>>,
}

#[derive(Serialize)]
pub struct Recovered {
    /// The entry that says so.
    pub entry: u64,
    /// Whether the repository had published more than the ledger held, and so could tell of keys revoked since.
    pub knows_later_revocations: bool,
}

/// Whether a gate may take in repositories. Finding out opens all that it has, so a run of enrolments shares clones of one.
#[derive(Clone, Default)]
pub struct RestoreCheck(Arc<OnceLock<Option<Refusal>>>);

/// Why a ledger judges nothing until `recover`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Stop {
    /// A checkpoint of this gate's own that the ledger does not hold.
    Ahead(Checkpoint),
    /// The ledger is a copy, and the original may have gone on.
    Backup { taken: Timestamp },
}

impl Record for Stop {
    const KIND: &str = "ahead";
}

impl Gate {
    /// Voids every approval, and takes each protected ref as it is.
    pub fn recover(&self, repo: &Repo, recovery: Recovery, clock: Clock) -> Result<Recovered> {
        let recovered = self.transact(repo, clock, |session| {
            let (published, view) = (self.published(repo).map(|(_, envelope)| envelope), published_view(repo));
            let is_ahead = published.as_ref().map_or(Ok(false), |envelope| self.is_ahead(&session.book, envelope))?;
            // A mirror is in the gate's folder, so a restore takes it back too.
            let knows_later_revocations = is_ahead && view.is_some() && !self.is_mirror(repo.path());
            if session.check_not_restored(published.as_ref()).is_ok() {
                session.catch_up()?;
            }
            session.follow()?;
            let (repository, book) = (session.book.site().repository.clone(), &mut session.book);
            let superseded = match book.rows.get::<Stop>("")?.as_deref() {
                Some(Stop::Ahead(checkpoint)) => Some(checkpoint.seq),
                _ => None,
            };
            book.rows.remove::<Stop>("");
            let baselines = baselines(repo, book.court().policy)?;
            let entry = book.record(
                Event::Recovered { account: recovery.account, reason: recovery.reason, superseded, baselines },
                session.now,
            )?;
            // A restore must not bring back a key that was revoked after the backup.
            for key in view.into_iter().flat_map(|view| view.header.revoked) {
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
            Ok(Ok(Recovered { entry, knows_later_revocations }))
        })??;
        self.publish(repo)?;
        Ok(recovered)
    }

    /// A new ledger starts from the gate's revoked keys, which after a restore are not all known until `recover`.
    pub(super) fn check_none_restored(&self, check: &RestoreCheck) -> Result<()> {
        let found = check.0.get().cloned().map_or_else(|| self.find_restored(), Ok)?;
        check.0.get_or_init(|| found).clone().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// One whose repository is gone can never be recovered, so it counts only if no other ledger here is running.
    fn find_restored(&self) -> Result<Option<Refusal>> {
        let (mut gone, mut any_runs) = (None, false);
        for home in self.homes()? {
            let Some(id) = self.id_at(Path::new(&home))? else { continue };
            let repo = Repo::open(Path::new(&home)).ok();
            let published = repo.as_ref().and_then(|repo| self.published(repo)).map(|(_, envelope)| envelope);
            match self.check_not_restored(&self.book_of(&id)?, published.as_ref()) {
                Ok(()) => any_runs |= repo.is_some(),
                Err(Error::Refused(refusal)) if repo.is_some() => {
                    return Ok(Some(refusal.with([format!("no repository can join until {home} is recovered")])));
                }
                Err(Error::Refused(refusal)) => {
                    gone =
                        Some(refusal.with([format!("first put {home} back, or follow it with `init --moved-from`")]));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(gone.filter(|_| !any_runs))
    }

    /// Whether this gate signed `envelope` for an entry that `book` has lost, with its key or a later one.
    pub(super) fn is_ahead(&self, book: &Book, envelope: &Envelope) -> Result<bool> {
        let Some(checkpoint) = envelope.claimed_checkpoint() else { return Ok(false) };
        let own = &book.site().gate_key;
        Ok(checkpoint.repository == book.site().repository
            && checkpoint.recovered >= book.header().recovered
            && !self.holds(book, &checkpoint)?
            && envelope.clone().verify().is_ok_and(|signed| checkpoint.lineage.leads(own, &signed.signer().key)))
    }

    /// A ledger that has lost entries may have lost objections and spent approvals, so it judges nothing.
    pub(super) fn check_not_restored(&self, book: &Book, met: Option<&Envelope>) -> Result<()> {
        if let Some(envelope) = met
            && self.is_ahead(book, envelope)?
        {
            envelope.claimed_checkpoint().into_iter().for_each(|checkpoint| book.rows.put("", Stop::Ahead(checkpoint)));
        }
        book.rows.get::<Stop>("")?.map_or(Ok(()), |stop| Err(restored(book, &stop).into()))
    }
}

impl Session<'_> {
    pub(super) fn check_not_restored(&self, met: Option<&Envelope>) -> Result<()> {
        self.gate.check_not_restored(&self.book, met)
    }
}

/// Keeps a backup that is put in place from judging before anyone has shown it a later checkpoint.
pub(super) fn mark_as_backup(book: &Book, taken: Timestamp) {
    book.rows.put("", Stop::Backup { taken });
}

pub(super) fn restored(book: &Book, stop: &Stop) -> Refusal {
    let fact = match stop {
        Stop::Ahead(Checkpoint { seq, .. }) => {
            format!(
                "this gate once signed entry {seq} of a ledger that it no longer has: it was restored from a backup"
            )
        }
        Stop::Backup { taken } => format!("this gate was restored from a backup taken at {taken:.0}"),
    };
    let next = "ask the server's admin to run `countersign recover`, which voids open approvals";
    Refusal::new(Code::Restored, fact, next).with([format!("its ledger ends at entry {}", book.header().seq)])
}

fn published_view(repo: &Repo) -> Option<View> {
    let files = repo.objects.files(&repo.head(STATE_REF).ok()?).ok()?;
    serde_json::from_slice(&repo.objects.read(files.get(VIEW_FILE)?).ok()?).ok()
}
