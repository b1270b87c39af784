//! Changes the gate's key, in all its ledgers at once.

use std::collections::BTreeSet;
use std::path::Path;

use super::charter::Home;
use super::{Clock, Gate, NEXT_KEY_FILE};
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::ledger::{Book, Event};
use crate::statement::{KeyId, MAX_SUCCESSIONS, RepositoryId, SUCCESSION_NAMESPACE, Succession};

#[derive(serde::Serialize)]
pub struct Rotation {
    pub old: KeyId,
    pub new: KeyId,
    pub repositories: usize,
    /// Why some do not show the new key yet. Each will when it next publishes.
    pub unpublished: Vec<String>,
}

impl Gate {
    /// `lost`: the old key cannot vouch for the new one, so no client will follow by itself.
    pub fn rotate_key(&self, lost: bool, clock: Clock) -> Result<Rotation> {
        let transaction = self.store.write()?;
        let (shared, now) = (self.shared(), clock());
        // Afterwards, a later checkpoint by the old key would no longer stop a restored gate.
        for repo in self.homes()?.iter().filter_map(|home| Repo::open(Path::new(home)).ok()) {
            self.check_not_restored(&self.book(&repo)?, self.published(&repo).as_ref().map(|(_, envelope)| envelope))?;
        }
        let repositories = self.repositories()?;
        let first = repositories.first().ok_or_else(|| Error::Usage("this gate has no repository".to_owned()))?;
        let step = self.succession(&self.book_of(first)?, lost)?;
        for repository in &repositories {
            let mut book = self.book_of(repository)?;
            book.expire_all(now)?;
            book.record(Event::KeyRotated(step.clone()), now)?;
            shared.put("", book.site().lineage.clone());
            book.save()?;
        }
        shared.save()?;
        transaction.commit()?;

        self.key_id()?;
        let publish = |home: &String| Repo::open(Path::new(home)).and_then(|repo| self.publish(&repo)).err();
        let unpublished = self.homes()?.iter().filter_map(publish).map(|failure| failure.to_string()).collect();
        Ok(Rotation { old: step.old, new: step.new, repositories: repositories.len(), unpublished })
    }

    /// All that it has a ledger of, wherever they live.
    pub(super) fn repositories(&self) -> Result<BTreeSet<RepositoryId>> {
        Ok(self.shared().all::<Home>("")?.iter().map(|home| home.0.clone()).collect())
    }

    pub(super) fn book_of(&self, repository: &RepositoryId) -> Result<Book<'_>> {
        Book::open(&self.store, repository)?.ok_or_else(|| Error::Unknown(format!("the ledger lacks {repository}")))
    }

    fn succession(&self, book: &Book, lost: bool) -> Result<Succession> {
        let site = book.site();
        if site.lineage.0.len() >= MAX_SUCCESSIONS {
            return Err(Error::Usage(format!("a gate may change its key {MAX_SUCCESSIONS} times, and this one has")));
        }
        let old = match (self.key(&site.gate_key), lost) {
            (Ok(old), false) => Some(old),
            (Err(_), true) => None,
            (Ok(_), true) => return Err(Error::Usage("the gate's key is not lost: leave out --lost".to_owned())),
            (Err(cause), false) => {
                return Err(Error::Unknown(format!("{cause}; if no backup has it either, add --lost")));
            }
        };
        let key = self.next_key()?;
        let (new, (policy, _)) = (key.id(), self.in_force()?);
        if site.has_had_key(&new) || policy.owner(&new).is_some() || key.sign(SUCCESSION_NAMESPACE, b"").is_err() {
            let next = self.folder.join(NEXT_KEY_FILE);
            let needs = "a key with no passphrase that neither the gate nor anyone in its policy has had";
            return Err(Error::Usage(format!("{} must be {needs}: remove it", next.display())));
        }
        let sig = old.map(|old| old.sign(SUCCESSION_NAMESPACE, new.as_str().as_bytes())).transpose()?;
        Ok(Succession { old: site.gate_key.clone(), new, sig })
    }
}
