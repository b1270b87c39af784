//! Publishes the ledger and its view as refs, only ever forward. They are derived, and can always be made again.

use std::collections::BTreeMap;

use super::Gate;
use super::recover::{Stop, restored};
use crate::error::{Context, Result};
use crate::git::Repo;
use crate::ledger::{Book, View, blob_line};
use crate::statement::{Checkpoint, Digest, Envelope, ObjectId, RefName, Statement};

/// A commit without parents: the view and its blobs, with the signed checkpoint as its message.
pub const STATE_REF: &str = "refs/countersign/state";
/// A chain of commits, each with the next segment and the checkpoint at its end.
pub const LEDGER_REF: &str = "refs/countersign/ledger";
/// Holds the objects of open requests and queued moves.
pub const HELD: &str = "refs/countersign/requests/";
pub const VIEW_FILE: &str = "state.json";
pub const SEGMENT_FILE: &str = "entries.jsonl";
const ENTRIES_PER_SEGMENT: usize = 1000;

impl Gate {
    pub fn publish(&self, repo: &Repo) -> Result<()> {
        self.publish_and_clear(repo, &[])
    }

    /// Publishes, then deletes the refs in `inbox`, whose objects others hold by then.
    pub(super) fn publish_and_clear(&self, repo: &Repo, inbox: &[RefName]) -> Result<()> {
        let lock = self.store.write()?;
        let book = self.book(repo)?;
        let news = self.publish_book(repo, &book)?;
        inbox.iter().try_for_each(|name| repo.set(name.as_str(), &repo.zero()))?;
        drop(lock);
        if news {
            self.wake_notifier(&book)?;
        }
        Ok(())
    }

    /// The published ledger's last commit and checkpoint, if they can be read.
    pub(super) fn published(&self, repo: &Repo) -> Option<(ObjectId, Envelope)> {
        let tip = repo.head(LEDGER_REF).ok()?;
        let checkpoint = Envelope::parse(repo.objects.commit(tip.present()?).ok()?.message.as_bytes()).ok()?;
        Some((tip, checkpoint))
    }

    /// Whether `checkpoint` names an entry of this book.
    pub(super) fn holds(&self, book: &Book, checkpoint: &Checkpoint) -> Result<bool> {
        let header = book.header();
        if checkpoint.repository != header.site.repository || checkpoint.seq >= header.seq {
            return Ok(checkpoint.hash == header.hash);
        }
        let entry = self.store.entries(checkpoint.repository.as_str(), checkpoint.seq.saturating_sub(1), 1)?;
        Ok(entry.first().is_some_and(|(line, _)| Digest::of(line) == checkpoint.hash))
    }

    /// Returns whether there was anything new.
    fn publish_book(&self, repo: &Repo, book: &Book) -> Result<bool> {
        let (objects, header) = (&repo.objects, book.header());
        let view = book.view()?;
        let json = serde_json::to_vec(&view).context("cannot write the view")?;
        let checkpoint = |seq: u64, hash: Digest| {
            let checkpoint = Checkpoint { seq, hash, ..header.checkpoint(Digest::of(&json)) };
            self.sign(&header.site, &Statement::Checkpoint(checkpoint)).map(|envelope| envelope.to_json())
        };
        let state = repo.head(STATE_REF)?;
        let mut files = objects.files(&state).unwrap_or_default();
        let before = files.get(VIEW_FILE).and_then(|id| serde_json::from_slice::<View>(&objects.read(id).ok()?).ok());
        let (mut tip, mut seq) = (None, 0);
        if let Some((commit, envelope)) = self.published(repo) {
            match envelope.claimed_checkpoint() {
                Some(last) if self.holds(book, &last)? => (tip, seq) = (Some(commit), last.seq),
                Some(last) if self.is_ahead(book, &envelope)? => {
                    return Err(restored(book, &Stop::Ahead(last)).into());
                }
                // Another repository's, or from before a `recover`: out of the way, but not lost.
                _ => repo.set(&format!("refs/countersign/superseded/{commit}"), &commit)?,
            }
        }
        if seq == header.seq && before.as_ref().is_some_and(|before| before.header == *header) {
            return Ok(false);
        }

        super::mend::remake_moves(repo, book, &view)?;
        let (wanted, had) =
            (held(&view), before.as_ref().map_or_else(|| repo.list(HELD).map(names), |before| Ok(held(before)))?);
        for (name, id) in &wanted {
            if (before.is_none() || had.get(name) != Some(id)) && objects.has(id) {
                repo.set(name, id)?;
            }
        }
        let at = jiff::Timestamp::now().as_second();
        let last = checkpoint(header.seq, header.hash.clone())?;
        while seq < header.seq {
            let (mut segment, mut hash) = (String::new(), None);
            for (line, blobs) in self.store.entries(header.site.repository.as_str(), seq, ENTRIES_PER_SEGMENT)? {
                for digest in &blobs {
                    segment.extend([&blob_line(&book.rows.blob(digest)?), "\n"]);
                }
                segment.extend([&line, "\n"]);
                (seq, hash) = (seq + 1, Some(line));
            }
            let hash = Digest::of(hash.ok_or("it has a gap").context("cannot publish the ledger")?);
            let message = if seq == header.seq { last.clone() } else { checkpoint(seq, hash)? };
            let files = BTreeMap::from([(SEGMENT_FILE.to_owned(), objects.write_blob(segment.as_bytes())?)]);
            tip = Some(objects.write_parcel(&files, tip.as_ref(), at, &message)?);
        }
        tip.iter().try_for_each(|tip| repo.set(LEDGER_REF, tip))?;
        for name in had.keys().filter(|name| !wanted.contains_key(*name)) {
            repo.set(name, &repo.zero())?;
        }

        // Blobs are named by their digests, so one that the last state holds need not be written again.
        let mut kept = BTreeMap::from([(VIEW_FILE.to_owned(), objects.write_blob(&json)?)]);
        for digest in view.blobs() {
            let id = match files
                .remove(digest.as_str())
                .filter(|_| before.as_ref().is_some_and(|before| before.header.site == header.site))
            {
                Some(id) => id,
                None => objects.write_blob(&book.rows.blob(digest)?)?,
            };
            kept.insert(digest.to_string(), id);
        }
        repo.set(STATE_REF, &objects.write_parcel(&kept, None, at, &last)?)?;
        Ok(true)
    }
}

/// The refs that keep open work from `git gc`, and let clients fetch it.
pub(super) fn held(view: &View) -> BTreeMap<String, ObjectId> {
    let mut held = BTreeMap::new();
    for ticket in view.open_requests() {
        let (id, candidate) = (&ticket.id, &ticket.request.candidate);
        let queued = view.lanes.iter().find_map(|lane| lane.slot(id)).map(|slot| &slot.of.new);
        // An approver who signs again is shown what differs from the move that she signed before.
        let made = queued.or(ticket.lapses.last().map(|lapse| &lapse.new)).filter(|new| *new != candidate);
        held.extend(candidate.present().map(|candidate| (format!("{HELD}{id}"), candidate.clone())));
        held.extend(made.map(|new| (format!("{HELD}{id}-move"), new.clone())));
    }
    held
}

fn names(refs: BTreeMap<RefName, ObjectId>) -> BTreeMap<String, ObjectId> {
    refs.into_iter().map(|(name, id)| (name.to_string(), id)).collect()
}
