//! Deliveries that were acknowledged and are not yet in the ledger's records.
//!
//! No answer waits for the gate's lock: on SQLite they have a database of their own, and on PostgreSQL a table, from
//! which any listener applies them. Those that arrive during one sync to disk share the next.

use std::path::PathBuf;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;

use super::locked;
use crate::disk::sync_folder;
use crate::error::{Context, Result};
use crate::forge::Notice;
use crate::gate::Gate;
use crate::ledger::database::{Access, Address, Database, Postgres, Sqlite};

const FILE: &str = "deliveries.sqlite";
/// Ids are never used again, so that pruning one cannot hit a later delivery.
const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS deliveries (id INTEGER PRIMARY KEY AUTOINCREMENT, notice TEXT NOT NULL)";
const MOST_PER_COMMIT: usize = 4096;

pub(super) struct Deliveries {
    writer: mpsc::Sender<(Change, oneshot::Sender<bool>)>,
    reader: Mutex<Table>,
    arrivals: Mutex<mpsc::Receiver<()>>,
    /// Held while deliveries are read, applied and pruned. Another listener may apply the same, which does no harm.
    pub draining: Mutex<()>,
}

enum Change {
    Store(String),
    Prune(Vec<i64>),
}

struct Table {
    file: PathBuf,
    /// In place of the file.
    address: Option<Address>,
    connection: Option<Box<dyn Database>>,
}

/// Takes to PostgreSQL the deliveries that were still waiting when the gate moved there.
pub fn bring_deliveries(gate: &Gate) -> Result<()> {
    let file = gate.folder().join(FILE);
    if gate.is_shared() && file.exists() {
        let left = Table::open(gate, None)?.with(|db| {
            db.rows("SELECT notice FROM deliveries ORDER BY id", &[], |[notice]| notice.text().map(Change::Store))
        })?;
        Table::open(gate, gate.address())?.with(|db| commit(db, &left))?;
        for ending in ["sqlite", "sqlite-wal", "sqlite-shm"] {
            let _ = std::fs::remove_file(file.with_extension(ending));
        }
    }
    Ok(())
}

impl Deliveries {
    pub fn open(gate: &Gate) -> Result<Self> {
        bring_deliveries(gate)?;
        let (mut table, reader) = (Table::open(gate, gate.address())?, Mutex::new(Table::open(gate, gate.address())?));
        sync_folder(gate.folder()).context(gate.folder().display())?;
        let ((writer, changes), (arrived, arrivals)) = (mpsc::channel(), mpsc::sync_channel(1));
        let write = move || {
            while let Ok(first) = changes.recv() {
                let batch = std::iter::once(first).chain(changes.try_iter().take(MOST_PER_COMMIT));
                let (batch, waiting): (Vec<Change>, Vec<oneshot::Sender<bool>>) = batch.unzip();
                let done = table.with(|db| commit(db, &batch));
                let done = done.inspect_err(|cause| tracing::error!(%cause, "cannot store deliveries"));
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
        locked(&self.reader).with(|db| {
            db.rows(
                "SELECT id, notice FROM deliveries WHERE id > $1 ORDER BY id LIMIT $2",
                &[id.into(), (most as i64).into()],
                |[id, notice]| Some((id.integer()?, serde_json::from_str(&notice.text()?).ok())),
            )
        })
    }

    pub fn backlog(&self) -> Result<i64> {
        let count = locked(&self.reader).with(|db| db.rows("SELECT count(*) FROM deliveries", &[], |[n]| n.integer()));
        Ok(count?.into_iter().sum())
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

impl Table {
    fn open(gate: &Gate, address: Option<&Address>) -> Result<Self> {
        let mut table = Self { file: gate.folder().join(FILE), address: address.cloned(), connection: None };
        table.with(|db| {
            let transaction = db.transaction(Access::Write)?;
            db.define(TABLE)?;
            transaction.commit()
        })?;
        Ok(table)
    }

    /// Tries a new connection if the last one fails, so `work` may be done twice.
    fn with<T>(&mut self, work: impl Fn(&(dyn Database + 'static)) -> Result<T>) -> Result<T> {
        if let Some(Ok(done)) = self.connection.as_deref().map(&work) {
            return Ok(done);
        }
        self.connection = None;
        let connection: Box<dyn Database> = match &self.address {
            Some(address) => Box::new(Postgres::connect(address)?),
            None => Box::new(Sqlite::create(&self.file, "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")?),
        };
        work(&*connection).inspect(|_| self.connection = Some(connection))
    }
}

/// A plain transaction, which takes no lock of the gate's. After a failure it ends with its connection.
fn commit(db: &(dyn Database + 'static), batch: &[Change]) -> Result<()> {
    db.execute("BEGIN", &[])?;
    for change in batch {
        match change {
            Change::Store(notice) => {
                db.execute("INSERT INTO deliveries (notice) VALUES ($1)", &[notice.as_str().into()])?
            }
            Change::Prune(ids) => {
                let ids: Vec<String> = ids.iter().map(i64::to_string).collect();
                db.execute(&format!("DELETE FROM deliveries WHERE id IN ({})", ids.join(", ")), &[])?;
            }
        }
    }
    db.execute("COMMIT", &[])
}
