//! Takes a ledger line by line: follows the chain, has the judge rule again, and holds the end to what is trusted.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::{SyncSender, sync_channel};

use super::evidence::{self, Exhibit};
use super::reader::{self, Line};
use super::tally::Counter;
use super::{Source, alarms, broken, trail};
use crate::error::{Code, Error, Result};
use crate::judge::Site;
use crate::ledger::{Book, Chain, Entry, Event, Rows, Store};
use crate::statement::{Checkpoint, Digest, KeyId, Signed, Statement};
use crate::threads::result_of;

/// Every replica holds one repository, whose id is not known before its first entry.
pub(super) const SCOPE: &str = "-";
/// What has changed is held in memory for this many entries.
const ENTRIES_PER_SAVE: u64 = 128;
const EXHIBITS_PER_BATCH: usize = 16;
const BATCHES_AHEAD: usize = 16;

/// What is believed before a line is read.
#[derive(Debug, Clone)]
pub struct Trust {
    /// The ledger must end with this key, or with one that it vouched for, directly or through others.
    pub gate_key: KeyId,
    /// Checkpoints that the gate signed earlier. The ledger must pass through each.
    pub seen: Vec<Checkpoint>,
}

pub struct Checks<'a> {
    pub trust: Trust,
    /// A repository whose objects each landing is held to.
    pub objects: Option<&'a Path>,
    /// Told from time to time which entry has been reached.
    pub progress: &'a dyn Fn(u64),
}

struct Replay<'a, 's> {
    store: &'s Store,
    checks: &'a Checks<'a>,
    book: Option<Book<'s>>,
    /// Those that came since the last entry.
    blobs: Vec<Rc<[u8]>>,
    /// The trusted checkpoints that the ledger has yet to reach, the next last.
    ahead: Vec<&'a Checkpoint>,
    /// Those that it went past with another entry.
    missed: Vec<&'a Checkpoint>,
    counter: Counter,
    examiner: Option<SyncSender<Vec<Exhibit>>>,
    exhibits: Vec<Exhibit>,
    end: Option<Checkpoint>,
}

/// Adds the lines of `source` to what `store` holds, within its open transaction, and returns their checkpoint.
pub(super) fn run(store: &Store, source: Source, checks: &Checks) -> Result<Checkpoint> {
    std::thread::scope(|scope| {
        let (examiner, exhibits) = sync_channel(BATCHES_AHEAD);
        let examining = checks.objects.map(|path| scope.spawn(move || evidence::examine_all(path, exhibits)));
        let mut replay = Replay::new(store, checks, examining.is_some().then_some(examiner))?;
        let read = reader::read(source, |line| replay.take(line));
        let read = replay.hand_over().and(read);
        replay.examiner = None;
        let examined = examining.map(result_of);
        // The examiner is behind the replay, so what it finds is the earlier fault.
        let unexamined = examined.transpose()?.unwrap_or_default();
        read?;
        replay.finish(&unexamined)
    })
}

impl<'a, 's> Replay<'a, 's> {
    fn new(store: &'s Store, checks: &'a Checks, examiner: Option<SyncSender<Vec<Exhibit>>>) -> Result<Self> {
        let book = Book::open(store, &SCOPE.parse().map_err(Error::Unknown)?)?;
        let reached = Chain::of(book.as_ref()).seq;
        // Those further back were checked by the run that got this far.
        let mut ahead: Vec<&Checkpoint> = checks.trust.seen.iter().filter(|seen| seen.seq >= reached).collect();
        ahead.sort_by_key(|seen| std::cmp::Reverse(seen.seq));
        let (blobs, missed, counter, exhibits) = Default::default();
        let mut replay = Self { store, checks, book, blobs, ahead, missed, counter, examiner, exhibits, end: None };
        replay.pass_checkpoints();
        Ok(replay)
    }

    fn chain(&self) -> Chain {
        Chain::of(self.book.as_ref())
    }

    fn take(&mut self, line: &Line) -> Result<()> {
        let next = self.chain().seq + 1;
        match line {
            _ if self.end.is_some() => {
                Err(damaged(format!("entry {next} comes after the checkpoint, which signs for entry {}", next - 1)))
            }
            Line::Damaged(why) => Err(damaged(format!("entry {next} cannot be read: {why}"))),
            Line::Blob(body) => {
                self.blobs.push(body.as_slice().into());
                Ok(())
            }
            Line::Checkpoint(signed) => self.close(signed),
            Line::Entry(line, entry) => {
                self.chain().check_next(entry.seq, &entry.prev).map_err(damaged)?;
                self.judge(line, entry).map_err(|failure| self.blame(entry, failure))?;
                self.pass_checkpoints();
                if next.is_multiple_of(ENTRIES_PER_SAVE) {
                    self.save()?;
                    (self.checks.progress)(next);
                }
                Ok(())
            }
        }
    }

    fn judge(&mut self, line: &str, entry: &Entry) -> Result<()> {
        let blobs = std::mem::take(&mut self.blobs);
        let keep = |rows: &Rows| blobs.into_iter().map(|body| rows.put_blob(body)).collect::<BTreeSet<Digest>>();
        let (book, came) = match &mut self.book {
            Some(book) => {
                let came = keep(&book.rows);
                check_nothing_revives(book, entry)?;
                alarms::watch(book, entry, line)?;
                book.replay(line, entry)?;
                (book, came)
            }
            none => {
                let rows = Rows::new(Some(self.store), SCOPE);
                let came = keep(&rows);
                (none.insert(Book::replay_first(rows, line, entry)?), came)
            }
        };
        if let Some(odd) = book.take_named_blobs().symmetric_difference(&came).next() {
            return Err(Error::Unknown(format!("the blobs before it are not those that it names, as {odd} shows")));
        }
        let exhibit = trail::follow(book, entry)?;
        self.counter.count(book, entry)?;
        match exhibit {
            Some(exhibit) if self.examiner.is_none() => trail::mark_unexamined(book, exhibit.entry)?,
            exhibit => self.exhibits.extend(exhibit),
        }
        if self.exhibits.len() == EXHIBITS_PER_BATCH { self.hand_over() } else { Ok(()) }
    }

    fn hand_over(&mut self) -> Result<()> {
        let sent = self.examiner.as_ref().map(|examiner| examiner.send(std::mem::take(&mut self.exhibits)));
        sent.transpose().map(drop).map_err(|_| Error::Unknown("the examiner has stopped".to_owned()))
    }

    /// Names the entry in what went wrong with it. A failure of the replica's own disk is no fault of the ledger.
    fn blame(&self, entry: &Entry, failure: Error) -> Error {
        let (code, why) = match (failure, &entry.event) {
            (failure, _) if self.store.is_cause_of(&failure) => return failure,
            (Error::Refused(refusal), _) => (refusal.code, refusal.fact),
            (failure, Event::Claim { .. } | Event::Landed { .. }) => (Code::NoReceipt, failure.to_string()),
            (failure, _) => (Code::BadSignature, failure.to_string()),
        };
        broken(code, format!("entry {} ({}) does not stand: {why}", entry.seq, entry.event.kind()))
    }

    fn pass_checkpoints(&mut self) {
        let chain = self.chain();
        while let Some(seen) = self.ahead.pop_if(|seen| seen.seq <= chain.seq) {
            self.missed.extend((seen.hash != chain.hash).then_some(seen));
        }
    }

    fn close(&mut self, signed: &Signed) -> Result<()> {
        let seq = self.chain().seq;
        let (Statement::Checkpoint(end), Some(book)) = (signed.statement(), &self.book) else {
            return Err(damaged(format!("entry {} is missing: a bare statement stands in its place", seq + 1)));
        };
        let of_checkpoint =
            |cause: Error| damaged(format!("the checkpoint after entry {seq} is not to be trusted: {cause}"));
        let (site, signer) = (book.site(), &signed.signer().key);
        check_gate_key(site, &self.checks.trust.gate_key)?;
        if *signer != site.gate_key {
            let by = format!("it is by the gate key {signer}, and the trusted one is {}", site.gate_key);
            return Err(of_checkpoint(Error::Unknown(by)));
        }
        self.chain().ends_at(end).map_err(damaged)?;
        // A later `recovered` makes clients drop what they have seen, so it must stand for a real entry.
        if *end != book.header().checkpoint(end.view.clone()) {
            let misreports = "it misreports the repository or its last `recover`, or the gate's earlier keys";
            return Err(of_checkpoint(Error::Unknown(misreports.to_owned())));
        }
        self.end = Some(end.clone());
        Ok(())
    }

    fn finish(mut self, unexamined: &[u64]) -> Result<Checkpoint> {
        let seq = self.chain().seq;
        let (Some(end), Some(book)) = (self.end.take(), &self.book) else {
            return Err(damaged(format!("the ledger is cut off after entry {seq}: it ends in no signed checkpoint")));
        };
        if !self.blobs.is_empty() {
            return Err(damaged(format!("entry {} is missing, though its blobs are there", seq + 1)));
        }
        if let Some(other) = self.checks.trust.seen.iter().find(|seen| seen.repository != end.repository) {
            let fact = format!("entry 1 starts the ledger of {}, not that of {}", end.repository, other.repository);
            return Err(broken(Code::WrongRepository, fact));
        }
        for lost in self.missed.iter().chain(self.ahead.iter().rev()) {
            let was = lost.seq;
            match lost.recovered < end.recovered {
                true => alarms::blame_recovery(book, was)?,
                false if was > seq => {
                    let fact = format!("the ledger was rolled back to entry {seq}: the gate had signed entry {was}");
                    return Err(broken(Code::Restored, fact));
                }
                false => {
                    let fact = format!("the ledger has forked: the gate had signed another entry {was} than this one");
                    return Err(broken(Code::Restored, fact));
                }
            }
        }
        unexamined.iter().try_for_each(|entry| trail::mark_unexamined(book, *entry))?;
        self.save()?;
        Ok(end)
    }

    fn save(&mut self) -> Result<()> {
        let Some(book) = &self.book else { return Ok(()) };
        self.counter.save(book);
        book.save_state()
    }
}

/// A clock may step back. But a gate records what has expired whenever it writes, so one that goes back in time with
/// an expiry left unrecorded is bringing an approval back to life.
fn check_nothing_revives(book: &Book, entry: &Entry) -> Result<()> {
    let header = book.header();
    if entry.at < header.at {
        let mut trial = book.clone();
        header.busy.iter().try_for_each(|name| trial.expire(name, header.at))?;
        if trial.has_unsaved_entries() {
            let fact = format!("its time goes back from {:.0}, past an expiry that was never recorded", header.at);
            return Err(broken(Code::Expired, fact));
        }
    }
    Ok(())
}

/// Refuses a gate whose key does not follow from the trusted one.
pub fn check_gate_key(site: &Site, trusted: &KeyId) -> Result<()> {
    match &site.gate_key {
        key if site.lineage.leads(trusted, key) => Ok(()),
        key if site.lineage.is_empty() => {
            Err(damaged(format!("entry 1 names the gate key {key}, and the trusted one is {trusted}")))
        }
        key => Err(damaged(format!("the gate's key is now {key}, and {trusted} did not vouch for that"))),
    }
}

fn damaged(fact: impl std::fmt::Display) -> Error {
    broken(Code::BadSignature, fact)
}
