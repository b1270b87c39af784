//! Deliveries that were acknowledged and are not yet in the ledger's records.
//!
//! They have a database of their own, so that no answer waits for the gate's lock. Those that arrive during one sync
//! to disk share the next.

use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::locked;
use crate::error::{Context, Result};
use crate::forge::Notice;

const FILE: &str = "deliveries.sqlite";
/// Ids are never used again, so that pruning one cannot hit a later delivery.
const SETUP: &str =
    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    CREATE TABLE IF NOT EXISTS deliveries (id INTEGER PRIMARY KEY AUTOINCREMENT, notice TEXT NOT NULL);";
const MOST_PER_COMMIT: usize = 4096;

pub(super) struct Deliveries {
    writer: mpsc::Sender<(Change, oneshot::Sender<bool>)>,
    reader: Mutex<Connection>,
    arrivals: Mutex<mpsc::Receiver<()>>,
    /// Held while deliveries are read, applied and pruned.
    pub draining: Mutex<()>,
}

enum Change {
    Store(String),
    Prune(Vec<i64>),
}

impl Deliveries {
    pub fn open(gate: &Path) -> Result<Self> {
        let path = gate.join(FILE);
        let connect =
            || Connection::open(&path).and_then(|db| db.execute_batch(SETUP).map(|()| db)).context(path.display());
        let (mut db, reader) = (connect()?, Mutex::new(connect()?));
        std::fs::File::open(gate).and_then(|folder| folder.sync_all()).context(gate.display())?;
        let ((writer, changes), (arrived, arrivals)) = (mpsc::channel(), mpsc::sync_channel(1));
        let write = move || {
            while let Ok(first) = changes.recv() {
                let batch = std::iter::once(first).chain(changes.try_iter().take(MOST_PER_COMMIT));
                let (batch, waiting): (Vec<Change>, Vec<oneshot::Sender<bool>>) = batch.unzip();
                let done =
                    commit(&mut db, &batch).inspect_err(|cause| tracing::error!(%cause, "cannot store deliveries"));
                for each in waiting {
                    let _ = each.send(done.is_ok());
                }
                if batch.iter().any(|change| matches!(change, Change::Store(_))) {
                    let _ = arrived.try_send(());
                }
            }
        };
        std::thread::Builder::new().name("deliveries".into()).spawn(write).context("cannot start")?;
        Ok(Self { writer, reader, arrivals: Mutex::new(arrivals), draining: Mutex::new(()) })
    }

    /// True once it is on disk.
    pub async fn store(&self, notice: &Notice) -> bool {
        self.change(Change::Store(serde_json::json!(notice).to_string())).await.unwrap_or(false)
    }

    /// What fails to go is only applied again.
    pub fn prune(&self, ids: Vec<i64>) {
        let _ = self.change(Change::Prune(ids)).blocking_recv();
    }

    /// Up to `most` with ids above `id`, oldest first. `None` for one that this release cannot read.
    pub fn after(&self, id: i64, most: usize) -> Result<Vec<(i64, Option<Notice>)>> {
        let db = locked(&self.reader);
        let read = || -> rusqlite::Result<_> {
            let mut query =
                db.prepare_cached("SELECT id, notice FROM deliveries WHERE id > $1 ORDER BY id LIMIT $2")?;
            let row = |row: &rusqlite::Row| Ok((row.get(0)?, serde_json::from_str(&row.get::<_, String>(1)?).ok()));
            query.query_map([id, most as i64], row)?.collect()
        };
        read().context(FILE)
    }

    pub fn backlog(&self) -> Result<i64> {
        locked(&self.reader).query_row("SELECT count(*) FROM deliveries", [], |row| row.get(0)).context(FILE)
    }

    pub fn await_arrival(&self, patience: Duration) {
        let _ = locked(&self.arrivals).recv_timeout(patience);
    }

    fn change(&self, change: Change) -> oneshot::Receiver<bool> {
        let (done, outcome) = oneshot::channel();
        let _ = self.writer.send((change, done));
        outcome
    }
}

fn commit(db: &mut Connection, batch: &[Change]) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    for change in batch {
        match change {
            Change::Store(notice) => {
                transaction.prepare_cached("INSERT INTO deliveries (notice) VALUES ($1)")?.execute([notice])?;
            }
            Change::Prune(ids) => {
                let mut delete = transaction.prepare_cached("DELETE FROM deliveries WHERE id = $1")?;
                ids.iter().try_for_each(|id| delete.execute([id]).map(drop))?;
            }
        }
    }
    transaction.commit()
}
