//! What a verified ledger adds up to, kept on disk so that memory stays flat and the next run starts where this ended.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::replay::{self, SCOPE};
use super::{Checks, Published, Source, Trust};
use crate::disk;
use crate::error::{Context, Error, Result};
use crate::ledger::{Book, Record, Rows, Store};
use crate::statement::{Checkpoint, Envelope, KeyId, ObjectId};

/// The number changes with what a replica holds, so that a new release verifies from the first entry.
const FILE: &str = "verified-1.sqlite";

pub struct Replica {
    store: Store,
    /// The last entry that an earlier run had verified.
    resumed_after: u64,
    /// No other run may change it while this one reads.
    _lock: Option<File>,
    _folder: Option<TempDir>,
}

/// A ledger in which every entry has been judged again.
pub struct Audited<'a> {
    pub book: Book<'a>,
    pub resumed_after: u64,
}

/// How far a replica of a published ledger has got.
#[derive(Clone, Serialize, Deserialize)]
struct Reached {
    commit: ObjectId,
    gate_key: KeyId,
    checkpoint: Checkpoint,
}

impl Record for Reached {
    const KIND: &str = "reached";
}

impl Replica {
    /// Verifies a whole ledger, and keeps nothing once dropped.
    pub fn temporary(source: Source, checks: &Checks) -> Result<Self> {
        let folder = disk::private_folder()?;
        let store = Store::create_draft(&folder.path().join(FILE))?;
        extend(&store, source, checks, None)?;
        Ok(Self { store, resumed_after: 0, _lock: None, _folder: Some(folder) })
    }

    /// Brings the replica in `folder` up to the commit `tip` of the ledger in `repository`. A run that fails changes nothing.
    ///
    /// `progress` is told the entry reached and the last. `fresh` verifies again what was verified before.
    pub fn follow(
        folder: &Path,
        (repository, tip): (&Path, &ObjectId),
        mut trust: Trust,
        fresh: bool,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Self> {
        let (path, lock) = (folder.join(FILE), lock(folder)?);
        let opened = Store::create_replica(&path)
            .and_then(|store| Ok((Rows::new(Some(&store), SCOPE).get::<Reached>("")?, store)));
        let (reached, store) = match opened {
            Ok((reached, store)) => (reached, Some(store)),
            Err(_) if fresh => (None, None),
            Err(cause) => return Err(Error::Unknown(format!("{cause}: run `countersign verify --fresh`"))),
        };
        trust.seen.extend(reached.iter().map(|reached| reached.checkpoint.clone()));
        let reached = reached.filter(|reached| !fresh && reached.gate_key == trust.gate_key);
        let published = Published::find(repository, tip, reached.as_ref().map(|reached| &reached.commit))?;
        let last = Envelope::parse(published.checkpoint().as_bytes()).ok().and_then(|end| end.claimed_checkpoint());
        let progress = &|seq| progress(seq, last.as_ref().map_or(seq, |last| last.seq));
        let checks = Checks { trust, objects: Some(repository), progress };

        if let (Some(store), Some(reached), true) = (store, reached, published.resumes) {
            extend(&store, Source::Published(published), &checks, Some(tip))?;
            return Ok(Self { store, resumed_after: reached.checkpoint.seq, _lock: Some(lock), _folder: None });
        }
        // The old replica is the record of what the gate once signed, so it stays until the new one is whole.
        let (draft, failed) = (path.with_extension("new"), format!("cannot write {}", path.display()));
        for leftover in [draft.clone(), journal(&draft)] {
            let _ = fs::remove_file(leftover);
        }
        extend(&Store::create_draft(&draft)?, Source::Published(published), &checks, Some(tip))?;
        fs::rename(&draft, &path).context(failed)?;
        Ok(Self { store: Store::create_replica(&path)?, resumed_after: 0, _lock: Some(lock), _folder: None })
    }

    pub fn audited(&self) -> Result<Audited<'_>> {
        let book = Book::open(&self.store, &SCOPE.parse().map_err(Error::Unknown)?)?;
        let book = book.ok_or_else(|| Error::Unknown("the replica of the ledger is empty".to_owned()))?;
        Ok(Audited { book, resumed_after: self.resumed_after })
    }
}

fn extend(store: &Store, source: Source, checks: &Checks, tip: Option<&ObjectId>) -> Result<()> {
    let transaction = store.write()?;
    let checkpoint = replay::run(store, source, checks)?;
    if let Some(commit) = tip.cloned() {
        let rows = Rows::new(Some(store), SCOPE);
        rows.put("", Reached { commit, gate_key: checks.trust.gate_key.clone(), checkpoint });
        rows.save()?;
    }
    transaction.commit()
}

fn lock(folder: &Path) -> Result<File> {
    let path = folder.join("verified.lock");
    let take = || {
        fs::create_dir_all(folder)?;
        let file = File::create(&path)?;
        file.lock().map(|()| file)
    };
    take().context(format_args!("cannot lock {}", path.display()))
}

fn journal(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-journal");
    name.into()
}
