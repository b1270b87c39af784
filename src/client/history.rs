//! The whole published ledger: read entry by entry, or replayed into a local copy.

use super::Client;
use super::snapshot::tampered;
use crate::error::{Context, Error, Result};
use crate::gate::{LEDGER_REF, SEGMENT_FILE};
use crate::ledger::{Book, Chain, Entry, Rows, Store, StreamLine};
use crate::statement::{Checkpoint, Envelope, ObjectId};

/// The published ledger's last commit, and the checkpoint that the pinned key signed for it.
struct Tip {
    commit: ObjectId,
    checkpoint: Checkpoint,
    envelope: Envelope,
}

impl Client {
    /// Gives `each` every line, with its entry if it is one, then the signed checkpoint. Fails if the chain is broken.
    pub fn read_ledger(&self, mut each: impl FnMut(&str, Option<&Entry<Envelope>>) -> Result<()>) -> Result<()> {
        let tip = self.fetch_ledger()?;
        let mut chain = Chain::start();
        self.lines(&tip, 0, |line| {
            let StreamLine::Entry(_) = StreamLine::of(line) else { return each(line, None) };
            let entry: Entry<Envelope> =
                serde_json::from_str(line).map_err(|cause| tampered(&format!("entry {}: {cause}", chain.seq + 1)))?;
            chain.follow(line, entry.seq, &entry.prev).map_err(|cause| tampered(&cause.to_string()))?;
            each(line, Some(&entry))
        })?;
        chain.ends_at(&tip.checkpoint).map_err(|cause| tampered(&cause.to_string()))?;
        each(&tip.envelope.to_json(), None)
    }

    /// Brings the local copy up to date, and lets `read` ask it about requests that have ended.
    pub(super) fn with_history<T>(&self, read: impl FnOnce(&Book) -> Result<T>) -> Result<T> {
        let tip = self.fetch_ledger()?;
        let repository = &tip.checkpoint.repository;
        let epoch = tip.checkpoint.recovered.map_or(0, |at| at.as_millisecond());
        let store = Store::create(&self.folder().join(format!("ledger-{epoch}.sqlite")))?;
        let transaction = store.write()?;
        let mut book = Book::open(&store, repository)?;
        let (first, have) =
            (Rows::new(Some(&store), repository.as_str()), book.as_ref().map_or(0, |book| book.header().seq));
        self.lines(&tip, have, |line| {
            if let StreamLine::Blob(line) = StreamLine::of(line) {
                book.as_ref().map_or(&first, |book| &book.rows).put_blob(StreamLine::blob(line)?);
                return Ok(());
            }
            let seq = book.as_ref().map_or(0, |book| book.header().seq) + 1;
            let failed = |cause: &dyn std::fmt::Display| tampered(&format!("entry {seq}: {cause}"));
            let entry: Entry = serde_json::from_str(line).map_err(|cause| failed(&cause))?;
            match &mut book {
                Some(_) if entry.seq <= have => return Ok(()),
                Some(book) => book.replay(line, &entry).map_err(|cause| failed(&cause.into_refusal().fact))?,
                None => book = Some(Book::replay_first(first.clone(), line, &entry)?),
            }
            book.iter_mut().filter(|_| seq.is_multiple_of(1024)).try_for_each(Book::save)
        })?;
        let mut book = book.ok_or_else(|| tampered("the ledger is empty"))?;
        Chain { seq: book.header().seq, hash: book.header().hash.clone() }
            .ends_at(&tip.checkpoint)
            .map_err(|cause| tampered(&cause.to_string()))?;
        book.save()?;
        transaction.commit()?;
        read(&book)
    }

    fn fetch_ledger(&self) -> Result<Tip> {
        let snapshot = self.sync_with(&[LEDGER_REF], false)?;
        let commit = self.repo.head(&self.local_ref(LEDGER_REF))?;
        let (checkpoint, key, envelope) =
            self.checkpoint_of(commit.present().ok_or_else(|| tampered("it has no ledger"))?)?;
        if key != snapshot.book.site().gate_key || checkpoint.repository != snapshot.checkpoint.repository {
            return Err(tampered("another gate signed the ledger"));
        }
        if checkpoint.seq < snapshot.checkpoint.seq {
            return Err(Error::Unknown(format!(
                "the published ledger ends at entry {}, before its state does: try again",
                checkpoint.seq
            )));
        }
        Ok(Tip { commit, checkpoint, envelope })
    }

    /// The lines of each segment that reaches past entry `have`, oldest first.
    fn lines(&self, tip: &Tip, have: u64, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let objects = &self.repo.objects;
        let reaches = |commit: &ObjectId| -> Result<u64> {
            let envelope = Envelope::parse(objects.commit(commit)?.message.as_bytes())?;
            Ok(envelope.claimed_checkpoint().map_or(u64::MAX, |checkpoint| checkpoint.seq))
        };
        let (mut segments, mut next) = (Vec::new(), Some(tip.commit.clone()));
        while let Some(commit) = next {
            if have > 0 && reaches(&commit)? <= have {
                break;
            }
            next = objects.first_parent(&commit)?;
            segments.push(commit);
        }
        for commit in segments.iter().rev() {
            let file = objects.files(commit)?.remove(SEGMENT_FILE).ok_or_else(|| tampered("a segment is missing"))?;
            String::from_utf8(objects.read(&file)?).context("a segment is damaged")?.lines().try_for_each(&mut each)?;
        }
        Ok(())
    }
}
