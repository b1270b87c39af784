//! What the page needs from whatever stands behind it, and how a listener provides that.

use std::sync::Arc;

use jiff::Timestamp;

use super::super::Server;
use crate::audit::{Report, report_of};
use crate::client::{Reading, push_to_itself};
use crate::error::{Context, Error, Result};
use crate::forge::Due;
use crate::gate::{Delivery, Gate, Outcome};
use crate::git::Repo;
use crate::judge::Ticket;
use crate::ledger::{Book, Entry, Header};
use crate::policy::{Policy, Principal};
use crate::statement::{Digest, Envelope, KeyId, Passkey, RepositoryId, Signed};

/// How many entries are read at a time.
const BATCH: u64 = 500;

/// A passkey that the policy in force lists, and that is not revoked.
#[derive(Clone)]
pub(super) struct Enrolled {
    pub name: String,
    pub passkey: Passkey,
}

/// Each method shows `key` only the repositories that its owner may read.
pub(super) trait Desk: Send + Sync {
    fn passkeys(&self) -> Result<Vec<Enrolled>>;

    fn repositories(&self, key: &KeyId) -> Result<Vec<Header>>;

    /// The repository that has a request with this id, or start of one, and the whole id.
    fn find(&self, key: &KeyId, id: &str) -> Result<Option<(RepositoryId, Digest)>>;

    fn read(&self, key: &KeyId, repository: &RepositoryId, work: &mut dyn FnMut(&Reading) -> Result<()>) -> Result<()>;

    fn send(&self, key: &KeyId, repository: &RepositoryId, envelope: &[u8]) -> Result<Outcome>;

    /// Lands an approved request, after those queued before it.
    fn land(&self, key: &KeyId, repository: &RepositoryId, request: &Digest) -> Result<()>;

    /// Gives `each` the entries before `seq`, newest first, until it returns false.
    fn entries(
        &self,
        key: &KeyId,
        repository: &RepositoryId,
        seq: u64,
        each: &mut dyn FnMut(Entry<Envelope>) -> bool,
    ) -> Result<()>;

    fn report(&self, key: &KeyId, repository: &RepositoryId) -> Result<Report>;

    /// Told of each decision that the gate took. Returns whether the page is served no longer.
    fn close(&self, _outcome: &Outcome) -> bool {
        false
    }
}

impl dyn Desk {
    pub fn with<T>(
        &self,
        key: &KeyId,
        repository: &RepositoryId,
        work: impl FnOnce(&Reading) -> Result<T>,
    ) -> Result<T> {
        let (mut work, mut done) = (Some(work), None);
        self.read(key, repository, &mut |reading| {
            work.take().map(|work| work(reading)).transpose().map(|result| done = result)
        })?;
        done.ok_or_else(not_found)
    }
}

impl Enrolled {
    pub fn all(policy: &Policy, revoked: &std::collections::BTreeSet<KeyId>) -> Vec<Self> {
        let of = |human: &Principal| {
            let live = human.keys.iter().filter(|key| !revoked.contains(&key.id));
            live.filter_map(|key| Some(Self { name: human.name.clone(), passkey: key.passkey.as_ref()?.parse().ok()? }))
                .collect::<Vec<_>>()
        };
        policy.principals.iter().flat_map(of).collect()
    }
}

/// The same words for what does not exist and for what she may not see.
pub(super) fn not_found() -> Error {
    Error::Usage("There is no such request or repository here, or your role does not let you read it.".to_owned())
}

impl Server {
    fn open_for(&self, key: &KeyId, repository: &RepositoryId) -> Result<(Gate, Repo)> {
        let gate = self.gate()?;
        let home = gate.readable_by(key)?.into_iter().find(|(_, header)| header.site.repository == *repository);
        let path = home.ok_or_else(not_found)?.0;
        self.catch_up(&gate, &path)?;
        let repo = Repo::open(&path)?;
        Ok((gate, repo))
    }
}

impl Desk for Arc<Server> {
    fn passkeys(&self) -> Result<Vec<Enrolled>> {
        self.gate()?.in_force().map(|(policy, revoked)| Enrolled::all(&policy, &revoked))
    }

    fn repositories(&self, key: &KeyId) -> Result<Vec<Header>> {
        Ok(self.gate()?.readable_by(key)?.into_iter().map(|(_, header)| header).collect())
    }

    fn find(&self, key: &KeyId, id: &str) -> Result<Option<(RepositoryId, Digest)>> {
        let gate = self.gate()?;
        for (_, header) in gate.readable_by(key)? {
            let book = Book::open(gate.store(), &header.site.repository)?.ok_or_else(not_found)?;
            if let [whole] = &book.rows.keys::<Ticket>(id)?[..] {
                return Ok(Some((header.site.repository, whole.parse().map_err(Error::Unknown)?)));
            }
        }
        Ok(None)
    }

    fn read(&self, key: &KeyId, repository: &RepositoryId, work: &mut dyn FnMut(&Reading) -> Result<()>) -> Result<()> {
        let (gate, repo) = self.open_for(key, repository)?;
        let _steady = gate.store().read()?;
        let (mut book, now) = (gate.book(&repo)?, Timestamp::now());
        book.expire_all(now)?;
        work(&Reading::at_gate(&book, &repo, now))
    }

    fn send(&self, key: &KeyId, repository: &RepositoryId, envelope: &[u8]) -> Result<Outcome> {
        let (gate, repo) = self.open_for(key, repository)?;
        let delivery =
            Signed::parse(envelope).map(|signed| Delivery { signed, attachments: Vec::new(), checkpoint: None });
        self.deliver(&gate, repo.path(), delivery.map_err(Error::from), None, &[key.to_string()])
    }

    fn land(&self, key: &KeyId, repository: &RepositoryId, request: &Digest) -> Result<()> {
        let (gate, repo) = self.open_for(key, repository)?;
        if gate.is_mirror(repo.path()) {
            return self
                .pass(&gate, repo.path(), &Due::default())?
                .remove(request)
                .map_or(Ok(()), |held| Err(held.into()));
        }
        let moves =
            (self as &dyn Desk).with(key, repository, |reading| reading.moves_up_to(&reading.book.ticket(request)?))?;
        moves.iter().try_for_each(|of| push_to_itself(repo.path(), of))
    }

    fn entries(
        &self,
        key: &KeyId,
        repository: &RepositoryId,
        seq: u64,
        each: &mut dyn FnMut(Entry<Envelope>) -> bool,
    ) -> Result<()> {
        let (gate, repo) = self.open_for(key, repository)?;
        let mut last = gate.book(&repo)?.header().seq.min(seq.saturating_sub(1));
        while last > 0 {
            let first = last.saturating_sub(BATCH);
            for (line, _) in gate.store().entries(repository.as_str(), first, (last - first) as usize)?.iter().rev() {
                if !each(serde_json::from_str(line).context("the ledger is damaged")?) {
                    return Ok(());
                }
            }
            last = first;
        }
        Ok(())
    }

    fn report(&self, key: &KeyId, repository: &RepositoryId) -> Result<Report> {
        let (gate, repo) = self.open_for(key, repository)?;
        report_of(&gate, &repo, None, Timestamp::now())
    }
}
