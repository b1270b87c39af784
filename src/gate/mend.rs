//! Makes again what `git gc --prune=now` took from under the gate. The ledger has all that is needed.

use super::{Gate, HELD, INBOX, LEDGER_REF, STATE_REF, landing};
use crate::error::Result;
use crate::git::{Objects, Repo};
use crate::ledger::{Book, View};
use crate::statement::{ObjectId, RefName};

impl Gate {
    /// As [`Self::publish`], after reading all that is published: git fails every fetch if one object of it is gone.
    pub fn publish_whole(&self, repo: &Repo) -> Result<()> {
        let lock = self.store.write()?;
        self.check_not_restored(&self.book(repo)?, self.published(repo).as_ref().map(|(_, envelope)| envelope))?;
        for name in damaged_refs(repo)? {
            // With no state to go by, publishing sets every ref.
            [name.as_str(), STATE_REF].iter().try_for_each(|name| repo.set(name, &repo.zero()))?;
        }
        drop(lock);
        self.publish(repo)
    }
}

/// Those of the gate's refs whose objects are not all there.
pub fn damaged_refs(repo: &Repo) -> Result<Vec<RefName>> {
    let mut refs = repo.list("refs/countersign/")?;
    refs.retain(|name, id| match name.as_str() {
        STATE_REF | LEDGER_REF => !is_whole(&repo.objects, id),
        name => (name.starts_with(HELD) || name.starts_with(INBOX)) && !repo.objects.has(id),
    });
    Ok(refs.into_keys().collect())
}

/// The commit of a merge or squash is held by no ref between its approval and the publishing of that.
pub(super) fn remake_moves(repo: &Repo, book: &Book, view: &View) -> Result<()> {
    for slot in view.lanes.iter().flat_map(|lane| &lane.queue).filter(|slot| !repo.objects.has(&slot.of.new)) {
        // If its candidate is gone too, whoever promotes it is told so.
        let _ = landing(&repo.objects, &book.question(&book.ticket(&slot.of.request)?, &slot.of.old));
    }
    Ok(())
}

/// Whether a published commit and all before it have their files.
fn is_whole(objects: &Objects, tip: &ObjectId) -> bool {
    let mut next = Some(tip.clone());
    while let Some(commit) = next {
        match (objects.files(&commit), objects.links(&commit)) {
            (Ok(files), Ok((_, parent))) if files.values().all(|id| objects.has(id)) => next = parent,
            _ => return false,
        }
    }
    true
}
