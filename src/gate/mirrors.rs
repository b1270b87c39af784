//! Each node has its own mirror of a repository on a forge, and the gate reads refs only from the one fetched last.
//!
//! Any other may be behind the ledger, where an honest landing would look like a rollback.

use serde::{Deserialize, Serialize};

use super::Gate;
use super::publish::held;
use crate::error::Result;
use crate::git::Repo;
use crate::ledger::{Book, Record};

/// The node and path of the mirror that was fetched last.
#[derive(Clone, Serialize, Deserialize)]
struct Fetched(String);

impl Record for Fetched {
    const KIND: &str = "fetched";
}

impl Gate {
    /// Whether `repo` is one of several mirrors that a repository may have.
    pub fn is_one_of_several(&self, repo: &Repo) -> bool {
        self.is_shared() && self.is_mirror(repo.path())
    }

    pub fn is_stale(&self, repo: &Repo, book: &Book) -> Result<bool> {
        let is_another = |last: std::rc::Rc<Fetched>| last.0 != self.home_key(repo.path());
        Ok(self.is_one_of_several(repo) && book.rows.get::<Fetched>("")?.is_none_or(is_another))
    }

    /// The caller has just fetched, and still holds back every other node's fetch.
    pub fn note_fetch(&self, repo: &Repo) -> Result<()> {
        if !self.is_one_of_several(repo) || !self.is_stale(repo, &self.book(repo)?)? {
            return Ok(());
        }
        self.note(repo, |session| {
            session.book.rows.put("", Fetched(self.home_key(repo.path())));
            Ok(())
        })
    }

    /// Publishes what other nodes have recorded, and holds the objects that came only after their requests did.
    pub fn publish_for_others(&self, repo: &Repo) -> Result<()> {
        let published = self.published(repo).and_then(|(_, envelope)| envelope.claimed_checkpoint());
        if published.map(|checkpoint| checkpoint.hash).as_ref() != Some(&self.book(repo)?.header().hash) {
            self.publish(repo)?;
        }
        let unheld = || -> Result<_> {
            let mut unheld = held(&self.book(repo)?.view()?);
            unheld.retain(|name, id| repo.objects.has(id) && repo.head(name).is_ok_and(|head| head != *id));
            Ok(unheld)
        };
        if !unheld()?.is_empty() {
            let _lock = self.store.write()?;
            unheld()?.iter().try_for_each(|(name, id)| repo.set(name, id))?;
        }
        Ok(())
    }
}
